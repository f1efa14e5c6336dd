//! The library inside a plug-in, which its application unloads.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use gpuhost_harness::{Machine, built};
use libloading::Library;

type Start = unsafe extern "C" fn(*const c_char, *const c_void, *mut *mut c_void) -> i32;

#[test]
fn the_library_stays_loaded_for_the_threads_of_its_hosts() {
    Machine::inside(Machine::default, |_| {
        let mut host = null_mut();
        // SAFETY: the functions have these types, and their code is still there, or the test fails.
        unsafe {
            let library = Library::new(built("libgpuhost_c.so")).unwrap();
            let start = *library.get::<Start>("gpuhost_start").unwrap();
            let free =
                *library.get::<unsafe extern "C" fn(*mut c_void)>("gpuhost_host_free").unwrap();
            assert_eq!(start(c"test".as_ptr(), null(), &mut host), 0);
            library.close().unwrap();
            free(host);
        }
    });
}
