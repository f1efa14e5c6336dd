//! Parts of buffers: views, rectangles, and copies between buffers and images.

use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::context::Owned;
use super::{Area, Buffer, Format, Image, Pending, Resource};
use crate::backend::{Command, Region, ResourceId};
use crate::{Error, Result};

/// A view's own name, and after it the buffer that it keeps.
struct View(Arc<dyn Resource>, #[expect(dead_code, reason = "held for its drop")] Owned);

impl Resource for View {
    fn id(&self) -> Result<ResourceId> {
        self.0.id()
    }
}

impl<T: Pod> Buffer<T> {
    /// A buffer that is this part of this one, and shares its memory.
    ///
    /// Its start in bytes must be a multiple of [`Property::ViewAlignment`](super::Property), or it
    /// is [`Unsupported`](crate::ErrorKind::Unsupported). Commands keep their order across views.
    pub fn view_of(&self, range: impl RangeBounds<usize>) -> Result<Buffer<T>> {
        let (range, context) = (self.resolve(range)?, self.context());
        if range.is_empty() {
            return context.buffer(0);
        }
        context.require_commands("make views")?;
        let owned =
            Owned::new(context, Arc::new(View(context.api().reserve(0)?, self.owned.clone())))?;
        let (offset, len) = (range.start * size_of::<T>(), range.len() * size_of::<T>());
        context.api().call(&Command::CreateView {
            id: owned.id,
            buffer: self.owned.id,
            offset,
            len,
        })?;
        Ok(Buffer::new(owned, range.len()))
    }

    /// Copies `area` of `source`, whose rows have `source_width` values, to the column and row `at`
    /// of this buffer, whose rows have `width`.
    pub fn copy_area_from(
        &self,
        at: [usize; 2],
        width: usize,
        source: &Self,
        area: Area,
        source_width: usize,
    ) -> Result<()> {
        let target = Area { x: at[0], y: at[1], ..area };
        let (from, to) = (source.rectangle(area, source_width)?, self.rectangle(target, width)?);
        copy(
            [(&source.owned, from), (&self.owned, to)],
            [area.width, area.height, 1],
            size_of::<T>(),
        )
    }

    /// Copies `data`, whose rows are unpadded, into `area` of rows that have `width` values.
    pub fn write_area(&self, area: Area, width: usize, data: &[T]) -> Result<()> {
        if Some(data.len()) != area.width.checked_mul(area.height) {
            return Err(Error::invalid(format!("{area:?} does not hold {} values", data.len())));
        }
        let packed = self.context().upload(data)?;
        self.copy_area_from(
            [area.x, area.y],
            width,
            &packed,
            Area { x: 0, y: 0, ..area },
            area.width,
        )
    }

    /// `area` of rows that have `width` values, unpadded, in a new vector.
    pub fn download_area(&self, area: Area, width: usize) -> Result<Vec<T>> {
        self.rectangle(area, width)?;
        let packed = self.context().buffer(area.width * area.height)?;
        packed.copy_area_from([0, 0], area.width, self, area, width)?;
        packed.download()
    }

    fn rectangle(&self, area: Area, width: usize) -> Result<Region> {
        let (right, bottom) =
            (area.x.saturating_add(area.width), area.y.saturating_add(area.height));
        if right > width || bottom.saturating_mul(width) > self.len() {
            let message =
                format!("{area:?} is outside a buffer of {} values in rows of {width}", self.len());
            return Err(Error::invalid(message));
        }
        let each = size_of::<T>();
        Ok(Region {
            memory: self.owned.id,
            origin: [area.x.saturating_mul(each), area.y, 0],
            pitch: Some(width.saturating_mul(each)),
        })
    }

    /// Room from position `at` for this many pixels, unpadded.
    pub(super) fn pixels(
        &self,
        at: usize,
        size: [usize; 3],
        format: Format,
    ) -> Result<(&Owned, Region)> {
        let bytes = size.into_iter().fold(format.pixel_bytes(), usize::saturating_mul);
        let start = at.saturating_mul(size_of::<T>());
        if start.saturating_add(bytes) > self.size() {
            let (left, [width, height, depth]) = (self.size().saturating_sub(start), size);
            let message = format!(
                "{width}x{height}x{depth} pixels take {bytes} bytes, and the buffer has {left} from position {at}"
            );
            return Err(Error::invalid(message));
        }
        let pitch = Some(size[0] * format.pixel_bytes());
        Ok((&self.owned, Region { memory: self.owned.id, origin: [start, 0, 0], pitch }))
    }
}

impl Image {
    /// Fills `area` with the unpadded pixels that start at position `at` of `source`. From a
    /// [`HostBuffer`](crate::HostBuffer), this uploads an image with no copy by the CPU.
    pub fn copy_from_buffer<T: Pod>(
        &self,
        area: Area,
        source: &Buffer<T>,
        at: usize,
    ) -> Result<()> {
        let (own, size) = self.region(area)?;
        copy([source.pixels(at, size, self.format())?, own], size, self.format().pixel_bytes())
    }

    /// Copies `area`, unpadded, to position `at` of `target`.
    pub fn copy_to_buffer<T: Pod>(&self, area: Area, target: &Buffer<T>, at: usize) -> Result<()> {
        let (own, size) = self.region(area)?;
        copy([own, target.pixels(at, size, self.format())?], size, self.format().pixel_bytes())
    }

    pub(super) fn region(&self, area: Area) -> Result<((&Owned, Region), [usize; 3])> {
        self.span(area)?;
        let region = Region { memory: self.owned.id, origin: [area.x, area.y, 0], pitch: None };
        Ok(((&self.owned, region), [area.width, area.height, 1]))
    }
}

pub(super) fn copy(ends: [(&Owned, Region); 2], size: [usize; 3], unit: usize) -> Result<()> {
    queue(ends, size, unit).map(drop)
}

/// Queues a copy of `size` values or pixels, of `unit` bytes each.
pub(super) fn queue(
    [(source, from), (target, to)]: [(&Owned, Region); 2],
    size: [usize; 3],
    unit: usize,
) -> Result<Pending> {
    let context = &target.context;
    source.id_in(context)?;
    context.require_commands("copy rectangles, or between buffers and images")?;
    let command = (!size.contains(&0)).then_some(Command::CopyRegion { from, to, size, unit });
    Pending::submit(context, command)
}
