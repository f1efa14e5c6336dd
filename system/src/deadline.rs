//! A timeout that counts only the time in which this process runs.

use std::time::{Duration, Instant};

/// No clock leaves out the time for which a process is stopped, by Ctrl-Z, a debugger or a
/// scheduler. So a waiter sleeps in short steps, and one that lasts longer counts as one step.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    limit: Duration,
    spent: Duration,
    checked_at: Instant,
}

const STEPS: u32 = 8;
const LONGEST_STEP: Duration = Duration::from_secs(2);
/// A sleep may last this much longer than its step: Windows wakes a thread only every 15.6 ms.
const OVERSLEEP: Duration = Duration::from_millis(32);

impl Deadline {
    /// A deadline that passes after `limit`.
    pub fn after(limit: Duration) -> Self {
        Deadline { limit, spent: Duration::ZERO, checked_at: Instant::now() }
    }

    /// The time that it allows in all.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Allows another time in all, of which as much is spent as before.
    pub fn set_limit(&mut self, limit: Duration) {
        self.limit = limit;
    }

    /// Counts time that a nested deadline has measured.
    pub fn spend(&mut self, time: Duration) {
        self.spent = self.spent.saturating_add(time);
    }

    /// How much of its time is left.
    pub fn left(&mut self) -> Duration {
        self.next_step();
        self.limit.saturating_sub(self.spent)
    }

    /// How long to sleep at most before asking again, or `None` once it has passed.
    pub fn next_step(&mut self) -> Option<Duration> {
        self.step_at(Instant::now())
    }

    fn step_at(&mut self, now: Instant) -> Option<Duration> {
        let step = (self.limit / STEPS).clamp(Duration::from_millis(1), LONGEST_STEP);
        self.spend((now - self.checked_at).min(step + OVERSLEEP));
        self.checked_at = now;
        Some(self.limit.saturating_sub(self.spent).min(step)).filter(|left| !left.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_after_its_limit_of_running_time_however_long_a_stop_lasts() {
        let mut deadline = Deadline::after(Duration::from_secs(8));
        let (start, stop) = (deadline.checked_at, Duration::from_secs(3600));
        let mut now = start + stop;
        while let Some(step) = deadline.step_at(now) {
            now += step;
        }
        assert_eq!(now - start - stop, Duration::from_secs(7) - OVERSLEEP);
    }

    #[test]
    fn a_coarse_timer_makes_it_late_by_one_tick_at_most() {
        let (mut deadline, tick) =
            (Deadline::after(Duration::from_millis(16)), Duration::from_micros(15_625));
        let start = deadline.checked_at;
        assert_eq!((0..).find(|&it| deadline.step_at(start + tick * it).is_none()), Some(2));
    }
}
