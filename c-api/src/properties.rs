//! Querying the properties of a device or a kernel.

use std::ffi::c_void;

use gpuhost::{Error, Property, Result};

use crate::boundary::{borrow, borrow_bytes_mut};
use crate::error::gpuhost_status;
use crate::leases::{borrow_context, gpuhost_context};
use crate::programs::gpuhost_kernel;
use crate::results::return_value;

/// One of these constants, or OpenCL's own `CL_DEVICE_` or `CL_KERNEL_` code.
pub type gpuhost_property = u32;
/// The most items in a work-group, of a device or of a kernel.
pub const GPUHOST_WORK_GROUP_LIMIT: gpuhost_property = 1;
/// Of a kernel: its work-group size should be a multiple of this for the best speed.
pub const GPUHOST_WORK_GROUP_MULTIPLE: gpuhost_property = 2;
/// The bytes of local memory that a device has, or that a kernel uses.
pub const GPUHOST_LOCAL_MEMORY: gpuhost_property = 3;
/// Of a kernel: the bytes of private memory that each item uses.
pub const GPUHOST_PRIVATE_MEMORY: gpuhost_property = 4;
/// Of a device: the bytes that the start of a view must be a multiple of.
pub const GPUHOST_VIEW_ALIGNMENT: gpuhost_property = 5;
/// Of a device: how many more bytes this context may allocate.
pub const GPUHOST_AVAILABLE_MEMORY: gpuhost_property = 6;

/// OpenCL's own codes start here, well above this library's constants.
const FIRST_OPENCL_CODE: gpuhost_property = 0x1000;

/// Converts C's constant, or OpenCL's own code, to the `Property` to ask the driver for.
///
/// It refuses `GPUHOST_WORK_GROUP_LIMIT` and `GPUHOST_AVAILABLE_MEMORY`. Those have methods of
/// their own, which a caller that supports them uses instead.
fn driver_property(property: gpuhost_property) -> Result<Property> {
    match property {
        GPUHOST_WORK_GROUP_MULTIPLE => Ok(Property::WorkGroupMultiple),
        GPUHOST_LOCAL_MEMORY => Ok(Property::LocalMemory),
        GPUHOST_PRIVATE_MEMORY => Ok(Property::PrivateMemory),
        GPUHOST_VIEW_ALIGNMENT => Ok(Property::ViewAlignment),
        FIRST_OPENCL_CODE.. => Ok(Property::Native(property)),
        _ => Err(Error::invalid(format!("{property} is no value of `property` here"))),
    }
}

/// Copies at most `room` of `bytes` to `data`. Returns the full length of `bytes`, from which C can
/// tell how much room it needs.
unsafe fn copy_what_fits(bytes: &[u8], data: *mut c_void, room: usize) -> Result<usize> {
    let len = room.min(bytes.len());
    borrow_bytes_mut(data, len, "data")?.copy_from_slice(&bytes[..len]);
    Ok(bytes.len())
}

/// Sets `value` to a numeric property of the context's device. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_property(
    gpu: *const gpuhost_context,
    property: gpuhost_property,
    value: *mut u64,
) -> gpuhost_status {
    return_value(value, || {
        let gpu = borrow_context(gpu)?;
        match property {
            GPUHOST_WORK_GROUP_LIMIT => Ok(gpu.device().max_work_group_size as u64),
            GPUHOST_AVAILABLE_MEMORY => gpu.available_memory(),
            _ => gpu.property(driver_property(property)?),
        }
    })
}

/// Reads a property of the context's device, such as a string, by its OpenCL code. It copies up to
/// `room` bytes to `data`, and sets `size` to the property's full size. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_property_bytes(
    gpu: *const gpuhost_context,
    property: gpuhost_property,
    data: *mut c_void,
    room: usize,
    size: *mut usize,
) -> gpuhost_status {
    return_value(size, || {
        let bytes = borrow_context(gpu)?.property_bytes(driver_property(property)?)?;
        copy_what_fits(&bytes, data, room)
    })
}

/// Sets `value` to a numeric property of the kernel. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_property(
    kernel: *const gpuhost_kernel,
    property: gpuhost_property,
    value: *mut u64,
) -> gpuhost_status {
    return_value(value, || {
        let kernel = &borrow(kernel, "kernel")?.inner;
        match property {
            GPUHOST_WORK_GROUP_LIMIT => Ok(kernel.work_group_limit() as u64),
            _ => kernel.property(driver_property(property)?),
        }
    })
}

/// Like `gpuhost_context_property_bytes`, for a kernel. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_property_bytes(
    kernel: *const gpuhost_kernel,
    property: gpuhost_property,
    data: *mut c_void,
    room: usize,
    size: *mut usize,
) -> gpuhost_status {
    return_value(size, || {
        let kernel = &borrow(kernel, "kernel")?.inner;
        let bytes = kernel.property_bytes(driver_property(property)?)?;
        copy_what_fits(&bytes, data, room)
    })
}
