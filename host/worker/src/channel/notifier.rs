//! Waiting for the other process: spinning for a moment, then sleeping.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gpuhost_system::wake::Signal;

/// The part of a [`Notifier`] that its processes share.
#[derive(Default)]
#[repr(C)]
pub struct Counters {
    notifications: AtomicU32,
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

    /// Wakes up to this many sleepers.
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
    /// Whether others may need this core meanwhile.
    yields: bool,
}

impl Spin {
    /// What suits the cores at hand, and a device that may be computing on the same cores.
    pub fn suited(device_is_cpu: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if cores >= 4 && !device_is_cpu {
            Spin { limit: Duration::from_micros(1500), yields: false }
        } else {
            Spin { limit: Duration::from_micros(60), yields: true }
        }
    }

    /// The same, for no longer than `limit`.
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
            // Past the time of a round trip, the thread waited for may be the one kept off this core.
            if self.yields || spent > Duration::from_micros(40) {
                std::thread::yield_now();
            } else {
                std::hint::spin_loop();
            }
            if ready() {
                return true;
            } else if spent > self.limit {
                return false;
            }
        }
    }
}

/// How long to sleep between looks at a device that has been busy for `so_far`: short enough to
/// add little to any wait, and long enough to cost little in a long one.
pub fn poll_interval(so_far: Duration) -> Duration {
    (so_far / 128).clamp(Duration::from_micros(50), Duration::from_millis(2))
}
