//! A timeout that counts only the time in which this process runs.
//!
//! A process can be stopped by Ctrl-Z, a debugger or a scheduler. An ordinary timeout would have
//! run out when it resumes, and a healthy driver would be blamed for that.
//!
//! No clock leaves that time out. So a waiter sleeps in short *steps*, and asks its deadline again
//! after each. A step that lasted much longer than planned means that the process was stopped.

use std::time::{Duration, Instant};

/// A timeout that leaves out the time for which this process is stopped.
///
/// No clock leaves that time out. So a waiter sleeps in short steps, and calls
/// [`next_step`](Self::next_step) after each. A step that lasted much longer than planned means
/// that the process was stopped, and counts as only one step.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    limit: Duration,
    spent: Duration,
    /// When `spent` was last brought up to date.
    checked_at: Instant,
}

/// A limit is divided into this many steps, unless they would be too short or too long.
const STEPS: u32 = 8;
const SHORTEST_STEP: Duration = Duration::from_millis(1);
const LONGEST_STEP: Duration = Duration::from_secs(2);
/// A sleep may last this much longer than its step: Windows wakes a thread only every 15.6 ms.
const OVERSLEEP: Duration = Duration::from_millis(32);

impl Deadline {
    /// A deadline that passes after `limit`.
    pub fn after(limit: Duration) -> Self {
        Deadline { limit, spent: Duration::ZERO, checked_at: Instant::now() }
    }

    /// The total time that the deadline allows.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Changes the total time. The time that has been spent so far still counts.
    pub fn set_limit(&mut self, limit: Duration) {
        self.limit = limit;
    }

    /// Counts `time` as spent, such as a wait that was measured elsewhere.
    pub fn spend(&mut self, time: Duration) {
        self.spent = self.spent.saturating_add(time);
    }

    /// How much time is left.
    pub fn left(&mut self) -> Duration {
        // This is called only to bring `spent` up to date.
        self.next_step();
        self.limit.saturating_sub(self.spent)
    }

    /// How long to sleep at most before asking again, or `None` once the deadline has passed.
    pub fn next_step(&mut self) -> Option<Duration> {
        self.step_at(Instant::now())
    }

    /// Adds the time since the last call to `spent`, and returns how long the next sleep may be, or
    /// `None` if no time is left. `now` is a parameter so that tests can choose it.
    fn step_at(&mut self, now: Instant) -> Option<Duration> {
        let step = (self.limit / STEPS).clamp(SHORTEST_STEP, LONGEST_STEP);

        // The waiter has slept for one step at most, and may have been woken a little late. If more
        // time than that has passed, the process was stopped, and the excess is not counted.
        let elapsed = now - self.checked_at;
        self.spend(elapsed.min(step + OVERSLEEP));
        self.checked_at = now;

        let left = self.limit.saturating_sub(self.spent);
        if left.is_zero() { None } else { Some(left.min(step)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_after_its_limit_of_running_time_however_long_a_stop_lasts() {
        let mut deadline = Deadline::after(Duration::from_secs(8));
        let start = deadline.checked_at;
        let stop = Duration::from_secs(3600);
        let mut now = start + stop;
        while let Some(step) = deadline.step_at(now) {
            now += step;
        }
        assert_eq!(now - start - stop, Duration::from_secs(7) - OVERSLEEP);
    }

    #[test]
    fn a_coarse_timer_makes_it_late_by_one_tick_at_most() {
        let mut deadline = Deadline::after(Duration::from_millis(16));
        let tick = Duration::from_micros(15_625);
        let start = deadline.checked_at;
        let passed_after = (0..).find(|&ticks| deadline.step_at(start + tick * ticks).is_none());
        assert_eq!(passed_after, Some(2));
    }
}
