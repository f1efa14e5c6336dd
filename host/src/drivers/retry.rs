//! When something that has failed is tried again.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const FIRST_INTERVAL: Duration = Duration::from_secs(10);
/// For a device that has worked or has just been plugged in, whose failure is often over in seconds.
const SOON: Duration = Duration::from_secs(1);
const GROWTH: u32 = 4;
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    last_attempt: SystemTime,
    interval: Duration,
}

impl Retry {
    /// The retry of an attempt at `now`, which was itself the retry `previous`, if any.
    pub fn after(previous: Option<Retry>, now: SystemTime) -> Self {
        let interval = match previous.map(|retry| retry.interval) {
            None => FIRST_INTERVAL,
            Some(short) if short < FIRST_INTERVAL => 2 * short,
            Some(long) => long.saturating_mul(GROWTH).min(LONGEST_INTERVAL),
        };
        Retry { last_attempt: now, interval }
    }

    /// A first retry that comes sooner. The next ones only double, until they are as long as usual.
    pub fn soon(now: SystemTime) -> Self {
        Retry { last_attempt: now, interval: SOON }
    }

    /// A clock that has been set back postpones nothing.
    pub fn is_due(self, now: SystemTime) -> bool {
        now.duration_since(self.last_attempt).unwrap_or(Duration::MAX) >= self.interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_grow_from_ten_seconds_to_an_hour() {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
        let first = Retry::after(None, start);
        let retries = std::iter::successors(Some(first), |it| Some(Retry::after(Some(*it), start)));
        let wait = |retry: Retry| (0..).find(|&it| retry.is_due(start + Duration::from_secs(it)));
        let waits: Vec<_> = retries.filter_map(wait).take(7).collect();
        assert_eq!(waits, [10, 40, 160, 640, 2560, 3600, 3600]);
        assert!(first.is_due(SystemTime::UNIX_EPOCH));
    }
}
