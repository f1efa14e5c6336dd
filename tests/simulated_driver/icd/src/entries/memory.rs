//! Buffers, images and samplers, within the limits of the simulated device.

use std::ffi::c_void;

use opencl_sys::*;

use super::shapes::{creators, plain, queries};
use crate::answers::as_size;
use crate::objects::{Owner, Reservation};
use crate::pocl::real;
use crate::{Handle, Outcome, ordering, raw};

type Destructor = Option<unsafe extern "C" fn(Handle, *mut c_void)>;

plain! {
    clRetainMemObject(memory);
    clReleaseMemObject(memory) => ordering::released_memory(memory);
    clSetMemObjectDestructorCallback(memory, notify: Destructor, data: *mut c_void);
    clGetSupportedImageFormats(context, flags: cl_mem_flags, kind: cl_mem_object_type,
        room: cl_uint, formats: *mut cl_image_format, count: *mut cl_uint);
    clRetainSampler(sampler);
    clReleaseSampler(sampler);
}

queries! {
    clGetMemObjectInfo(memory);
    clGetImageInfo(image);
    clGetSamplerInfo(sampler);
}

creators! {
    clCreateBuffer(context, flags: cl_mem_flags, size: usize, host: *mut c_void)
        => |owner, make| buffer(owner, size as u64, make).inspect(|&made| {
            let is_over_host = flags & CL_MEM_USE_HOST_PTR != 0;
            ordering::created(made, host, if is_over_host { size } else { 0 });
        });
    clCreateSubBuffer(parent, flags: cl_mem_flags, kind: cl_buffer_create_type,
        region: *const c_void) => |_, make| sub_buffer(parent, make);
    clCreateImage(context, flags: cl_mem_flags, format: *const cl_image_format,
        description: *const cl_image_desc, host: *mut c_void) => image;
    clCreateImage2D(context, flags: cl_mem_flags, format: *const cl_image_format, width: usize,
        height: usize, row_pitch: usize, host: *mut c_void) => image;
    clCreateImage3D(context, flags: cl_mem_flags, format: *const cl_image_format, width: usize,
        height: usize, depth: usize, row_pitch: usize, slice_pitch: usize, host: *mut c_void)
        => image;
    clCreateSampler(context, normalized: cl_bool, addressing: cl_addressing_mode,
        filter: cl_filter_mode) => with_image_support;
}

fn sub_buffer(parent: Handle, make: impl FnOnce() -> Outcome<Handle>) -> Outcome<Handle> {
    make().inspect(|&part| ordering::created_inside(part, parent))
}

fn with_image_support(owner: &Owner, make: impl FnOnce() -> Outcome<Handle>) -> Outcome<Handle> {
    if owner.devices.iter().any(|device| device.spec.images) {
        make()
    } else {
        Err(CL_INVALID_OPERATION)
    }
}

/// # Safety
/// `make` gives a PoCL buffer.
unsafe fn buffer(
    owner: &Owner,
    size: u64,
    make: impl FnOnce() -> Outcome<Handle>,
) -> Outcome<Handle> {
    let reservation = reserve(owner, size, CL_INVALID_BUFFER_SIZE)?;
    // SAFETY: the caller's promise.
    unsafe { hold_while_alive(make()?, reservation) }
}

/// An image is measured once it exists, since PoCL knows the size of every format.
///
/// # Safety
/// `make` gives a PoCL image.
unsafe fn image(owner: &Owner, make: impl FnOnce() -> Outcome<Handle>) -> Outcome<Handle> {
    let (query, release) = (real!(clGetMemObjectInfo), real!(clReleaseMemObject));
    let image = with_image_support(owner, make)?;
    ordering::created(image, std::ptr::null_mut(), 0);
    // SAFETY: the caller's promise; an image that is released here is never returned.
    unsafe {
        raw::fetch(|room, value, size| query(image, CL_MEM_SIZE, room, value, size))
            .and_then(|size| reserve(owner, as_size(&size) as u64, CL_INVALID_IMAGE_SIZE))
            .and_then(|reservation| hold_while_alive(image, reservation))
            .inspect_err(|_| _ = release(image))
    }
}

fn reserve(owner: &Owner, size: u64, too_large: cl_int) -> Outcome<Reservation> {
    if size > owner.limit(|device| device.spec.allocation_limit()) {
        return Err(too_large);
    }
    owner.reserve(size)
}

/// # Safety
/// `memory` is a live PoCL buffer or image.
unsafe fn hold_while_alive(memory: Handle, reservation: Reservation) -> Outcome<Handle> {
    unsafe extern "C" fn give_back(_memory: Handle, reservation: *mut c_void) {
        // SAFETY: this is the box made below, and a destructor runs once.
        drop(unsafe { Box::from_raw(reservation.cast::<Reservation>()) });
    }
    let on_destruction = real!(clSetMemObjectDestructorCallback);
    let reservation = Box::into_raw(Box::new(reservation));
    // SAFETY: the caller's promise; the callback takes over the box.
    raw::check(unsafe { on_destruction(memory, Some(give_back), reservation.cast()) })?;
    Ok(memory)
}
