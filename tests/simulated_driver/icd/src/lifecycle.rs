//! What runs when the library is loaded and when the process exits.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::ptr;

use gpuhost_simulated_scenario::{EXIT, LOAD};

use crate::gate;

#[used]
#[cfg_attr(all(unix, not(test)), unsafe(link_section = ".init_array"))]
#[cfg_attr(all(windows, not(test)), unsafe(link_section = ".CRT$XCU"))]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // Loaders unload a driver that has no platform, which would run the exit hook early and leave
    // signal handlers dangling.
    // SAFETY: this library is loaded already, so opening it runs no new code.
    let again =
        |path: PathBuf| unsafe { gpuhost_system::process::open_driver(&path.to_string_lossy()) };
    std::mem::forget(own_path().map(again));
    // SAFETY: the hook lives in this library, which now stays loaded.
    unsafe { libc::atexit(on_exit) };
    let _ = gate::pass(LOAD, ptr::null_mut());
}

extern "C" fn on_exit() {
    let _ = gate::pass(EXIT, ptr::null_mut());
}

/// The absolute path under which this copy of the library was loaded.
pub fn own_path() -> Option<PathBuf> {
    std::path::absolute(gpuhost_system::process::own_file().ok()?).ok()
}
