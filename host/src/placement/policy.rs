//! Where a job should go. A pure function of what each candidate has taken before.
//!
//! A *work* is a named kind of computation, and a *job* is one run of it. A *candidate* is a
//! device, or software. The *safe* candidate is the one that has proved fastest. Another gets the
//! job as a *trial* if it may be faster, or has not been measured for long.
//!
//! A trial *loses* the time that it takes beyond what the safe candidate would have. Each work has
//! an [`Account`] that limits those losses. Jobs earn *credit* in it, a small share of their time,
//! and trials spend that credit. A loss that the credit does not cover becomes *debt*.

use serde::{Deserialize, Serialize};

use super::curve::{Circumstances, Curve, JobNumber, Seconds};
use super::forecast::{Candidate, Forecast, Forecasts, forecasts};

/// A candidate may win if, at best, it takes less than this fraction of the safe candidate's time.
/// Any other candidate is only measured again now and then.
const WORTH_TRYING: f64 = 0.8;
/// What trials may lose before the work has earned any credit.
const ALLOWANCE: Seconds = 0.3;
/// The share of all time that further trials may lose.
const TRIAL_SHARE: f64 = 0.04;
/// A candidate's first trial is needed only once, and can gain most. So its budget is this many
/// times the account's balance.
const FIRST_TRIAL_FACTOR: f64 = 5.0;
/// Even at worst, no trial takes this much longer than twice the safe candidate's time.
pub const LARGEST_LOSS: Seconds = 30.0;
/// A slower candidate is measured again after this many jobs, and twice as many each time it loses.
const RECHECK_AFTER: JobNumber = 16;
/// That gap stops growing after this many lost trials.
const MOST_DOUBLINGS: u32 = 8;
/// Once a work has had [`FEW_JOBS`], a job that is this short tries a candidate that has had none.
const SHORT_JOB: Seconds = 1.0;
const FEW_JOBS: JobNumber = 3;
/// How many ranges of sizes have a credit of their own. It is part of the timings' format.
const SIZE_RANGES: usize = 32;

/// How many jobs one work has had, and how much time its trials may still lose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub jobs: JobNumber,
    /// What trials may lose. Each range of sizes has its own credit, or the trials of small jobs
    /// would use it all.
    credits: [Seconds; SIZE_RANGES],
    /// What trials have lost beyond their credit.
    debt: Seconds,
}

/// Why a candidate was chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// Nothing is known, so the first candidate gets the job.
    Unmeasured,
    /// It is the safe candidate.
    Fastest,
    /// It gets the job as a trial. The value is the time that the safe candidate would take.
    Trial(Seconds),
}

/// Where a job goes, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// The index of the candidate that gets the job.
    pub chosen: usize,
    pub basis: Basis,
    /// For each candidate that has been measured, when it would finish.
    pub expected: Vec<Option<Seconds>>,
}

impl Account {
    /// Enters a finished job that took `time` in all. A trial that lost time pays for that from the
    /// credit for its size, and any other job earns credit.
    ///
    /// Returns the job's number and whether it was a lost trial, which are stored with its timing.
    pub fn add(&mut self, basis: Basis, size: f64, time: Seconds) -> Circumstances {
        self.jobs += 1;
        let credit = &mut self.credits[range_of(size)];
        let loss = match basis {
            Basis::Trial(safe_time) => time - safe_time,
            _ => 0.0,
        };
        if loss > 0.0 {
            let paid = loss.min(*credit);
            *credit -= paid;
            self.debt += loss - paid;
        } else {
            *credit += TRIAL_SHARE * time;
            // A trial that won has a negative loss, which pays off the debt of earlier ones.
            self.debt = (self.debt + loss).max(0.0);
        }
        Circumstances { job: self.jobs, may_compile: false, is_a_lost_trial: loss > 0.0 }
    }

    /// Whether a job of this size should be a trial of `other`, which is not the safe candidate.
    ///
    /// There are two grounds for a trial: the candidate may be clearly faster, or it has not been
    /// measured for many jobs. In either case the account must afford what the trial may lose.
    fn allows_trial(&self, other: &Forecast, safe_time: Seconds, size: f64) -> bool {
        let credit_for_size = self.credits[range_of(size)];

        // The first ground: it may be faster. That is worth the credit of all sizes, and not only
        // that of this one. A first trial can gain most, so it gets a larger budget still.
        let balance = self.credits.iter().sum::<Seconds>() - self.debt;
        let is_first_trial = other.measured_at.is_none();
        let budget = if is_first_trial { FIRST_TRIAL_FACTOR * balance.max(0.0) } else { balance };
        let may_win = other.at_best < WORTH_TRYING * safe_time;
        let likely_loss = other.likely - safe_time;
        if may_win && likely_loss <= credit_for_size.max(ALLOWANCE + budget) {
            return true;
        }

        // The second ground: it seems slower, but its timings may be out of date or from a bad
        // spell. The gap between such trials doubles each time that it loses one.
        let jobs_since_measured = self.jobs.saturating_sub(other.measured_at.unwrap_or(0));
        let gap = RECHECK_AFTER << other.lost_trials.min(MOST_DOUBLINGS);
        let recheck_loss = other.recheck - safe_time;
        jobs_since_measured >= gap && recheck_loss <= credit_for_size
    }
}

/// The index of the range that a size is in. Each range spans a factor of four.
fn range_of(size: f64) -> usize {
    let doublings = size.log2() as usize;
    (doublings / 2).min(SIZE_RANGES - 1)
}

/// Chooses the candidate for a job of this size. `candidates` are sorted with the best device
/// first.
///
/// The job goes to the safe candidate, unless another is due a trial. If nothing has been timed
/// yet, it goes to the first.
pub fn decide(candidates: &[Candidate<'_>], size: f64, account: &Account) -> Decision {
    let Some(Forecasts { by_candidate: forecasts, safe }) = forecasts(candidates, size) else {
        let expected = vec![None; candidates.len()];
        return Decision { chosen: 0, basis: Basis::Unmeasured, expected };
    };
    let safe_time = forecasts[safe].proven;

    // A short and small job can lose little. So it may try a candidate that has no timings,
    // whatever the account says.
    let is_a_cheap_chance = account.jobs >= FEW_JOBS
        && safe_time < SHORT_JOB
        && is_among_the_smallest(size, candidates[safe].curve);
    let is_due_a_trial = |other: &Forecast| {
        let is_too_risky = other.at_worst > 2.0 * safe_time + LARGEST_LOSS;
        if is_too_risky {
            return false;
        }
        let has_no_timings = other.proven.is_infinite();
        let could_be_faster = other.at_best < safe_time;
        if is_a_cheap_chance && has_no_timings && could_be_faster {
            return true;
        }
        account.allows_trial(other, safe_time, size)
    };

    // Of the candidates that are due a trial, the one that is likely to be fastest gets it.
    let trial = (0..forecasts.len())
        .filter(|&index| index != safe && is_due_a_trial(&forecasts[index]))
        .min_by(|&a, &b| forecasts[a].likely.total_cmp(&forecasts[b].likely));

    let expected = forecasts.iter().map(Forecast::expected).collect();
    match trial {
        Some(chosen) => Decision { chosen, basis: Basis::Trial(safe_time), expected },
        None => Decision { chosen: safe, basis: Basis::Fastest, expected },
    }
}

/// Whether a job is not much larger than the smallest that `curve` has timed. If the work has far
/// smaller jobs too, a trial is cheaper in one of those.
fn is_among_the_smallest(size: f64, curve: &Curve) -> bool {
    const MUCH_SMALLER: f64 = 4.0;
    curve.samples().next().is_some_and(|smallest| size < MUCH_SMALLER * smallest.size)
}
