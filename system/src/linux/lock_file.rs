//! A file that processes use to coordinate: they can lock its bytes one by one, and sleep until one
//! of its first 32-bit words changes.
//!
//! The locks are open file description locks, so the kernel releases them when their holder ends,
//! however it ends. The words are futexes in a shared mapping of the file.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::forks::{ParentOnlyFile, postponed};
use super::{files, identity, memory_file, wake};

/// How much of the file's start is mapped, so that its words can be slept on.
const MAPPED_BYTES: usize = 4096;
const MAPPED_WORDS: usize = MAPPED_BYTES / size_of::<u32>();

/// The lowest descriptor number under which a program inherits the file. Scripts redirect the low
/// numbers (`exec 5>log`), which would close it.
const INHERITED_DESCRIPTOR: RawFd = 100;
/// The lowest number that is tried next, for a process with a low limit on descriptors.
const FALLBACK_INHERITED_DESCRIPTOR: RawFd = 10;

/// An open lock file. Its locks belong to this value and not to the process. The kernel releases
/// them when the last process that has this open file ends.
pub struct LockFile {
    file: ParentOnlyFile,
    /// The mapping of the file's start, which is made when it is first needed.
    words: OnceLock<MmapRaw>,
    /// The largest file size that has passed the check against `ulimit -f`. Writes within it skip
    /// that check.
    allowed_len: AtomicU64,
}

/// An empty lock file that only this process uses.
pub struct PrivateFile(OwnedFd);

impl PrivateFile {
    /// Creates the file, in memory.
    pub fn new() -> io::Result<Self> {
        let file = memfd_create("gpuhost-leases", MemfdFlags::CLOEXEC)?;
        Ok(PrivateFile(file))
    }

    /// Opens the file. Each `LockFile` that this returns has locks of its own.
    pub fn open(&self) -> io::Result<LockFile> {
        // A duplicated descriptor would share its locks, so the file is opened anew through
        // `/proc`.
        let path = memory_file::path_of(&self.0);
        let file = ParentOnlyFile::new(|| File::options().read(true).write(true).open(path))?;
        Ok(LockFile::from_file(file))
    }
}

/// Keep this until the program that inherits the locks has started. It is empty on Linux, where the
/// `Command` itself keeps the file open.
pub struct Inherited(());

/// Fails unless the file or folder belongs to this user.
fn check_owner(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.uid() != identity::user() {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(())
}

impl LockFile {
    /// Opens the file at `path`, creating it and its folder if need be.
    ///
    /// The file must belong to this user, and must not be a symbolic link. It usually lies under
    /// `/dev/shm`, where any other user could have made the folder or the file first.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);

        let file = match ParentOnlyFile::new(|| options.open(path)) {
            Ok(file) => file,
            Err(_) => {
                // The file probably does not exist yet.
                let folder = path.parent().unwrap_or(path);
                files::create_private_folder(folder)?;
                check_owner(&fs::symlink_metadata(folder)?)?;
                ParentOnlyFile::new(|| options.create(true).open(path))?
            }
        };

        check_owner(&file.get().metadata()?)?;
        Ok(LockFile::from_file(file))
    }

    fn from_file(file: ParentOnlyFile) -> Self {
        LockFile { file, words: OnceLock::new(), allowed_len: AtomicU64::new(0) }
    }

    /// Reads from `offset` into `bytes`, and returns how many bytes were read.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.get().read_at(bytes, offset)
    }

    /// Writes all of `bytes` at `offset`. It fails if the file would exceed `ulimit -f`, since such
    /// a write would kill the process.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let end = offset + bytes.len() as u64;
        // The check costs a system call, so a size that has passed it is remembered.
        if end > self.allowed_len.load(Relaxed) {
            files::check_size(end)?;
            self.allowed_len.store(end, Relaxed);
        }
        self.file.get().write_all_at(bytes, offset)
    }

    /// Locks one byte without waiting. Returns false if another `LockFile` has locked it.
    pub fn try_lock(&self, byte: u64) -> io::Result<bool> {
        match self.lock_command(libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
            Ok(_) => Ok(true),
            // Either code means that someone else holds the lock.
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(cause) => Err(cause),
        }
    }

    /// Unlocks a byte.
    pub fn unlock(&self, byte: u64) {
        let _ = self.lock_command(libc::F_OFD_SETLK, libc::F_UNLCK, byte);
    }

    /// Whether another `LockFile` has locked the byte. This value's own locks do not count.
    pub fn is_locked(&self, byte: u64) -> bool {
        // This asks which lock would conflict with ours. The answer is `F_UNLCK` if none would.
        let conflict = self.lock_command(libc::F_OFD_GETLK, libc::F_WRLCK, byte);
        conflict.is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    /// Lets the program that `command` runs inherit the file, and so hold this value's locks too.
    /// They then last until `command` is dropped and that program has ended.
    pub fn pass_to(&self, command: &mut Command) -> io::Result<Inherited> {
        // The copy gets a high number, because a script may reuse the low ones (`exec 5>log`). The
        // second try is for a process whose limit on descriptors is too low for the first.
        let file = fcntl_dupfd_cloexec(self.file.get(), INHERITED_DESCRIPTOR)
            .or_else(|_| fcntl_dupfd_cloexec(self.file.get(), FALLBACK_INHERITED_DESCRIPTOR))?;

        // Close-on-exec is cleared only in the child, so that no other program inherits the file.
        let keep_open_across_exec = move || -> io::Result<()> {
            fcntl_setfd(&file, FdFlags::empty())?;
            Ok(())
        };
        // SAFETY: the closure makes one system call and allocates nothing, so it may run after a
        // fork.
        unsafe { command.pre_exec(keep_open_across_exec) };
        Ok(Inherited(()))
    }

    /// Wakes every thread, in any process, that sleeps on the word with this index.
    pub fn wake(&self, index: usize) {
        if let Ok(word) = self.word(index) {
            wake::wake(word, usize::MAX);
        }
    }

    /// Sleeps while the word with this index is `expected`. Returns false if the timeout ran out.
    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        Ok(wake::wait(self.word(index)?, expected, timeout))
    }

    /// The word with this index, to pass to the kernel as a futex. The first call maps the file.
    ///
    /// The word must not be read directly. If someone has truncated the file, that raises `SIGBUS`.
    fn word(&self, index: usize) -> io::Result<&AtomicU32> {
        let words = match self.words.get() {
            Some(words) => words,
            None => {
                // Forks wait until `map` has marked the mapping as one that a child must not
                // inherit.
                let words = postponed(|| self.map())?;
                self.words.get_or_init(|| words)
            }
        };

        let first_word = words.as_mut_ptr().cast::<u32>();
        // SAFETY: the mapping is aligned and lives as long as `self`, and the `%` keeps any index
        // inside it. Only the kernel ever reads the word, so a file that has been truncated gives
        // an error and not a `SIGBUS`.
        Ok(unsafe { AtomicU32::from_ptr(first_word.add(index % MAPPED_WORDS)) })
    }

    /// Maps the start of the file. A mapping keeps the file's locks alive just as a descriptor
    /// does, so a forked child must not inherit it.
    fn map(&self) -> io::Result<MmapRaw> {
        let words = MmapOptions::new().len(MAPPED_BYTES).map_raw(self.file.get())?;
        let _ = words.advise(Advice::DontFork);
        Ok(words)
    }

    /// Runs an `fcntl` lock command on one byte. `kind` is `F_WRLCK` for a lock, or `F_UNLCK` for
    /// none.
    ///
    /// The result only matters for the query `F_OFD_GETLK`. It is the kind of lock that someone
    /// else holds on the byte, or `F_UNLCK` if nobody does.
    fn lock_command(&self, command: i32, kind: i32, byte: u64) -> io::Result<i32> {
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: byte as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: these commands read and write one `flock`, and the descriptor is open.
        let status = unsafe { libc::fcntl(self.file.get().as_raw_fd(), command, &raw mut lock) };
        if status == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(lock.l_type.into())
    }
}
