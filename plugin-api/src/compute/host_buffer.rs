//! A buffer that the application fills and reads in place.
//!
//! The application gets slices of host memory that the device reaches too. With *separate* storage,
//! kernels use a second copy on the device, and *transfers* (uploads and downloads) move the values
//! between the two. With *shared* storage, kernels use the host's memory itself.
//!
//! The device must never write the host's memory while a slice of it is lent. Three rules see to
//! that:
//!
//! - A slice is lent only after the last transfer has finished.
//! - A slice borrows the [`HostBuffer`], so that no new transfer can be queued meanwhile.
//! - With shared storage, no clone of the inner [`Buffer`] and no [view](Buffer::view_of) of it may
//!   exist, because a kernel could be launched on that. If one does, the buffer is *exposed*.

#![allow(unsafe_code)]

use std::ops::Deref;

use bytemuck::Pod;

use super::{Buffer, Context, Pending};
use crate::backend::{Command, ResourceId, SharedMemory, Staging};
use crate::{Error, Result};

/// Shared memory starts at a multiple of this.
const PAGE_BYTES: usize = 4096;

/// A [`Buffer`] that the application reaches through pinned host memory, with no copy by the CPU.
///
/// Pinning memory takes about as long as copying it a few times, so make a host buffer only for
/// data that moves repeatedly. It dereferences to its `Buffer`, and a kernel takes it as one.
///
/// ```
/// # use gpuhost_plugin_api::{Context, HostBuffer, Kernel, Result};
/// # fn example(gpu: &Context, brighten: &Kernel, show: fn(&[f32])) -> Result<()> {
/// let mut frame: HostBuffer<f32> = gpu.host_buffer(1920 * 1080)?;
/// for shade in [0.25, 0.5, 0.75] {
///     frame.fill_with(|pixels| pixels.fill(shade))?;
///     brighten.launch(frame.len(), (&frame,))?;
///     show(frame.view()?);
/// }
/// # Ok(())
/// # }
/// ```
pub struct HostBuffer<T> {
    buffer: Buffer<T>,
    /// The host's memory, of which slices are lent.
    memory: SharedMemory,
    /// How commands name `memory`.
    staging: Staging,
    /// How many values it was made for.
    capacity: usize,
    storage: Storage,
    /// The last transfer to or from `memory`. Once it has finished, every earlier one has too.
    pub(crate) last_transfer: Pending,
    /// Whether a call has returned that transfer's error.
    has_reported_failure: bool,
}

/// How the host's memory relates to the buffer that kernels use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    /// They are two copies, and transfers move the values between them.
    Separate,
    /// They are the same memory. A transfer should copy nothing, and serves to synchronise.
    Shared,
}

impl Context {
    /// A [`HostBuffer`] of `len` zeroed values, which has one copy in pinned host memory and one on
    /// the device.
    ///
    /// This is the usual choice: it behaves alike on every device, and the next frame can be filled
    /// while kernels use the last. [`Context::shared_buffer`] saves the transfers on a CPU device
    /// or an integrated GPU, but has stricter rules. For data that moves only once, use
    /// [`Context::upload`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let mut samples = gpu.host_buffer::<f32>(3)?;
    /// samples.fill_with(|values| values[1] = 0.5)?;
    /// assert_eq!(samples.view()?, [0.0, 0.5, 0.0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let buffer = self.buffer::<T>(len)?;
        // Even an empty slice needs a valid address, so at least one byte is mapped.
        let (memory_id, memory) = self.api().share(buffer.byte_len().max(1))?;
        HostBuffer::new(memory_id, memory, buffer, Storage::Separate)
    }

    /// As [`Context::host_buffer`], but on a device that [shares the host's
    /// memory](crate::DeviceInfo::shares_memory) there is only one copy of the values, so nothing
    /// is ever copied. On any other device the two methods are the same.
    ///
    /// In return, [`HostBuffer::fill_with`] must write every value and waits for the kernels that
    /// use the buffer, and no slice is lent while a clone or a view of the buffer exists. Use
    /// `host_buffer` if you cannot keep to that.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Kernel, Result};
    /// # fn example(gpu: &Context, render: &Kernel, show: fn(&[u32])) -> Result<()> {
    /// let mut picture = gpu.shared_buffer::<u32>(1920 * 1080)?;
    /// render.launch(picture.len(), (&picture,))?;
    /// show(picture.view()?);
    /// # Ok(())
    /// # }
    /// ```
    pub fn shared_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let device = self.device();
        // Two odd sizes go to `host_buffer` as well: it can make an empty buffer, and it returns
        // the right error for one that is too large.
        if !device.shares_memory || len == 0 || bytes as u64 > device.max_buffer_bytes {
            return self.host_buffer(len);
        }

        // Whole pages leave the back end room to round the buffer's size up. Intel's driver needs
        // that to use the memory in place.
        let (memory_id, memory) = self.api().share(bytes.next_multiple_of(PAGE_BYTES))?;
        let owned =
            self.allocate(bytes, |id| Command::CreateShared { id, memory: memory_id, len: bytes })?;
        HostBuffer::new(memory_id, memory, Buffer::new(owned, len), Storage::Shared)
    }
}

impl<T: Pod> HostBuffer<T> {
    /// Pairs a new `buffer` with the host `memory` through which the application reaches it.
    /// Commands name that memory by `memory_id`.
    fn new(
        memory_id: ResourceId,
        memory: SharedMemory,
        buffer: Buffer<T>,
        storage: Storage,
    ) -> Result<Self> {
        const { assert!(align_of::<T>() <= PAGE_BYTES, "shared memory is aligned to pages") };
        // There has been no transfer yet. This stands in for one, and counts as finished.
        let no_transfer = Pending::submit(buffer.context(), None)?;
        Ok(HostBuffer {
            capacity: buffer.len(),
            // Its clones are counted, so that `is_exposed` can tell whether there are any.
            buffer: Buffer::new(buffer.owned.clone().counted(), buffer.len()),
            memory,
            staging: Staging { memory: memory_id, offset: 0 },
            storage,
            last_transfer: no_transfer,
            has_reported_failure: false,
        })
    }

    /// Lets `fill` write the values in place, then queues their transfer to the device.
    ///
    /// In a [host buffer](Context::host_buffer), the slice holds what was last filled in or viewed,
    /// not what kernels have written since. In a [shared buffer](Context::shared_buffer), that
    /// depends on the device, so `fill` must write every value.
    ///
    /// To set a range to one value, [`Buffer::fill`] does so on the device, with no transfer.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{HostBuffer, Result};
    /// # fn example(ramp: &mut HostBuffer<f32>) -> Result<()> {
    /// ramp.fill_with(|values| {
    ///     for (index, value) in values.iter_mut().enumerate() {
    ///         *value = index as f32;
    ///     }
    /// })?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn fill_with<R>(&mut self, fill: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        if self.storage == Storage::Shared {
            self.require_sole_use()?;
            // Kernels may still be using this very memory, and must finish before `fill` writes it.
            // An upload starts only after them. So an upload of one value is queued, only to give
            // `slice_to_fill` something to wait for.
            self.queue_upload(self.len().min(1))?;
        }
        let result = fill(self.slice_to_fill()?);
        self.queue_upload(self.len())?;
        Ok(result)
    }

    /// Waits for the commands that write to the buffer, and lends the values that the device then
    /// holds.
    ///
    /// Use it to read results on the host. [`Buffer::view_of`] is something else: it makes a part
    /// of a buffer into a buffer for kernels. To do other work during the transfer, use
    /// [`HostBuffer::fetch`] and [`HostBuffer::fetched`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{HostBuffer, Kernel, Result};
    /// # fn example(kernel: &Kernel, mut results: HostBuffer<f32>) -> Result<()> {
    /// kernel.launch(results.len(), (&results,))?;
    /// let total: f32 = results.view()?.iter().sum();
    /// # Ok(())
    /// # }
    /// ```
    pub fn view(&mut self) -> Result<&[T]> {
        self.require_sole_use()?;
        self.fetch()?;
        self.await_transfer()?;
        Ok(self.slice()?)
    }

    /// Queues the transfer of the values to the host, and returns at once. When that has finished,
    /// [`HostBuffer::fetched`] lends them without waiting.
    ///
    /// [`HostBuffer::view`] takes both steps in one call.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{HostBuffer, Result};
    /// # fn example(results: &mut HostBuffer<f32>, draw_a_frame: impl Fn()) -> Result<()> {
    /// let transfer = results.fetch()?;
    /// while !transfer.is_done()? {
    ///     draw_a_frame();
    /// }
    /// let values = results.fetched()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn fetch(&mut self) -> Result<Pending> {
        let span = self.buffer.span(0, self.len())?;
        let download = span.map(|from| Command::Read { from, to: self.staging });
        self.queue_transfer(download)?;
        Ok(self.last_transfer.clone())
    }

    /// Waits for the last [`HostBuffer::fetch`], and lends the values that it brought. A
    /// [shared](Context::shared_buffer) buffer may have the values of later commands.
    ///
    /// For the values after all the commands queued so far, use [`HostBuffer::view`].
    pub fn fetched(&mut self) -> Result<&[T]> {
        // With shared storage, a kernel that was launched after the fetch writes this very memory.
        // `view` waits for such kernels too.
        if self.storage == Storage::Shared {
            return self.view();
        }
        self.await_transfer()?;
        Ok(self.slice()?)
    }

    /// Queues the transfer of the first `len` values to the device.
    fn queue_upload(&mut self, len: usize) -> Result<()> {
        let span = self.buffer.span(0, len)?;
        let upload = span.map(|to| Command::Write { to, from: self.staging });
        self.queue_transfer(upload)
    }

    /// Queues `transfer`, and notes it as the one that the next slice must wait for. It is `None`
    /// if there are no values to move.
    fn queue_transfer(&mut self, transfer: Option<Command>) -> Result<()> {
        self.last_transfer = Pending::submit(self.context(), transfer)?;
        self.has_reported_failure = false;
        Ok(())
    }

    /// Waits for the last transfer. If that has failed, this notes that the caller now has its
    /// error, so that [`HostBuffer::slice_to_fill`] does not return it again.
    fn await_transfer(&mut self) -> Result<()> {
        let outcome = self.last_transfer.wait();
        self.has_reported_failure = outcome.is_err();
        outcome
    }

    /// Whether a kernel could change the host's values without going through `self`. That is so
    /// when the memory is shared and a clone or a view of the buffer exists.
    pub(crate) fn is_exposed(&mut self) -> bool {
        self.storage == Storage::Shared && !self.buffer.owned.is_unique()
    }

    /// Fails if the buffer [is exposed](HostBuffer::is_exposed).
    ///
    /// Call this before queuing the transfer that a slice waits for. In the other order, a clone
    /// could launch a kernel after the transfer and be dropped before the check.
    fn require_sole_use(&mut self) -> Result<()> {
        if self.is_exposed() {
            return Err(Error::invalid("a kernel could change a shared buffer while it is lent")
                .with_advice("Drop its clones and views first, or use `host_buffer`."));
        }
        Ok(())
    }

    /// Makes this a buffer of `len` values in the same memory, so that a [`Stream`](crate::Stream)
    /// can reuse it for a later frame.
    ///
    /// `None` if it has no room for them. Also `None` if a clone or a view of the buffer exists,
    /// because its holder still needs the old values.
    pub(crate) fn resized(mut self, len: usize) -> Option<Self> {
        if len > self.capacity || !self.buffer.owned.is_unique() {
            return None;
        }
        Some(HostBuffer { buffer: Buffer::new(self.buffer.owned, len), ..self })
    }

    /// Waits for the last transfer, and lends the values on the host to be overwritten.
    ///
    /// A failed transfer is reported only once, so that filling the buffer again works as a retry.
    pub(crate) fn slice_to_fill(&mut self) -> Result<&mut [T]> {
        if self.has_reported_failure {
            // That transfer has ended, and another wait would only return its error again.
            self.context().api().alive()?;
        } else {
            self.await_transfer()?;
        }
        self.slice()
    }

    /// The values on the host. Call this only once the last transfer has finished, and while the
    /// buffer is not exposed.
    pub(crate) fn slice(&mut self) -> Result<&mut [T]> {
        let start = self.memory.address(0, self.buffer.byte_len())?.cast();
        // SAFETY: the memory is page-aligned, long enough and mapped while `self` lives, and any
        // bits are a valid `T`. The last command that names it has finished, and queuing another
        // needs `self`, which the slice borrows.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, self.buffer.len()) })
    }

    /// Lends the values on the host without asking the device anything. No download may be under
    /// way.
    ///
    /// This works even if the context is lost, so a stream can still get at its inputs after a
    /// fault.
    pub(crate) fn slice_without_waiting(&mut self) -> Result<&[T]> {
        self.require_sole_use()?;
        let start = self.memory.address(0, self.buffer.byte_len())?.cast_const().cast();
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
