//! When the next frame is due. Waking a worker takes as long as a small frame, so while work comes
//! at a steady rate it wakes just before. One that does not come ends that.

use std::time::{Duration, Instant};

/// Below 20 frames a second, nobody notices a wake-up.
const LONGEST_PERIOD: Duration = Duration::from_millis(50);
const JITTER: Duration = Duration::from_millis(1);
const HEAD_START: Duration = Duration::from_micros(400);

/// The last three times at which work came after a pause, the latest first.
#[derive(Default)]
pub struct Rhythm([Option<Instant>; 3]);

impl Rhythm {
    pub fn note(&mut self, arrival: Instant) {
        self.0 = [Some(arrival), self.0[0], self.0[1]];
    }

    /// How long to sleep before looking out for the next frame, if one is expected.
    pub fn sleep_time(&self, now: Instant) -> Option<Duration> {
        let [last, middle, first] = [self.0[0]?, self.0[1]?, self.0[2]?];
        let periods = [last - middle, middle - first];
        let is_steady = periods[0].abs_diff(periods[1]) < JITTER && periods[0] < LONGEST_PERIOD;
        let due = last + periods[0].min(periods[1]);
        due.checked_duration_since(now)
            .filter(|_| is_steady)
            .map(|it| it.saturating_sub(HEAD_START))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_and_quick_rate_is_anticipated_and_only_once() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let after = |arrivals: [u64; 3], now| {
            let mut rhythm = Rhythm::default();
            arrivals.into_iter().for_each(|ms| rhythm.note(at(ms)));
            rhythm.sleep_time(at(now))
        };
        assert_eq!(after([0, 16, 32], 34), Some(Duration::from_millis(14) - HEAD_START));
        assert_eq!(
            [after([0, 16, 32], 49), after([0, 10, 32], 34), after([0, 90, 180], 182)],
            [None; 3]
        );
    }
}
