//! The implementation for Windows 10, version 1803, and later.

#![allow(unsafe_code)]

mod child;
mod event;
mod exit;
pub mod files;
#[path = "../no_fork_handlers.rs"]
pub(crate) mod forks;
pub(crate) mod hardware;
pub mod identity;
mod lock_file;
mod pipe;
pub mod process;
mod shared_memory;
mod socket;
mod spawn;
pub mod wake;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

pub use child::{Child, become_child, with_large_stack};
pub use exit::ExitStatus;
pub use lock_file::{Inherited, LockFile, PrivateFile};
pub use shared_memory::{Handle, Mapping};
pub use socket::Socket;
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};

/// Whether workers can run here.
pub const IS_SUPPORTED: bool = true;
/// What a machine needs for a [`CarriedFile`](crate::CarriedFile) to work.
pub const CARRIED_ADVICE: &str = "gpuhost needs a cache folder or a temporary folder that can be \
    written, and from which antivirus software and policies let programs run. Where a policy such as \
    AppLocker allows only installed programs, install the application under Program Files, with \
    gpuhost's worker and plugins beside it.";

/// Encodes text as Windows takes it: UTF-16 that ends in a NUL.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Joins the halves in which Windows returns a 64-bit number.
fn join_halves(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Turns the status of a call that returns zero on failure into a result.
fn check(status: i32) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes ownership of the handle that a call has just returned, or returns that call's error.
///
/// # Safety
///
/// Nothing else may own the handle.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is valid, and the caller promises that nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}
