//! When a job would finish on each candidate, also at sizes that the candidate has never had.
//!
//! - A *candidate* is a device, or software. Its *curve* holds its timings of this work, by size.
//! - Its *kind* is discrete GPU, integrated GPU, CPU driver or software. Each has a usual speed.
//! - Its *delay* is the time before it can begin the job: its start-up, and the wait until it is
//!   free.
//! - Its *proven* time is the most that its own timings allow the job to take, plus its delay.
//! - The *safe* candidate is the one with the shortest proven time.
//! - A *trial* is a job that is given to another candidate in order to measure it.
//!
//! Where a candidate's own timings say little, its time is guessed from that of the safe candidate,
//! scaled by the usual speeds of their kinds.

use super::curve::{Bounds, Curve, JobNumber, NOISE, Seconds};

/// The most that the fixed part of a job's cost is taken to be in software. For a device it is
/// multiplied by the usual speed, since a wide device takes as long for a small job as for one that
/// fills it.
const FIXED_COST: Seconds = 0.005;
/// At worst, a candidate is this many times as slow as devices of its kind usually are.
const SURPRISE: f64 = 20.0;

/// A device, or software.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub curve: &'a Curve,
    /// How fast its kind usually is, against software.
    pub usual_speed: f64,
    /// How fast its hardware allows it to be, against software. `None` for software itself.
    pub peak_speed: Option<f64>,
    /// Its start-up, and the wait until it is free.
    pub delay: Seconds,
}

/// When a job would finish on one candidate.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// If it does as well as the best of its latest jobs.
    pub at_best: Seconds,
    /// The best guess.
    pub likely: Seconds,
    /// What its own timings vouch for. Infinite if it has none.
    pub proven: Seconds,
    /// If it turns out far slower than expected.
    pub at_worst: Seconds,
    /// What to budget for measuring it again. A few small timings may be far off for a large job.
    pub recheck: Seconds,
    /// The latest job that this rests on. `None` if the candidate has not been measured.
    pub measured_at: Option<JobNumber>,
    /// How many trials in a row it has lost at about this size.
    pub lost_trials: u32,
}

impl Forecast {
    /// The likely time. `None` if the candidate has no timings of its own.
    pub fn expected(&self) -> Option<Seconds> {
        self.proven.is_finite().then_some(self.likely)
    }
}

/// The forecasts for one job.
pub struct Forecasts {
    /// One for each candidate, in their order.
    pub by_candidate: Vec<Forecast>,
    /// The index of the *safe* candidate, whose proven time is the shortest.
    pub safe: usize,
}

/// Forecasts a job of this size on every candidate, and finds the safe one. `None` if none of them
/// has been timed.
pub fn forecasts(candidates: &[Candidate<'_>], size: f64) -> Option<Forecasts> {
    let timed: Vec<_> = candidates.iter().map(|candidate| Timed::new(candidate, size)).collect();
    let safe = (0..timed.len()).min_by(|&a, &b| timed[a].proven().total_cmp(&timed[b].proven()))?;
    if timed[safe].proven().is_infinite() {
        return None;
    }

    let mut by_candidate: Vec<_> =
        timed.iter().map(|own| own.forecast(&timed[safe], size)).collect();
    // The guesses compare a candidate with the safe one, so they say nothing about the safe one
    // itself.
    by_candidate[safe].likely = by_candidate[safe].proven;
    Some(Forecasts { by_candidate, safe })
}

/// A candidate, with what its own timings say of the job.
struct Timed<'a> {
    candidate: &'a Candidate<'a>,
    bounds: Bounds,
}

impl<'a> Timed<'a> {
    /// Looks up a job of this size on the candidate's curve.
    fn new(candidate: &'a Candidate<'a>, size: f64) -> Self {
        Timed {
            candidate,
            bounds: candidate.curve.bounds(size, FIXED_COST * candidate.usual_speed),
        }
    }

    /// When the job would finish at the latest, going by its own timings alone.
    fn proven(&self) -> Seconds {
        self.bounds.high + self.candidate.delay
    }

    /// This candidate's forecast. Where its own timings leave much open, the safe candidate's
    /// timings fill the gap.
    fn forecast(&self, safe: &Timed<'_>, size: f64) -> Forecast {
        let delay = self.candidate.delay;
        Forecast {
            at_best: self.bounds.low * self.bounds.best_case + delay,
            likely: self.likely(safe) + delay,
            proven: self.proven(),
            at_worst: self.at_worst(safe, size) + delay,
            recheck: self.recheck(safe) + delay,
            measured_at: self.bounds.measured_at,
            lost_trials: self.bounds.lost_trials,
        }
    }

    /// The best guess at what the job takes on this candidate, without the delay. It is guessed
    /// from the safe candidate's time, and kept within what this one's own timings allow.
    fn likely(&self, safe: &Timed<'_>) -> Seconds {
        let Bounds { low, high, largest, measured_at, .. } = self.bounds;
        if measured_at.is_none() {
            // It has not been measured, so it is taken to be as fast as is usual for its kind.
            return self.guess_from_kind(safe, 1.0).min(high);
        }
        // It has been measured and has not become the safe one, so it is probably slow for its
        // kind. Guess halfway, on a logarithmic scale, between usual and the worst case.
        let mut likely = self.guess_from_kind(safe, SURPRISE.sqrt());
        if let Some(largest) = largest {
            // The job is larger than any that it has had. Scale up its largest timing by as much as
            // the safe candidate's time grows between those two sizes.
            let growth = safe.bounds.high / safe.candidate.curve.at_most(largest.size);
            likely = likely.min(largest.time * growth);
        }
        likely.clamp(low, high)
    }

    /// The most that the job could plausibly take on this candidate, without the delay. The policy
    /// uses it to rule out trials that might waste a long time.
    ///
    /// The candidate's kind gives one upper limit and its own timings another. The lower one
    /// counts.
    fn at_worst(&self, safe: &Timed<'_>, size: f64) -> Seconds {
        let Bounds { high, largest, .. } = self.bounds;
        // Past the largest measured size, the cost may turn out to be quadratic.
        let if_quadratic = match largest {
            Some(largest) => largest.time * (size / largest.size).powi(2),
            None => 0.0,
        };
        let by_own_timings = NOISE * high.max(if_quadratic);
        let worst = self.guess_from_kind(safe, SURPRISE).min(by_own_timings);

        match (self.candidate.peak_speed, safe.candidate.peak_speed) {
            // Only software has no peak speed. So this is software, and the safe candidate is a
            // device that is at most `peak_speed` times as fast. That gives a third limit.
            (None, Some(peak_speed)) => worst.min(safe.bounds.high * peak_speed),
            _ => worst,
        }
    }

    /// The time to budget for a trial that measures this candidate again, without the delay.
    ///
    /// That is its upper bound. But a bound that is extrapolated from much smaller jobs may be far
    /// too high, and no trial could then be afforded. So it is capped at the largest timing plus
    /// what a very slow device of its kind would take.
    fn recheck(&self, safe: &Timed<'_>) -> Seconds {
        let Bounds { high, largest, .. } = self.bounds;
        match largest {
            Some(largest) => high.min(largest.time + self.usual_time(safe) * SURPRISE),
            None => high,
        }
    }

    /// Guesses the job's time if the candidate is `slowness` times as slow as is usual for its
    /// kind. Its own lower bound is added, so that the guess never falls below what its timings
    /// allow.
    fn guess_from_kind(&self, safe: &Timed<'_>, slowness: f64) -> Seconds {
        self.bounds.low + self.usual_time(safe) * slowness
    }

    /// What the job would take on a typical device of this candidate's kind: the safe candidate's
    /// time, scaled by the usual speeds of the two kinds.
    fn usual_time(&self, safe: &Timed<'_>) -> Seconds {
        safe.bounds.high * safe.candidate.usual_speed / self.candidate.usual_speed
    }
}
