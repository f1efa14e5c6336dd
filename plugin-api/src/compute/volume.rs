//! Three-dimensional images, and arrays of two-dimensional ones.

use bytemuck::Pod;

use super::context::Owned;
use super::regions::copy;
use super::{Buffer, Context, Format, ImageKind};
use crate::backend::{Command, Region};
use crate::{Error, ErrorKind, Result};

/// A 3D image, or an array of 2D images, on a device. Clones share it.
///
/// Positions and sizes are a column, a row and a slice or layer. Pixels move unpadded.
#[derive(Clone)]
pub struct Volume {
    pub(super) owned: Owned,
    format: Format,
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
    pub fn volume(&self, format: Format, size: [usize; 3]) -> Result<Volume> {
        self.create_volume(format, size, false)
    }

    /// A zeroed array of 2D images, for an `image2d_array_t`. The last of `size` counts its layers.
    pub fn image_array(&self, format: Format, size: [usize; 3]) -> Result<Volume> {
        self.create_volume(format, size, true)
    }

    fn create_volume(&self, format: Format, size: [usize; 3], is_array: bool) -> Result<Volume> {
        self.require_commands("make 3D images or arrays")?;
        if size.contains(&0) {
            return Err(Error::invalid(format!("an image cannot have the size {size:?}")));
        } else if !self.image_formats()?.contains(&format) {
            let message = format!("{} has no images of {format:?}", self.device().name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let bytes = size.into_iter().fold(format.pixel_bytes(), usize::saturating_mul);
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

    /// Which parameters take it.
    pub fn kind(&self) -> ImageKind {
        if self.is_array { ImageKind::Array } else { ImageKind::ThreeDimensional }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }

    /// Copies `data` into the box of this `size` at `origin`.
    pub fn write<T: Pod>(&self, origin: [usize; 3], size: [usize; 3], data: &[T]) -> Result<()> {
        let (needed, given) =
            (self.region(origin, size).map(|_| self.bytes(size))?, size_of_val(data));
        if needed != given {
            return Err(Error::invalid(format!(
                "{size:?} pixels take {needed} bytes, not {given}"
            )));
        }
        self.copy_from_buffer(origin, size, &self.context().upload(data)?, 0)
    }

    /// All of it, in a new vector of channels or of pixels.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let packed = self.context().buffer::<u8>(self.bytes(self.size()))?.cast::<T>()?;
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
        let own = self.region(origin, size)?;
        copy([source.pixels(at, size, self.format)?, own], size, self.format.pixel_bytes())
    }

    /// Copies the box of this `size` at `origin` to position `at` of `target`.
    pub fn copy_to_buffer<T: Pod>(
        &self,
        origin: [usize; 3],
        size: [usize; 3],
        target: &Buffer<T>,
        at: usize,
    ) -> Result<()> {
        let own = self.region(origin, size)?;
        copy([own, target.pixels(at, size, self.format)?], size, self.format.pixel_bytes())
    }

    fn bytes(&self, size: [usize; 3]) -> usize {
        size.into_iter().product::<usize>() * self.format.pixel_bytes()
    }

    fn region(&self, origin: [usize; 3], size: [usize; 3]) -> Result<(&Owned, Region)> {
        let own = self.size();
        if (0..3).any(|axis| origin[axis].saturating_add(size[axis]) > own[axis]) {
            return Err(Error::invalid(format!(
                "{size:?} pixels at {origin:?} are outside an image of {own:?}"
            )));
        }
        Ok((&self.owned, Region { memory: self.owned.id, origin, pitch: None }))
    }
}

impl std::fmt::Debug for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Volume").field(&self.format).field(&self.size).finish()
    }
}
