//! What `std` cannot say or do about a file on every system.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

pub use super::memory_file::{create_unnamed, executable_in_memory, name_unnamed};

/// What changes when a file is written, replaced, or given other permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    len: u64,
    changed: (i64, i64),
    access: (u32, u32, u32),
}

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        // A device node's times move whenever a session manager looks at it.
        let dated = file.is_file() || file.is_dir();
        let changed = if dated { (file.mtime(), file.mtime_nsec()) } else { (0, 0) };
        let access = (file.mode(), file.uid(), file.gid());
        Some(Stamp { inode: file.ino(), len: file.len(), changed, access })
    }
}

/// Makes a folder that only this user may enter, and those above it.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A name for a folder that needs no quotes, for which `spare` may be taken.
pub fn plain_name(folder: &Path, spare: PathBuf) -> io::Result<PathBuf> {
    std::os::unix::fs::symlink(folder, &spare).map(|()| spare)
}

/// A folder for temporary files that no other user can reach, if the system has one.
pub fn private_temporary_folder() -> Option<PathBuf> {
    None
}

/// Lets its owner run a new file.
pub fn make_executable(file: &File) -> io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(0o700))
}

/// Opens a program or a library to read it, if it may be run.
pub fn open_unchanging(path: &Path) -> io::Result<File> {
    rustix::fs::access(path, Access::EXEC_OK)?;
    File::open(path)
}

/// Opens a file to read it, and to set its time.
pub fn open_to_touch(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Takes a file's one lock, which keeps nobody from reading it, unless another has it.
pub fn try_lock(file: &File) -> Result<(), fs::TryLockError> {
    file.try_lock()
}

/// Gives that lock up.
pub fn unlock(file: &File) {
    let _ = file.unlock();
}

/// Has a renaming in a folder survive a loss of power.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Whether the error may only mean that another program has the file open.
pub fn is_in_use(_: &io::Error) -> bool {
    false
}

/// Fails if this process may write no file of `len` bytes. Trying would end it with `SIGXFSZ`.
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

/// The ordinary group whose members may read and write a device node.
pub fn group_with_access(node: &Path) -> Option<u32> {
    let node = node.metadata().ok()?;
    Some(node.gid()).filter(|&group| group != 0 && node.mode() & 0o060 == 0o060)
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
    File::open(path).is_ok_and(|file| matches!(Exclusion::take(&file, libc::F_RDLCK), Ok(None)))
}

/// Adds `bytes`, whole or not at all, to a file that still has the stamp `old` and that nobody has
/// open. Returns whether it did. A program that opens the file meanwhile waits.
pub fn append_alone(path: &Path, old: Stamp, bytes: &[u8]) -> io::Result<bool> {
    check_size(old.len + bytes.len() as u64)?;
    let file = File::options().append(true).open(path)?;
    // Network file systems cannot tell, and there the stamp has to do.
    let exclusion = Exclusion::take(&file, libc::F_WRLCK);
    if matches!(exclusion, Ok(None)) || Stamp::of(path) != Some(old) {
        return Ok(false);
    }
    (&file).write_all(bytes).inspect_err(|_| drop(file.set_len(old.len))).map(|()| true)
}

/// A file lease in the kernel's sense: it is granted only while no other open file conflicts.
struct Exclusion<'a>(&'a File);

impl<'a> Exclusion<'a> {
    /// `None` if another open file conflicts.
    fn take(file: &'a File, kind: i32) -> io::Result<Option<Self>> {
        const F_SETSIG: i32 = 10;
        // SAFETY: both commands take an integer. The kernel signals a holder when another process
        // opens the file: `SIGIO` would end the application, and `SIGURG` is ignored by default.
        let is_granted = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) == 0
        };
        match io::Error::last_os_error() {
            _ if is_granted => Ok(Some(Exclusion(file))),
            cause if cause.kind() == io::ErrorKind::WouldBlock && is_local(file) => Ok(None),
            cause => Err(cause),
        }
    }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        // SAFETY: as above. Closing is not enough while a child being spawned has the descriptor.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) };
    }
}

/// NFS and SMB refuse a lease as if the file were open elsewhere, whenever the server has not
/// delegated it.
fn is_local(file: &File) -> bool {
    let network = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    rustix::fs::fstatfs(file).is_ok_and(|system| !network.contains(&(system.f_type as u32)))
}
