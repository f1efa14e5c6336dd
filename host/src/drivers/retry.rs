//! When something that has failed is tried again.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const FIRST_INTERVAL: Duration = Duration::from_secs(10);
/// The first interval for a device that has worked, or has just been plugged in. Its failure is
/// often over in seconds.
const SOON: Duration = Duration::from_secs(1);
/// From [`FIRST_INTERVAL`] on, each interval is this many times the last.
const GROWTH: u32 = 4;
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// The time of the next attempt. It goes by the wall clock, so that processes can share it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    last_attempt: SystemTime,
    interval: Duration,
}

impl Retry {
    /// The retry after an attempt that failed at `now`. If that attempt was itself a retry, pass it
    /// as `previous`, and the interval grows.
    pub fn after(previous: Option<Retry>, now: SystemTime) -> Self {
        let interval = match previous.map(|retry| retry.interval) {
            None => FIRST_INTERVAL,
            // Only retries that began with `soon` are this short. They grow more slowly.
            Some(short) if short < FIRST_INTERVAL => 2 * short,
            Some(long) => long.saturating_mul(GROWTH).min(LONGEST_INTERVAL),
        };
        Retry { last_attempt: now, interval }
    }

    /// A first retry that comes sooner than usual. The following intervals only double, until they
    /// reach the usual first one.
    pub fn soon(now: SystemTime) -> Self {
        Retry { last_attempt: now, interval: SOON }
    }

    /// Whether it is time for the next attempt.
    pub fn is_due(self, now: SystemTime) -> bool {
        match now.duration_since(self.last_attempt) {
            Ok(elapsed) => elapsed >= self.interval,
            // The clock has been set back, which must not postpone the retry.
            Err(_) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_grow_from_ten_seconds_to_an_hour() {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
        let first = Retry::after(None, start);
        let retries = std::iter::successors(Some(first), |&previous| {
            Some(Retry::after(Some(previous), start))
        });
        let seconds_until_due = |retry: Retry| {
            (0..).find(|&seconds| retry.is_due(start + Duration::from_secs(seconds)))
        };
        let waits: Vec<_> = retries.filter_map(seconds_until_due).take(7).collect();
        assert_eq!(waits, [10, 40, 160, 640, 2560, 3600, 3600]);
        assert!(first.is_due(SystemTime::UNIX_EPOCH));
    }
}
