//! Windows event objects, and waiting for handles.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::System::Threading::*;

use super::{check, owned, wide};

/// An event object, which one thread sets and another waits for.
pub struct Event(pub OwnedHandle);

/// The result of [`Event::named`].
pub struct NamedEvent {
    pub event: Event,
    /// Whether the call created the event, because no process had it open.
    pub is_new: bool,
}

impl Event {
    /// Creates an unnamed event, which stays set once it has been set.
    pub fn new() -> io::Result<Self> {
        let stays_set = TRUE;
        let starts_set = FALSE;
        // SAFETY: there are no attributes and no name, and the handle is new.
        unsafe { owned(CreateEventW(null(), stays_set, starts_set, null())).map(Event) }
    }

    /// Opens or creates the event with this name. A successful wait resets it, and it exists for as
    /// long as any process has it open.
    pub fn named(name: &str) -> io::Result<NamedEvent> {
        let name = wide(name);
        let stays_set = FALSE;
        let starts_set = FALSE;
        // SAFETY: the name ends in a NUL, and the handle is new.
        unsafe {
            let handle = CreateEventW(null(), stays_set, starts_set, name.as_ptr());
            // The call also succeeds if the event exists. Only the last error tells that it did.
            let is_new = GetLastError() != ERROR_ALREADY_EXISTS;
            Ok(NamedEvent { event: Event(owned(handle)?), is_new })
        }
    }

    /// Opens an existing named event, so that it can be set.
    pub fn open(name: &str) -> io::Result<Self> {
        // SAFETY: the name ends in a NUL, and the handle is new.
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

/// Waits until one of `handles` is signalled, and returns the index of the first that is. Returns
/// `None` if the timeout runs out, or if the wait fails.
pub fn wait_any(handles: &[HANDLE], timeout: Duration) -> Option<usize> {
    // Rounding up keeps a short timeout from becoming zero. One that is too long becomes no limit.
    let milliseconds = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(INFINITE);
    let waits_for_all = FALSE;
    // SAFETY: the list is as long as it is said to be. A handle that is not open is an error.
    let status = unsafe {
        WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), waits_for_all, milliseconds)
    };

    // The statuses for a timeout and for a failure lie beyond every index.
    let index = status.wrapping_sub(WAIT_OBJECT_0) as usize;
    if index < handles.len() { Some(index) } else { None }
}

/// Makes a copy of a handle, which child processes can inherit.
pub fn inheritable(handle: &impl std::os::windows::io::AsHandle) -> io::Result<OwnedHandle> {
    let copy = handle.as_handle().try_clone_to_owned()?;
    // SAFETY: the handle is open.
    check(unsafe {
        SetHandleInformation(copy.as_raw_handle(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT)
    })?;
    Ok(copy)
}
