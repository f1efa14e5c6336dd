//! Two-dimensional images on a device.
//!
//! The *pitch* of pixels in the host's memory is the number of bytes from one row to the next. Rows
//! are *unpadded* if there is no gap between them. A command names an area of an image as a
//! [`Span`]. A span is never empty, so a call on an empty area only checks that the context is
//! still alive.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use super::context::wrong_reply;
use super::owned::Owned;
use super::regions::queue_box_copy;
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

impl Area {
    /// Its width and height, and a depth of 1, for the copies that work in three dimensions.
    pub(super) fn box_size(self) -> [usize; 3] {
        [self.width, self.height, 1]
    }

    /// An area of the same size that starts at this column and row.
    pub(super) fn moved_to(self, [x, y]: [usize; 2]) -> Self {
        Area { x, y, ..self }
    }
}

/// A 2D image on a device. Clones share it, and it is freed when the last is dropped.
///
/// For a 3D image or an array of images, use a [`Volume`](crate::Volume).
///
/// ```
/// # use gpuhost_plugin_api::{Context, Format, Image, Kernel, Result, Sampler};
/// # fn example(gpu: &Context, blur: &Kernel, pixels: &[[u8; 4]]) -> Result<()> {
/// let input: Image = gpu.image(Format::RGBA8, 640, 480)?;
/// let output = gpu.image(Format::RGBA8, 640, 480)?;
/// input.write(input.area(), pixels, None)?;
///
/// // kernel void blur(read_only image2d_t input, write_only image2d_t output, sampler_t sampler)
/// blur.launch([640, 480], (&input, &output, Sampler::default()))?;
/// let blurred = output.download::<[u8; 4]>()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Image {
    pub(super) owned: Owned,
    format: Format,
    width: usize,
    height: usize,
}

crate::__record!("record"; Format);
crate::__crosses_as!(
    [] Image, "Image",
    |image| (image.owned.clone(), image.format, (image.width, image.height)),
    |(owned, format, (width, height))| Ok(Image { owned, format, width, height })
);

impl Context {
    /// The formats that this device's images can have; none if it has no images. A format that the
    /// driver lists and gets wrong is left out.
    pub fn image_formats(&self) -> Result<Vec<Format>> {
        if self.device().max_image_size.is_none() {
            return Ok(Vec::new());
        }
        // The host has already taken the formats that the driver gets wrong out of the reply.
        match self.api().call(&Command::ImageFormats)? {
            Reply::Formats(formats) => Ok(formats),
            _ => Err(wrong_reply()),
        }
    }

    /// A zeroed image, within the device's [`max_image_size`](crate::DeviceInfo::max_image_size).
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Format, Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// // Not every device has images, so ask for one that does.
    /// let gpu = host.lease(Request::any().images())?;
    /// let image = gpu.image(Format::RGBA_F32, 640, 480)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn image(&self, format: Format, width: usize, height: usize) -> Result<Image> {
        self.check_image_size(width, height)?;

        let bytes = width.saturating_mul(height).saturating_mul(format.pixel_bytes());
        let owned = self
            .allocate(bytes, |id| Command::CreateImage { id, format, width, height })
            .map_err(|cause| self.explain_image_failure(format, cause))?;
        Ok(Image { owned, format, width, height })
    }

    /// Fails unless this device can make an image of this size.
    ///
    /// A limit of the device gives `Unsupported`, so that `run` tries another device. An empty
    /// image is `Invalid`, because no device can make one.
    fn check_image_size(&self, width: usize, height: usize) -> Result<()> {
        let name = &self.device().name;
        let Some([max_width, max_height]) = self.device().max_image_size else {
            return Err(Error::new(ErrorKind::Unsupported, format!("{name} has no images")));
        };
        if width > max_width || height > max_height {
            let message = format!(
                "cannot make a {width}x{height} image on {name}: \
                 its largest is {max_width}x{max_height}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if width == 0 || height == 0 {
            return Err(Error::invalid(format!("an image cannot be {width}x{height}")));
        }
        Ok(())
    }

    /// Returns the error for an image that could not be allocated: `Unsupported` if the device
    /// lacks the format, and otherwise `cause` as it is.
    ///
    /// Drivers disagree about the error code for a format that they lack. So this looks at the
    /// device's list of formats, and not at `cause`.
    fn explain_image_failure(&self, format: Format, cause: Error) -> Error {
        let lacks_format = self.image_formats().is_ok_and(|formats| !formats.contains(&format));
        if !lacks_format {
            return cause;
        }
        let name = &self.device().name;
        let Format { channels, channel_type } = format;
        let message = format!(
            "{name} has no {channels:?} images of {channel_type:?} ({cause}); \
             `image_formats` lists those it has"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl Image {
    /// The format of its pixels.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The area that covers the whole image.
    pub fn area(&self) -> Area {
        Area { x: 0, y: 0, width: self.width, height: self.height }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Copies `data` into `area`. The rows of `data` start `row_pitch` bytes apart, or with `None`
    /// are unpadded.
    ///
    /// For pixels that are on the device already, use [`Image::copy_from_buffer`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Format, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let image = gpu.image(Format::RGBA8, 2, 2)?;
    ///
    /// // Each row has two pixels and one of padding, which makes 12 bytes.
    /// let padded_rows = [1u32, 2, 0, 3, 4, 0];
    /// image.write(image.area(), &padded_rows, Some(12))?;
    /// assert_eq!(image.download::<u32>()?, [1, 2, 3, 4]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn write<T: Pod>(&self, area: Area, data: &[T], row_pitch: Option<usize>) -> Result<()> {
        let pitch = self.checked_pitch(area, size_of_val(data), row_pitch)?;
        match self.span(area)? {
            Some(span) => self.context().api().write(span, bytemuck::cast_slice(data), pitch),
            None => self.context().api().alive(),
        }
    }

    /// Fills `data` from `area`, after the commands that write to the image. Padding between rows
    /// is left as it is.
    ///
    /// For the whole image in a new vector, use [`Image::download`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Area, Image, Result};
    /// # fn example(rgba8_image: &Image) -> Result<()> {
    /// let mut pixel = [0u8; 4];
    /// rgba8_image.read(Area { x: 10, y: 20, width: 1, height: 1 }, &mut pixel, None)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn read<T: Pod>(&self, area: Area, data: &mut [T], row_pitch: Option<usize>) -> Result<()> {
        let pitch = self.checked_pitch(area, size_of_val(data), row_pitch)?;
        match self.span(area)? {
            Some(span) => self.context().api().read(span, bytemuck::cast_slice_mut(data), pitch),
            None => self.context().api().alive(),
        }
    }

    /// All of the image, unpadded, in a new vector of channels or of pixels.
    ///
    /// For a part of it, or for padded rows, use [`Image::read`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Format, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let image = gpu.image(Format::RGBA8, 2, 2)?;
    /// assert_eq!(image.download::<[u8; 4]>()?.len(), 4);
    /// assert_eq!(image.download::<u8>()?.len(), 16);
    /// # Ok(())
    /// # }
    /// ```
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let pixel_bytes = self.format.pixel_bytes();
        let value_bytes = size_of::<T>();
        // The remainder is `None` for a type of no size, which is refused too.
        if pixel_bytes.checked_rem(value_bytes) != Some(0) {
            let message = format!(
                "a pixel of {pixel_bytes} bytes is not whole values of {value_bytes} bytes"
            );
            return Err(Error::invalid(message));
        }

        let values_per_pixel = pixel_bytes / value_bytes;
        let mut data = super::zeroed(self.width * self.height * values_per_pixel)?;
        self.read(self.area(), &mut data, None)?;
        Ok(data)
    }

    /// As [`Image::download`], without waiting; see [`Buffer::download_async`].
    pub fn download_async<T: Pod + Send>(&self) -> Task<Vec<T>> {
        match self.queue_private_copy::<T>() {
            Ok((copy, copying)) => copying.continue_with(move || copy.download()),
            Err(error) => Task::failed(error),
        }
    }

    /// Queues a copy of the whole image into a new buffer. Returns that buffer and the queued
    /// command.
    ///
    /// [`Image::download_async`] downloads the new buffer, which later commands cannot change.
    fn queue_private_copy<T: Pod>(&self) -> Result<(Buffer<T>, Pending)> {
        let pixel_bytes = self.format.pixel_bytes();
        let bytes = self.width * self.height * pixel_bytes;
        let copy = self.context().buffer_without_waiting::<u8>(bytes)?;

        let size = self.area().box_size();
        let from = self.copy_end(self.area())?;
        let to = copy.copy_end_for_pixels(0, size, self.format)?;
        // The cast fails if the bytes are not whole values of `T`, and then no copy is queued.
        let typed_copy = copy.cast()?;
        let copying = queue_box_copy(from, to, size, pixel_bytes)?;
        Ok((typed_copy, copying))
    }

    /// Copies `area` of `source`, which has the same format, to the position `at` (column, row).
    /// Between contexts, the pixels are downloaded and uploaded again.
    ///
    /// If the source is a buffer, use [`Image::copy_from_buffer`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Image, Result};
    /// # fn example(canvas: &Image, logo: &Image) -> Result<()> {
    /// canvas.copy_from([16, 16], logo, logo.area())?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn copy_from(&self, at: [usize; 2], source: &Image, area: Area) -> Result<()> {
        if source.format != self.format {
            let message =
                format!("cannot copy an image of {:?} to one of {:?}", source.format, self.format);
            return Err(Error::invalid(message));
        }
        let target = area.moved_to(at);
        let from = source.span(area)?;
        let to = self.span(target)?;

        if source.context() != self.context() {
            let bytes = area.width * area.height * self.format.pixel_bytes();
            let mut data = super::zeroed::<u8>(bytes)?;
            source.read(area, &mut data, None)?;
            return self.write(target, &data, None);
        }

        let is_same_image = source.owned.id == self.owned.id;
        let columns_overlap = target.x.abs_diff(area.x) < area.width;
        let rows_overlap = target.y.abs_diff(area.y) < area.height;
        if is_same_image && columns_overlap && rows_overlap {
            return Err(Error::invalid("cannot copy between areas of one image that overlap"));
        }
        Pending::submit_copy(self.context(), from, to)?;
        Ok(())
    }

    /// The API's own handle (a `cl_mem`), valid while the image lives. In-process mode only.
    pub fn native_handle(&self) -> Result<*mut std::ffi::c_void> {
        let [handle] = self.context().native(Some(self.owned.id))?;
        Ok(handle)
    }

    /// The pixels of `area`, or `None` if it is empty. Fails unless it lies within the image.
    pub(super) fn span(&self, area: Area) -> Result<Option<Span>> {
        let Image { width, height, .. } = *self;
        let right = area.x.saturating_add(area.width);
        let bottom = area.y.saturating_add(area.height);
        if right > width || bottom > height {
            return Err(Error::invalid(format!("{area:?} is outside a {width}x{height} image")));
        }
        if area.width == 0 || area.height == 0 {
            return Ok(None);
        }
        Ok(Some(Span::Pixels {
            image: self.owned.id,
            area,
            pixel_bytes: self.format.pixel_bytes(),
        }))
    }

    /// Returns the pitch of the pixels in a caller's slice: `row_pitch`, or without one the length
    /// of an unpadded row. Fails unless the slice, which has `given_bytes`, fits `area`.
    ///
    /// With a `row_pitch` the slice may be longer than needed, as when it is part of a larger
    /// picture. Without one, its length must be exact.
    fn checked_pitch(
        &self,
        area: Area,
        given_bytes: usize,
        row_pitch: Option<usize>,
    ) -> Result<usize> {
        let row_bytes = area.width.saturating_mul(self.format.pixel_bytes());
        let pitch = row_pitch.unwrap_or(row_bytes);
        if pitch < row_bytes {
            let message = format!("a row pitch of {pitch} is under a row's {row_bytes} bytes");
            return Err(Error::invalid(message));
        }

        // The last row needs no padding after it.
        let needed = match area.height {
            0 => 0,
            rows => pitch.saturating_mul(rows - 1).saturating_add(row_bytes),
        };
        let fits = match row_pitch {
            Some(_) => given_bytes >= needed,
            None => given_bytes == needed,
        };
        if !fits {
            let Area { width, height, .. } = area;
            let message = format!("{width}x{height} pixels take {needed} bytes, not {given_bytes}");
            return Err(Error::invalid(message));
        }
        Ok(pitch)
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Image").field(&self.format).field(&(self.width, self.height)).finish()
    }
}
