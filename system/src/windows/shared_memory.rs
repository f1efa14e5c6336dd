//! Memory that two processes share.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Memory::*;

use super::{check, owned};

/// Memory in a form that can be sent over a [`Socket`](super::Socket).
pub struct Handle {
    pub(super) section: OwnedHandle,
    pub(super) len: usize,
}

impl Handle {
    /// `len` bytes of zeroed memory. Nobody can change its size.
    pub fn shared_memory(len: usize) -> io::Result<Self> {
        let (no_file, high, low) = (INVALID_HANDLE_VALUE, (len as u64 >> 32) as u32, len as u32);
        // SAFETY: there are no attributes and no name, and the handle is new.
        let section = unsafe {
            owned(CreateFileMappingW(no_file, null(), PAGE_READWRITE, high, low, null()))
        };
        Ok(Handle { section: section?, len })
    }

    /// Maps all of it, for reading and writing, at a page boundary.
    pub fn map(&self) -> io::Result<Mapping> {
        // SAFETY: the handle is open, and a length past its end is an error.
        let view =
            unsafe { MapViewOfFile(self.section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, self.len) };
        check((!view.Value.is_null()).into()).map(|()| Mapping { view, len: self.len })
    }

    /// No carried file is sent as a handle here.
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
    /// Its first byte.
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
