//! When a job is compared with software, and when a work or a program is barred from a device.
//! Plain functions over plain data.
//!
//! A *work* is a named kind of computation, and a *job* is one run of it. A *comparison* runs a job
//! in software as well as on the device, and ends in a *match* or a *mismatch*. That is slow, so
//! two things must hold before the next one:
//!
//! - A *gap* of some jobs has passed. It doubles with each match.
//! - The *debt* is paid off. Each comparison adds its time to the debt, and each job takes off a
//!   small share of its own time, the *budget*.
//!
//! A work's *proven size* is the size up to which the device has been seen to get it right.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::drivers::Retry;

/// The gap between comparisons doubles with each match, up to 64 jobs.
const MOST_DOUBLINGS: u8 = 6;
/// The share of the jobs' own time that comparisons may take. It is small because a comparison
/// costs more than its own time: it also leaves the caches cold and the worker asleep.
const BUDGET: f64 = 0.02;
/// A job is compared at once if it is this many times as large as any that has matched.
const MUCH_LARGER: u64 = 4;
/// A second mismatch within this time bars the work. A lone mismatch is forgotten after it.
const MISMATCH_COUNTS_FOR: Duration = Duration::from_secs(24 * 3600);

/// A program is barred after this many faults in a row, and a work after this many failed builds.
/// Such a bar lasts until the next retry.
pub const FAILURES_TO_BAR: u32 = 3;

type Seconds = f64;

/// What one work or program has shown on one device. All of an application's processes share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// How many comparisons in a row have matched, up to one more than [`MOST_DOUBLINGS`].
    matches: u8,
    /// The size of the last job that [demanded a comparison](Self::demands_comparison) and matched.
    proven_size: u64,
    /// How long the comparison of that job took.
    comparison_time: Seconds,
    mismatched_at: Option<SystemTime>,
    has_mismatched_twice: bool,
    /// The faults that happened while the program was in use.
    pub faults: Failures,
}

/// Failures in a row. Their cause may be temporary, so the bar that they lead to expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub count: u32,
    /// When the next try is allowed. `None` until there are enough failures for a bar.
    retry: Option<Retry>,
}

impl Failures {
    /// Counts one more failure. From [`FAILURES_TO_BAR`] on, each starts a bar that lasts longer
    /// than the one before.
    pub fn add(&mut self, now: SystemTime) {
        self.count = self.count.saturating_add(1);
        if self.count >= FAILURES_TO_BAR {
            self.retry = Some(Retry::after(self.retry, now));
        }
    }

    /// Whether the failures amount to a bar that has not expired.
    pub fn is_barred(&self, now: SystemTime) -> bool {
        self.retry.is_some_and(|retry| !retry.is_due(now))
    }
}

impl Trust {
    /// Whether a job of this size is compared whatever it costs. A driver's bug usually shows at
    /// once, or from a certain size on. So that is the case until a comparison has matched, and for
    /// a job that is much larger than the proven size.
    ///
    /// It is also the case once the work is barred, for the jobs and streams that had their device
    /// by then.
    pub fn demands_comparison(&self, size: u64) -> bool {
        let is_much_larger = size > self.proven_size.saturating_mul(MUCH_LARGER);
        self.matches == 0 || is_much_larger || self.has_mismatched_twice
    }

    /// Notes a comparison that has matched, and that took `time`. The gap to the next one doubles.
    ///
    /// The size and the time are kept only for a comparison that was demanded, and the count of
    /// matches is capped. So a routine match soon changes nothing, and the record need not be
    /// written again.
    pub fn note_match(&mut self, size: u64, time: Seconds) {
        if self.demands_comparison(size) {
            self.proven_size = size;
            self.comparison_time = time;
        }
        self.matches = (self.matches + 1).min(MOST_DOUBLINGS + 1);
    }

    /// Notes a wrong result. One may be chance, so it only makes the next job be compared. A second
    /// within [`MISMATCH_COUNTS_FOR`] bars the work.
    pub fn note_mismatch(&mut self, now: SystemTime) {
        if let Some(previous) = self.mismatched_at {
            let age = now.duration_since(previous).unwrap_or_default();
            if age < MISMATCH_COUNTS_FOR {
                self.has_mismatched_twice = true;
            }
        }
        self.mismatched_at = Some(now);
        self.matches = 0;
    }

    /// Whether the work or program is barred. A bar for faults expires, but one for wrong results
    /// does not.
    pub fn is_barred(&self, now: SystemTime) -> bool {
        self.has_mismatched_twice || self.faults.is_barred(now)
    }

    /// How many jobs there are from one comparison to the next: one after the first match, and
    /// twice as many after each further match, up to a limit.
    fn gap(&self) -> f64 {
        let doublings = self.matches.saturating_sub(1).min(MOST_DOUBLINGS);
        f64::from(1u32 << doublings)
    }
}

/// How far one process is from its next comparison. Both counts must run out.
#[derive(Clone, Copy, Debug)]
pub struct Countdown {
    /// How many more jobs must pass.
    jobs: f64,
    /// The time of comparisons that the budget has yet to cover.
    debt: Seconds,
}

impl Countdown {
    /// The countdown with which a process starts. `fraction` is a random number from 0 to 1, and
    /// says how much of a full gap and of a comparison's debt is still ahead.
    ///
    /// Processes share no countdown. If each started with a full one, a short process would never
    /// reach a comparison. With a random start, many short processes are compared as often as one
    /// long one.
    pub fn first(trust: &Trust, fraction: f64) -> Self {
        Countdown { jobs: trust.gap() * fraction, debt: trust.comparison_time * fraction }
    }

    /// Starts the gap to the next comparison. With a fixed gap, an application that repeats a cycle
    /// of jobs might always have the same one compared. So `fraction`, a random number from 0 to 1,
    /// shortens the gap by up to a half.
    pub fn restart(&mut self, trust: &Trust, fraction: f64) {
        self.jobs = trust.gap() * (1.0 - fraction / 2.0);
    }

    /// Adds a comparison's `time` to the debt. A negative debt is budget that was not used. That is
    /// dropped, so that it cannot pay for a burst of comparisons later.
    pub fn charge(&mut self, time: Seconds) {
        self.debt = self.debt.max(0.0) + time;
    }

    /// Counts a job that took `time`, and returns whether a comparison is due.
    pub fn count_job(&mut self, time: Seconds) -> bool {
        self.jobs -= 1.0;
        self.debt -= BUDGET * time;
        self.jobs <= 0.0 && self.debt <= 0.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Which of `jobs` jobs of one second are compared, if a process runs `per_process` of them.
    fn compared(
        jobs: usize,
        per_process: usize,
        comparison_time: Seconds,
        seed: u64,
    ) -> Vec<usize> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut trust = Trust::default();
        let mut countdown = Countdown::first(&trust, 0.0);
        let mut compared = Vec::new();
        for job in 0..jobs {
            if job % per_process == 0 {
                countdown = Countdown::first(&trust, random.f64());
            }
            if countdown.count_job(1.0) || trust.demands_comparison(1) {
                trust.note_match(1, comparison_time);
                countdown.restart(&trust, random.f64());
                countdown.charge(comparison_time);
                compared.push(job);
            }
        }
        compared
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn comparisons_keep_to_the_budget_and_never_stop(time in 0.001..100.0, seed: u64) {
            let compared = compared(100_000, usize::MAX, time, seed);
            let longest_gap = compared.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
            prop_assert_eq!(compared[0], 0);
            prop_assert!((compared.len() - 1) as f64 * time <= BUDGET * 100_000.0);
            prop_assert!(longest_gap as f64 <= (time / BUDGET + 1.0).max(64.0));
        }
    }

    #[test]
    fn processes_of_one_job_are_compared_about_as_often_as_a_long_one() {
        for time in [0.01, 10.0] {
            let [short, long] = [1, usize::MAX].map(|jobs| compared(100_000, jobs, time, 1).len());
            assert!((0.7..1.2).contains(&(short as f64 / long as f64)), "{short} and {long}");
        }
    }

    #[test]
    fn sizes_that_creep_up_are_compared_at_each_fourfold() {
        let mut trust = Trust::default();
        let mut demanded = Vec::new();
        for size in 1..200 {
            if trust.demands_comparison(size) {
                demanded.push(size);
            }
            trust.note_match(size, 1.0);
        }
        assert_eq!(demanded, [1, 5, 21, 85]);
    }

    #[test]
    fn a_program_is_barred_from_its_third_fault_on_and_for_longer_each_time() {
        let second = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut trust = Trust::default();
        let barred_seconds = [(); 5].map(|()| {
            trust.faults.add(second(0));
            (0..).take_while(|&time| trust.is_barred(second(time))).count()
        });
        assert_eq!(barred_seconds, [0, 0, 10, 40, 160]);
    }

    #[test]
    fn a_match_does_not_end_the_comparisons_of_barred_work() {
        let mut trust = Trust::default();
        trust.note_mismatch(SystemTime::UNIX_EPOCH);
        trust.note_mismatch(SystemTime::UNIX_EPOCH);
        trust.note_match(1, 1.0);
        assert!(trust.demands_comparison(1));
    }

    #[test]
    fn only_two_mismatches_within_a_day_bar_a_work() {
        let hour = |hours: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(hours * 3600);
        let mut trust = Trust::default();
        for (time, is_barred) in [(0, false), (25, false), (48, true)] {
            trust.note_match(1, 1.0);
            trust.note_mismatch(hour(time));
            assert!(trust.is_barred(hour(time)) == is_barred && trust.demands_comparison(1));
        }
    }
}
