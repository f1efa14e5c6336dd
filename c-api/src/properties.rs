//! Asking about a device or a kernel.

use std::ffi::c_void;

use gpuhost::{Error, Property, Result};

use crate::boundary::{bytes_mut, get, tell};
use crate::error::gpuhost_status;
use crate::leases::gpuhost_context;
use crate::programs::gpuhost_kernel;

/// One of these constants, or OpenCL's own `CL_DEVICE_` or `CL_KERNEL_` code.
pub type gpuhost_property = u32;
/// The most items in a work-group, of a device or of a kernel.
pub const GPUHOST_WORK_GROUP_LIMIT: gpuhost_property = 1;
/// Of a kernel: the number that its work-groups had best be a multiple of.
pub const GPUHOST_WORK_GROUP_MULTIPLE: gpuhost_property = 2;
/// The bytes of local memory that a device has, or that a kernel uses.
pub const GPUHOST_LOCAL_MEMORY: gpuhost_property = 3;
/// Of a kernel: the bytes of private memory that each item uses.
pub const GPUHOST_PRIVATE_MEMORY: gpuhost_property = 4;
/// Of a device: the bytes that the start of a view must be a multiple of.
pub const GPUHOST_VIEW_ALIGNMENT: gpuhost_property = 5;
/// Of a device: how many more bytes this context may allocate.
pub const GPUHOST_AVAILABLE_MEMORY: gpuhost_property = 6;

fn of_the_driver(property: gpuhost_property) -> Result<Property> {
    match property {
        GPUHOST_WORK_GROUP_MULTIPLE => Ok(Property::WorkGroupMultiple),
        GPUHOST_LOCAL_MEMORY => Ok(Property::LocalMemory),
        GPUHOST_PRIVATE_MEMORY => Ok(Property::PrivateMemory),
        GPUHOST_VIEW_ALIGNMENT => Ok(Property::ViewAlignment),
        0x1000.. => Ok(Property::Native(property)),
        _ => Err(Error::invalid(format!("{property} is no value of `property` here"))),
    }
}

/// Copies as much of `bytes` as there is room for, and returns how many they are.
unsafe fn copy_some(bytes: &[u8], data: *mut c_void, room: usize) -> Result<usize> {
    let len = room.min(bytes.len());
    bytes_mut(data, len, "data")?.copy_from_slice(&bytes[..len]);
    Ok(bytes.len())
}

/// Sets `value` to a property of its device that is a number. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_property(
    gpu: *const gpuhost_context,
    property: gpuhost_property,
    value: *mut u64,
) -> gpuhost_status {
    tell(value, || {
        let gpu = get(gpu, "gpu")?.get();
        match property {
            GPUHOST_WORK_GROUP_LIMIT => Ok(gpu.device().max_work_group_size as u64),
            GPUHOST_AVAILABLE_MEMORY => gpu.available_memory(),
            _ => gpu.property(of_the_driver(property)?),
        }
    })
}

/// Copies up to `room` bytes of a property that OpenCL's code names, such as a text, and sets `size` to how
/// many it has. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_property_bytes(
    gpu: *const gpuhost_context,
    property: gpuhost_property,
    data: *mut c_void,
    room: usize,
    size: *mut usize,
) -> gpuhost_status {
    tell(size, || {
        let bytes = get(gpu, "gpu")?.get().property_bytes(of_the_driver(property)?)?;
        copy_some(&bytes, data, room)
    })
}

/// Sets `value` to a property of it that is a number. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_property(
    kernel: *const gpuhost_kernel,
    property: gpuhost_property,
    value: *mut u64,
) -> gpuhost_status {
    tell(value, || {
        let kernel = &get(kernel, "kernel")?.0;
        match property {
            GPUHOST_WORK_GROUP_LIMIT => Ok(kernel.work_group_limit() as u64),
            _ => kernel.property(of_the_driver(property)?),
        }
    })
}

/// As `gpuhost_context_property_bytes`, for a kernel. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_property_bytes(
    kernel: *const gpuhost_kernel,
    property: gpuhost_property,
    data: *mut c_void,
    room: usize,
    size: *mut usize,
) -> gpuhost_status {
    tell(size, || {
        let bytes = get(kernel, "kernel")?.0.property_bytes(of_the_driver(property)?)?;
        copy_some(&bytes, data, room)
    })
}
