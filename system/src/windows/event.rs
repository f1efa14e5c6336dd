//! Events, and waiting for handles.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::System::Threading::*;

use super::{check, owned, wide};

pub struct Event(pub OwnedHandle);

impl Event {
    /// One that stays set.
    pub fn new() -> io::Result<Self> {
        // SAFETY: there are no attributes and no name, and the handle is new.
        unsafe { owned(CreateEventW(null(), TRUE, FALSE, null())).map(Event) }
    }

    /// One that a wait resets, and whether it is new. It exists while any process has it.
    pub fn named(name: &str) -> io::Result<(Self, bool)> {
        let name = wide(name);
        // SAFETY: the name ends in a NUL, and the handle is new.
        unsafe {
            let handle = CreateEventW(null(), FALSE, FALSE, name.as_ptr());
            let is_new = GetLastError() != ERROR_ALREADY_EXISTS;
            Ok((Event(owned(handle)?), is_new))
        }
    }

    pub fn open(name: &str) -> io::Result<Self> {
        // SAFETY: as above.
        unsafe { owned(OpenEventW(EVENT_MODIFY_STATE, FALSE, wide(name).as_ptr())).map(Event) }
    }

    pub fn set(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.raw()) };
    }

    pub fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// The index of the first handle that is signalled, unless none is within `timeout`.
pub fn wait_any(handles: &[HANDLE], timeout: Duration) -> Option<usize> {
    let milliseconds = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(INFINITE);
    // SAFETY: the list is as long as it is said to be. A handle that is not open is an error.
    let found = unsafe {
        WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), FALSE, milliseconds)
    };
    Some(found.wrapping_sub(WAIT_OBJECT_0) as usize).filter(|&index| index < handles.len())
}

/// A copy of a handle that children can inherit.
pub fn inheritable(handle: &impl std::os::windows::io::AsHandle) -> io::Result<OwnedHandle> {
    let copy = handle.as_handle().try_clone_to_owned()?;
    let flag = HANDLE_FLAG_INHERIT;
    // SAFETY: the handle is open.
    check(unsafe { SetHandleInformation(copy.as_raw_handle(), flag, flag) }).map(|()| copy)
}
