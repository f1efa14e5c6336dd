//! What runs when the library is loaded and when the process exits.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};
use std::{mem, ptr};

use gpuhost_simulated_scenario::{EXIT, LOAD};

use crate::gate;

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    if let Some(name) = own_name() {
        // Loaders unload a driver that has no platform, which would run the exit hook early and
        // leave signal handlers dangling.
        // SAFETY: the name is a C string, and `RTLD_NOLOAD` runs no new code.
        unsafe {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
        };
    }
    // SAFETY: the hook lives in this library, which now stays loaded.
    unsafe { libc::atexit(on_exit) };
    let _ = gate::pass(LOAD, ptr::null_mut());
}

extern "C" fn on_exit() {
    let _ = gate::pass(EXIT, ptr::null_mut());
}

/// The absolute path under which this copy of the library was loaded.
pub fn own_path() -> Option<PathBuf> {
    path::absolute(OsStr::from_bytes(own_name()?.to_bytes())).ok()
}

fn own_name() -> Option<&'static CStr> {
    // SAFETY: `Dl_info` is plain pointers, and the name it gets lives as long as this library.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(on_load as *const _, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    }
}
