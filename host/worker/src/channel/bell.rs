//! Waiting for the other process: spinning for a moment, then sleeping on a futex.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::thread::futex;

/// Wakes sleepers in either process. Ringing it costs no system call while nobody sleeps.
#[derive(Default)]
#[repr(C)]
pub struct Bell {
    rings: AtomicU32,
    sleepers: AtomicU32,
}

impl Bell {
    /// Wakes every sleeper. Call it after changing what they wait for.
    pub fn ring(&self) {
        self.ring_for(usize::MAX);
    }

    /// Wakes up to this many sleepers.
    pub fn ring_for(&self, sleepers: usize) {
        if self.sleepers.load(SeqCst) != 0 {
            self.rings.fetch_add(1, SeqCst);
            let sleepers = sleepers.min(i32::MAX as usize) as u32;
            let _ = futex::wake(&self.rings, futex::Flags::empty(), sleepers);
        }
    }

    /// Sleeps until a ring or for `patience`, unless `ready` already holds.
    pub fn sleep_unless(&self, patience: Duration, ready: impl FnOnce() -> bool) {
        self.sleepers.fetch_add(1, SeqCst);
        let rings = self.rings.load(SeqCst);
        if !ready() {
            let patience = futex::Timespec::try_from(patience).ok();
            let _ = futex::wait(&self.rings, futex::Flags::empty(), rings, patience.as_ref());
        }
        self.sleepers.fetch_sub(1, SeqCst);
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
