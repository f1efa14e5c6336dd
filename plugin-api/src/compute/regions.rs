//! Parts of buffers: views, rectangles, and copies between buffers and images.
//!
//! A *view* is a buffer that shares a part of another's memory. A *box* has a width, a height and a
//! depth; a rectangle is a box of depth 1. Each copy of a box has two *ends*, its source and its
//! target. The *pitch* is the number of bytes from one row to the next, and rows are *unpadded* if
//! there is no gap between them.

use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::owned::Owned;
use super::{Area, Buffer, Format, Image, Pending, Resource};
use crate::backend::{Command, Region, ResourceId};
use crate::{Error, Result};

/// The resource behind a view, which keeps the buffer that it is part of alive.
struct View {
    /// Field order matters: the view must be released before its buffer.
    own_id: Arc<dyn Resource>,
    #[expect(dead_code, reason = "held for its drop")]
    buffer: Owned,
}

impl Resource for View {
    fn id(&self) -> Result<ResourceId> {
        self.own_id.id()
    }
}

/// The source or the target of a copy of a box: a buffer or an image, and where in it the box
/// starts.
pub(super) struct CopyEnd<'a> {
    memory: &'a Owned,
    region: Region,
}

impl<'a> CopyEnd<'a> {
    /// [`Region`] explains `origin` and `pitch`.
    pub fn new(memory: &'a Owned, origin: [usize; 3], pitch: Option<usize>) -> Self {
        CopyEnd { memory, region: Region { memory: memory.id, origin, pitch } }
    }
}

impl<T: Pod> Buffer<T> {
    /// A buffer that is this part of this one, and shares its memory.
    ///
    /// Use it to give a kernel a part of a buffer. It brings nothing to the host: to read values
    /// there, use [`HostBuffer::view`](crate::HostBuffer::view) or [`Buffer::download_range`].
    ///
    /// Its start in bytes must be a multiple of [`Property::ViewAlignment`](super::Property), or it
    /// is [`Unsupported`](crate::ErrorKind::Unsupported). Commands keep their order across views.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Property, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let alignment = gpu.property(Property::ViewAlignment)? as usize;
    /// let bytes = gpu.buffer::<u8>(2 * alignment)?;
    ///
    /// let second_half = bytes.view_of(alignment..)?;
    /// second_half.fill(.., 1)?;
    /// assert_eq!(bytes.download()?[alignment], 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn view_of(&self, range: impl RangeBounds<usize>) -> Result<Buffer<T>> {
        let range = self.resolve(range)?;
        let context = self.context();
        // An empty buffer has nothing on the device, so there is no memory to share.
        if range.is_empty() {
            return context.buffer(0);
        }
        context.require_newer_commands("make views")?;

        // A view needs an id, and no memory of its own.
        let view = View { own_id: context.api().reserve(0)?, buffer: self.owned.clone() };
        let owned = Owned::new(context, Arc::new(view))?;
        context.api().call(&Command::CreateView {
            id: owned.id,
            buffer: self.owned.id,
            offset: range.start * size_of::<T>(),
            len: range.len() * size_of::<T>(),
        })?;
        Ok(Buffer::new(owned, range.len()))
    }

    /// Copies `area` of `source`, whose rows have `source_width` values, to the column and row `at`
    /// of this buffer, whose rows have `width`.
    ///
    /// For values that lie side by side, use [`Buffer::copy_from`].
    pub fn copy_area_from(
        &self,
        at: [usize; 2],
        width: usize,
        source: &Self,
        area: Area,
        source_width: usize,
    ) -> Result<()> {
        let from = source.copy_end_for_area(area, source_width)?;
        let to = self.copy_end_for_area(area.moved_to(at), width)?;
        queue_box_copy(from, to, area.box_size(), size_of::<T>())?;
        Ok(())
    }

    /// Copies `data`, whose rows are unpadded, into `area` of rows that have `width` values.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Area, Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// // Two rows of three values. Write the middle column.
    /// let grid = gpu.buffer::<u32>(6)?;
    /// grid.write_area(Area { x: 1, y: 0, width: 1, height: 2 }, 3, &[7, 8])?;
    /// assert_eq!(grid.download()?, [0, 7, 0, 0, 8, 0]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn write_area(&self, area: Area, width: usize, data: &[T]) -> Result<()> {
        if Some(data.len()) != area.width.checked_mul(area.height) {
            return Err(Error::invalid(format!("{area:?} does not hold {} values", data.len())));
        }
        // A transfer moves only bytes that lie side by side. So the data goes into a temporary
        // buffer first, and the device copies it from there into the rows.
        let packed = self.context().upload(data)?;
        let all_of_packed = area.moved_to([0, 0]);
        self.copy_area_from([area.x, area.y], width, &packed, all_of_packed, area.width)
    }

    /// `area` of rows that have `width` values, unpadded, in a new vector.
    pub fn download_area(&self, area: Area, width: usize) -> Result<Vec<T>> {
        self.check_area(area, width)?;
        // A transfer moves only bytes that lie side by side. So the device first gathers the rows
        // in a temporary buffer.
        let packed = self.context().buffer(area.width * area.height)?;
        packed.copy_area_from([0, 0], area.width, self, area, width)?;
        packed.download()
    }

    /// Fails unless `area` lies within the buffer, taken as rows of `width` values.
    fn check_area(&self, area: Area, width: usize) -> Result<()> {
        let right = area.x.saturating_add(area.width);
        let bottom = area.y.saturating_add(area.height);
        if right > width || bottom.saturating_mul(width) > self.len() {
            let message =
                format!("{area:?} is outside a buffer of {} values in rows of {width}", self.len());
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// Describes `area` as one end of a copy, with the buffer taken as rows of `width` values.
    /// Fails unless the area lies within the buffer.
    fn copy_end_for_area(&self, area: Area, width: usize) -> Result<CopyEnd<'_>> {
        self.check_area(area, width)?;
        // In a command, a buffer's columns count bytes and not values.
        let column_in_bytes = area.x.saturating_mul(size_of::<T>());
        let pitch = width.saturating_mul(size_of::<T>());
        Ok(CopyEnd::new(&self.owned, [column_in_bytes, area.y, 0], Some(pitch)))
    }

    /// Describes this buffer as one end of a copy to or from an image.
    ///
    /// The buffer holds the box of `size` pixels unpadded, starting at its value number `at`. This
    /// fails if the buffer is too short for that.
    pub(super) fn copy_end_for_pixels(
        &self,
        at: usize,
        size: [usize; 3],
        format: Format,
    ) -> Result<CopyEnd<'_>> {
        let [width, height, depth] = size;
        let bytes = format.box_bytes(size);
        let start = at.saturating_mul(size_of::<T>());
        if start.saturating_add(bytes) > self.byte_len() {
            let available = self.byte_len().saturating_sub(start);
            let message = format!(
                "{width}x{height}x{depth} pixels take {bytes} bytes, \
                 and the buffer has {available} from position {at}"
            );
            return Err(Error::invalid(message));
        }

        let pitch = width * format.pixel_bytes();
        Ok(CopyEnd::new(&self.owned, [start, 0, 0], Some(pitch)))
    }
}

impl Image {
    /// Fills `area` with the unpadded pixels that start at position `at` of `source`. From a
    /// [`HostBuffer`](crate::HostBuffer), this uploads an image with no copy by the CPU.
    ///
    /// If the source is an image, use [`Image::copy_from`]. If it is a slice, use [`Image::write`].
    pub fn copy_from_buffer<T: Pod>(
        &self,
        area: Area,
        source: &Buffer<T>,
        at: usize,
    ) -> Result<()> {
        let to = self.copy_end(area)?;
        let from = source.copy_end_for_pixels(at, area.box_size(), self.format())?;
        queue_box_copy(from, to, area.box_size(), self.format().pixel_bytes())?;
        Ok(())
    }

    /// Copies `area`, unpadded, to position `at` of `target`.
    pub fn copy_to_buffer<T: Pod>(&self, area: Area, target: &Buffer<T>, at: usize) -> Result<()> {
        let from = self.copy_end(area)?;
        let to = target.copy_end_for_pixels(at, area.box_size(), self.format())?;
        queue_box_copy(from, to, area.box_size(), self.format().pixel_bytes())?;
        Ok(())
    }

    /// Describes `area` as one end of a copy. Fails unless it lies within the image.
    pub(super) fn copy_end(&self, area: Area) -> Result<CopyEnd<'_>> {
        // Making the span checks that the area lies within the image.
        self.span(area)?;
        // Only a buffer has a pitch.
        Ok(CopyEnd::new(&self.owned, [area.x, area.y, 0], None))
    }
}

/// Queues a copy of a box of `size` values or pixels, of `unit_bytes` each. Both ends must belong
/// to one context.
pub(super) fn queue_box_copy(
    from: CopyEnd<'_>,
    to: CopyEnd<'_>,
    size: [usize; 3],
    unit_bytes: usize,
) -> Result<Pending> {
    let context = &to.memory.context;
    // Asking for the id fails if the source belongs to another context.
    from.memory.id_in(context)?;
    context.require_newer_commands("copy rectangles, or between buffers and images")?;

    // An empty box needs no command.
    if size.contains(&0) {
        return Pending::submit(context, None);
    }
    let command = Command::CopyRegion { from: from.region, to: to.region, size, unit: unit_bytes };
    Pending::submit(context, Some(command))
}
