//! Waking an application's main loop.
//!
//! A wake callback is never called after its handle is freed, since its `user` data may be gone by
//! then.

use std::ffi::c_void;
use std::sync::Arc;

use crate::callback::Callback;

/// Tells you that a task has finished, or that there is an event. It runs on any thread, so it must
/// only post a message to your main loop, and never call gpuhost. It is not called once its handle
/// is freed.
pub type gpuhost_wake_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// A handle's wake callback. Dropping it waits for a call that is under way, and prevents later
/// calls.
pub(crate) struct WakeCallback(Arc<Callback<unsafe extern "C" fn(*mut c_void)>>);

impl Default for WakeCallback {
    fn default() -> Self {
        WakeCallback(Arc::new(Callback::none()))
    }
}

impl WakeCallback {
    /// Replaces the callback, and returns a closure for the Rust library to call in its place.
    ///
    /// The library may keep that closure after the handle is freed. So the closure looks the
    /// callback up at each call, and does nothing if there is none any more.
    pub fn set(&self, wake: gpuhost_wake_fn, user: *mut c_void) -> impl Fn() + Send + Sync + use<> {
        self.0.set(wake, user);
        let callback = self.0.clone();
        move || callback.call(|wake, user| unsafe { wake(user) })
    }
}

impl Drop for WakeCallback {
    fn drop(&mut self) {
        self.0.clear();
    }
}
