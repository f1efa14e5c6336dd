//! Commands that write, fill, copy or move memory.

use std::ffi::c_void;

use opencl_sys::*;

use super::command::unless_lost;
use super::shapes::commands;
use crate::Handle;
use crate::ordering::Uses;

fn writing(memory: Handle, blocking: cl_bool) -> Uses {
    Uses { reads: Vec::new(), writes: vec![memory], blocks: blocking != CL_FALSE }
}

fn copying(from: Handle, to: Handle) -> Uses {
    Uses { reads: vec![from], writes: vec![to], blocks: false }
}

commands! {
    clEnqueueWriteBuffer(queue, buffer: Handle, blocking: cl_bool, offset: usize, size: usize,
        host: *const c_void)
        uses { writing(buffer, blocking) } => unless_lost(blocking);
    clEnqueueWriteBufferRect(queue, buffer: Handle, blocking: cl_bool, origin: *const usize,
        host_origin: *const usize, region: *const usize, row_pitch: usize, slice_pitch: usize,
        host_row_pitch: usize, host_slice_pitch: usize, host: *const c_void)
        uses { writing(buffer, blocking) } => unless_lost(blocking);
    clEnqueueWriteImage(queue, image: Handle, blocking: cl_bool, origin: *const usize,
        region: *const usize, row_pitch: usize, slice_pitch: usize, host: *const c_void)
        uses { writing(image, blocking) } => unless_lost(blocking);

    clEnqueueFillBuffer(queue, buffer: Handle, pattern: *const c_void, pattern_size: usize,
        offset: usize, size: usize) uses { writing(buffer, CL_FALSE) };
    clEnqueueFillImage(queue, image: Handle, colour: *const c_void, origin: *const usize,
        region: *const usize) uses { writing(image, CL_FALSE) };

    clEnqueueCopyBuffer(queue, from: Handle, to: Handle, from_offset: usize, to_offset: usize,
        size: usize)
        uses { copying(from, to) };
    clEnqueueCopyBufferRect(queue, from: Handle, to: Handle, from_origin: *const usize,
        to_origin: *const usize, region: *const usize, from_row_pitch: usize,
        from_slice_pitch: usize, to_row_pitch: usize, to_slice_pitch: usize)
        uses { copying(from, to) };
    clEnqueueCopyImage(queue, from: Handle, to: Handle, from_origin: *const usize,
        to_origin: *const usize, region: *const usize)
        uses { copying(from, to) };
    clEnqueueCopyImageToBuffer(queue, from: Handle, to: Handle, from_origin: *const usize,
        region: *const usize, to_offset: usize)
        uses { copying(from, to) };
    clEnqueueCopyBufferToImage(queue, from: Handle, to: Handle, from_offset: usize,
        to_origin: *const usize, region: *const usize)
        uses { copying(from, to) };

    clEnqueueUnmapMemObject(queue, memory: Handle, mapped: *mut c_void);
    clEnqueueMigrateMemObjects(queue, object_count: cl_uint, objects: *const Handle,
        flags: cl_mem_migration_flags);
}
