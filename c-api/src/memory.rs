//! Buffers, images, and reads that do not block.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use gpuhost::{Area, Buffer, Error, Image, KernelArg, Pod, Result, Task};

use crate::boundary::{bytes_mut, free, get, give, set, slice};
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;
use crate::types::{
    GPUHOST_BYTES, for_type, format, gpuhost_channel_type, gpuhost_channels, gpuhost_type,
};

/// Memory on a device. Its sizes and offsets count bytes.
pub struct gpuhost_buffer {
    bytes: Buffer<u8>,
    pub(crate) typed: Box<dyn Typed>,
}

/// A buffer as a launch checks it.
pub(crate) trait Typed {
    fn argument(&self) -> Box<dyn KernelArg + '_>;
}

impl<T: Pod> Typed for Buffer<T> {
    fn argument(&self) -> Box<dyn KernelArg + '_> {
        Box::new(self)
    }
}

/// Bytes that may stand for anything, which Rust's bytes do not.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Untyped(u8);

unsafe impl gpuhost::Zeroable for Untyped {}
unsafe impl Pod for Untyped {}

/// A two-dimensional image on a device.
pub struct gpuhost_image(pub(crate) Image);

/// A read that goes on while you do something else.
pub struct gpuhost_download(Mutex<Download>);

struct Download {
    /// Until it has been waited for.
    task: Option<Task<Vec<u8>>>,
    result: Result<Vec<u8>>,
}

/// A rectangle of pixels. This struct never grows.
#[repr(C)]
pub struct gpuhost_area {
    /// Its first column.
    pub x: usize,
    /// Its first row.
    pub y: usize,
    /// Its width.
    pub width: usize,
    /// Its height.
    pub height: usize,
}

fn typed<T: Pod>(bytes: &Buffer<u8>) -> Result<Box<dyn Typed>> {
    Ok(Box::new(bytes.cast::<T>()?))
}

fn range(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

fn download(task: Task<Vec<u8>>) -> gpuhost_download {
    gpuhost_download(Mutex::new(Download { task: Some(task), result: Ok(Vec::new()) }))
}

unsafe fn native(
    memory: *mut *mut c_void,
    handle: impl FnOnce() -> Result<*mut c_void>,
) -> gpuhost_status {
    guard(|| {
        set(memory, "memory", std::ptr::null_mut()).and_then(|()| set(memory, "memory", handle()?))
    })
}

/// Makes a buffer of `size` bytes: a copy of `data`, or zeroes for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_new(
    gpu: *const gpuhost_context,
    value_type: gpuhost_type,
    data: *const c_void,
    size: usize,
    buffer: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    give(buffer, || {
        let gpu = get(gpu, "gpu")?.get();
        let bytes = match data.is_null() {
            true => gpu.buffer(size)?,
            false => gpu.upload(slice(data.cast::<u8>(), size, "data")?)?,
        };
        let typed = if value_type == GPUHOST_BYTES {
            typed::<Untyped>(&bytes)
        } else {
            for_type!(value_type, typed(&bytes))
        };
        Ok(gpuhost_buffer { typed: typed?, bytes })
    })
}

/// Frees it. Queued work keeps what it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_free(it: *mut gpuhost_buffer) {
    free(it);
}

/// Copies `data` into it, and returns once `data` is free again. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_write(
    buffer: *const gpuhost_buffer,
    offset: usize,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| get(buffer, "buffer")?.bytes.write(offset, slice(data.cast(), size, "data")?))
}

/// Fills `data` from it, after the commands that write to it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_read(
    buffer: *const gpuhost_buffer,
    offset: usize,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| get(buffer, "buffer")?.bytes.read(offset, bytes_mut(data, size, "data")?))
}

/// Copies part of another buffer into it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_copy(
    buffer: *const gpuhost_buffer,
    offset: usize,
    source: *const gpuhost_buffer,
    source_offset: usize,
    size: usize,
) -> gpuhost_status {
    guard(|| {
        get(buffer, "buffer")?.bytes.copy_from(
            offset,
            &get(source, "source")?.bytes,
            range(source_offset, size),
        )
    })
}

/// Starts to read it as it is after the commands queued so far, and returns at once. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_download(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    started: *mut *mut gpuhost_download,
) -> gpuhost_status {
    give(started, || {
        let (bytes, range) = (&get(buffer, "buffer")?.bytes, range(offset, size));
        if range.end > bytes.len() {
            let len = bytes.len();
            return Err(Error::invalid(format!("{range:?} is not inside a buffer of {len} bytes")));
        }
        Ok(download(bytes.download_async(range)))
    })
}

/// Sets `memory` to its `cl_mem`, which belongs to it, if the host was started `in_process`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_native(
    buffer: *const gpuhost_buffer,
    memory: *mut *mut c_void,
) -> gpuhost_status {
    native(memory, || get(buffer, "buffer")?.bytes.native_handle())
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
    area.as_ref().map_or(image.area(), |it| Area {
        x: it.x,
        y: it.y,
        width: it.width,
        height: it.height,
    })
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
    give(started, || Ok(download(get(image, "image")?.0.download_async())))
}

/// Sets `memory` to its `cl_mem`, as for a buffer. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_image_native(
    image: *const gpuhost_image,
    memory: *mut *mut c_void,
) -> gpuhost_status {
    native(memory, || get(image, "image")?.0.native_handle())
}

/// Whether `gpuhost_download_wait` would return at once, as it does for NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_is_done(download: *const gpuhost_download) -> bool {
    let state = download.as_ref().map(|it| it.0.lock().unwrap_or_else(PoisonError::into_inner));
    state.is_none_or(|state| state.task.as_ref().is_none_or(Task::is_done))
}

/// Waits for it, and copies its bytes to `data`, which has exactly their size. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_wait(
    download: *mut gpuhost_download,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| {
        let Download { task, result } =
            &mut *get(download, "download")?.0.lock().unwrap_or_else(PoisonError::into_inner);
        task.take().into_iter().for_each(|task| *result = task.wait());
        let bytes = result.as_ref().map_err(Clone::clone)?;
        if bytes.len() != size {
            return Err(Error::invalid(format!(
                "the download has {} bytes, and not {size}",
                bytes.len()
            )));
        }
        bytes_mut(data, size, "data").map(|data| data.copy_from_slice(bytes))
    })
}

/// Frees it. That does not wait. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_free(it: *mut gpuhost_download) {
    free(it);
}
