//! A callback that the caller has registered, and that the library calls from any thread.
//!
//! The caller may free a callback's `user` data as soon as it has replaced or removed the callback.
//! So a lock is held during each call, and replacing the callback waits for that lock.
//!
//! A process may fork while another of its threads is inside the callback. The child lacks that
//! thread, and would wait for ever for an ordinary mutex. So the lock holds the id of the process
//! that has it, and counts as free in any other process.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::boundary::UserData;

/// No process has this id.
const NOBODY: u32 = 0;
/// How long a thread sleeps before it tries the lock again.
const RETRY_INTERVAL: Duration = Duration::from_micros(100);

/// A C function of the type `F` with its `user` pointer, or none.
pub(crate) struct Callback<F> {
    locked_by: AtomicU32,
    registered: UnsafeCell<Option<(F, UserData)>>,
}

// SAFETY: `registered` is only used under the lock.
unsafe impl<F: Send> Sync for Callback<F> {}

/// Releases the lock when it is dropped.
struct Locked<'a>(&'a AtomicU32);

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.store(NOBODY, SeqCst);
    }
}

impl<F: Copy> Callback<F> {
    pub const fn none() -> Self {
        Callback { locked_by: AtomicU32::new(NOBODY), registered: UnsafeCell::new(None) }
    }

    /// Replaces the callback. The previous one is not called after this returns.
    pub fn set(&self, function: Option<F>, user: *mut c_void) {
        let _locked = self.lock();
        unsafe {
            *self.registered.get() = function.map(|function| (function, UserData::new(user)))
        };
    }

    /// Removes the callback. It is not called after this returns.
    pub fn clear(&self) {
        self.set(None, std::ptr::null_mut());
    }

    /// Passes the function and its `user` pointer to `call`, if there is a callback. Calls come one
    /// at a time.
    pub fn call(&self, call: impl FnOnce(F, *mut c_void)) {
        let _locked = self.lock();
        if let Some((function, user)) = unsafe { *self.registered.get() } {
            call(function, user.pointer());
        }
    }

    fn lock(&self) -> Locked<'_> {
        let this_process = std::process::id();
        while self.locked_by.swap(this_process, SeqCst) == this_process {
            std::thread::sleep(RETRY_INTERVAL);
        }
        Locked(&self.locked_by)
    }
}
