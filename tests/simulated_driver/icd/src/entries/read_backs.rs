//! Commands that bring data to the host, where a fault may alter it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::slice;

use opencl_sys::*;

use super::command::{Command, unless_lost};
use crate::answers::as_size;
use crate::pocl::real;
use crate::{Handle, Outcome, ordering, raw};

/// Where a command's bytes lie in host memory. A pitch of zero means tightly packed.
struct Layout {
    origin: [usize; 3],
    /// Bytes in a row, rows in a slice, and slices.
    region: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
}

impl Layout {
    fn flat(size: usize) -> Self {
        Self { origin: [0; 3], region: [size, 1, 1], row_pitch: 0, slice_pitch: 0 }
    }

    /// # Safety
    /// `image` is alive and `region` holds three numbers.
    unsafe fn of_image(
        image: Handle,
        region: *const usize,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Outcome<Self> {
        let query = real!(clGetImageInfo);
        // SAFETY: the caller's promise.
        let (pixel, [width, height, depth]) = unsafe {
            let pixel = raw::fetch(|room, value, size| {
                query(image, CL_IMAGE_ELEMENT_SIZE, room, value, size)
            });
            (as_size(&pixel?), *region.cast::<[usize; 3]>())
        };
        Ok(Self { origin: [0; 3], region: [width * pixel, height, depth], row_pitch, slice_pitch })
    }

    /// Adds rather than flips, so that mapping the same memory twice does not undo the damage.
    ///
    /// # Safety
    /// A finished command has just filled `host` in this layout.
    unsafe fn alter(&self, host: *mut c_void) {
        let ([x, y, z], [width, rows, slices]) = (self.origin, self.region);
        let row_pitch = self.row_pitch.max(width);
        let slice_pitch = self.slice_pitch.max(row_pitch * rows);
        for (slice, row) in (0..slices).flat_map(|slice| (0..rows).map(move |row| (slice, row))) {
            let start = (z + slice) * slice_pitch + (y + row) * row_pitch + x;
            // SAFETY: the caller's promise.
            let bytes = unsafe { slice::from_raw_parts_mut(host.cast::<u8>().add(start), width) };
            bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        }
    }
}

/// Whether to block and whether to alter: data can be altered only once it has arrived.
fn plan(command: &Command, blocking: cl_bool, reads: bool) -> Outcome<(cl_bool, bool)> {
    unless_lost(blocking)(&command.pass.owner)?;
    let alter = reads && command.pass.wrong_numbers;
    Ok((if alter { CL_TRUE } else { blocking }, alter))
}

pub(super) unsafe extern "C" fn clEnqueueReadBuffer(
    queue: Handle,
    buffer: Handle,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    host: *mut c_void,
    count: cl_uint,
    waits: *const Handle,
    event: *mut Handle,
) -> cl_int {
    // SAFETY: the application's arguments; only bytes that PoCL has written are altered.
    raw::status(|| unsafe {
        let command = Command::begin("clEnqueueReadBuffer", queue, count, waits)?;
        let (blocking, alter) = plan(&command, blocking, true)?;
        let command = command.using(ordering::of_read(buffer, host, blocking != CL_FALSE));
        let read = real!(clEnqueueReadBuffer);
        command.submit(event, |count, waits| {
            raw::check(read(queue, buffer, blocking, offset, size, host, count, waits, event))
        })?;
        if alter {
            Layout::flat(size).alter(host);
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn clEnqueueReadBufferRect(
    queue: Handle,
    buffer: Handle,
    blocking: cl_bool,
    buffer_origin: *const usize,
    origin: *const usize,
    region: *const usize,
    buffer_row_pitch: usize,
    buffer_slice_pitch: usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: *mut c_void,
    count: cl_uint,
    waits: *const Handle,
    event: *mut Handle,
) -> cl_int {
    // SAFETY: the application's arguments; only bytes that PoCL has written are altered.
    raw::status(|| unsafe {
        let command = Command::begin("clEnqueueReadBufferRect", queue, count, waits)?;
        let (blocking, alter) = plan(&command, blocking, true)?;
        let command = command.using(ordering::of_read(buffer, host, blocking != CL_FALSE));
        let read = real!(clEnqueueReadBufferRect);
        command.submit(event, |count, waits| {
            raw::check(read(
                queue,
                buffer,
                blocking,
                buffer_origin,
                origin,
                region,
                buffer_row_pitch,
                buffer_slice_pitch,
                row_pitch,
                slice_pitch,
                host,
                count,
                waits,
                event,
            ))
        })?;
        if alter {
            Layout { origin: *origin.cast(), region: *region.cast(), row_pitch, slice_pitch }
                .alter(host);
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn clEnqueueReadImage(
    queue: Handle,
    image: Handle,
    blocking: cl_bool,
    origin: *const usize,
    region: *const usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: *mut c_void,
    count: cl_uint,
    waits: *const Handle,
    event: *mut Handle,
) -> cl_int {
    // SAFETY: the application's arguments; only bytes that PoCL has written are altered.
    raw::status(|| unsafe {
        let command = Command::begin("clEnqueueReadImage", queue, count, waits)?;
        let (blocking, alter) = plan(&command, blocking, true)?;
        let command = command.using(ordering::of_read(image, host, blocking != CL_FALSE));
        let read = real!(clEnqueueReadImage);
        command.submit(event, |count, waits| {
            raw::check(read(
                queue,
                image,
                blocking,
                origin,
                region,
                row_pitch,
                slice_pitch,
                host,
                count,
                waits,
                event,
            ))
        })?;
        if alter {
            Layout::of_image(image, region, row_pitch, slice_pitch)?.alter(host);
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn clEnqueueMapBuffer(
    queue: Handle,
    buffer: Handle,
    blocking: cl_bool,
    flags: cl_map_flags,
    offset: usize,
    size: usize,
    count: cl_uint,
    waits: *const Handle,
    event: *mut Handle,
    error: *mut cl_int,
) -> *mut c_void {
    // SAFETY: the application's arguments; only bytes that PoCL has mapped are altered.
    unsafe {
        raw::deliver(error, || {
            let command = Command::begin("clEnqueueMapBuffer", queue, count, waits)?;
            let (blocking, alter) = plan(&command, blocking, flags & CL_MAP_READ != 0)?;
            let command =
                command.using(ordering::of_read(buffer, null_mut(), blocking != CL_FALSE));
            let map = real!(clEnqueueMapBuffer);
            let host = command.submit(event, |count, waits| {
                raw::receive(|error| {
                    map(queue, buffer, blocking, flags, offset, size, count, waits, event, error)
                })
            })?;
            if alter {
                Layout::flat(size).alter(host);
            }
            Ok(host)
        })
    }
}

pub(super) unsafe extern "C" fn clEnqueueMapImage(
    queue: Handle,
    image: Handle,
    blocking: cl_bool,
    flags: cl_map_flags,
    origin: *const usize,
    region: *const usize,
    row_pitch: *mut usize,
    slice_pitch: *mut usize,
    count: cl_uint,
    waits: *const Handle,
    event: *mut Handle,
    error: *mut cl_int,
) -> *mut c_void {
    // SAFETY: the application's arguments; only bytes that PoCL has mapped are altered.
    unsafe {
        raw::deliver(error, || {
            let command = Command::begin("clEnqueueMapImage", queue, count, waits)?;
            let (blocking, alter) = plan(&command, blocking, flags & CL_MAP_READ != 0)?;
            let command = command.using(ordering::of_read(image, null_mut(), blocking != CL_FALSE));
            let map = real!(clEnqueueMapImage);
            let host = command.submit(event, |count, waits| {
                raw::receive(|error| {
                    map(
                        queue,
                        image,
                        blocking,
                        flags,
                        origin,
                        region,
                        row_pitch,
                        slice_pitch,
                        count,
                        waits,
                        event,
                        error,
                    )
                })
            })?;
            if alter {
                let slice_pitch = slice_pitch.as_ref().copied().unwrap_or(0);
                Layout::of_image(image, region, *row_pitch, slice_pitch)?.alter(host);
            }
            Ok(host)
        })
    }
}
