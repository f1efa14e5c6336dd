//! Three-dimensional images, and arrays of two-dimensional ones.
//!
//! A *box* is a part of such an image, given by its first corner (`origin`) and its `size`. A
//! volume has no transfers of its own, so pixels move to and from the host through a temporary
//! buffer. There they lie *unpadded*, with no gap between rows or slices.

use bytemuck::Pod;

use super::owned::Owned;
use super::regions::{CopyEnd, queue_box_copy};
use super::{Buffer, Context, Format, ImageKind};
use crate::backend::Command;
use crate::{Error, ErrorKind, Result};

/// A 3D image, or an array of 2D images, on a device. Clones share it.
///
/// Positions and sizes are a column, a row and a slice or layer. Pixels move unpadded.
///
/// ```
/// # use gpuhost_plugin_api::{Context, Format, Result, Volume};
/// # fn example(gpu: &Context) -> Result<()> {
/// let cube: Volume = gpu.volume(Format::RGBA8, [2, 2, 2])?;
///
/// // Write the second of its two slices.
/// cube.write([0, 0, 1], [2, 2, 1], &[1u32, 2, 3, 4])?;
/// assert_eq!(cube.download::<u32>()?, [0, 0, 0, 0, 1, 2, 3, 4]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Volume {
    pub(super) owned: Owned,
    format: Format,
    /// Columns, rows, and slices or layers. It is a tuple because that is how it crosses the ABI.
    size: (usize, usize, usize),
    is_array: bool,
}

crate::__crosses_as!(
    [] Volume, "Volume",
    |volume| (volume.owned.clone(), (volume.format, volume.is_array), volume.size),
    |(owned, (format, is_array), size)| Ok(Volume { owned, format, size, is_array })
);

impl Context {
    /// A zeroed 3D image, for an `image3d_t`.
    ///
    /// A sampler can blend between its slices. For a stack of unrelated pictures, use
    /// [`Context::image_array`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Format, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let colour_table = gpu.volume(Format::RGBA_F32, [33, 33, 33])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn volume(&self, format: Format, size: [usize; 3]) -> Result<Volume> {
        self.create_volume(format, size, ImageKind::ThreeDimensional)
    }

    /// A zeroed array of 2D images, for an `image2d_array_t`. The last of `size` counts its layers.
    ///
    /// A sampler never blends between its layers. If it should, use [`Context::volume`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Format, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let ten_tiles = gpu.image_array(Format::RGBA8, [256, 256, 10])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn image_array(&self, format: Format, size: [usize; 3]) -> Result<Volume> {
        self.create_volume(format, size, ImageKind::Array)
    }

    /// Allocates a zeroed 3D image or array of images, as `kind` says. Fails if the size is empty,
    /// or if the device lacks the format.
    fn create_volume(&self, format: Format, size: [usize; 3], kind: ImageKind) -> Result<Volume> {
        self.require_newer_commands("make 3D images or arrays")?;
        if size.contains(&0) {
            return Err(Error::invalid(format!("an image cannot have the size {size:?}")));
        }
        if !self.image_formats()?.contains(&format) {
            let message = format!("{} has no images of {format:?}", self.device().name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        let is_array = kind == ImageKind::Array;
        let bytes = format.box_bytes(size);
        let owned =
            self.allocate(bytes, |id| Command::CreateVolume { id, format, size, is_array })?;
        Ok(Volume { owned, format, size: size.into(), is_array })
    }
}

impl Volume {
    /// The format of its pixels.
    pub fn format(&self) -> Format {
        self.format
    }

    /// How many columns, rows and slices or layers it has.
    pub fn size(&self) -> [usize; 3] {
        self.size.into()
    }

    /// Whether it is a 3D image or an array, which decides the kernel parameters that take it.
    pub fn kind(&self) -> ImageKind {
        if self.is_array { ImageKind::Array } else { ImageKind::ThreeDimensional }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Copies `data` into the box of this `size` at `origin`.
    ///
    /// For pixels that are on the device already, use [`Volume::copy_from_buffer`].
    pub fn write<T: Pod>(&self, origin: [usize; 3], size: [usize; 3], data: &[T]) -> Result<()> {
        self.check_box(origin, size)?;
        let needed = self.format.box_bytes(size);
        let given = size_of_val(data);
        if needed != given {
            let message = format!("{size:?} pixels take {needed} bytes, not {given}");
            return Err(Error::invalid(message));
        }

        let packed = self.context().upload(data)?;
        self.copy_from_buffer(origin, size, &packed, 0)
    }

    /// All of it, in a new vector of channels or of pixels.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let bytes = self.format.box_bytes(self.size());
        let packed = self.context().buffer::<u8>(bytes)?.cast::<T>()?;
        self.copy_to_buffer([0; 3], self.size(), &packed, 0)?;
        packed.download()
    }

    /// Fills the box of this `size` at `origin` with the pixels from position `at` of `source`.
    pub fn copy_from_buffer<T: Pod>(
        &self,
        origin: [usize; 3],
        size: [usize; 3],
        source: &Buffer<T>,
        at: usize,
    ) -> Result<()> {
        let to = self.copy_end(origin, size)?;
        let from = source.copy_end_for_pixels(at, size, self.format)?;
        queue_box_copy(from, to, size, self.format.pixel_bytes())?;
        Ok(())
    }

    /// Copies the box of this `size` at `origin` to position `at` of `target`.
    pub fn copy_to_buffer<T: Pod>(
        &self,
        origin: [usize; 3],
        size: [usize; 3],
        target: &Buffer<T>,
        at: usize,
    ) -> Result<()> {
        let from = self.copy_end(origin, size)?;
        let to = target.copy_end_for_pixels(at, size, self.format)?;
        queue_box_copy(from, to, size, self.format.pixel_bytes())?;
        Ok(())
    }

    /// Describes the box of this `size` at `origin` as the source or the target of a copy. Fails
    /// unless it lies within the volume.
    fn copy_end(&self, origin: [usize; 3], size: [usize; 3]) -> Result<CopyEnd<'_>> {
        self.check_box(origin, size)?;
        // Only a buffer has a row pitch.
        Ok(CopyEnd::new(&self.owned, origin, None))
    }

    /// Fails unless the box of this `size` at `origin` lies within the volume.
    fn check_box(&self, origin: [usize; 3], size: [usize; 3]) -> Result<()> {
        let limits = self.size();
        if (0..3).any(|axis| origin[axis].saturating_add(size[axis]) > limits[axis]) {
            let message =
                format!("{size:?} pixels at {origin:?} are outside an image of {limits:?}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Volume").field(&self.format).field(&self.size).finish()
    }
}
