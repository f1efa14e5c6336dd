//! Where a job should go. A pure function of what each candidate has taken before.
//!
//! The *safe* candidate is the one that has proved fastest. Another gets the job as a *trial* if it
//! may be faster, or has not been measured for long. Trials are paid for from an [`Account`], so they
//! never lose more than a small share of the time.

use serde::{Deserialize, Serialize};

use super::curve::{Circumstances, Curve, JobNumber, Seconds};
use super::forecast::{Candidate, Forecast, forecasts};

/// A candidate that would gain less than this at best is only measured again now and then.
const WORTH_TRYING: f64 = 0.8;
/// What trials may lose before the work has earned anything.
const ALLOWANCE: Seconds = 0.3;
/// The share of all time that further trials may lose.
const TRIAL_SHARE: f64 = 0.04;
/// Even at worst, no trial takes this much longer than twice the safe candidate's time.
pub const LARGEST_LOSS: Seconds = 30.0;
/// A slower candidate is measured again after this many jobs, and twice as many each time it loses.
const RECHECK_AFTER: JobNumber = 16;
const MOST_DOUBLINGS: u32 = 8;
/// Once a work has had a few jobs, one that is this short tries a candidate that has had none.
const SHORT_JOB: Seconds = 1.0;
const FEW_JOBS: JobNumber = 3;

/// What one kind of work has done so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub jobs: JobNumber,
    /// What trials may lose, for each range of sizes, or those of small jobs would use it all.
    credits: [Seconds; 32],
    /// What trials have lost beyond that.
    debt: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// Nothing is known, so the first candidate gets the job.
    Unmeasured,
    Fastest,
    /// With the time that the safe candidate would take.
    Trial(Seconds),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// An index of the candidates.
    pub chosen: usize,
    pub basis: Basis,
    /// For each candidate that has been measured, when it would finish.
    pub expected: Vec<Option<Seconds>>,
}

impl Account {
    /// Notes a job that took `time` in all, and returns what its curve needs to know of it.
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
            // What a trial gains pays off what earlier ones have lost.
            self.debt = (self.debt + loss).max(0.0);
        }
        Circumstances { job: self.jobs, may_compile: false, is_a_lost_trial: loss > 0.0 }
    }

    /// Whether a candidate other than the safe one is due a job of this size, and that can be afforded.
    fn allows_trial(&self, other: &Forecast, safe_time: Seconds, size: f64) -> bool {
        let own_credit = self.credits[range_of(size)];
        let balance = self.credits.iter().sum::<Seconds>() - self.debt;
        // A first trial is needed only once, and can gain most.
        let budget = if other.measured_at.is_none() { 5.0 * balance.max(0.0) } else { balance };
        let may_win = other.at_best < WORTH_TRYING * safe_time;
        if may_win && other.likely - safe_time <= own_credit.max(ALLOWANCE + budget) {
            return true;
        }
        // It seems slower, but machines change, and its timings may be of a bad spell.
        let age = self.jobs.saturating_sub(other.measured_at.unwrap_or(0));
        let gap = RECHECK_AFTER << other.lost_trials.min(MOST_DOUBLINGS);
        age >= gap && other.recheck - safe_time <= own_credit
    }
}

/// Each range of sizes spans a factor of four.
fn range_of(size: f64) -> usize {
    (size.log2() as usize / 2).min(31)
}

/// Chooses among `candidates`, which are ranked, for a job of this size.
pub fn decide(candidates: &[Candidate<'_>], size: f64, account: &Account) -> Decision {
    let Some((forecasts, safe)) = forecasts(candidates, size) else {
        let expected = vec![None; candidates.len()];
        return Decision { chosen: 0, basis: Basis::Unmeasured, expected };
    };
    let safe_time = forecasts[safe].proven;
    let is_a_cheap_chance = account.jobs >= FEW_JOBS
        && safe_time < SHORT_JOB
        && is_among_the_smallest(size, candidates[safe].curve);

    let mut trials = Vec::new();
    for (index, other) in forecasts.iter().enumerate() {
        if index == safe || other.at_worst > 2.0 * safe_time + LARGEST_LOSS {
            continue;
        }
        let is_untried = other.proven.is_infinite() && other.at_best < safe_time;
        if (is_untried && is_a_cheap_chance) || account.allows_trial(other, safe_time, size) {
            trials.push((index, other.likely));
        }
    }
    let (chosen, basis) = match trials.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((index, _)) => (index, Basis::Trial(safe_time)),
        None => (safe, Basis::Fastest),
    };
    let expected = forecasts.iter().map(|it| it.proven.is_finite().then_some(it.likely)).collect();
    Decision { chosen, basis, expected }
}

/// Whether the work has had no much smaller job, in which a trial would cost less.
fn is_among_the_smallest(size: f64, curve: &Curve) -> bool {
    curve.samples().next().is_some_and(|smallest| size < 4.0 * smallest.size)
}
