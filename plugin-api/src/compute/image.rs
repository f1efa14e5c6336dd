//! Two-dimensional images on a device.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use super::context::{Owned, wrong_reply};
use super::{Buffer, Context, Format, Pending};
use crate::backend::{Command, Reply, Span};
use crate::{Error, ErrorKind, Result, Task};

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    /// Its first column.
    pub x: usize,
    /// Its first row.
    pub y: usize,
    /// How many columns it has.
    pub width: usize,
    /// How many rows it has.
    pub height: usize,
}

/// A 2D image on a device. Clones share it, and it is freed when the last is dropped.
#[derive(Clone)]
pub struct Image {
    pub(super) owned: Owned,
    format: Format,
    size: (usize, usize),
}

crate::__record!("record"; Format);
crate::__crosses_as!(
    [] Image, "Image",
    |image| (image.owned.clone(), image.format, image.size),
    |(owned, format, size)| Ok(Image { owned, format, size })
);

impl Context {
    /// The formats that this device's images can have; none if it has no images. A format that the
    /// driver lists and gets wrong is left out.
    pub fn image_formats(&self) -> Result<Vec<Format>> {
        if self.device().max_image_size.is_none() {
            return Ok(Vec::new());
        }
        match self.api().call(&Command::ImageFormats)? {
            Reply::Formats(formats) => Ok(formats),
            _ => Err(wrong_reply()),
        }
    }

    /// A zeroed image, within the device's [`max_image_size`](crate::DeviceInfo::max_image_size).
    pub fn image(&self, format: Format, width: usize, height: usize) -> Result<Image> {
        let name = &self.device().name;
        let unsupported = |message: String| Err(Error::new(ErrorKind::Unsupported, message));
        let Some([max_width, max_height]) = self.device().max_image_size else {
            return unsupported(format!("{name} has no images"));
        };
        if width > max_width || height > max_height {
            return unsupported(format!(
                "cannot make a {width}x{height} image on {name}: its largest is {max_width}x{max_height}"
            ));
        }
        if width == 0 || height == 0 {
            return Err(Error::invalid(format!("an image cannot be {width}x{height}")));
        }
        let bytes = width.saturating_mul(height).saturating_mul(format.pixel_bytes());
        match self.allocate(bytes, |id| Command::CreateImage { id, format, width, height }) {
            Ok(owned) => Ok(Image { owned, format, size: (width, height) }),
            // Drivers disagree about the code for a format that they lack.
            Err(cause) if self.image_formats().is_ok_and(|formats| !formats.contains(&format)) => {
                let Format { channels, channel_type } = format;
                unsupported(format!(
                    "{name} has no {channels:?} images of {channel_type:?} ({cause}); `image_formats` lists those it has"
                ))
            }
            Err(error) => Err(error),
        }
    }
}

impl Image {
    /// The format of its pixels.
    pub fn format(&self) -> Format {
        self.format
    }

    /// All of it.
    pub fn area(&self) -> Area {
        Area { x: 0, y: 0, width: self.size.0, height: self.size.1 }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Copies `data` into `area`. Its rows start `row_pitch` bytes apart, or are unpadded.
    pub fn write<T: Pod>(&self, area: Area, data: &[T], row_pitch: Option<usize>) -> Result<()> {
        let pitch = self.pitch(area, size_of_val(data), row_pitch)?;
        match self.span(area)? {
            Some(span) => self.context().api().write(span, bytemuck::cast_slice(data), pitch),
            None => self.context().api().alive(),
        }
    }

    /// Fills `data` from `area`, after the commands that write to it. Padding between rows is left as it is.
    pub fn read<T: Pod>(&self, area: Area, data: &mut [T], row_pitch: Option<usize>) -> Result<()> {
        let pitch = self.pitch(area, size_of_val(data), row_pitch)?;
        match self.span(area)? {
            Some(span) => self.context().api().read(span, bytemuck::cast_slice_mut(data), pitch),
            None => self.context().api().alive(),
        }
    }

    /// All of the image, unpadded, in a new vector of channels or of pixels.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let (pixel, each) = (self.format.pixel_bytes(), size_of::<T>());
        if pixel.checked_rem(each) != Some(0) {
            let message = format!("a pixel of {pixel} bytes is not whole values of {each} bytes");
            return Err(Error::invalid(message));
        }
        let mut data = super::zeroed(self.size.0 * self.size.1 * (pixel / each))?;
        self.read(self.area(), &mut data, None)?;
        Ok(data)
    }

    /// As [`Image::download`], without waiting; see [`Buffer::download_async`].
    pub fn download_async<T: Pod + Send>(&self) -> Task<Vec<T>> {
        let bytes = self.size.0 * self.size.1 * self.format.pixel_bytes();
        Buffer::download_copy(self.context().unwaited_buffer::<u8>(bytes).and_then(|copy| {
            let (own, size) = self.region(self.area())?;
            let ends = [own, copy.pixels(0, size, self.format)?];
            Ok((copy.cast()?, super::regions::queue(ends, size, self.format.pixel_bytes())?))
        }))
    }

    /// Copies `area` of `source`, which has the same format, to the position `at` (column, row).
    /// Between contexts it goes through the host.
    pub fn copy_from(&self, at: [usize; 2], source: &Image, area: Area) -> Result<()> {
        if source.format != self.format {
            let (from, to) = (source.format, self.format);
            return Err(Error::invalid(format!(
                "cannot copy an image of {from:?} to one of {to:?}"
            )));
        }
        let target = Area { x: at[0], y: at[1], ..area };
        let spans = source.span(area)?.zip(self.span(target)?);
        if source.context() != self.context() {
            let mut data =
                super::zeroed::<u8>(area.width * area.height * self.format.pixel_bytes())?;
            source.read(area, &mut data, None)?;
            return self.write(target, &data, None);
        }
        let near =
            target.x.abs_diff(area.x) < area.width && target.y.abs_diff(area.y) < area.height;
        if near && source.owned.id == self.owned.id {
            return Err(Error::invalid("cannot copy between areas of one image that overlap"));
        }
        Pending::submit(self.context(), spans.map(|(from, to)| Command::Copy { from, to }))
            .map(drop)
    }

    /// The API's own handle (a `cl_mem`), valid while the image lives. In-process mode only.
    pub fn native_handle(&self) -> Result<*mut std::ffi::c_void> {
        self.context().native(Some(self.owned.id)).map(|[handle]| handle)
    }

    pub(super) fn span(&self, area: Area) -> Result<Option<Span>> {
        let (width, height) = self.size;
        if area.x.saturating_add(area.width) > width || area.y.saturating_add(area.height) > height
        {
            return Err(Error::invalid(format!("{area:?} is outside a {width}x{height} image")));
        }
        let (image, pixel_bytes) = (self.owned.id, self.format.pixel_bytes());
        Ok((area.width > 0 && area.height > 0).then_some(Span::Pixels { image, area, pixel_bytes }))
    }

    /// The distance between rows, if `given` bytes hold `area` that way.
    fn pitch(&self, area: Area, given: usize, row_pitch: Option<usize>) -> Result<usize> {
        let row = area.width.saturating_mul(self.format.pixel_bytes());
        let pitch = row_pitch.unwrap_or(row);
        if pitch < row {
            return Err(Error::invalid(format!(
                "a row pitch of {pitch} is under a row's {row} bytes"
            )));
        }
        let needed = pitch.saturating_mul(area.height).saturating_sub(pitch - row);
        if given < needed || (row_pitch.is_none() && given != needed) {
            let Area { width, height, .. } = area;
            let message = format!("{width}x{height} pixels take {needed} bytes, not {given}");
            return Err(Error::invalid(message));
        }
        Ok(pitch)
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Image").field(&self.format).field(&self.size).finish()
    }
}
