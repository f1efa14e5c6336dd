//! Waking an application's main loop.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use crate::boundary::User;

/// Says that a task has finished, or that there is an event. It runs on any thread, so it must only post
/// a message to your main loop, and never call gpuhost. It is not called once its handle is freed.
pub type gpuhost_wake_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// A handle's callback. Dropping it waits for a call that is under way, and allows no other.
#[derive(Default)]
pub(crate) struct Wake(Arc<Mutex<Option<(unsafe extern "C" fn(*mut c_void), User)>>>);

impl Wake {
    /// Sets the callback, and returns what calls it.
    pub fn set(&self, wake: gpuhost_wake_fn, user: *mut c_void) -> impl Fn() + Send + Sync + use<> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            wake.map(|wake| (wake, User::new(user)));
        let callback = self.0.clone();
        move || {
            let callback = callback.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((wake, user)) = *callback {
                unsafe { wake(user.pointer()) };
            }
        }
    }
}

impl Drop for Wake {
    fn drop(&mut self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
