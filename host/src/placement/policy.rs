//! Where a job should go. A pure function of what each candidate has taken before.
//!
//! The *safe* candidate is the one whose upper bound is lowest. Another gets the job as a *trial* if
//! it may be faster, or has not been measured for long, and if what that may lose can be afforded.

use serde::{Deserialize, Serialize};

use super::curve::{Bounds, Curve, JobNumber, NOISE, Sample, Seconds};

/// The most that a job of no size is taken to need in software. It grows with a device's speed,
/// since a wide device takes as long for a small job as for one that fills it.
const FIXED: Seconds = 0.005;
/// A candidate is not tried for a smaller gain than this.
const WORTH_TRYING: f64 = 0.8;
/// What a trial of a candidate that may be faster can always be expected to lose.
const ALLOWANCE: Seconds = 0.3;
/// The share of all time that further trials may lose.
const TRIAL_SHARE: f64 = 0.04;
/// At worst, a candidate is this many times as slow as devices of its kind usually are.
const SURPRISE: f64 = 20.0;
/// Even at worst, no trial takes this much longer than twice the safe candidate's time.
pub const LARGEST_LOSS: Seconds = 30.0;
/// A candidate that is known to be slower is not measured again for at least this many jobs.
const RECHECK_AFTER: f64 = 16.0;

#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub curve: &'a Curve,
    /// How fast its kind usually is, against software.
    pub usual_speed: f64,
    /// Its start-up, and the wait until it is free.
    pub delay: Seconds,
}

/// What one kind of work has done so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub jobs: JobNumber,
    /// What trials may lose, for each range of sizes, or those of small jobs would use it all.
    credits: [Seconds; 32],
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
    /// Notes a job that took `time` in all.
    pub fn add(&mut self, basis: Basis, size: f64, time: Seconds) {
        self.jobs += 1;
        let change = match basis {
            Basis::Trial(safe) if time > safe => safe - time,
            _ => TRIAL_SHARE * time,
        };
        let credit = &mut self.credits[range_of(size)];
        *credit = (*credit + change).clamp(-LARGEST_LOSS, LARGEST_LOSS);
    }
}

/// Each range of sizes spans a factor of four.
fn range_of(size: f64) -> usize {
    (size.log2() as usize / 2).min(31)
}

/// Chooses among `candidates`, which are ranked, for a job of this size.
pub fn decide(candidates: &[Candidate<'_>], size: f64, account: &Account) -> Decision {
    let bounds: Vec<Bounds> =
        candidates.iter().map(|it| it.curve.bounds(size, FIXED * it.usual_speed)).collect();
    let at_most = |index: usize| bounds[index].high + candidates[index].delay;
    let safe = (0..candidates.len()).min_by(|&a, &b| at_most(a).total_cmp(&at_most(b)));
    let Some(safe) = safe.filter(|&it| at_most(it).is_finite()) else {
        return Decision {
            chosen: 0,
            basis: Basis::Unmeasured,
            expected: vec![None; bounds.len()],
        };
    };
    let safe_time = at_most(safe);
    // When a candidate finishes if it is `slowness` times as slow as its kind usually is.
    let by_kind = |index: usize, slowness: f64| {
        let usual =
            bounds[safe].high * candidates[safe].usual_speed / candidates[index].usual_speed;
        bounds[index].low + usual * slowness
    };
    let likely = |index: usize| {
        let Bounds { low, high, largest, measured_at, .. } = bounds[index];
        // One that has been measured and is not the safe one has given reason for doubt.
        let by_kind = by_kind(index, if measured_at.is_some() { SURPRISE.sqrt() } else { 1.0 });
        let growth = |from: Sample| bounds[safe].high / candidates[safe].curve.at_most(from.size);
        let in_step = largest.filter(|_| index != safe).map_or(high, |it| it.time * growth(it));
        let time = if index == safe { high } else { by_kind.min(in_step).clamp(low, high) };
        time + candidates[index].delay
    };
    let worst = |index: usize| {
        let Bounds { high, largest, .. } = bounds[index];
        let if_quadratic = largest.map_or(high, |it| high.max(it.time * (size / it.size).powi(2)));
        by_kind(index, SURPRISE).min(NOISE * if_quadratic) + candidates[index].delay
    };
    let deserves_trial = |&index: &usize| {
        let (Bounds { low, measured_at, is_confirmed, .. }, likely) =
            (bounds[index], likely(index));
        let may_win = low + candidates[index].delay < WORTH_TRYING * safe_time;
        let age = account.jobs.saturating_sub(measured_at.unwrap_or(0));
        let (loss, credit) = (likely - safe_time, account.credits[range_of(size)]);
        let all_credit = || account.credits.iter().sum::<f64>().max(0.0);
        let is_affordable = || match (may_win, measured_at) {
            // A first trial is needed only once, and can gain most.
            (true, None) => loss <= ALLOWANCE + 5.0 * all_credit(),
            (true, _) => loss <= ALLOWANCE + all_credit(),
            // A single timing may well have been noise, and a machine seldom changes by much.
            _ => {
                let (ratio, loss) = (at_most(index) / safe_time, at_most(index) - safe_time);
                let (doubt, rarity) =
                    if is_confirmed { (1.0, ratio * ratio) } else { (2.0, ratio) };
                age as f64 >= RECHECK_AFTER * rarity && loss <= doubt * credit
            }
        };
        index != safe && is_affordable() && worst(index) <= 2.0 * safe_time + LARGEST_LOSS
    };
    let trials = (0..candidates.len()).filter(deserves_trial);
    let trial = trials.min_by(|&a, &b| likely(a).total_cmp(&likely(b)));
    let expected = |index| at_most(index).is_finite().then(|| likely(index));
    Decision {
        chosen: trial.unwrap_or(safe),
        basis: trial.map_or(Basis::Fastest, |_| Basis::Trial(safe_time)),
        expected: (0..candidates.len()).map(expected).collect(),
    }
}
