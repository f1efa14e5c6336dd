//! Ownership of OpenCL objects.

use std::ffi::c_void;

use cl3::types::cl_int;

/// The `clRelease…` function for one type of object.
type Release = unsafe fn(*mut c_void) -> Result<(), cl_int>;

/// One reference to an OpenCL object, released on drop.
pub struct Handle {
    raw: *mut c_void,
    release: Release,
}

// SAFETY: OpenCL objects may be used from any thread. Only setting a kernel's arguments needs a
// lock, and a kernel that threads share is behind its device's lock.
unsafe impl Send for Handle {}

impl Handle {
    /// Takes ownership of an object.
    ///
    /// # Safety
    ///
    /// The caller gives up a reference to `raw`, an object of the type that `release` releases.
    pub unsafe fn new(raw: *mut c_void, release: Release) -> Self {
        Handle { raw, release }
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `new` was given this reference.
        // A lost device may refuse the release. Nothing can be done then, so the error is ignored.
        let _ = unsafe { (self.release)(self.raw) };
    }
}
