//! Memory that two processes share.
//!
//! Windows calls such memory a *section*, and each mapping of it a *view*.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Memory::*;

use super::owned;

/// Memory in a form that can be sent over a [`Socket`](super::Socket).
pub struct Handle {
    pub(super) section: OwnedHandle,
    pub(super) len: usize,
}

impl Handle {
    /// Allocates `len` bytes of zeroed memory. Nobody can change its size.
    pub fn shared_memory(len: usize) -> io::Result<Self> {
        // A section that has no file is plain memory.
        let no_file = INVALID_HANDLE_VALUE;
        let len_high = (len as u64 >> 32) as u32;
        let len_low = len as u32;
        // SAFETY: there are no attributes and no name, and the handle is new.
        let section = unsafe {
            owned(CreateFileMappingW(no_file, null(), PAGE_READWRITE, len_high, len_low, null()))
        }?;
        Ok(Handle { section, len })
    }

    /// Maps all of the memory, for reading and writing, at a page boundary.
    pub fn map(&self) -> io::Result<Mapping> {
        // SAFETY: the handle is open, and a length past its end is an error.
        let view =
            unsafe { MapViewOfFile(self.section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, self.len) };
        if view.Value.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Mapping { view, len: self.len })
    }

    /// Returns a path that does not exist, since Windows never sends a carried file as a handle.
    pub fn path(&self) -> std::path::PathBuf {
        super::identity::NOWHERE.into()
    }
}

/// A mapped [`Handle`].
pub struct Mapping {
    view: MEMORY_MAPPED_VIEW_ADDRESS,
    len: usize,
}

// SAFETY: it only hands out raw pointers, and any thread may unmap a view.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A pointer to the mapping's first byte.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.view.Value.cast()
    }

    /// Its size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "no mapping is empty")]
    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `map` made the view, and this is its one owner.
        unsafe { UnmapViewOfFile(self.view) };
    }
}
