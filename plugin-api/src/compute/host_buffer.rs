//! A buffer that the application fills and reads in place.

#![allow(unsafe_code)]

use std::ops::Deref;

use bytemuck::Pod;

use super::{Buffer, Context, Pending};
use crate::backend::{Command, ResourceId, SharedMemory, Span, Staging};
use crate::{Error, Result};

/// A [`Buffer`] that the application reaches through pinned host memory, with no copy by the CPU.
///
/// Pinning takes about as long as copying a few times: make one for data that moves repeatedly.
pub struct HostBuffer<T> {
    buffer: Buffer<T>,
    memory: SharedMemory,
    staging: Staging,
    /// How many values it was made for.
    capacity: usize,
    /// Whether `memory` is the buffer's own, and not a twin.
    is_shared: bool,
    /// The last transfer to or from `memory`. Every earlier one has finished when it has.
    pub(crate) transfer: Pending,
    /// Whether a call has returned that transfer's error.
    has_reported_failure: bool,
}

impl Context {
    /// A host-visible buffer of `len` zeroed values.
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let buffer = self.buffer::<T>(len)?;
        HostBuffer::new(self.api().share(buffer.size().max(1))?, buffer, false)
    }

    /// As [`Context::host_buffer`], with no twin where the device's memory is the host's, so that
    /// nothing is ever copied.
    ///
    /// In return, [`HostBuffer::fill_with`] must write every value and waits for the kernels that
    /// use the buffer, and no slice is lent while a clone or a view of the buffer exists.
    pub fn shared_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        if !self.device().shares_memory || len == 0 || bytes as u64 > self.device().max_buffer_bytes
        {
            return self.host_buffer(len);
        }
        let shared = self.api().share(bytes.next_multiple_of(4096))?;
        let owned =
            self.allocate(bytes, |id| Command::CreateShared { id, memory: shared.0, len: bytes })?;
        HostBuffer::new(shared, Buffer::new(owned, len), true)
    }
}

impl<T: Pod> HostBuffer<T> {
    fn new(
        (id, memory): (ResourceId, SharedMemory),
        buffer: Buffer<T>,
        is_shared: bool,
    ) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096, "shared memory is aligned to pages") };
        let (staging, transfer) =
            (Staging { memory: id, offset: 0 }, Pending::submit(buffer.context(), None)?);
        Ok(HostBuffer {
            capacity: buffer.len(),
            buffer: Buffer::new(buffer.owned.clone().counted(), buffer.len()),
            memory,
            staging,
            is_shared,
            transfer,
            has_reported_failure: false,
        })
    }

    /// Lets `fill` write the values in place, then queues their transfer to the device.
    ///
    /// The slice holds what was last filled in or viewed, not what kernels have written since.
    pub fn fill_with<R>(&mut self, fill: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        if self.is_shared {
            self.require_sole_use()?;
            // A write waits for every command that uses the memory.
            self.queue(self.len().min(1), |to, from| Command::Write { to, from })?;
        }
        let result = fill(self.slice_to_fill()?);
        self.queue(self.len(), |to, from| Command::Write { to, from })?;
        Ok(result)
    }

    /// Waits for the commands that write to it, and lends the values that the device then holds.
    pub fn view(&mut self) -> Result<&[T]> {
        self.require_sole_use()?;
        self.fetch()?;
        self.await_transfer()?;
        self.slice().map(|values| &*values)
    }

    /// Queues the transfer of the values to the host, and returns at once. When that has finished,
    /// [`HostBuffer::fetched`] does not wait.
    pub fn fetch(&mut self) -> Result<Pending> {
        self.queue(self.len(), |from, to| Command::Read { from, to })?;
        Ok(self.transfer.clone())
    }

    /// Waits for the last [`HostBuffer::fetch`], and lends the values that it brought. A
    /// [shared](Context::shared_buffer) buffer may have those of later commands.
    pub fn fetched(&mut self) -> Result<&[T]> {
        if self.is_shared {
            return self.view();
        }
        self.await_transfer()?;
        self.slice().map(|values| &*values)
    }

    fn queue(&mut self, len: usize, command: impl FnOnce(Span, Staging) -> Command) -> Result<()> {
        let command = self.buffer.span(0, len)?.map(|span| command(span, self.staging));
        self.transfer = Pending::submit(self.context(), command)?;
        self.has_reported_failure = false;
        Ok(())
    }

    fn await_transfer(&mut self) -> Result<()> {
        let outcome = self.transfer.wait();
        self.has_reported_failure = outcome.is_err();
        outcome
    }

    /// Whether a command that is queued later could change the host's values.
    pub(crate) fn is_exposed(&mut self) -> bool {
        self.is_shared && !self.buffer.owned.is_unique()
    }

    /// Call it before queuing the transfer that a slice waits for. A clone that was dropped after
    /// that could have launched a kernel first.
    fn require_sole_use(&mut self) -> Result<()> {
        if self.is_exposed() {
            return Err(Error::invalid("a kernel could change a shared buffer while it is lent")
                .with_advice("Drop its clones and views first, or use `host_buffer`."));
        }
        Ok(())
    }

    /// The same memory for another number of values, if it has room for them.
    pub(crate) fn resized(mut self, len: usize) -> Option<Self> {
        if len > self.capacity || !self.buffer.owned.is_unique() {
            return None;
        }
        Some(HostBuffer { buffer: Buffer::new(self.buffer.owned, len), ..self })
    }

    /// The values on the host, to be overwritten. A failed transfer is reported once, so that
    /// filling the buffer again is a retry.
    pub(crate) fn slice_to_fill(&mut self) -> Result<&mut [T]> {
        if self.has_reported_failure {
            self.context().api().alive()?;
        } else {
            self.await_transfer()?;
        }
        self.slice()
    }

    /// Call it only once the last transfer has finished, and while the buffer is not exposed.
    fn slice(&mut self) -> Result<&mut [T]> {
        let start = self.memory.address(0, self.buffer.size())?.cast();
        // SAFETY: the memory is page-aligned, long enough and mapped while `self` lives, and any
        // bits are a valid `T`. The last command that names it has finished, and queuing another
        // needs `self`, which the slice borrows.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, self.buffer.len()) })
    }

    /// The values on the host, even if the context is lost. No download may be under way.
    pub(crate) fn unsynchronized(&mut self) -> Result<&[T]> {
        self.require_sole_use()?;
        let start = self.memory.address(0, self.buffer.size())?.cast_const().cast();
        // SAFETY: as in `slice`. An upload that is under way only reads the memory too.
        Ok(unsafe { std::slice::from_raw_parts(start, self.buffer.len()) })
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = Buffer<T>;

    fn deref(&self) -> &Buffer<T> {
        &self.buffer
    }
}

impl<T> std::fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Host{:?}", self.buffer)
    }
}
