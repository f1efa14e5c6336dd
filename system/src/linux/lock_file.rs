//! A file whose bytes can be locked one by one, and whose first words can be slept on.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::forks::{ParentOnlyFile, postponed};
use super::{files, identity, memory_file, wake};

const MAPPED_BYTES: usize = 4096;

/// Its locks belong to this value, and the kernel drops them when the last process that has it ends.
pub struct LockFile {
    file: ParentOnlyFile,
    words: OnceLock<MmapRaw>,
    /// The furthest end of a write that this process has been found to be allowed.
    allowed_len: AtomicU64,
}

/// An empty file for this process alone.
pub struct PrivateFile(std::os::fd::OwnedFd);

impl PrivateFile {
    /// Makes one.
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create("gpuhost-leases", rustix::fs::MemfdFlags::CLOEXEC)?))
    }

    /// Opens it, with locks of its own.
    pub fn open(&self) -> io::Result<LockFile> {
        let path = memory_file::path_of(&self.0);
        let file = ParentOnlyFile::new(|| File::options().read(true).write(true).open(path))?;
        Ok(LockFile { file, words: OnceLock::new(), allowed_len: 0.into() })
    }
}

/// What must be kept until a program that inherits locks has started. Here its command keeps them.
pub struct Inherited(());

impl LockFile {
    /// Opens a file that is this user's alone and is no link, making it and its folder if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = |create| {
            let mut options = File::options();
            options.read(true).write(true).create(create);
            ParentOnlyFile::new(|| options.mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path))
        };
        let own = |file: fs::Metadata| match file.uid() == identity::user() {
            true => Ok(()),
            false => Err(io::Error::other("it belongs to another user")),
        };
        let file = open(false).or_else(|_| {
            let folder = path.parent().unwrap_or(path);
            files::create_private_folder(folder)?;
            own(fs::symlink_metadata(folder)?).and_then(|()| open(true))
        })?;
        own(file.get().metadata()?).map(|()| LockFile {
            file,
            words: OnceLock::new(),
            allowed_len: 0.into(),
        })
    }

    /// Reads what there is at `offset`, and returns how much that was.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.get().read_at(bytes, offset)
    }

    /// Writes all of `bytes` at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let end = offset + bytes.len() as u64;
        if end > self.allowed_len.load(Relaxed) {
            files::check_size(end)?;
            self.allowed_len.store(end, Relaxed);
        }
        self.file.get().write_all_at(bytes, offset)
    }

    /// Locks one byte, unless another has it.
    pub fn try_lock(&self, byte: u64) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    /// Unlocks a byte.
    pub fn unlock(&self, byte: u64) {
        let _ = self.control(libc::F_OFD_SETLK, libc::F_UNLCK, byte);
    }

    /// Whether another has locked the byte. This value's own locks do not show.
    pub fn is_locked(&self, byte: u64) -> bool {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK, byte).is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    /// Keeps the file, and so its locks, open in `command` and in the program that it runs.
    pub fn pass_to(&self, command: &mut Command) -> io::Result<Inherited> {
        // Scripts redirect the low numbers (`exec 5>log`), which would close it.
        let file = rustix::io::fcntl_dupfd_cloexec(self.file.get(), 100)
            .or_else(|_| rustix::io::fcntl_dupfd_cloexec(self.file.get(), 10))?;
        // SAFETY: the closure makes one system call and allocates nothing, so it may run after a fork.
        unsafe {
            command
                .pre_exec(move || Ok(rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?))
        };
        Ok(Inherited(()))
    }

    /// Wakes those who sleep on the word with this index.
    pub fn wake(&self, index: usize) {
        let _ = self.word(index).map(|word| wake::wake(word, usize::MAX));
    }

    /// Sleeps while that word is `expected`. Returns false if the timeout ran out.
    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        Ok(wake::wait(self.word(index)?, expected, timeout))
    }

    fn word(&self, index: usize) -> io::Result<&AtomicU32> {
        let words = match self.words.get() {
            Some(words) => words,
            None => {
                let words = postponed(|| self.map())?;
                self.words.get_or_init(|| words)
            }
        };
        // SAFETY: the mapping is aligned, holds the word and lives as long as `self`. Only the kernel
        // ever reads it, so a file that has been truncated gives an error and not a `SIGBUS`.
        Ok(unsafe {
            AtomicU32::from_ptr(words.as_mut_ptr().cast::<u32>().add(index % (MAPPED_BYTES / 4)))
        })
    }

    /// A mapping keeps the file's locks as a descriptor does, so a forked child gets none.
    fn map(&self) -> io::Result<MmapRaw> {
        let words = MmapOptions::new().len(MAPPED_BYTES).map_raw(self.file.get())?;
        let _ = words.advise(Advice::DontFork);
        Ok(words)
    }

    fn control(&self, command: i32, kind: i32, byte: u64) -> io::Result<i32> {
        let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: byte as _, l_len: 1, l_pid: 0 };
        // SAFETY: these commands read and write one `flock`, and the descriptor is open.
        match unsafe { libc::fcntl(self.file.get().as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}
