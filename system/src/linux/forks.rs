//! The handlers that run around a `fork`.
//!
//! They have three jobs:
//!
//! - They count forks, so that a child can tell which values belong to its parent.
//! - They delay a fork while another thread is inside [`postponed`]. The child would lack that
//!   thread, so it could never finish the work or release its locks.
//! - They close the child's copy of each [`ParentOnlyFile`].
//!
//! The handlers must not allocate or take a lock, since another thread may have held it at the
//! moment of the fork. So all of their state is in atomics.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// The longest that a fork is delayed. A library may hang as it is loaded, and a fork must not hang
/// with it.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(2);
/// How long a waiting thread sleeps before it looks again.
const POLL_INTERVAL: Duration = Duration::from_micros(100);
const BITS_PER_WORD: usize = u64::BITS as usize;

static GENERATION: AtomicU64 = AtomicU64::new(0);
/// How many threads are inside `fork`.
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// How many threads are inside [`postponed`].
static POSTPONING_THREADS: AtomicUsize = AtomicUsize::new(0);
/// One bit for each descriptor, which is set while that descriptor is a [`ParentOnlyFile`]'s. A
/// descriptor whose number is too high to have a bit is inherited as usual.
static PARENT_ONLY: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

thread_local! {
    /// Whether this thread is counted in `POSTPONING_THREADS`.
    static IS_POSTPONING: Cell<bool> = const { Cell::new(false) };
}

/// Installs the fork handlers, unless they are installed already. Forks are counted from then on.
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

/// Counts this thread among those that postpone forks, until it is dropped.
struct Postponement;

impl Postponement {
    fn begin() -> Self {
        POSTPONING_THREADS.fetch_add(1, SeqCst);
        IS_POSTPONING.set(true);
        Postponement
    }
}

impl Drop for Postponement {
    fn drop(&mut self) {
        IS_POSTPONING.set(false);
        POSTPONING_THREADS.fetch_sub(1, SeqCst);
    }
}

/// Runs `work`, and makes any `fork` on another thread wait until it has finished.
///
/// Use it for work that takes a lock that the whole process shares. A child that was forked in the
/// middle of such work would find that lock held for ever.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    if IS_POSTPONING.get() {
        // An outer call on this thread is holding forks back already.
        return work();
    }

    start_counting();
    loop {
        // This thread counts itself first, and then looks for a fork. `before_fork` counts its fork
        // first, and then looks for postponing threads. So if both happen at once, at least one of
        // the two sees the other.
        let postponement = Postponement::begin();
        if FORKS_UNDER_WAY.load(SeqCst) == 0 {
            return work();
        }

        // A fork has begun already, so let it finish first.
        drop(postponement);
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// How much this thread adds to `POSTPONING_THREADS`: 1 while it is inside [`postponed`].
fn own_postponements() -> usize {
    if IS_POSTPONING.get() { 1 } else { 0 }
}

/// Runs on the thread that is about to fork. It announces the fork, and waits until no other thread
/// is inside [`postponed`], or until [`LONGEST_POSTPONEMENT`] has passed.
extern "C" fn before_fork() {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);

    // Postponed work may itself fork, and must not wait for itself.
    let own = own_postponements();
    let start = Instant::now();
    while POSTPONING_THREADS.load(SeqCst) > own && start.elapsed() < LONGEST_POSTPONEMENT {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Runs in the parent after a fork, and lets postponed work start again.
extern "C" fn in_parent() {
    FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
}

/// Runs in the child after a fork. It counts the fork, forgets the parent's other threads, and
/// disconnects the child from each [`ParentOnlyFile`].
extern "C" fn in_child() {
    GENERATION.fetch_add(1, SeqCst);

    // The child has only the thread that forked.
    FORKS_UNDER_WAY.store(0, SeqCst);
    POSTPONING_THREADS.store(own_postponements(), SeqCst);

    // Each bit that is set in `PARENT_ONLY` stands for the descriptor that has its number.
    for (word_index, word) in PARENT_ONLY.iter().enumerate() {
        let mut bits = word.swap(0, SeqCst);
        while bits != 0 {
            let lowest_bit = bits.trailing_zeros() as usize;
            disconnect((word_index * BITS_PER_WORD + lowest_bit) as RawFd);
            bits &= !(1 << lowest_bit);
        }
    }
}

/// Lets go of the file behind `descriptor`, by making the descriptor refer to `/` instead. `O_PATH`
/// allows neither reading nor writing.
///
/// The descriptor cannot simply be closed. A `File` still owns the number, and would later close
/// whichever file had reused it.
fn disconnect(descriptor: RawFd) {
    // SAFETY: these calls are safe after a fork, and the only pointer is to a constant.
    unsafe {
        let harmless = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        libc::dup3(harmless, descriptor, libc::O_CLOEXEC);
        libc::close(harmless);
    }
}

/// A file that a forked child does not inherit.
///
/// Otherwise a lock on the file would outlive the parent for as long as the child runs, as happens
/// after `daemon`.
#[derive(Debug)]
pub struct ParentOnlyFile(ManuallyDrop<File>);

impl ParentOnlyFile {
    /// Opens the file by calling `open`, and marks its descriptor in `PARENT_ONLY`. Forks wait
    /// meanwhile, since a child that was forked before the marking would keep the file.
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        postponed(|| {
            let file = ParentOnlyFile(ManuallyDrop::new(open()?));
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

    /// Where this file's mark is: a word of `PARENT_ONLY`, and the mask of its bit in that word.
    /// Returns `None` if the descriptor's number is too high to have a bit.
    fn bit(&self) -> Option<(&'static AtomicU64, u64)> {
        let descriptor = self.0.as_raw_fd() as usize;
        let word = PARENT_ONLY.get(descriptor / BITS_PER_WORD)?;
        let mask = 1 << (descriptor % BITS_PER_WORD);
        Some((word, mask))
    }
}

impl Drop for ParentOnlyFile {
    /// Unmarks the file and closes it. Forks wait meanwhile, since a child that was forked in
    /// between would keep the file.
    fn drop(&mut self) {
        postponed(|| {
            if let Some((word, bit)) = self.bit() {
                word.fetch_and(!bit, SeqCst);
            }
            // SAFETY: the file is dropped only here, and `self` is not used afterwards.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        });
    }
}
