//! Waiting for the other process: spinning for a moment, then sleeping.
//!
//! To *spin* is to check a condition in a loop, without sleeping. A [`Signal`] is the operating
//! system's means to sleep until a counter changes.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpuhost_system::wake::Signal;

/// With fewer cores, a thread that spins takes time from the threads that it waits for.
const CORES_FOR_LONG_SPIN: usize = 4;
const LONG_SPIN: Duration = Duration::from_micros(1500);
const SHORT_SPIN: Duration = Duration::from_micros(60);
/// About how long the other process takes to answer, if it has a core.
const ROUND_TRIP: Duration = Duration::from_micros(40);

/// A wait that has lasted for some time is polled after this fraction of that time.
const POLL_FRACTION: u32 = 128;
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_micros(50);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The part of a [`Notifier`] that its processes share.
#[derive(Default)]
#[repr(C)]
pub struct Counters {
    /// Changes with each notification that finds a sleeper.
    notifications: AtomicU32,
    /// How many threads are asleep, or about to be.
    sleepers: AtomicU32,
}

/// Wakes sleepers in either process. That costs no system call while nobody sleeps.
#[derive(Clone, Copy)]
pub struct Notifier<'a>(pub &'a Counters, pub &'a Signal);

impl Notifier<'_> {
    /// Wakes every sleeper. Call it after changing what they wait for.
    pub fn notify(&self) {
        self.notify_some(usize::MAX);
    }

    /// Wakes up to this many sleepers. If nobody sleeps, it makes no system call.
    pub fn notify_some(&self, sleepers: usize) {
        let Notifier(counters, signal) = self;
        if counters.sleepers.load(SeqCst) != 0 {
            counters.notifications.fetch_add(1, SeqCst);
            signal.wake(&counters.notifications, sleepers);
        }
    }

    /// Sleeps until a notification or for at most `timeout`, unless `ready` already holds.
    pub fn sleep_unless(&self, timeout: Duration, ready: impl FnOnce() -> bool) {
        let Notifier(counters, signal) = self;
        // This order keeps a notification from being lost. The thread counts as a sleeper before it
        // calls `ready`, so any later change is followed by a notification. That raises
        // `notifications`, and `wait` returns at once if the count is no longer the one read here.
        counters.sleepers.fetch_add(1, SeqCst);
        let notifications = counters.notifications.load(SeqCst);
        if !ready() {
            signal.wait(&counters.notifications, notifications, timeout);
        }
        counters.sleepers.fetch_sub(1, SeqCst);
    }
}

/// How long to poll before sleeping. Waking a sleeper takes longer than a small kernel runs.
#[derive(Clone, Copy, Debug)]
pub struct Spin {
    limit: Duration,
    /// Whether to yield between polls from the start, because other threads may need this core.
    yields: bool,
}

impl Spin {
    /// The spin that suits this machine and device. It is long if there are cores to spare, and
    /// otherwise short, and yields the core. A CPU device computes on the cores, so it spares none.
    pub fn suited(device_is_cpu: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if cores >= CORES_FOR_LONG_SPIN && !device_is_cpu {
            Spin { limit: LONG_SPIN, yields: false }
        } else {
            Spin { limit: SHORT_SPIN, yields: true }
        }
    }

    /// The same spin, but for no longer than `limit`.
    #[must_use]
    pub fn at_most(self, limit: Duration) -> Self {
        Spin { limit: self.limit.min(limit), ..self }
    }

    /// Polls `ready` until it holds or the time is up, and returns whether it held.
    pub fn until(self, mut ready: impl FnMut() -> bool) -> bool {
        if ready() {
            return true;
        }

        let start = Instant::now();
        loop {
            let spent = start.elapsed();
            // Even a long spin yields once the answer is late, since the thread that should answer
            // may be waiting for this very core.
            if self.yields || spent > ROUND_TRIP {
                std::thread::yield_now();
            } else {
                std::hint::spin_loop();
            }

            if ready() {
                return true;
            }
            if spent > self.limit {
                return false;
            }
        }
    }
}

/// How long to sleep between polls of a device that has been busy for `so_far`: short enough to
/// add little to any wait, and long enough to cost little in a long one.
pub fn poll_interval(so_far: Duration) -> Duration {
    (so_far / POLL_FRACTION).clamp(SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL)
}
