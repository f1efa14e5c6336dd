//! Typed memory on a device.
//!
//! A command names a range of a buffer's bytes as a [`Span`]. A span is never empty, so a call on
//! an empty range sends no command. It only checks that the context is still alive.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::owned::Owned;
use super::{Context, Element, Pending};
use crate::backend::{Command, Span};
use crate::{Error, Result, Task};

/// The longest pattern that [`Command::Fill`] takes.
const MAX_PATTERN_BYTES: usize = 128;
/// How much of a copy between two contexts is in the host's memory at one time.
const HOST_COPY_BYTES: usize = 32 << 20;
/// The row pitch in a buffer's transfers. Only images have rows.
const NO_PITCH: usize = 0;

/// An array of `T` on a device. Clones share it, and it is freed when the last is dropped.
///
/// Positions and lengths count values, not bytes. Calls that write return once the work is queued
/// and the caller's slice is free again; calls that read wait for the commands that write to it.
///
/// For data that moves to or from the device over and over, a [`HostBuffer`](crate::HostBuffer) is
/// faster.
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Context, Result};
/// # fn example(gpu: &Context) -> Result<()> {
/// let values: Buffer<u32> = gpu.buffer(4)?;
/// values.write(0, &[1, 2])?;
/// values.fill(2.., 9)?;
/// assert_eq!(values.download()?, [1, 2, 9, 9]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Buffer<T> {
    pub(super) owned: Owned,
    len: usize,
    element: PhantomData<fn() -> T>,
}

crate::__crosses_as!(
    [T: Pod] Buffer<T>, format!("Buffer<{}>", Element::layout_of::<T>()),
    |buffer| (buffer.owned.clone(), buffer.len),
    |(owned, len)| Ok(Buffer { owned, len, element: PhantomData })
);

/// What a new buffer holds.
#[derive(PartialEq, Eq)]
enum Contents {
    Zeroes,
    /// Anything, because all of it is about to be overwritten.
    Unspecified,
}

impl Context {
    /// A buffer of `len` zeroed values. [`OutOfMemory`](crate::ErrorKind::OutOfMemory) leaves the
    /// context usable.
    ///
    /// Use it for results and scratch memory. To start with data, use [`Context::upload`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let sums = gpu.buffer::<f32>(3)?;
    /// assert_eq!(sums.download()?, [0.0; 3]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.create_buffer(len, Contents::Zeroes)
    }

    /// A new buffer that holds a copy of `data`. To copy into a buffer that exists already, use
    /// [`Buffer::write`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let weights = gpu.upload(&[0.25f32, 0.5, 0.25])?;
    /// assert_eq!(weights.len(), 3);
    /// # Ok(())
    /// # }
    /// ```
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.create_buffer(data.len(), Contents::Unspecified)?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// Queues the allocation of a buffer that is about to be overwritten, and does not wait for it.
    ///
    /// This is for `download_async`, which must not block. If the device lacks the memory, the
    /// error comes later, from a command that uses the buffer.
    pub(super) fn buffer_without_waiting<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len * size_of::<T>();
        let reservation = self.api().reserve(bytes as u64)?;
        let owned = Owned::new(self, reservation)?;

        let create = Command::CreateBuffer { id: owned.id, len: bytes, zeroed: false };
        // An empty buffer has an id, and nothing on the device.
        let command = if len == 0 { None } else { Some(create) };
        Pending::submit(self, command)?;
        Ok(Buffer::new(owned, len))
    }

    /// Allocates a buffer and waits for the device's answer, so that a lack of memory shows now.
    fn create_buffer<T: Pod>(&self, len: usize, contents: Contents) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let zeroed = contents == Contents::Zeroes;
        let owned = self.allocate(bytes, |id| Command::CreateBuffer { id, len: bytes, zeroed })?;
        Ok(Buffer::new(owned, len))
    }
}

impl<T: Pod> Buffer<T> {
    pub(super) fn new(owned: Owned, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer cannot hold a type of no size") };
        Buffer { owned, len, element: PhantomData }
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none. A kernel gets an empty buffer as a null pointer.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Copies `data` into the buffer, from position `at`. To make a new buffer of the data, use
    /// [`Context::upload`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let values = gpu.buffer::<u32>(4)?;
    /// values.write(1, &[7, 8])?;
    /// assert_eq!(values.download()?, [0, 7, 8, 0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn write(&self, at: usize, data: &[T]) -> Result<()> {
        match self.span(at, data.len())? {
            Some(span) => self.context().api().write(span, bytemuck::cast_slice(data), NO_PITCH),
            None => self.context().api().alive(),
        }
    }

    /// Fills `data` from the buffer, from position `at`.
    ///
    /// Use it to reuse memory of your own. To get a new vector, use [`Buffer::download`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let values = gpu.upload(&[1u32, 2, 3, 4])?;
    /// let mut last_two = [0; 2];
    /// values.read(2, &mut last_two)?;
    /// assert_eq!(last_two, [3, 4]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn read(&self, at: usize, data: &mut [T]) -> Result<()> {
        match self.span(at, data.len())? {
            Some(span) => self.context().api().read(span, bytemuck::cast_slice_mut(data), NO_PITCH),
            None => self.context().api().alive(),
        }
    }

    /// Waits for the commands that write to the buffer, and returns all of it in a new vector.
    ///
    /// To fill a slice of your own, use [`Buffer::read`]. For a part of the buffer, use
    /// [`Buffer::download_range`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Kernel, Result};
    /// # fn example(kernel: &Kernel, values: &Buffer<f32>) -> Result<()> {
    /// kernel.launch(values.len(), (values,))?;
    /// let result: Vec<f32> = values.download()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn download(&self) -> Result<Vec<T>> {
        self.download_range(..)
    }

    /// Part of the buffer, in a new vector.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let values = gpu.upload(&[1u32, 2, 3, 4])?;
    /// assert_eq!(values.download_range(1..3)?, [2, 3]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn download_range(&self, range: impl RangeBounds<usize>) -> Result<Vec<T>> {
        let range = self.resolve(range)?;
        let mut data = super::zeroed(range.len())?;
        self.read(range.start, &mut data)?;
        Ok(data)
    }

    /// As [`Buffer::download_range`], without waiting.
    ///
    /// The task gets the values as they are after the commands queued so far. For that it makes a
    /// copy on the device, which lives as long as the task runs.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let values = gpu.upload(&[1u32, 2])?;
    /// let task = values.download_async(..);
    ///
    /// // A later command does not change what the task gets.
    /// values.fill(.., 0)?;
    /// assert_eq!(task.wait()?, [1, 2]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn download_async(&self, range: impl RangeBounds<usize>) -> Task<Vec<T>>
    where
        T: Send,
    {
        match self.queue_private_copy(range) {
            Ok((copy, copying)) => copying.continue_with(move || copy.download()),
            Err(error) => Task::failed(error),
        }
    }

    /// Queues a copy of `range` into a new buffer. Returns that buffer and the queued command.
    ///
    /// [`Buffer::download_async`] downloads the new buffer, which later commands cannot change.
    fn queue_private_copy(&self, range: impl RangeBounds<usize>) -> Result<(Self, Pending)> {
        let range = self.resolve(range)?;
        let from = self.span(range.start, range.len())?;

        let copy = self.context().buffer_without_waiting::<T>(range.len())?;
        let to = copy.span(0, range.len())?;
        let copying = Pending::submit_copy(self.context(), from, to)?;
        Ok((copy, copying))
    }

    /// Sets every value in `range` to `value`, on the device.
    ///
    /// To write differing values from the host, use [`Buffer::write`] or
    /// [`HostBuffer::fill_with`](crate::HostBuffer::fill_with).
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let values = gpu.buffer::<u32>(4)?;
    /// values.fill(.., 1)?;
    /// values.fill(2.., 5)?;
    /// assert_eq!(values.download()?, [1, 1, 5, 5]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn fill(&self, range: impl RangeBounds<usize>, value: T) -> Result<()> {
        let range = self.resolve(range)?;
        let pattern = bytemuck::bytes_of(&value).to_vec();
        // A device's own fill command takes only patterns of these sizes.
        let device_can_repeat =
            pattern.len().is_power_of_two() && pattern.len() <= MAX_PATTERN_BYTES;
        if !device_can_repeat && !range.is_empty() {
            return self.fill_by_doubling(range, value);
        }

        let span = self.span(range.start, range.len())?;
        let command = span.map(|span| Command::Fill { span, pattern });
        Pending::submit(self.context(), command)?;
        Ok(())
    }

    /// Fills a range with a value whose size the device's fill command refuses, such as 12 bytes.
    ///
    /// It writes the value once. It then copies the filled part to just behind itself, again and
    /// again, so that a long range takes only a few commands.
    fn fill_by_doubling(&self, range: Range<usize>, value: T) -> Result<()> {
        debug_assert!(!range.is_empty());
        self.write(range.start, &[value])?;

        let mut filled = 1;
        while filled < range.len() {
            let count = filled.min(range.len() - filled);
            self.copy_from(range.start + filled, self, range.start..range.start + count)?;
            filled += count;
        }
        Ok(())
    }

    /// Copies `range` of `source` to position `at`. Between contexts, the values are downloaded and
    /// uploaded again.
    ///
    /// To copy a rectangle out of rows of values, use [`Buffer::copy_area_from`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let source = gpu.upload(&[1u32, 2, 3])?;
    /// let target = gpu.buffer::<u32>(4)?;
    /// target.copy_from(2, &source, ..2)?;
    /// assert_eq!(target.download()?, [0, 0, 1, 2]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn copy_from(
        &self,
        at: usize,
        source: &Self,
        range: impl RangeBounds<usize>,
    ) -> Result<()> {
        let range = source.resolve(range)?;
        let from = source.span(range.start, range.len())?;
        let to = self.span(at, range.len())?;
        if source.context() != self.context() {
            return self.copy_through_host(at, source, range);
        }

        let is_same_buffer = source.owned.id == self.owned.id;
        if is_same_buffer && at.abs_diff(range.start) < range.len() {
            let message = format!("cannot copy {range:?} to {at} in one buffer: they overlap");
            return Err(Error::invalid(message));
        }
        Pending::submit_copy(self.context(), from, to)?;
        Ok(())
    }

    /// Copies from a buffer of another context, piece by piece, so that the host needs little
    /// memory.
    fn copy_through_host(&self, at: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let piece_len = (HOST_COPY_BYTES / size_of::<T>()).max(1);
        for start in range.clone().step_by(piece_len) {
            let end = range.end.min(start + piece_len);
            let piece = source.download_range(start..end)?;
            self.write(at + (start - range.start), &piece)?;
        }
        Ok(())
    }

    /// The same memory as values of another type. Nothing is converted or copied.
    ///
    /// For a part of the memory with the same type, use [`Buffer::view_of`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let pixels = gpu.buffer::<[u8; 4]>(100)?;
    /// let channels = pixels.cast::<u8>()?;
    /// assert_eq!(channels.len(), 400);
    /// # Ok(())
    /// # }
    /// ```
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let bytes = self.byte_len();
        let value_bytes = size_of::<U>();
        // The remainder is `None` for a type of no size, which is refused too.
        if bytes.checked_rem(value_bytes) != Some(0) {
            let message = format!("{bytes} bytes are not whole values of {value_bytes} bytes");
            return Err(Error::invalid(message));
        }
        Ok(Buffer { owned: self.owned.clone(), len: bytes / value_bytes, element: PhantomData })
    }

    /// The API's own handle (a `cl_mem`), valid while the buffer lives, or null if it is empty.
    /// In-process mode only.
    pub fn native_handle(&self) -> Result<*mut std::ffi::c_void> {
        if self.is_empty() {
            return Ok(std::ptr::null_mut());
        }
        let [handle] = self.context().native(Some(self.owned.id))?;
        Ok(handle)
    }

    pub(super) fn byte_len(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The bytes of `len` values from position `at`. Fails unless they lie within the buffer.
    ///
    /// A span is never empty, so this is `None` if `len` is zero. The caller then sends no command,
    /// but still reports a lost context.
    pub(super) fn span(&self, at: usize, len: usize) -> Result<Option<Span>> {
        self.resolve(at..at.saturating_add(len))?;
        if len == 0 {
            return Ok(None);
        }
        let value_bytes = size_of::<T>();
        Ok(Some(Span::Bytes {
            buffer: self.owned.id,
            offset: at * value_bytes,
            len: len * value_bytes,
        }))
    }

    /// Turns any kind of range into `start..end`. Fails unless it lies within the buffer.
    pub(super) fn resolve(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let message = format!("{start}..{end} is outside a buffer of {} values", self.len);
            return Err(Error::invalid(message));
        }
        Ok(start..end)
    }
}

impl<T> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}
