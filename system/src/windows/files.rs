//! File operations that `std` lacks, or that differ between systems.
//!
//! A file's *stamp* is the part of its metadata that shows whether the file has changed.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::{check, join_halves, wide};
pub use crate::not_linux::*;

/// The upper 32 bits of the offset of the byte that [`try_lock`] locks. Nobody can read a locked
/// byte, so that byte lies far past the end of the file.
const LOCK_OFFSET_HIGH: u32 = 1 << 30;

/// A file's metadata, which changes when the file is written, replaced, or given other attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// The serial number of the file's volume, and the file's index on that volume.
    pub(super) identity: (u32, u64),
    len: u64,
    /// The time of the last write, as a `FILETIME`.
    changed: u64,
    is_read_only: bool,
}

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        // A file that is opened with no access conflicts with no other open file. The flag allows
        // it to be a folder.
        let mut options = File::options();
        options.access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
        let file = options.open(path).ok()?;
        Stamp::of_open(&file).ok()
    }

    /// The stamp of a file that is open already.
    pub(super) fn of_open(file: &File) -> io::Result<Self> {
        let mut info = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the file is open.
        check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) })?;

        let index = join_halves(info.nFileIndexHigh, info.nFileIndexLow);
        let written_at = info.ftLastWriteTime;
        Ok(Stamp {
            identity: (info.dwVolumeSerialNumber, index),
            len: join_halves(info.nFileSizeHigh, info.nFileSizeLow),
            changed: join_halves(written_at.dwHighDateTime, written_at.dwLowDateTime),
            is_read_only: info.dwFileAttributes & FILE_ATTRIBUTE_READONLY != 0,
        })
    }
}

/// Returns another path to `folder`, for a compiler's options, in which drivers disagree about
/// quotes. On Windows that is its short (8.3) name, which has no spaces. If the volume keeps no
/// short names, it returns `folder` as it is.
pub fn plain_name(folder: &Path, _spare: PathBuf) -> io::Result<PathBuf> {
    const CAPACITY: usize = 1024;

    let mut short = [0; CAPACITY];
    // SAFETY: the name ends in a NUL, and the buffer is as long as it is said to be.
    let len =
        unsafe { GetShortPathNameW(wide(folder).as_ptr(), short.as_mut_ptr(), CAPACITY as u32) };

    // The length is 0 if the call failed, and above the capacity if the name did not fit.
    let len = len as usize;
    if len == 0 || len > CAPACITY {
        return Ok(folder.into());
    }
    Ok(OsString::from_wide(&short[..len]).into())
}

/// A folder for temporary files that no other user can reach, if there is one.
pub fn private_temporary_folder() -> Option<PathBuf> {
    let profile = crate::paths::canonicalize(std::env::home_dir()?).ok()?;
    let folder = crate::paths::canonicalize(std::env::temp_dir()).ok()?;
    // A service's temporary folder is outside its profile, and is shared with other users.
    if folder.starts_with(profile) { Some(folder.join("gpuhost")) } else { None }
}

/// Opens a program or a library to read it. Until it is closed, nobody can change or replace it.
pub fn open_unchanging(path: &Path) -> io::Result<File> {
    File::options().read(true).share_mode(FILE_SHARE_READ).open(path)
}

/// Opens a file so that it can be read and, if that is permitted, its modification time set. The
/// cache marks a record as recently used that way.
pub fn open_to_touch(path: &Path) -> io::Result<File> {
    let opened = File::options().access_mode(GENERIC_READ | FILE_WRITE_ATTRIBUTES).open(path);
    opened.or_else(|_| File::open(path))
}

/// Locks the file without waiting. The lock does not keep anyone from reading the file.
///
/// Windows lets nobody else read a locked byte. So this locks just one byte, far past the file's
/// end, which stands for the whole file.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    let flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    let mut position = OVERLAPPED::default();
    position.Anonymous.Anonymous.OffsetHigh = LOCK_OFFSET_HIGH;

    // SAFETY: the file is open, and the call ends at once.
    let status = unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut position) };
    match check(status) {
        Ok(()) => Ok(()),
        Err(cause) if has_code(&cause, ERROR_LOCK_VIOLATION) => Err(TryLockError::WouldBlock),
        Err(cause) => Err(TryLockError::Error(cause)),
    }
}

/// Releases the lock that [`try_lock`] took.
pub fn unlock(file: &File) {
    // SAFETY: the file is open.
    unsafe { UnlockFile(file.as_raw_handle(), 0, LOCK_OFFSET_HIGH, 1, 0) };
}

/// Whether the error may only mean that another program has the file open.
///
/// "Access denied" counts, since Windows also gives that error for replacing an open file.
pub fn is_in_use(error: &io::Error) -> bool {
    let codes = [ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_ACCESS_DENIED];
    codes.into_iter().any(|code| has_code(error, code))
}

/// Whether any process is known to have the file open for writing.
pub fn is_being_written(path: &Path) -> bool {
    // Opening a file without sharing write access fails while a writer has it open.
    let opened =
        File::options().read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE).open(path);
    opened.is_err_and(|cause| has_code(&cause, ERROR_SHARING_VIOLATION))
}

/// Appends `bytes` to a file, if it still has the stamp `old` and nobody else has it open for
/// writing. Returns whether it did. The conditions keep this from mixing its bytes with an editor's
/// save.
///
/// The bytes are added whole or not at all.
pub fn append_alone(path: &Path, old: Stamp, bytes: &[u8]) -> io::Result<bool> {
    // Sharing only read access fails if the file has another writer, and keeps new writers out.
    let mut file = match File::options().write(true).share_mode(FILE_SHARE_READ).open(path) {
        Ok(file) => file,
        Err(cause) if has_code(&cause, ERROR_SHARING_VIOLATION) => return Ok(false),
        Err(cause) => return Err(cause),
    };
    if Stamp::of_open(&file)? != old {
        return Ok(false);
    }

    file.seek(SeekFrom::End(0))?;
    if let Err(cause) = file.write_all(bytes) {
        // Remove whatever part was written.
        let _ = file.set_len(old.len);
        return Err(cause);
    }
    Ok(true)
}

/// Creates a folder and any missing parents. A folder inside a user's profile is private to that
/// user already.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

fn has_code(error: &io::Error, code: WIN32_ERROR) -> bool {
    error.raw_os_error() == Some(code as i32)
}
