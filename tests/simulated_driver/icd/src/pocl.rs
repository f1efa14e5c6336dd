//! PoCL, which does the real work. It is opened directly, since the loader may not list it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::{mem, ptr};

use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::{CL_DEVICE_NOT_AVAILABLE, CL_DEVICE_TYPE_CPU, cl_int, cl_uint};

use crate::entries::{TABLE, Table};
use crate::objects::Owner;
use crate::{Handle, Outcome, complain};

static POCL: LazyLock<Option<Pocl>> = LazyLock::new(|| {
    let advice = "install PoCL (on Debian, pocl-opencl-icd)";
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
    type Lookup = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    type ListPlatforms = unsafe extern "C" fn(cl_uint, *mut Handle, *mut cl_uint) -> cl_int;
    let (mut platform, mut device): (Handle, Handle) = (ptr::null_mut(), ptr::null_mut());

    // SAFETY: these are the steps, signatures and object layout that `cl_khr_icd` lays down, each
    // pointer is checked before use, and the library is never closed.
    unsafe {
        let library = libc::dlopen(c"libpocl.so.2".as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        let lookup = libc::dlsym(library, c"clGetExtensionFunctionAddress".as_ptr());
        let list_platforms = mem::transmute::<*mut c_void, Option<Lookup>>(lookup)
            .map(|lookup| lookup(c"clIcdGetPlatformIDsKHR".as_ptr()))
            .and_then(|address| mem::transmute::<*mut c_void, Option<ListPlatforms>>(address))
            .ok_or("libpocl.so.2 was not built as an ICD")?;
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
