//! Buffers: creating, writing, reading, copying and filling them.
//!
//! C counts in bytes, so every transfer goes through a `Buffer<u8>`. Only a launch needs the type
//! of a buffer's values.

use std::ffi::c_void;
use std::ops::Range;

use gpuhost::{Area, Buffer, Error, KernelArg, Pod, Result};

use crate::boundary::{borrow, borrow_bytes_mut, borrow_slice, copy_out, write_out};
use crate::downloads::gpuhost_download;
use crate::error::{gpuhost_status, return_status};
use crate::leases::{borrow_context, gpuhost_context};
use crate::results::{free_handle, return_handle};
use crate::types::{for_type, gpuhost_type, is_untyped};

/// Memory on a device. Its sizes and offsets count bytes.
pub struct gpuhost_buffer {
    pub(crate) bytes: Buffer<u8>,
    pub(crate) value_type: gpuhost_type,
    /// The same memory as `bytes`, cast to `value_type` so that a launch can check the type.
    pub(crate) typed: Box<dyn TypedBuffer>,
}

/// A `Buffer<T>` whose `T` is only known at run time.
pub(crate) trait TypedBuffer {
    /// The buffer as an argument of a launch.
    fn argument(&self) -> Box<dyn KernelArg + '_>;
}

impl<T: Pod> TypedBuffer for Buffer<T> {
    fn argument(&self) -> Box<dyn KernelArg + '_> {
        Box::new(self)
    }
}

/// The element of a buffer that may hold anything. A launch would take `u8` to mean `uchar`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Untyped(u8);

// SAFETY: it is a transparent wrapper of `u8`, so it has no padding and any bits are valid.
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
    pub(crate) fn to_area(&self) -> Area {
        Area { x: self.x, y: self.y, width: self.width, height: self.height }
    }
}

impl gpuhost_buffer {
    /// Wraps `bytes` in a handle whose values have `value_type`. It also keeps a cast of the buffer
    /// to the matching Rust type, because a launch checks that type against the kernel's parameter.
    pub(crate) fn new(bytes: Buffer<u8>, value_type: gpuhost_type) -> Result<Self> {
        // A struct or a vector has no Rust type here, so it gets one that suits any parameter.
        let typed = if is_untyped(value_type) {
            cast_to::<Untyped>(&bytes)?
        } else {
            for_type!(value_type, cast_to(&bytes))?
        };
        Ok(gpuhost_buffer { bytes, value_type, typed })
    }
}

/// Makes a `Buffer<T>` on the same memory as `bytes`, and hides its `T`.
fn cast_to<T: Pod>(bytes: &Buffer<u8>) -> Result<Box<dyn TypedBuffer>> {
    Ok(Box::new(bytes.cast::<T>()?))
}

/// The range of `size` bytes at `offset`. Its end saturates, so a range that would overflow is
/// refused later as out of bounds.
fn byte_range(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

/// Sets `memory` to the `cl_mem` that `find_handle` returns, or to null if that fails.
pub(crate) unsafe fn return_native_handle(
    memory: *mut *mut c_void,
    find_handle: impl FnOnce() -> Result<*mut c_void>,
) -> gpuhost_status {
    return_status(|| {
        write_out(memory, "memory", std::ptr::null_mut())?;
        memory.write(find_handle()?);
        Ok(())
    })
}

/// Makes a buffer of `size` bytes that holds a copy of `data`, or zeroes if `data` is NULL.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_new(
    gpu: *const gpuhost_context,
    value_type: gpuhost_type,
    data: *const c_void,
    size: usize,
    buffer: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    return_handle(buffer, || {
        let gpu = borrow_context(gpu)?;
        let bytes = if data.is_null() {
            gpu.buffer(size)?
        } else {
            gpu.upload(borrow_slice(data.cast::<u8>(), size, "data")?)?
        };
        gpuhost_buffer::new(bytes, value_type)
    })
}

/// Makes another handle on the same memory, whose values have another type. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_cast(
    buffer: *const gpuhost_buffer,
    value_type: gpuhost_type,
    cast: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    return_handle(cast, || gpuhost_buffer::new(borrow(buffer, "buffer")?.bytes.clone(), value_type))
}

/// Makes a handle on a part of the buffer. `offset` must be a multiple of the device's
/// GPUHOST_VIEW_ALIGNMENT property. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_view(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    view: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    return_handle(view, || {
        let whole = borrow(buffer, "buffer")?;
        let part = whole.bytes.view_of(byte_range(offset, size))?;
        gpuhost_buffer::new(part, whole.value_type)
    })
}

/// Returns the buffer's size in bytes, or 0 if `buffer` is NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_size(buffer: *const gpuhost_buffer) -> usize {
    buffer.as_ref().map_or(0, |buffer| buffer.bytes.len())
}

/// Frees a buffer. Queued work keeps the memory that it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_free(it: *mut gpuhost_buffer) {
    free_handle(it);
}

/// Copies `data` into the buffer at `offset`. You may reuse `data` as soon as this returns.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_write(
    buffer: *const gpuhost_buffer,
    offset: usize,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let buffer = borrow(buffer, "buffer")?;
        let data = borrow_slice(data.cast(), size, "data")?;
        buffer.bytes.write(offset, data)
    })
}

/// Waits for the commands that write to the buffer, and copies `size` bytes at `offset` to `data`.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_read(
    buffer: *const gpuhost_buffer,
    offset: usize,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let buffer = borrow(buffer, "buffer")?;
        let data = borrow_bytes_mut(data, size, "data")?;
        buffer.bytes.read(offset, data)
    })
}

/// Copies `size` bytes from `source` at `source_offset` to `buffer` at `offset`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_copy(
    buffer: *const gpuhost_buffer,
    offset: usize,
    source: *const gpuhost_buffer,
    source_offset: usize,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let buffer = borrow(buffer, "buffer")?;
        let source = borrow(source, "source")?;
        buffer.bytes.copy_from(offset, &source.bytes, byte_range(source_offset, size))
    })
}

/// Fills `size` bytes at `offset` with copies of `value`. `size` must be a multiple of
/// `value_size`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_fill(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    value: *const c_void,
    value_size: usize,
) -> gpuhost_status {
    return_status(|| {
        let buffer = borrow(buffer, "buffer")?;
        let value = borrow_slice(value.cast(), value_size, "value")?;
        fill(&buffer.bytes, byte_range(offset, size), value)
    })
}

/// Fills `range` with copies of `value`, which may have any size. The range must lie inside the
/// buffer, and hold a whole number of values.
fn fill(bytes: &Buffer<u8>, range: Range<usize>, value: &[u8]) -> Result<()> {
    if value.is_empty() || !range.len().is_multiple_of(value.len()) || range.end > bytes.len() {
        let size = value.len();
        let len = bytes.len();
        let message = format!("values of {size} bytes cannot fill {range:?} of a buffer of {len}");
        return Err(Error::invalid(message));
    }

    // A value whose bytes are all the same, such as zero, takes only one command.
    if range.is_empty() || value.iter().all(|&byte| byte == value[0]) {
        return bytes.fill(range, value[0]);
    }

    // `Buffer::fill` cannot take any other value, since it needs the value's size at compile time.
    // So this writes the value once, and then doubles the filled part by copying it, until the
    // range is full.
    bytes.write(range.start, value)?;
    let mut filled = value.len();
    while filled < range.len() {
        let copy_len = filled.min(range.len() - filled);
        bytes.copy_from(range.start + filled, bytes, range.start..range.start + copy_len)?;
        filled += copy_len;
    }
    Ok(())
}

/// Treats the buffer as rows of `row_size` bytes, and copies `data` into a rectangle of them. The
/// area's `x` and `width` count bytes, and the rows of `data` have no padding. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_write_area(
    buffer: *const gpuhost_buffer,
    area: *const gpuhost_area,
    row_size: usize,
    data: *const c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let area = borrow(area, "area")?.to_area();
        let data = borrow_slice(data.cast(), size, "data")?;
        let buffer = borrow(buffer, "buffer")?;
        buffer.bytes.write_area(area, row_size, data)
    })
}

/// Copies a rectangle of the buffer to `data`, which must have exactly the rectangle's size. `area`
/// and `row_size` are as in `gpuhost_buffer_write_area`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_read_area(
    buffer: *const gpuhost_buffer,
    area: *const gpuhost_area,
    row_size: usize,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| {
        let buffer = borrow(buffer, "buffer")?;
        let area = borrow(area, "area")?.to_area();
        let downloaded = buffer.bytes.download_area(area, row_size)?;
        copy_out(&downloaded, data, size)
    })
}

/// Copies a rectangle of `source` into `buffer`, starting at byte `x` of row `y`. The area and the
/// row sizes are as in `gpuhost_buffer_write_area`. Any thread.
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
    return_status(|| {
        let source = borrow(source, "source")?;
        let area = borrow(area, "area")?.to_area();
        let buffer = borrow(buffer, "buffer")?;
        buffer.bytes.copy_area_from([x, y], row_size, &source.bytes, area, source_row_size)
    })
}

/// Starts to read a part of the buffer, and returns at once. The download sees the results of the
/// commands queued so far. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_download(
    buffer: *const gpuhost_buffer,
    offset: usize,
    size: usize,
    started: *mut *mut gpuhost_download,
) -> gpuhost_status {
    return_handle(started, || {
        let bytes = &borrow(buffer, "buffer")?.bytes;
        let range = byte_range(offset, size);
        let len = bytes.len();
        // `download_async` would report a bad range only to whoever waits. This reports it at once.
        if range.end > len {
            return Err(Error::invalid(format!("{range:?} is not inside a buffer of {len} bytes")));
        }
        Ok(gpuhost_download::new(bytes.download_async(range)))
    })
}

/// Sets `memory` to the buffer's `cl_mem`, which the buffer still owns. The host must have been
/// started with `in_process`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_buffer_native(
    buffer: *const gpuhost_buffer,
    memory: *mut *mut c_void,
) -> gpuhost_status {
    return_native_handle(memory, || borrow(buffer, "buffer")?.bytes.native_handle())
}
