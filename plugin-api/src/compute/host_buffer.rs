//! A buffer that the application fills and reads in place.

#![allow(unsafe_code)]

use std::ops::Deref;

use bytemuck::Pod;

use super::{Buffer, Context, Pending};
use crate::Result;
use crate::backend::{Command, SharedMemory, Span, Staging};

/// A [`Buffer`] with a twin in pinned host memory, so that transfers need no copy by the CPU.
///
/// Pinning takes about as long as copying a few times: make one for data that moves repeatedly.
pub struct HostBuffer<T> {
    buffer: Buffer<T>,
    memory: SharedMemory,
    staging: Staging,
    /// The last command that touches `memory`.
    transfer: Pending,
}

impl Context {
    /// A host-visible buffer of `len` zeroed values.
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        const { assert!(align_of::<T>() <= 4096, "shared memory is aligned to pages") };
        let buffer = self.buffer::<T>(len)?;
        let (id, memory) = self.api().share(buffer.size().max(1))?;
        let staging = Staging { memory: id, offset: 0 };
        Ok(HostBuffer { buffer, memory, staging, transfer: Pending::submit(self, None)? })
    }
}

impl<T: Pod> HostBuffer<T> {
    /// Lets `fill` write the values in place, then queues their transfer to the device.
    ///
    /// The slice holds what was last filled in or viewed, not what kernels have written since.
    pub fn fill_with<R>(&mut self, fill: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let result = fill(self.slice()?);
        self.queue(|to, from| Command::Write { to, from })?;
        Ok(result)
    }

    /// Waits for everything queued, and lends the values that the device then holds.
    pub fn view(&mut self) -> Result<&[T]> {
        self.queue(|from, to| Command::Read { from, to })?;
        Ok(self.slice()?)
    }

    fn queue(&mut self, command: impl FnOnce(Span, Staging) -> Command) -> Result<()> {
        let command = self.buffer.span(0, self.len())?.map(|span| command(span, self.staging));
        self.transfer = Pending::submit(self.context(), command)?;
        Ok(())
    }

    fn slice(&mut self) -> Result<&mut [T]> {
        // Replaced, so that a failed transfer is reported once.
        let finished = Pending::submit(self.context(), None)?;
        std::mem::replace(&mut self.transfer, finished).wait()?;
        let start = self.memory.address(0, self.buffer.size())?;
        // SAFETY: the memory is page-aligned, long enough and mapped while `self` lives, and any
        // bits are a valid `T`. The last command that names it has finished, and queuing another
        // needs `&mut self`, which the slice borrows.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), self.buffer.len()) })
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
