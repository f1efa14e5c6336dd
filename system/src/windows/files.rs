//! What `std` cannot say or do about a file on every system.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::{check, wide};
pub use crate::not_linux::*;

/// The upper half of the offset of a file's lock. Nobody can read a locked byte, so it is far past the end.
const LOCK_OFFSET: u32 = 1 << 30;

/// What changes when a file is written, replaced, or given other attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub(super) identity: (u32, u64),
    len: u64,
    changed: u64,
    is_read_only: bool,
}

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        // Without access to its contents, it conflicts with no other open file.
        let file =
            File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
        file.and_then(|file| Stamp::of_open(&file)).ok()
    }

    pub(super) fn of_open(file: &File) -> io::Result<Self> {
        let (mut it, whole) = (BY_HANDLE_FILE_INFORMATION::default(), |high, low| {
            u64::from(high) << 32 | u64::from(low)
        });
        // SAFETY: the file is open.
        check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut it) })?;
        Ok(Stamp {
            identity: (it.dwVolumeSerialNumber, whole(it.nFileIndexHigh, it.nFileIndexLow)),
            len: whole(it.nFileSizeHigh, it.nFileSizeLow),
            changed: whole(it.ftLastWriteTime.dwHighDateTime, it.ftLastWriteTime.dwLowDateTime),
            is_read_only: it.dwFileAttributes & FILE_ATTRIBUTE_READONLY != 0,
        })
    }
}

/// A name for a folder that needs no quotes: its short name, where the volume keeps those.
pub fn plain_name(folder: &Path, _spare: PathBuf) -> io::Result<PathBuf> {
    let mut short = [0; 1024];
    // SAFETY: the name ends in a NUL, and the buffer is as long as it is said to be.
    let len = unsafe { GetShortPathNameW(wide(folder).as_ptr(), short.as_mut_ptr(), 1024) };
    let short = short.get(..len as usize).filter(|it| !it.is_empty());
    Ok(short.map_or(folder.into(), |it| OsString::from_wide(it).into()))
}

/// A folder for temporary files that no other user can reach. A service's is shared.
pub fn private_temporary_folder() -> Option<PathBuf> {
    let profile = crate::paths::canonicalize(std::env::home_dir()?).ok()?;
    let folder = crate::paths::canonicalize(std::env::temp_dir()).ok()?;
    folder.starts_with(profile).then(|| folder.join("gpuhost"))
}

/// Opens a program or a library to read it. Until it is closed, nobody can change or replace it.
pub fn open_unchanging(path: &Path) -> io::Result<File> {
    File::options().read(true).share_mode(FILE_SHARE_READ).open(path)
}

/// Opens a file to read it, and if possible to set its time.
pub fn open_to_touch(path: &Path) -> io::Result<File> {
    let opened = File::options().access_mode(GENERIC_READ | FILE_WRITE_ATTRIBUTES).open(path);
    opened.or_else(|_| File::open(path))
}

/// Takes a file's one lock, which keeps nobody from reading it, unless another has it.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    let (mut place, flags) =
        (OVERLAPPED::default(), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY);
    place.Anonymous.Anonymous.OffsetHigh = LOCK_OFFSET;
    // SAFETY: the file is open, and the call ends at once.
    match check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) }) {
        Err(cause) if is(&cause, ERROR_LOCK_VIOLATION) => Err(TryLockError::WouldBlock),
        result => result.map_err(TryLockError::Error),
    }
}

/// Gives that lock up.
pub fn unlock(file: &File) {
    // SAFETY: the file is open.
    unsafe { UnlockFile(file.as_raw_handle(), 0, LOCK_OFFSET, 1, 0) };
}

/// Whether the error may only mean that another program has the file open. Replacing such a file
/// is refused in the same words as a lack of permission.
pub fn is_in_use(error: &io::Error) -> bool {
    [ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_ACCESS_DENIED]
        .iter()
        .any(|&it| is(error, it))
}

/// Whether any process is known to have the file open for writing.
pub fn is_being_written(path: &Path) -> bool {
    let opened =
        File::options().read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE).open(path);
    opened.is_err_and(|cause| is(&cause, ERROR_SHARING_VIOLATION))
}

/// Adds `bytes`, whole or not at all, to a file that still has the stamp `old` and that nobody has
/// open for writing. Returns whether it did.
pub fn append_alone(path: &Path, old: Stamp, bytes: &[u8]) -> io::Result<bool> {
    let mut file = match File::options().write(true).share_mode(FILE_SHARE_READ).open(path) {
        Err(cause) if is(&cause, ERROR_SHARING_VIOLATION) => return Ok(false),
        file => file?,
    };
    if Stamp::of_open(&file)? != old {
        return Ok(false);
    }
    io::Seek::seek(&mut file, io::SeekFrom::End(0))?;
    file.write_all(bytes).inspect_err(|_| drop(file.set_len(old.len))).map(|()| true)
}

/// Makes a folder and those above it. In a user's profile, it is that user's alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

fn is(error: &io::Error, code: WIN32_ERROR) -> bool {
    error.raw_os_error() == Some(code as i32)
}
