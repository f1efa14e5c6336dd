//! Kernels and their launches, within the limits of the simulated device.

use std::ffi::{c_char, c_void};

use opencl_sys::*;

use super::shapes::{commands, creators, plain, queries};
use crate::answers::adopted::amend;
use crate::objects::Owner;
use crate::pocl::{self, adopt, real};
use crate::raw::{self, Reply};
use crate::{Handle, Outcome, gate, ordering};

plain! {
    clRetainKernel(kernel);
    clReleaseKernel(kernel);
    clSetKernelArg(kernel, index: cl_uint, size: usize, value: *const c_void)
        => ordering::set_argument(kernel, index, bytes_of(value, size));
}

queries! {
    clGetKernelInfo(kernel);
    clGetKernelArgInfo(kernel, index: cl_uint);
}

creators! {
    clCreateKernel(program, name: *const c_char) => new_kernel;
}

commands! {
    clEnqueueNDRangeKernel(queue, kernel: Handle, dimensions: cl_uint, offset: *const usize,
        global: *const usize, local: *const usize)
        uses { ordering::of_launch(kernel) } => |owner| admit(owner, kernel, raw::list(local, dimensions.min(3)));
    clEnqueueTask(queue, kernel: Handle)
        uses { ordering::of_launch(kernel) } => |owner| admit(owner, kernel, &[]);
    clEnqueueNativeKernel(queue, function: Option<unsafe extern "C" fn(*mut c_void)>,
        arguments: *mut c_void, size: usize, object_count: cl_uint, objects: *const Handle,
        places: *mut *const c_void);
}

fn new_kernel(_: &Owner, make: impl FnOnce() -> Outcome<Handle>) -> Outcome<Handle> {
    make().inspect(|&kernel| ordering::created_kernel(kernel))
}

/// The bytes of an argument, of which local memory has none.
fn bytes_of<'a>(value: *const c_void, size: usize) -> &'a [u8] {
    // SAFETY: `clSetKernelArg` is given null or `size` bytes, which are used only during that call.
    unsafe { raw::list(value.cast(), size as cl_uint) }
}

/// Refuses a launch whose work group or local memory is too large for the device.
///
/// # Safety
/// `kernel` is null or a live kernel.
unsafe fn admit(owner: &Owner, kernel: Handle, group: &[usize]) -> Outcome {
    let items = group.iter().fold(1_u64, |items, side| items.saturating_mul(*side as u64));
    if items > owner.limit(|device| device.spec.work_group_limit as u64) {
        return Err(CL_INVALID_WORK_GROUP_SIZE);
    }
    // SAFETY: the caller's promise.
    let used = unsafe { work_group_info(kernel, CL_KERNEL_LOCAL_MEM_SIZE) }?;
    if used.try_into().map_or(0, u64::from_ne_bytes)
        > owner.limit(|device| device.spec.local_memory)
    {
        return Err(CL_OUT_OF_RESOURCES);
    }
    Ok(())
}

/// # Safety
/// `kernel` is null or a live kernel.
unsafe fn work_group_info(kernel: Handle, parameter: cl_uint) -> Outcome<Vec<u8>> {
    let (query, device) = (real!(clGetKernelWorkGroupInfo), pocl::get()?.device);
    // SAFETY: the caller's promise, with buffers that `fetch` has sized.
    raw::fetch(|room, value, size| unsafe { query(kernel, device, parameter, room, value, size) })
}

pub(super) unsafe extern "C" fn clGetKernelWorkGroupInfo(
    kernel: Handle,
    device: Handle,
    parameter: cl_kernel_work_group_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's kernel and output arguments.
    raw::status(|| unsafe {
        let owner = Owner::of(kernel).narrowed((!device.is_null()).then_some(device).as_slice())?;
        let pass = gate::pass_for("clGetKernelWorkGroupInfo", owner, Some(parameter))?;
        let answer = amend(&pass.owner, parameter, work_group_info(kernel, parameter)?);
        Reply::new(room, value, size).send(answer, pass.reply_size)
    })
}

pub(super) unsafe extern "C" fn clCreateKernelsInProgram(
    program: Handle,
    room: cl_uint,
    kernels: *mut Handle,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the application's arguments; PoCL has written `made` new kernels unless given null.
    raw::status(|| unsafe {
        let owner = gate::pass("clCreateKernelsInProgram", program)?.owner;
        let mut made = 0;
        raw::check(real!(clCreateKernelsInProgram)(program, room, kernels, &mut made))?;
        for kernel in raw::list(kernels, made.min(room)) {
            ordering::created_kernel(adopt(*kernel, &owner));
        }
        raw::put(count, made);
        Ok(())
    })
}
