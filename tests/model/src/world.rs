//! What the actors of one round share: leases on one context, its buffers, and their model.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuhost::{
    Buffer, DeviceId, ErrorKind, Host, HostBuffer, Kernel, Lease, Property, Request, Result,
};

use crate::model::{Model, Tally};

/// The first buffers are host buffers, and the last of those is a shared one.
pub const HOST_BUFFERS: usize = 2;
pub const BUFFERS: usize = HOST_BUFFERS + 3;

pub struct World {
    pub host: Host,
    pub leases: [Lease; 2],
    pub add: Kernel,
    pub add_through_const: Kernel,
    /// Of every buffer. A view can start at half of it.
    pub len: usize,
    pub habits: Habits,
    state: Mutex<State>,
}

/// What a round's actors do. Each of these can hide mistakes that the others would find.
pub struct Habits {
    pub cancels: bool,
    pub writes_through_const: bool,
    pub retries: bool,
}

/// It is locked while a command is queued, so that the model gets the commands in the same order.
pub struct State {
    pub model: Model,
    pub host_buffers: [HostBuffer<u32>; HOST_BUFFERS],
    buffers: Vec<Buffer<u32>>,
}

impl State {
    pub fn buffer(&self, index: usize) -> &Buffer<u32> {
        match self.host_buffers.get(index) {
            Some(host_buffer) => host_buffer,
            None => &self.buffers[index - HOST_BUFFERS],
        }
    }
}

impl World {
    pub fn new(host: &Host, device: &DeviceId, random: &mut fastrand::Rng) -> Result<Self> {
        // The second shares the first one's permit and context.
        let leases = [host.lease(Request::device(device))?, host.lease(Request::device(device))?];
        let [first, second] = &leases;
        let program = first.build(include_str!("kernels.cl"))?;
        let alignment = first.property(Property::ViewAlignment)? as usize / size_of::<u32>();
        // Large transfers have queues of their own, and where memory is shared they skip the device.
        let half: usize = if random.usize(..8) == 0 { 1 << 16 } else { 64 };
        let len = 2 * half.next_multiple_of(alignment);

        let host_buffers =
            [allocated(|| first.host_buffer(len))?, allocated(|| second.shared_buffer(len))?];
        let mut buffers = Vec::new();
        for index in HOST_BUFFERS..BUFFERS {
            buffers.push(allocated(|| leases[index % 2].buffer(len))?);
        }
        let habits = Habits {
            cancels: random.usize(..3) == 0,
            writes_through_const: random.usize(..3) == 0,
            retries: random.usize(..3) == 0,
        };
        Ok(World {
            host: host.clone(),
            add: program.kernel("add")?,
            add_through_const: program.kernel("add_through_const")?,
            len,
            habits,
            state: Mutex::new(State { model: Model::new(BUFFERS, len), host_buffers, buffers }),
            leases,
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads every buffer once more, and judges all reads.
    pub fn conclude(&self) -> Result<Tally> {
        let state = &mut *self.lock();
        for index in 0..BUFFERS {
            let values = state.model.values(index, 0..self.len);
            let expected = state.model.expect("the last download", values);
            let began_at = state.model.tick();
            match state.buffer(index).download() {
                Ok(values) => state.model.compare(expected, &values),
                Err(error) => state.model.note_error(began_at, error)?,
            }
        }
        Ok(state.model.conclude())
    }
}

/// A simulated driver refuses the filling of a new buffer as often as any other.
fn allocated<T>(allocate: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..10 {
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
            result => return result,
        }
    }
    allocate()
}
