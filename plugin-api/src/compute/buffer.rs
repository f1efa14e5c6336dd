//! Typed memory on a device.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::context::Owned;
use super::{Context, Element, Pending};
use crate::backend::{Command, Span};
use crate::{Error, Result, Task};

/// An array of `T` on a device. Clones share it, and it is freed when the last is dropped.
///
/// Positions and lengths count values, not bytes. Calls that write return once the work is queued
/// and the caller's slice is free again; calls that read wait for the commands that write to it.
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

impl Context {
    /// A buffer of `len` zeroed values. [`OutOfMemory`](crate::ErrorKind::OutOfMemory) leaves the context usable.
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.create(len, true)
    }

    /// A buffer that holds a copy of `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.create(data.len(), false)?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// A buffer that is about to be overwritten. A lack of memory on the device is a queued error.
    pub(super) fn unwaited_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len * size_of::<T>();
        let owned = Owned::new(self, self.api().reserve(bytes as u64)?)?;
        let create = Command::CreateBuffer { id: owned.id, len: bytes, zeroed: false };
        Pending::submit(self, (len > 0).then_some(create)).map(|_| Buffer::new(owned, len))
    }

    fn create<T: Pod>(&self, len: usize, zeroed: bool) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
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

    /// Copies `data` into the buffer, from position `at`.
    pub fn write(&self, at: usize, data: &[T]) -> Result<()> {
        match self.span(at, data.len())? {
            Some(span) => self.context().api().write(span, bytemuck::cast_slice(data), 0),
            None => self.context().api().alive(),
        }
    }

    /// Fills `data` from the buffer, from position `at`.
    pub fn read(&self, at: usize, data: &mut [T]) -> Result<()> {
        match self.span(at, data.len())? {
            Some(span) => self.context().api().read(span, bytemuck::cast_slice_mut(data), 0),
            None => self.context().api().alive(),
        }
    }

    /// All of the buffer, in a new vector.
    pub fn download(&self) -> Result<Vec<T>> {
        self.download_range(..)
    }

    /// Part of the buffer, in a new vector.
    pub fn download_range(&self, range: impl RangeBounds<usize>) -> Result<Vec<T>> {
        let range = self.resolve(range)?;
        let mut data = super::zeroed(range.len())?;
        self.read(range.start, &mut data)?;
        Ok(data)
    }

    /// As [`Buffer::download_range`], without waiting. It gets the values as they are after the
    /// commands queued so far, through a copy on the device that lives as long as the task runs.
    pub fn download_async(&self, range: impl RangeBounds<usize>) -> Task<Vec<T>>
    where
        T: Send,
    {
        let copy = self.resolve(range).and_then(|range| {
            let from = self.span(range.start, range.len())?;
            let copy = self.context().unwaited_buffer::<T>(range.len())?;
            let command =
                from.zip(copy.span(0, range.len())?).map(|(from, to)| Command::Copy { from, to });
            Ok((copy, Pending::submit(self.context(), command)?))
        });
        Self::download_copy(copy)
    }

    /// Downloads a buffer that nothing else uses, once the command that fills it has finished.
    pub(super) fn download_copy(copy: Result<(Self, Pending)>) -> Task<Vec<T>>
    where
        T: Send,
    {
        match copy {
            Ok((copy, pending)) => pending.then(move || copy.download()),
            Err(error) => Task::failed(error),
        }
    }

    /// Sets every value in `range` to `value`.
    pub fn fill(&self, range: impl RangeBounds<usize>, value: T) -> Result<()> {
        let Range { start, end } = self.resolve(range)?;
        let pattern = bytemuck::bytes_of(&value).to_vec();
        if start == end || (pattern.len().is_power_of_two() && pattern.len() <= 128) {
            let fill = self.span(start, end - start)?.map(|span| Command::Fill { span, pattern });
            return Pending::submit(self.context(), fill).map(drop);
        }
        // Devices repeat no other sizes, so one value is written and then doubled.
        self.write(start, &[value])?;
        let mut filled = 1;
        while start + filled < end {
            let more = filled.min(end - start - filled);
            self.copy_from(start + filled, self, start..start + more)?;
            filled += more;
        }
        Ok(())
    }

    /// Copies `range` of `source` to position `at`. Between contexts it goes through the host.
    pub fn copy_from(
        &self,
        at: usize,
        source: &Self,
        range: impl RangeBounds<usize>,
    ) -> Result<()> {
        let range = source.resolve(range)?;
        let spans = source.span(range.start, range.len())?.zip(self.span(at, range.len())?);
        if source.context() != self.context() {
            let step = ((32 << 20) / size_of::<T>()).max(1);
            return range.clone().step_by(step).try_for_each(|from| {
                let part = source.download_range(from..range.end.min(from + step))?;
                self.write(at + (from - range.start), &part)
            });
        }
        let overlap = source.owned.id == self.owned.id && at.abs_diff(range.start) < range.len();
        if overlap {
            let message = format!("cannot copy {range:?} to {at} in one buffer: they overlap");
            return Err(Error::invalid(message));
        }
        Pending::submit(self.context(), spans.map(|(from, to)| Command::Copy { from, to }))
            .map(drop)
    }

    /// The same memory as values of another type.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let (bytes, each) = (self.size(), size_of::<U>());
        if bytes.checked_rem(each) != Some(0) {
            return Err(Error::invalid(format!(
                "{bytes} bytes are not whole values of {each} bytes"
            )));
        }
        Ok(Buffer { owned: self.owned.clone(), len: bytes / each, element: PhantomData })
    }

    /// The API's own handle (a `cl_mem`), valid while the buffer lives, or null if it is empty.
    /// In-process mode only.
    pub fn native_handle(&self) -> Result<*mut std::ffi::c_void> {
        if self.is_empty() {
            return Ok(std::ptr::null_mut());
        }
        self.context().native(Some(self.owned.id)).map(|[handle]| handle)
    }

    pub(super) fn size(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// `len` values from `at`, if they lie within the buffer; `None` if there are none.
    pub(super) fn span(&self, at: usize, len: usize) -> Result<Option<Span>> {
        self.resolve(at..at.saturating_add(len))?;
        let (buffer, each) = (self.owned.id, size_of::<T>());
        Ok((len > 0).then_some(Span::Bytes { buffer, offset: at * each, len: len * each }))
    }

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
            let len = self.len;
            return Err(Error::invalid(format!(
                "{start}..{end} is outside a buffer of {len} values"
            )));
        }
        Ok(start..end)
    }
}

impl<T> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}
