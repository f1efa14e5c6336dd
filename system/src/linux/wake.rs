//! Sleeping on a word of shared memory until another process changes it.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

/// What it takes to sleep on one word, and to wake those who do. The default is for one process.
#[derive(Default)]
pub struct Signal(());

impl Signal {
    /// One that is the same in every process that gives this number.
    pub fn shared(_number: u64) -> std::io::Result<Self> {
        Ok(Signal(()))
    }

    /// Sleeps while `word` is `expected`, or for less.
    pub fn wait(&self, word: &AtomicU32, expected: u32, timeout: Duration) {
        wait(word, expected, timeout);
    }

    /// Wakes this many of those who sleep on `word`, or more.
    pub fn wake(&self, word: &AtomicU32, sleepers: usize) {
        wake(word, sleepers);
    }
}

/// Returns false if the timeout ran out.
pub(super) fn wait(word: &AtomicU32, expected: u32, timeout: Duration) -> bool {
    let timeout = futex::Timespec::try_from(timeout).ok();
    futex::wait(word, futex::Flags::empty(), expected, timeout.as_ref())
        != Err(rustix::io::Errno::TIMEDOUT)
}

pub(super) fn wake(word: &AtomicU32, sleepers: usize) {
    let _ = futex::wake(word, futex::Flags::empty(), sleepers.min(i32::MAX as usize) as u32);
}

/// Makes this thread's short sleeps end on time. By default one of 50 µs may take twice as long.
pub fn sleep_precisely() {
    let _ = rustix::thread::set_current_timer_slack(1000.try_into().ok());
}
