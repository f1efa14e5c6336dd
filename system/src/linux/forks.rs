//! The handlers that run around a `fork`: they count it, keep it out of work that a child could not
//! finish, and keep the parent's file locks from the child.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A library may hang as it is loaded, and a fork must not hang with it.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_micros(100);

static GENERATION: AtomicU64 = AtomicU64::new(0);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static POSTPONING_THREADS: AtomicUsize = AtomicUsize::new(0);
/// A bit for each descriptor of a [`ParentOnlyFile`]. A child inherits those beyond it.
static PARENT_ONLY: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

thread_local!(static IS_POSTPONING: Cell<bool> = const { Cell::new(false) });

pub fn start_counting() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the handlers take no lock and allocate nothing, and this library is never unloaded.
    INSTALLED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
}

/// How many forks lie between the first process and this one.
pub fn generation() -> u64 {
    GENERATION.load(SeqCst)
}

/// Runs `work`, which takes a lock that all of the process shares, with no fork in the middle.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    struct Postponement;
    impl Drop for Postponement {
        fn drop(&mut self) {
            IS_POSTPONING.set(false);
            POSTPONING_THREADS.fetch_sub(1, SeqCst);
        }
    }

    if IS_POSTPONING.get() {
        return work();
    }
    start_counting();
    loop {
        POSTPONING_THREADS.fetch_add(1, SeqCst);
        IS_POSTPONING.set(true);
        let postponement = Postponement;
        if FORKS_UNDER_WAY.load(SeqCst) == 0 {
            return work();
        }
        drop(postponement);
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn before_fork() {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);
    let own = usize::from(IS_POSTPONING.get());
    let start = Instant::now();
    while POSTPONING_THREADS.load(SeqCst) > own && start.elapsed() < LONGEST_POSTPONEMENT {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn in_parent() {
    FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, SeqCst);
    FORKS_UNDER_WAY.store(0, SeqCst);
    POSTPONING_THREADS.store(usize::from(IS_POSTPONING.get()), SeqCst);
    for (word, bits) in (0..).zip(&PARENT_ONLY) {
        let mut bits = bits.swap(0, SeqCst);
        while bits != 0 {
            disconnect(word * 64 + bits.trailing_zeros() as RawFd);
            bits &= bits - 1;
        }
    }
}

/// Lets go of a descriptor's file. Its number stays taken, since a `File` still has it.
fn disconnect(descriptor: RawFd) {
    // SAFETY: these calls are safe after a fork, and the only pointer is to a constant.
    unsafe {
        let harmless = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        libc::dup3(harmless, descriptor, libc::O_CLOEXEC);
        libc::close(harmless);
    }
}

/// A file that a forked child does not get. A lock on it would otherwise outlive the parent, as
/// after `daemon`, for as long as the child runs.
#[derive(Debug)]
pub struct ParentOnlyFile(File);

impl ParentOnlyFile {
    /// Opens one with `open`.
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        postponed(|| {
            let file = ParentOnlyFile(open()?);
            if let Some((word, bit)) = file.bit() {
                word.fetch_or(bit, SeqCst);
            }
            Ok(file)
        })
    }

    /// The file.
    pub fn get(&self) -> &File {
        &self.0
    }

    fn bit(&self) -> Option<(&'static AtomicU64, u64)> {
        let descriptor = self.0.as_raw_fd() as usize;
        Some((PARENT_ONLY.get(descriptor / 64)?, 1 << (descriptor % 64)))
    }
}

impl Drop for ParentOnlyFile {
    fn drop(&mut self) {
        if let Some((word, bit)) = self.bit() {
            word.fetch_and(!bit, SeqCst);
        }
    }
}
