//! File operations that `std` lacks, or that differ between systems.
//!
//! A file's *stamp* is the part of its metadata that shows whether the file has changed.
//!
//! A *file lease* is the kernel's `F_SETLEASE`, and has nothing to do with a device's lease. The
//! kernel allows one only while no other open file conflicts with it. So asking for one shows
//! whether another program, such as an editor, has the file open.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

pub use super::memory_file::{create_unnamed, executable_in_memory, name_unnamed};

/// A file's metadata, which changes when the file is written, replaced, or given other permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    len: u64,
    /// The time of the last modification, in seconds and nanoseconds.
    changed: (i64, i64),
    /// The mode, the owner and the group.
    access: (u32, u32, u32),
}

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;

        // A device node's times change whenever a session manager looks at it, so they are ignored.
        let has_useful_time = metadata.is_file() || metadata.is_dir();
        let changed =
            if has_useful_time { (metadata.mtime(), metadata.mtime_nsec()) } else { (0, 0) };
        let access = (metadata.mode(), metadata.uid(), metadata.gid());
        Some(Stamp { inode: metadata.ino(), len: metadata.len(), changed, access })
    }
}

/// Creates a folder, and any missing parents, that only this user may enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns another path to `folder`, for a compiler's options, in which drivers disagree about
/// quotes. On Linux it creates a symbolic link at `spare`, a path that needs no quotes, and returns
/// that.
pub fn plain_name(folder: &Path, spare: PathBuf) -> io::Result<PathBuf> {
    std::os::unix::fs::symlink(folder, &spare)?;
    Ok(spare)
}

/// A folder for temporary files that no other user can reach, if the system has one.
pub fn private_temporary_folder() -> Option<PathBuf> {
    None
}

/// Lets the owner of a new file run it.
pub fn make_executable(file: &File) -> io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(0o700))
}

/// Opens a program or a library for reading, and fails if it may not be run. Unlike on Windows,
/// this does not keep others from changing the file.
pub fn open_unchanging(path: &Path) -> io::Result<File> {
    rustix::fs::access(path, Access::EXEC_OK)?;
    File::open(path)
}

/// Opens a file so that it can be read, and its modification time set. The cache marks a record as
/// recently used that way. On Linux, opening it to read is enough.
pub fn open_to_touch(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Locks the whole file without waiting. The lock does not keep anyone from reading the file.
pub fn try_lock(file: &File) -> Result<(), fs::TryLockError> {
    file.try_lock()
}

/// Releases the lock that [`try_lock`] took.
pub fn unlock(file: &File) {
    let _ = file.unlock();
}

/// Makes the renames in a folder survive a loss of power.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Whether the error may only mean that another program has the file open. On Linux, that causes no
/// error.
pub fn is_in_use(_: &io::Error) -> bool {
    false
}

/// Fails if `ulimit -f` forbids a file of `len` bytes. Trying to write one would kill this process
/// with `SIGXFSZ`.
pub fn check_size(len: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len > limit => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it takes {len} bytes, and `ulimit -f` allows {limit}"),
        )),
        _ => Ok(()),
    }
}

/// Whether this user may read and write a device node.
pub fn may_open(node: &Path) -> bool {
    rustix::fs::access(node, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// The group that a user could join to read and write a device node. Returns `None` if the node's
/// group lacks that access, or is root's, which nobody should be advised to join.
pub fn group_with_access(node: &Path) -> Option<u32> {
    const GROUP_READ_WRITE: u32 = 0o060;
    const ROOT_GROUP: u32 = 0;

    let metadata = node.metadata().ok()?;
    let group_has_access = metadata.mode() & GROUP_READ_WRITE == GROUP_READ_WRITE;
    if metadata.gid() == ROOT_GROUP || !group_has_access {
        return None;
    }
    Some(metadata.gid())
}

/// Whether the error is this process's or the machine's lack of descriptors.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Whether the error is the system's refusal to run a file, and not a lack of resources.
pub fn is_refusal_to_run(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Whether any process is known to have the file open for writing.
pub fn is_being_written(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return false };
    // The kernel refuses a file lease for reading while anyone has the file open for writing.
    matches!(FileLease::take(&file, libc::F_RDLCK), Ok(None))
}

/// Appends `bytes` to a file, if it still has the stamp `old` and nobody else has it open. Returns
/// whether it did. The conditions keep this from mixing its bytes with an editor's save.
///
/// The bytes are added whole or not at all. A program that opens the file meanwhile waits.
pub fn append_alone(path: &Path, old: Stamp, bytes: &[u8]) -> io::Result<bool> {
    check_size(old.len + bytes.len() as u64)?;
    let file = File::options().append(true).open(path)?;

    // A file lease for writing is refused if anyone else has the file open, and holds later openers
    // back until this function returns. A network file system may have no file leases, which gives
    // an `Err`. The stamp is then the only check.
    let file_lease = FileLease::take(&file, libc::F_WRLCK);
    let is_open_elsewhere = matches!(file_lease, Ok(None));
    if is_open_elsewhere || Stamp::of(path) != Some(old) {
        return Ok(false);
    }

    if let Err(cause) = (&file).write_all(bytes) {
        // Remove whatever part was written.
        let _ = file.set_len(old.len);
        return Err(cause);
    }
    Ok(true)
}

/// A file lease, which ends when this is dropped.
struct FileLease<'a>(&'a File);

impl<'a> FileLease<'a> {
    /// Takes a file lease for reading (`F_RDLCK`) or for writing (`F_WRLCK`). Returns `None` if
    /// another open file conflicts with it, and an error if the system cannot tell.
    fn take(file: &'a File, kind: i32) -> io::Result<Option<Self>> {
        const F_SETSIG: i32 = 10;

        // The kernel signals a lease's holder when another process opens the file. The default,
        // `SIGIO`, would end the application, so this asks for `SIGURG`, which is ignored by
        // default.
        // SAFETY: both commands take an integer.
        let is_taken = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0
        };
        if is_taken {
            return Ok(Some(FileLease(file)));
        }

        let cause = io::Error::last_os_error();
        // `WouldBlock` means a conflict, but a network file system also gives it when there is
        // none.
        if cause.kind() == io::ErrorKind::WouldBlock && is_local(file) {
            return Ok(None);
        }
        Err(cause)
    }
}

impl Drop for FileLease<'_> {
    fn drop(&mut self) {
        // The file lease is ended explicitly. Closing the file would not end it while a child that
        // is being spawned has a copy of the descriptor.
        // SAFETY: the command takes an integer.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) };
    }
}

/// Whether the file is known not to be on NFS or SMB.
///
/// Those allow a file lease only while their server has left the file to this machine alone. At
/// other times they refuse it with the same error as if the file were open elsewhere.
fn is_local(file: &File) -> bool {
    const NFS: u32 = 0x6969;
    const CIFS: u32 = 0xff53_4d42;
    const SMB2: u32 = 0xfe53_4d42;

    let Ok(file_system) = rustix::fs::fstatfs(file) else { return false };
    !matches!(file_system.f_type as u32, NFS | CIFS | SMB2)
}
