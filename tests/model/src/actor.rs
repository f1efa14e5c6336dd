//! One thread or task, and the operations that it picks from.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use gpuhost::{Buffer, Lease, Pending, Request, Result, Task};

use crate::model::{Expectation, Moment, is_provoked, mix};
use crate::world::{BUFFERS, HOST_BUFFERS, State, World};

pub struct Actor {
    world: Arc<World>,
    random: fastrand::Rng,
    launches: Vec<Pending>,
    downloads: Vec<(Task<Vec<u32>>, Expectation)>,
}

/// Part of one buffer, and as much of another.
struct Operands {
    to: usize,
    range: Range<usize>,
    from: usize,
}

impl Operands {
    /// The whole buffer or, for a range in its second half, a view that starts there.
    fn target(&self, state: &State) -> Result<Buffer<u32>> {
        match self.range.start {
            0 => Ok(state.buffer(self.to).clone()),
            start => state.buffer(self.to).view_of(start..),
        }
    }

    fn source_values(&self, state: &State) -> Vec<u32> {
        state.model.values(self.from, 0..self.range.len())
    }
}

impl Actor {
    pub fn new(world: Arc<World>, random: fastrand::Rng) -> Self {
        Actor { world, random, launches: Vec::new(), downloads: Vec::new() }
    }

    pub async fn act(mut self, operations: usize) -> Result<()> {
        for _ in 0..operations {
            let began_at = self.now();
            let outcome = match self.random.usize(..20) {
                0..16 => self.queue_or_read(),
                16 => self.cancel().await,
                17 => self.end_a_launch().await,
                18 => self.end_a_download().await,
                _ => self.finish_or_stream(),
            };
            self.note(began_at, outcome)?;
            tokio::task::yield_now().await;
        }
        while !self.downloads.is_empty() {
            let began_at = self.now();
            let outcome = self.end_a_download().await;
            self.note(began_at, outcome)?;
        }
        Ok(())
    }

    fn now(&self) -> Moment {
        self.world.lock().model.tick()
    }

    fn note(&self, began_at: Moment, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|error| self.world.lock().model.note_error(began_at, error))
    }

    fn lease(&mut self) -> &Lease {
        &self.world.leases[self.random.usize(..2)]
    }

    fn operands(&mut self) -> Operands {
        let to = self.random.usize(..BUFFERS);
        let from = (to + self.random.usize(1..BUFFERS)) % BUFFERS;
        let start = self.world.len / 2 * self.random.usize(..2);
        let len = (self.world.len - start) >> (3 * self.random.usize(..2));
        Operands { to, range: start..start + len, from }
    }

    fn queue_or_read(&mut self) -> Result<()> {
        let world = self.world.clone();
        let state = &mut *world.lock();
        let operands = self.operands();
        let may_write = world.habits.retries || !state.model.has_had_an_error();
        let began_at = state.model.tick();
        let outcome = match self.random.usize(if may_write { 0..16 } else { 11..16 }) {
            0..6 => self.launch(state, operands),
            6 => self.write(state, operands),
            7 => self.fill(state, operands),
            8 | 9 => self.copy(state, operands),
            10 => self.fill_a_host_buffer(state),
            11 => self.download(state, operands),
            12 | 13 => self.start_a_download(state, operands),
            _ => self.read_a_host_buffer(state),
        };
        outcome.or_else(|error| state.model.note_error(began_at, error))
    }

    fn launch(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let through_const = self.world.habits.writes_through_const && self.random.bool();
        let kernel = if through_const { &self.world.add_through_const } else { &self.world.add };
        let rounds = self.random.u32(..8);
        let arguments = (&operands.target(state)?, state.buffer(operands.from), rounds);
        self.launches.push(kernel.launch(operands.range.len(), arguments)?);

        state.model.has_written_through_const |= through_const;
        let source = operands.source_values(state);
        for (to, from) in state.model.write(operands.to, operands.range).iter_mut().zip(source) {
            *to = to.wrapping_add(mix(from, rounds));
        }
        Ok(())
    }

    fn write(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let values = self.noise(operands.range.len());
        operands.target(state)?.write(0, &values)?;
        state.model.write(operands.to, operands.range).copy_from_slice(&values);
        Ok(())
    }

    fn fill(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let value = self.random.u32(..);
        operands.target(state)?.fill(..operands.range.len(), value)?;
        state.model.write(operands.to, operands.range).fill(value);
        Ok(())
    }

    fn copy(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let source = operands.source_values(state);
        operands.target(state)?.copy_from(0, state.buffer(operands.from), ..source.len())?;
        state.model.write(operands.to, operands.range).copy_from_slice(&source);
        Ok(())
    }

    fn fill_a_host_buffer(&mut self, state: &mut State) -> Result<()> {
        let index = self.random.usize(..HOST_BUFFERS);
        let values = self.noise(self.world.len);
        let filled = state.host_buffers[index].fill_with(|slice| slice.copy_from_slice(&values));
        // A shared buffer's own memory is written even if the call then fails.
        let modelled = state.model.write(index, 0..self.world.len);
        if filled.is_ok() {
            modelled.copy_from_slice(&values);
        }
        filled
    }

    fn download(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let values = state.model.values(operands.to, operands.range.clone());
        let expected = state.model.expect("download", values);
        let got = operands.target(state)?.download_range(..operands.range.len())?;
        state.model.compare(expected, &got);
        Ok(())
    }

    fn start_a_download(&mut self, state: &mut State, operands: Operands) -> Result<()> {
        let values = state.model.values(operands.to, operands.range.clone());
        let expected = state.model.expect("download_async", values);
        let task = operands.target(state)?.download_async(..operands.range.len());
        self.downloads.push((task, expected));
        Ok(())
    }

    /// Views it, fetches it, or starts a fetch that nobody waits for.
    fn read_a_host_buffer(&mut self, state: &mut State) -> Result<()> {
        let index = self.random.usize(..HOST_BUFFERS);
        let values = state.model.values(index, 0..self.world.len);
        let expected = state.model.expect("a host buffer", values);
        let buffer = &mut state.host_buffers[index];
        let got = match self.random.usize(..3) {
            0 => buffer.view()?,
            1 => {
                buffer.fetch()?;
                buffer.fetched()?
            }
            _ => return buffer.fetch().map(drop),
        };
        state.model.compare(expected, got);
        Ok(())
    }

    /// Through a clone, so that it is never the actor's own cancellation.
    async fn cancel(&mut self) -> Result<()> {
        if !self.world.habits.cancels {
            return Ok(());
        }
        let context = self.lease().context().clone();
        tokio::spawn(async move { context.cancel() }).await.map_err(gpuhost::Error::other)?
    }

    /// Waits for a launch in one of the ways that there are, or loses interest in it half way.
    async fn end_a_launch(&mut self) -> Result<()> {
        let Some(launch) = self.launches.pop() else { return Ok(()) };
        match self.random.usize(..5) {
            0 => launch.wait(),
            1 => launch.is_done().map(drop),
            2 => launch.await,
            3 => poll_once(launch.into_future()).unwrap_or(Ok(())),
            _ => {
                drop(launch.into_future());
                Ok(())
            }
        }
    }

    async fn end_a_download(&mut self) -> Result<()> {
        let Some((task, expected)) = self.downloads.pop() else { return Ok(()) };
        let outcome = match self.random.usize(..4) {
            0 => Some(task.wait()),
            1 => Some(task.await),
            2 => poll_once(task),
            _ => None,
        };
        if let Some(values) = outcome.transpose()? {
            self.world.lock().model.compare(expected, &values);
        }
        Ok(())
    }

    fn finish_or_stream(&mut self) -> Result<()> {
        if self.random.usize(..3) > 0 {
            return self.lease().finish();
        }
        // A stream's errors are about its own buffers, and excuse nothing in the model's.
        self.stream().or_else(|error| if is_provoked(&error) { Ok(()) } else { Err(error) })
    }

    /// Each frame's output is the sum of two inputs: its own, and the output of the frame before.
    fn stream(&mut self) -> Result<()> {
        let world = self.world.clone();
        let state = &mut *world.lock();
        let mut previous = None;
        let on_device = |_: &Lease, from: &Buffer<u32>, to: &Buffer<u32>| {
            for input in [Some(from), previous.as_ref()].into_iter().flatten() {
                world.add.launch(to.len(), (to, input, 1u32))?;
            }
            previous = Some(to.clone());
            Ok(())
        };
        let request = Request::device(world.leases[0].device_id()).prefer(&world.leases[0]);
        let mut stream = world.host.stream(request, on_device, |_, _| Ok(()));

        let frames: Vec<_> = (0..3).map(|_| self.noise(16)).collect();
        for frame in &frames {
            stream.push(frame, frame.len())?;
        }
        let mut last_sums = Vec::new();
        for frame in &frames {
            let mut sums: Vec<_> = frame.iter().map(|&value| mix(value, 1)).collect();
            for (sum, &value) in sums.iter_mut().zip(&last_sums) {
                *sum = sum.wrapping_add(mix(value, 1));
            }
            state.model.compare_unshared("a stream", &sums, stream.pop()?.unwrap_or_default());
            last_sums = sums;
        }
        Ok(())
    }

    fn noise(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.random.u32(..)).collect()
    }
}

/// Polls a future and drops it, as `select!` does with one that loses.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}
