//! Images of two dimensions, and volumes.

use std::ffi::c_void;

use gpuhost::{Area, Image, Result, Volume};

use crate::boundary::{bytes_mut, copy_out, free, get, give, slice, tell};
use crate::buffers::{gpuhost_area, gpuhost_buffer, native};
use crate::downloads::gpuhost_download;
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;
use crate::types::{format, gpuhost_channel_type, gpuhost_channels};

/// A two-dimensional image on a device.
pub struct gpuhost_image(pub(crate) Image);

/// A three-dimensional image, or an array of two-dimensional ones.
pub struct gpuhost_volume(pub(crate) Volume);

/// A part of a volume. This struct never grows.
#[repr(C)]
pub struct gpuhost_box {
    /// Its first column, row and slice.
    pub origin: [usize; 3],
    /// How many of each it has.
    pub size: [usize; 3],
}

/// Sets `has` to whether its images can have this format. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_has_format(
    gpu: *const gpuhost_context,
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
    has: *mut bool,
) -> gpuhost_status {
    tell(has, || {
        let format = format(channels, channel_type)?;
        Ok(get(gpu, "gpu")?.get().image_formats()?.contains(&format))
    })
}

/// Makes an image of zeroes. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_new(
    gpu: *const gpuhost_context,
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
    width: usize,
    height: usize,
    image: *mut *mut gpuhost_image,
) -> gpuhost_status {
    give(image, || {
        get(gpu, "gpu")?
            .get()
            .image(format(channels, channel_type)?, width, height)
            .map(gpuhost_image)
    })
}

/// Frees it. Queued work keeps what it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_free(it: *mut gpuhost_image) {
    free(it);
}

unsafe fn area_of(image: &Image, area: *const gpuhost_area) -> Area {
    area.as_ref().map_or(image.area(), gpuhost_area::get)
}

/// Copies `data` into an area of it, or for NULL into all of it. Its rows lie `row_pitch` bytes
/// apart, or for 0 together. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_write(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    data: *const c_void,
    size: usize,
    row_pitch: usize,
) -> gpuhost_status {
    guard(|| {
        let (image, data) = (&get(image, "image")?.0, slice(data.cast::<u8>(), size, "data")?);
        image.write(area_of(image, area), data, Some(row_pitch).filter(|&it| it > 0))
    })
}

/// Fills `data` from an area of it, in the same way. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_read(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    data: *mut c_void,
    size: usize,
    row_pitch: usize,
) -> gpuhost_status {
    guard(|| {
        let (image, data) = (&get(image, "image")?.0, bytes_mut(data, size, "data")?);
        image.read(area_of(image, area), data, Some(row_pitch).filter(|&it| it > 0))
    })
}

/// Starts to read all of it, and returns at once. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_download(
    image: *const gpuhost_image,
    started: *mut *mut gpuhost_download,
) -> gpuhost_status {
    give(started, || Ok(gpuhost_download::new(get(image, "image")?.0.download_async())))
}

/// Sets `memory` to its `cl_mem`, as for a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_native(
    image: *const gpuhost_image,
    memory: *mut *mut c_void,
) -> gpuhost_status {
    native(memory, || get(image, "image")?.0.native_handle())
}

/// Copies an area of `source`, or for NULL all of it, to the column `x` and the row `y`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy(
    image: *const gpuhost_image,
    x: usize,
    y: usize,
    source: *const gpuhost_image,
    area: *const gpuhost_area,
) -> gpuhost_status {
    guard(|| {
        let source = &get(source, "source")?.0;
        get(image, "image")?.0.copy_from([x, y], source, area_of(source, area))
    })
}

/// Fills an area of it with the unpadded pixels at `offset` of a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy_from_buffer(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    guard(|| {
        let image = &get(image, "image")?.0;
        image.copy_from_buffer(area_of(image, area), &get(buffer, "buffer")?.bytes, offset)
    })
}

/// Copies an area of it, unpadded, to `offset` of a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy_to_buffer(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    guard(|| {
        let image = &get(image, "image")?.0;
        image.copy_to_buffer(area_of(image, area), &get(buffer, "buffer")?.bytes, offset)
    })
}

/// Makes a volume of zeroes. `size` points to its width, height and depth. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_new(
    gpu: *const gpuhost_context,
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
    size: *const usize,
    is_array: bool,
    volume: *mut *mut gpuhost_volume,
) -> gpuhost_status {
    give(volume, || {
        let (gpu, format) = (get(gpu, "gpu")?.get(), format(channels, channel_type)?);
        let size = *get(size.cast::<[usize; 3]>(), "size")?;
        let made = if is_array { gpu.image_array(format, size) } else { gpu.volume(format, size) };
        made.map(gpuhost_volume)
    })
}

/// Frees it. Queued work keeps what it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_free(it: *mut gpuhost_volume) {
    free(it);
}

/// The volume, with the origin and the size of a part of it, or for null of all of it.
unsafe fn part_of<'a>(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
) -> Result<(&'a Volume, [usize; 3], [usize; 3])> {
    let volume = &get(volume, "volume")?.0;
    Ok(match part.as_ref() {
        Some(part) => (volume, part.origin, part.size),
        None => (volume, [0; 3], volume.size()),
    })
}

/// Copies unpadded pixels into a part of it, or for NULL into all of it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_write(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| {
        let (volume, origin, extent) = part_of(volume, part)?;
        volume.write(origin, extent, slice(data.cast::<u8>(), size, "data")?)
    })
}

/// Fills `data`, which has exactly its size, with all of it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_read(
    volume: *const gpuhost_volume,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| copy_out(&get(volume, "volume")?.0.download()?, data, size))
}

/// Fills a part of it with the pixels at `offset` of a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_copy_from_buffer(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    guard(|| {
        let (volume, origin, size) = part_of(volume, part)?;
        volume.copy_from_buffer(origin, size, &get(buffer, "buffer")?.bytes, offset)
    })
}

/// Copies a part of it to `offset` of a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_copy_to_buffer(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    guard(|| {
        let (volume, origin, size) = part_of(volume, part)?;
        volume.copy_to_buffer(origin, size, &get(buffer, "buffer")?.bytes, offset)
    })
}
