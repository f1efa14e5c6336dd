//! Two-dimensional images and three-dimensional volumes: creating them, and moving their pixels.

use std::ffi::c_void;

use gpuhost::{Area, Image, Volume};

use crate::boundary::{borrow, borrow_bytes_mut, borrow_slice, copy_out};
use crate::buffers::{gpuhost_area, gpuhost_buffer, return_native_handle};
use crate::downloads::gpuhost_download;
use crate::error::{gpuhost_status, return_status};
use crate::leases::{borrow_context, gpuhost_context};
use crate::results::{free_handle, return_handle, return_value};
use crate::types::{convert_format, gpuhost_channel_type, gpuhost_channels};

/// A two-dimensional image on a device.
pub struct gpuhost_image {
    pub(crate) inner: Image,
}

/// A three-dimensional image, or an array of two-dimensional ones.
pub struct gpuhost_volume {
    pub(crate) inner: Volume,
}

/// A part of a volume. This struct never grows.
#[repr(C)]
pub struct gpuhost_box {
    /// Its first column, row and slice.
    pub origin: [usize; 3],
    /// Its number of columns, rows and slices.
    pub size: [usize; 3],
}

/// Sets `has` to whether the context supports images of this format. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_has_format(
    gpu: *const gpuhost_context,
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
    has: *mut bool,
) -> gpuhost_status {
    return_value(has, || {
        let format = convert_format(channels, channel_type)?;
        Ok(borrow_context(gpu)?.image_formats()?.contains(&format))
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
    return_handle(image, || {
        let gpu = borrow_context(gpu)?;
        let format = convert_format(channels, channel_type)?;
        Ok(gpuhost_image { inner: gpu.image(format, width, height)? })
    })
}

/// Frees an image. Queued work keeps the memory that it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_free(it: *mut gpuhost_image) {
    free_handle(it);
}

/// Converts `area`. Null stands for the whole image.
unsafe fn area_or_whole(image: &Image, area: *const gpuhost_area) -> Area {
    match area.as_ref() {
        Some(area) => area.to_area(),
        None => image.area(),
    }
}

/// Converts a row pitch. C passes 0 for rows that have no padding.
fn optional_pitch(row_pitch: usize) -> Option<usize> {
    if row_pitch == 0 { None } else { Some(row_pitch) }
}

/// Copies `data` into an area of the image, or into all of it if `area` is NULL. The rows of `data`
/// start `row_pitch` bytes apart. A `row_pitch` of 0 means that they have no padding. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_write(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    data: *const c_void,
    size: usize,
    row_pitch: usize,
) -> gpuhost_status {
    return_status(|| {
        let image = &borrow(image, "image")?.inner;
        let data = borrow_slice(data.cast::<u8>(), size, "data")?;
        image.write(area_or_whole(image, area), data, optional_pitch(row_pitch))
    })
}

/// Copies an area of the image, or all of it if `area` is NULL, to `data`. The rows of `data` start
/// `row_pitch` bytes apart. A `row_pitch` of 0 means that they have no padding. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_read(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    data: *mut c_void,
    size: usize,
    row_pitch: usize,
) -> gpuhost_status {
    return_status(|| {
        let image = &borrow(image, "image")?.inner;
        let data = borrow_bytes_mut(data, size, "data")?;
        image.read(area_or_whole(image, area), data, optional_pitch(row_pitch))
    })
}

/// Starts to read the whole image, and returns at once. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_download(
    image: *const gpuhost_image,
    started: *mut *mut gpuhost_download,
) -> gpuhost_status {
    return_handle(started, || {
        let image = &borrow(image, "image")?.inner;
        Ok(gpuhost_download::new(image.download_async()))
    })
}

/// Sets `memory` to the image's `cl_mem`, which the image still owns. The host must have been
/// started with `in_process`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_native(
    image: *const gpuhost_image,
    memory: *mut *mut c_void,
) -> gpuhost_status {
    return_native_handle(memory, || borrow(image, "image")?.inner.native_handle())
}

/// Copies an area of `source` into `image`, starting at column `x` of row `y`. A NULL `area` means
/// all of `source`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy(
    image: *const gpuhost_image,
    x: usize,
    y: usize,
    source: *const gpuhost_image,
    area: *const gpuhost_area,
) -> gpuhost_status {
    return_status(|| {
        let source = &borrow(source, "source")?.inner;
        borrow(image, "image")?.inner.copy_from([x, y], source, area_or_whole(source, area))
    })
}

/// Fills an area of the image, or all of it if `area` is NULL, with the pixels at byte `offset` of
/// `buffer`. Their rows have no padding. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy_from_buffer(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    return_status(|| {
        let image = &borrow(image, "image")?.inner;
        let buffer = borrow(buffer, "buffer")?;
        image.copy_from_buffer(area_or_whole(image, area), &buffer.bytes, offset)
    })
}

/// Copies an area of the image, or all of it if `area` is NULL, to byte `offset` of `buffer`. The rows
/// get no padding. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_copy_to_buffer(
    image: *const gpuhost_image,
    area: *const gpuhost_area,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    return_status(|| {
        let image = &borrow(image, "image")?.inner;
        let buffer = borrow(buffer, "buffer")?;
        image.copy_to_buffer(area_or_whole(image, area), &buffer.bytes, offset)
    })
}

/// Makes a volume of zeroes. `size` points to its width, height and depth. With `is_array` it is an
/// array of two-dimensional images, between which a sampler never blends. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_new(
    gpu: *const gpuhost_context,
    channels: gpuhost_channels,
    channel_type: gpuhost_channel_type,
    size: *const usize,
    is_array: bool,
    volume: *mut *mut gpuhost_volume,
) -> gpuhost_status {
    return_handle(volume, || {
        let gpu = borrow_context(gpu)?;
        let format = convert_format(channels, channel_type)?;
        let size = *borrow(size.cast::<[usize; 3]>(), "size")?;
        let inner =
            if is_array { gpu.image_array(format, size)? } else { gpu.volume(format, size)? };
        Ok(gpuhost_volume { inner })
    })
}

/// Frees a volume. Queued work keeps the memory that it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_free(it: *mut gpuhost_volume) {
    free_handle(it);
}

/// Copies `part`. Null stands for the whole volume.
unsafe fn part_or_whole(volume: &Volume, part: *const gpuhost_box) -> gpuhost_box {
    match part.as_ref() {
        Some(part) => gpuhost_box { origin: part.origin, size: part.size },
        None => gpuhost_box { origin: [0; 3], size: volume.size() },
    }
}

/// Copies unpadded pixels into a part of the volume, or into all of it if `part` is NULL.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_write(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let volume = &borrow(volume, "volume")?.inner;
        let part = part_or_whole(volume, part);
        let data = borrow_slice(data.cast::<u8>(), size, "data")?;
        volume.write(part.origin, part.size, data)
    })
}

/// Copies the whole volume to `data`, which must have exactly the volume's size. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_read(
    volume: *const gpuhost_volume,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let downloaded = borrow(volume, "volume")?.inner.download()?;
        copy_out(&downloaded, data, size)
    })
}

/// Fills a part of the volume, or all of it if `part` is NULL, with the pixels at byte `offset` of
/// `buffer`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_copy_from_buffer(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    return_status(|| {
        let volume = &borrow(volume, "volume")?.inner;
        let part = part_or_whole(volume, part);
        let buffer = borrow(buffer, "buffer")?;
        volume.copy_from_buffer(part.origin, part.size, &buffer.bytes, offset)
    })
}

/// Copies a part of the volume, or all of it if `part` is NULL, to byte `offset` of `buffer`.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_volume_copy_to_buffer(
    volume: *const gpuhost_volume,
    part: *const gpuhost_box,
    buffer: *const gpuhost_buffer,
    offset: usize,
) -> gpuhost_status {
    return_status(|| {
        let volume = &borrow(volume, "volume")?.inner;
        let part = part_or_whole(volume, part);
        let buffer = borrow(buffer, "buffer")?;
        volume.copy_to_buffer(part.origin, part.size, &buffer.bytes, offset)
    })
}
