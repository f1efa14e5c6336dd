//! Sleeping on a word of shared memory until another process changes it.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

/// How late the kernel may wake a thread that has called [`sleep_precisely`], in nanoseconds.
const PRECISE_TIMER_SLACK_NS: u64 = 1000;

/// Lets threads sleep on one word, and wakes them. The default value works within one process.
///
/// It is empty on Linux, where a futex needs nothing but the word itself.
#[derive(Default)]
pub struct Signal(());

impl Signal {
    /// A signal that is shared by every process that passes the same number.
    pub fn shared(_number: u64) -> std::io::Result<Self> {
        Ok(Signal(()))
    }

    /// Sleeps while `word` is `expected`, for at most `timeout`. It may return early.
    pub fn wait(&self, word: &AtomicU32, expected: u32, timeout: Duration) {
        wait(word, expected, timeout);
    }

    /// Wakes at least `sleepers` of the threads that sleep on `word`.
    pub fn wake(&self, word: &AtomicU32, sleepers: usize) {
        wake(word, sleepers);
    }
}

/// Sleeps while `word` is `expected`. Returns false if the timeout ran out.
pub(super) fn wait(word: &AtomicU32, expected: u32, timeout: Duration) -> bool {
    // A timeout that is too long for the kernel becomes none at all.
    let timeout = futex::Timespec::try_from(timeout).ok();
    let result = futex::wait(word, futex::Flags::empty(), expected, timeout.as_ref());
    result != Err(rustix::io::Errno::TIMEDOUT)
}

/// Wakes up to `sleepers` of the threads that sleep on `word`, in any process.
pub(super) fn wake(word: &AtomicU32, sleepers: usize) {
    // The kernel reads the count as a signed number.
    let count = sleepers.min(i32::MAX as usize) as u32;
    let _ = futex::wake(word, futex::Flags::empty(), count);
}

/// Makes this thread's short sleeps end on time. By default, a sleep of 50 µs may take twice as
/// long.
pub fn sleep_precisely() {
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(PRECISE_TIMER_SLACK_NS));
}
