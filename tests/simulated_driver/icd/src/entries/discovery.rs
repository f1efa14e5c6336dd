//! Listing platforms and devices, and the one symbol through which loaders find the rest.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use opencl_sys::*;

use crate::driver::{DRIVER, PlatformObject};
use crate::objects::Owner;
use crate::raw::{self, Reply};
use crate::{Handle, answers, gate};

/// The library's only export. The loader exports this name too, so nothing here may refer to it.
#[unsafe(export_name = "clGetExtensionFunctionAddress")]
unsafe extern "C" fn exported_lookup(name: *const c_char) -> *mut c_void {
    // SAFETY: the loader passes a C string.
    unsafe { lookup(name) }
}

/// Finds what a loader needs before it has a platform, and so a dispatch table.
pub(super) unsafe extern "C" fn lookup(name: *const c_char) -> *mut c_void {
    // SAFETY: the name is a C string unless it is null.
    match (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes()) {
        Some(b"clIcdGetPlatformIDsKHR") => clGetPlatformIDs as *mut c_void,
        Some(b"clGetPlatformInfo") => clGetPlatformInfo as *mut c_void,
        _ => ptr::null_mut(),
    }
}

pub(super) unsafe extern "C" fn clGetExtensionFunctionAddressForPlatform(
    platform: Handle,
    name: *const c_char,
) -> *mut c_void {
    let pass = gate::pass("clGetExtensionFunctionAddressForPlatform", platform);
    // SAFETY: the application passes a C string.
    pass.map_or(ptr::null_mut(), |_| unsafe { lookup(name) })
}

pub(super) unsafe extern "C" fn clGetPlatformIDs(
    room: cl_uint,
    target: *mut Handle,
    count: *mut cl_uint,
) -> cl_int {
    raw::status(|| {
        gate::pass("clGetPlatformIDs", ptr::null_mut())?;
        let handles: Vec<_> = DRIVER.platforms.iter().map(PlatformObject::handle).collect();
        // SAFETY: the application's own output arguments.
        unsafe { raw::send_handles(&handles, room, target, count) }?;
        if handles.is_empty() { Err(CL_PLATFORM_NOT_FOUND_KHR) } else { Ok(()) }
    })
}

pub(super) unsafe extern "C" fn clGetPlatformInfo(
    platform: Handle,
    parameter: cl_platform_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    raw::status(|| {
        let pass = gate::pass_for("clGetPlatformInfo", Owner::of(platform), Some(parameter))?;
        let platform = pass.owner.platform.ok_or(CL_INVALID_PLATFORM)?;
        let answer = answers::platform::answer(&platform.spec, parameter)?;
        // SAFETY: the application's own output arguments.
        unsafe { Reply::new(room, value, size) }.send(answer, pass.reply_size)
    })
}

pub(super) unsafe extern "C" fn clGetDeviceIDs(
    platform: Handle,
    wanted: cl_device_type,
    room: cl_uint,
    target: *mut Handle,
    count: *mut cl_uint,
) -> cl_int {
    raw::status(|| {
        let platform = gate::pass("clGetDeviceIDs", platform)?.owner.platform;
        let devices = platform.ok_or(CL_INVALID_PLATFORM)?.devices_of_type(wanted);
        let handles: Vec<_> = devices.iter().map(|device| device.handle()).collect();
        // SAFETY: the application's own output arguments.
        unsafe { raw::send_handles(&handles, room, target, count) }?;
        if handles.is_empty() { Err(CL_DEVICE_NOT_FOUND) } else { Ok(()) }
    })
}

pub(super) unsafe extern "C" fn clGetDeviceInfo(
    device: Handle,
    parameter: cl_device_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    raw::status(|| {
        let pass = gate::pass_for("clGetDeviceInfo", Owner::of(device), Some(parameter))?;
        let (platform, device) =
            pass.owner.platform.zip(pass.owner.devices.first()).ok_or(CL_INVALID_DEVICE)?;
        let answer = answers::device::answer(&device.spec, platform.handle(), parameter)?;
        // SAFETY: the application's own output arguments.
        unsafe { Reply::new(room, value, size) }.send(answer, pass.reply_size)
    })
}

/// Simulated devices report that they cannot be partitioned.
pub(super) extern "C" fn clCreateSubDevices(
    device: Handle,
    _properties: *const cl_device_partition_property,
    _room: cl_uint,
    _target: *mut Handle,
    _count: *mut cl_uint,
) -> cl_int {
    raw::status(|| gate::pass("clCreateSubDevices", device).and(Err(CL_INVALID_VALUE)))
}

pub(super) extern "C" fn clRetainDevice(device: Handle) -> cl_int {
    raw::status(|| gate::pass("clRetainDevice", device).map(drop))
}

pub(super) extern "C" fn clReleaseDevice(device: Handle) -> cl_int {
    raw::status(|| gate::pass("clReleaseDevice", device).map(drop))
}

pub(super) extern "C" fn clUnloadPlatformCompiler(platform: Handle) -> cl_int {
    raw::status(|| gate::pass("clUnloadPlatformCompiler", platform).map(drop))
}

pub(super) extern "C" fn clUnloadCompiler() -> cl_int {
    raw::status(|| gate::pass("clUnloadCompiler", ptr::null_mut()).map(drop))
}
