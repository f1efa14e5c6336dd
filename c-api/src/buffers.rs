//! Buffers.

use std::ffi::c_void;
use std::ops::Range;

use gpuhost::{Area, Buffer, Error, KernelArg, Pod, Result};

use crate::boundary::{bytes_mut, copy_out, free, get, give, set, slice};
use crate::downloads::gpuhost_download;
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;
use crate::types::{for_type, gpuhost_type, is_untyped};

/// Memory on a device. Its sizes and offsets count bytes.
pub struct gpuhost_buffer {
    pub(crate) bytes: Buffer<u8>,
    pub(crate) value_type: gpuhost_type,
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

/// A rectangle. This struct never grows.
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

impl gpuhost_area {
    pub(crate) fn get(&self) -> Area {
        Area { x: self.x, y: self.y, width: self.width, height: self.height }
    }
}

impl gpuhost_buffer {
    pub(crate) fn new(bytes: Buffer<u8>, value_type: gpuhost_type) -> Result<Self> {
        let typed = if is_untyped(value_type) {
            typed::<Untyped>(&bytes)?
        } else {
            for_type!(value_type, typed(&bytes))?
        };
        Ok(gpuhost_buffer { bytes, value_type, typed })
    }
}

fn typed<T: Pod>(bytes: &Buffer<u8>) -> Result<Box<dyn Typed>> {
    Ok(Box::new(bytes.cast::<T>()?))
}

fn range(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

pub(crate) unsafe fn native(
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
        gpuhost_buffer::new(bytes, value_type)
    })
}

/// Gives another handle on the same memory, whose values have another type. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_cast(
    buffer: *const gpuhost_buffer,
    value_type: gpuhost_type,
    cast: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    give(cast, || gpuhost_buffer::new(get(buffer, "buffer")?.bytes.clone(), value_type))
}

/// Gives a part of it as a buffer. `offset` must be a multiple of GPUHOST_VIEW_ALIGNMENT's value. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_view(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    view: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    give(view, || {
        let whole = get(buffer, "buffer")?;
        gpuhost_buffer::new(whole.bytes.view_of(range(offset, size))?, whole.value_type)
    })
}

/// Its size; 0 for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_size(buffer: *const gpuhost_buffer) -> usize {
    buffer.as_ref().map_or(0, |buffer| buffer.bytes.len())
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

/// Repeats a value of `value_size` bytes over a part of it that holds a whole number of them. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_fill(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    value: *const c_void,
    value_size: usize,
) -> gpuhost_status {
    guard(|| {
        let bytes = &get(buffer, "buffer")?.bytes;
        fill(bytes, range(offset, size), slice(value.cast(), value_size, "value")?)
    })
}

fn fill(bytes: &Buffer<u8>, range: Range<usize>, value: &[u8]) -> Result<()> {
    if value.is_empty() || !range.len().is_multiple_of(value.len()) || range.end > bytes.len() {
        let (size, len) = (value.len(), bytes.len());
        let message = format!("values of {size} bytes cannot fill {range:?} of a buffer of {len}");
        return Err(Error::invalid(message));
    }
    if range.is_empty() || value.iter().all(|&byte| byte == value[0]) {
        return bytes.fill(range, value[0]);
    }
    // The value's size is not known to Rust, so one is written and then doubled.
    bytes.write(range.start, value)?;
    let mut filled = value.len();
    while filled < range.len() {
        let more = filled.min(range.len() - filled);
        bytes.copy_from(range.start + filled, bytes, range.start..range.start + more)?;
        filled += more;
    }
    Ok(())
}

/// Copies `data`, whose rows are unpadded, into an area of rows that have `row_size` bytes. The area's `x`
/// and `width` count bytes. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_write_area(
    buffer: *const gpuhost_buffer,
    area: *const gpuhost_area,
    row_size: usize,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| {
        let (area, data) = (get(area, "area")?.get(), slice(data.cast(), size, "data")?);
        get(buffer, "buffer")?.bytes.write_area(area, row_size, data)
    })
}

/// Fills `data` from such an area, which has exactly its size. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_read_area(
    buffer: *const gpuhost_buffer,
    area: *const gpuhost_area,
    row_size: usize,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| {
        let bytes =
            get(buffer, "buffer")?.bytes.download_area(get(area, "area")?.get(), row_size)?;
        copy_out(&bytes, data, size)
    })
}

/// Copies such an area of `source` to the byte `x` of the row `y`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_copy_area(
    buffer: *const gpuhost_buffer,
    x: usize,
    y: usize,
    row_size: usize,
    source: *const gpuhost_buffer,
    area: *const gpuhost_area,
    source_row_size: usize,
) -> gpuhost_status {
    guard(|| {
        let (source, area) = (&get(source, "source")?.bytes, get(area, "area")?.get());
        get(buffer, "buffer")?.bytes.copy_area_from([x, y], row_size, source, area, source_row_size)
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
        Ok(gpuhost_download::new(bytes.download_async(range)))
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
