//! Predicts when the application's next *frame* is due: a burst of work that comes at regular
//! intervals, as in a video.
//!
//! Waking a worker takes as long as a small frame does. So while work arrives at a steady rate, the
//! worker wakes just before the next frame. If that frame does not come, the prediction ends.

use std::time::{Duration, Instant};

/// Below 20 frames a second, nobody notices the time that a wake-up takes.
const LONGEST_PERIOD: Duration = Duration::from_millis(50);
/// The rate is steady if the last two periods differ by less than this.
const JITTER: Duration = Duration::from_millis(1);
/// How long before the frame is due the worker wakes.
const HEAD_START: Duration = Duration::from_micros(400);

#[derive(Default)]
pub struct Rhythm {
    /// The last three times at which work came after a pause, the latest first.
    arrivals: [Option<Instant>; 3],
}

impl Rhythm {
    /// Records that work has arrived after a pause.
    pub fn note(&mut self, arrival: Instant) {
        self.arrivals.rotate_right(1);
        self.arrivals[0] = Some(arrival);
    }

    /// How long the worker may sleep, so that it wakes just before the next frame. `None` if no
    /// frame is expected, because the last three came unevenly or too far apart.
    pub fn sleep_time(&self, now: Instant) -> Option<Duration> {
        let [Some(last), Some(middle), Some(first)] = self.arrivals else { return None };
        let last_period = last - middle;
        let period_before = middle - first;
        let is_steady = last_period.abs_diff(period_before) < JITTER;
        if !is_steady || last_period >= LONGEST_PERIOD {
            return None;
        }

        // The shorter period is used, since waking early is better than waking late.
        let due = last + last_period.min(period_before);
        // A frame that is overdue is no longer expected.
        let until_due = due.checked_duration_since(now)?;
        Some(until_due.saturating_sub(HEAD_START))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_and_quick_rate_is_anticipated_and_only_once() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let sleep_time = |arrivals: [u64; 3], now| {
            let mut rhythm = Rhythm::default();
            for arrival in arrivals {
                rhythm.note(at(arrival));
            }
            rhythm.sleep_time(at(now))
        };
        assert_eq!(sleep_time([0, 16, 32], 34), Some(Duration::from_millis(14) - HEAD_START));
        assert_eq!(sleep_time([0, 16, 32], 49), None, "the frame is overdue");
        assert_eq!(sleep_time([0, 10, 32], 34), None, "the rate is not steady");
        assert_eq!(sleep_time([0, 90, 180], 182), None, "the rate is too slow");
    }
}
