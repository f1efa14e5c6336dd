//! PoCL, which does the real work, or on Windows Intel's driver for the CPU in its place. It is
//! opened directly, since the loader may not list it.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr;
use std::sync::LazyLock;

use gpuhost_system::process::open_driver;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::{CL_DEVICE_NOT_AVAILABLE, CL_DEVICE_TYPE_CPU, cl_int, cl_uint};

use crate::entries::{TABLE, Table};
use crate::objects::Owner;
use crate::{Handle, Outcome, complain};

static POCL: LazyLock<Option<Pocl>> = LazyLock::new(|| {
    let advice = "install PoCL (on Debian, pocl-opencl-icd), or on Windows Intel's CPU runtime";
    open().inspect_err(|problem| complain(format_args!("{problem}; {advice}"))).ok()
});

/// PoCL's functions and the device that stands behind every simulated one.
pub struct Pocl {
    /// The dispatch table.
    pub functions: &'static cl_icd_dispatch,
    /// The `cl_device_id`.
    pub device: Handle,
}

// SAFETY: the table is never written, and OpenCL devices may be used from any thread.
unsafe impl Send for Pocl {}
// SAFETY: as above.
unsafe impl Sync for Pocl {}

/// PoCL, opened on first use.
pub fn get() -> Outcome<&'static Pocl> {
    POCL.as_ref().ok_or(CL_DEVICE_NOT_AVAILABLE)
}

/// PoCL's function of this name; returns an error from the caller if there is none.
macro_rules! real {
    ($name:ident) => {
        $crate::pocl::get()?.functions.$name.ok_or(opencl_sys::CL_INVALID_OPERATION)?
    };
}
pub(crate) use real;

/// Routes all further calls on `object` to this driver, on behalf of `owner`.
///
/// # Safety
/// `object` is null, or a live PoCL object that the application has not been given yet.
pub unsafe fn adopt(object: Handle, owner: &Owner) -> Handle {
    if !object.is_null() {
        owner.register(object);
        // SAFETY: every ICD object starts with a pointer to its table, which only loaders read.
        unsafe { object.cast::<&Table>().write(&TABLE) };
    }
    object
}

fn open() -> Result<Pocl, String> {
    type Lookup = unsafe extern "C" fn(*const c_char) -> Option<ListPlatforms>;
    type ListPlatforms = unsafe extern "C" fn(cl_uint, *mut Handle, *mut cl_uint) -> cl_int;
    let (mut platform, mut device): (Handle, Handle) = (ptr::null_mut(), ptr::null_mut());

    // SAFETY: these are the steps, signatures and object layout that `cl_khr_icd` lays down, each
    // pointer is checked before use, and the library is never closed.
    unsafe {
        let name = gpuhost_simulated_scenario::cpu_driver().ok_or("no driver is registered")?;
        let library =
            Box::leak(Box::new(open_driver(&name).map_err(|cause| format!("{name}: {cause}"))?));
        let list_platforms = (library.get::<Lookup>("clGetExtensionFunctionAddress").ok())
            .and_then(|lookup| lookup(c"clIcdGetPlatformIDsKHR".as_ptr()))
            .ok_or_else(|| format!("{name} was not built as an ICD"))?;
        list_platforms(1, &mut platform, ptr::null_mut());
        let functions =
            *platform.cast::<&cl_icd_dispatch>().as_ref().ok_or("PoCL has no platform")?;
        if let Some(list_devices) = functions.clGetDeviceIDs {
            list_devices(platform, CL_DEVICE_TYPE_CPU, 1, &mut device, ptr::null_mut());
        }
        if device.is_null() {
            return Err("PoCL has no CPU device".into());
        }
        Ok(Pocl { functions, device })
    }
}
