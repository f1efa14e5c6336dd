//! The system calls behind the pool: locks that belong to an open file, and futexes in that file.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

/// The machine's monotonic clock, which all processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A number that nothing else on the machine has, to any practical certainty.
pub fn unique() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), (std::process::id(), now()))
}

/// Opens a file that only this user may read, and that is no link.
pub fn open_private(path: &Path, create: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(create);
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path)
}

pub fn memory_file() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("gpuhost-leases", rustix::fs::MemfdFlags::CLOEXEC)?)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Locks one byte, unless another open file has it.
pub fn try_lock(file: &File, byte: u64) -> io::Result<bool> {
    match control(file, libc::F_OFD_SETLK, libc::F_WRLCK, byte) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

pub fn unlock(file: &File, byte: u64) {
    let _ = control(file, libc::F_OFD_SETLK, libc::F_UNLCK, byte);
}

/// Whether another open file has locked the byte.
pub fn is_locked(file: &File, byte: u64) -> bool {
    control(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte).is_ok_and(|kind| kind != libc::F_UNLCK)
}

fn control(file: &File, command: i32, kind: i32, byte: u64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands read and write one `flock`, and the descriptor is open.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// Keeps `file`, and so its locks, open in `command` and in the program that it runs.
pub fn pass_on(file: &File, command: &mut Command) -> io::Result<()> {
    // Scripts redirect the low numbers (`exec 5>log`), which would close it and end the lease.
    let file = rustix::io::fcntl_dupfd_cloexec(file, 100)
        .or_else(|_| rustix::io::fcntl_dupfd_cloexec(file, 10))?;
    // SAFETY: the closure makes one system call and allocates nothing, so it may run after a fork.
    unsafe {
        command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?))
    };
    Ok(())
}

/// How many futexes a table begins with.
pub const BELLS: usize = 128;

pub fn bell_of(ticket: u64) -> usize {
    (ticket % BELLS as u64) as usize
}

/// The futexes at the start of a file.
pub struct Bells(MmapRaw);

impl Bells {
    pub fn new(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<[u32; BELLS]>()).map_raw(file).map(Bells)
    }

    pub fn ring(&self, ticket: u64) {
        let _ = futex::wake(self.word(ticket), futex::Flags::empty(), i32::MAX as u32);
    }

    /// Returns false if `patience` ran out, and true if rung or if the word is not `expected`.
    pub fn sleep(&self, ticket: u64, expected: u32, patience: Duration) -> bool {
        let patience = futex::Timespec::try_from(patience).ok();
        futex::wait(self.word(ticket), futex::Flags::empty(), expected, patience.as_ref())
            != Err(rustix::io::Errno::TIMEDOUT)
    }

    fn word(&self, ticket: u64) -> &AtomicU32 {
        // SAFETY: the mapping is aligned, holds every bell and lives as long as `self`. Only the
        // kernel ever reads it, so a file that has been truncated gives an error and not a `SIGBUS`.
        unsafe { AtomicU32::from_ptr(self.0.as_mut_ptr().cast::<u32>().add(bell_of(ticket))) }
    }
}
