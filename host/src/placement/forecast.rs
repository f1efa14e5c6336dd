//! When a job would finish on each candidate, also at sizes that the candidate has never had.

use super::curve::{Bounds, Curve, JobNumber, NOISE, Seconds};

/// The most that a job of no size is taken to need in software. It grows with a device's speed,
/// since a wide device takes as long for a small job as for one that fills it.
const FIXED: Seconds = 0.005;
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
    pub at_best: Seconds,
    pub likely: Seconds,
    /// What its own timings vouch for. Infinite if it has none.
    pub proven: Seconds,
    pub at_worst: Seconds,
    /// What to budget for measuring it again. A few small timings may be far off for a large job.
    pub recheck: Seconds,
    /// The latest job that this rests on, unless there is none.
    pub measured_at: Option<JobNumber>,
    /// How many trials in a row it has lost at about this size.
    pub lost_trials: u32,
}

/// A forecast for each candidate, and the index of the *safe* one, whose proven time is the shortest.
/// `None` if nothing has been timed.
pub fn forecasts(candidates: &[Candidate<'_>], size: f64) -> Option<(Vec<Forecast>, usize)> {
    let timed: Vec<_> = candidates.iter().map(|candidate| Timed::new(candidate, size)).collect();
    let safe = (0..timed.len()).min_by(|&a, &b| timed[a].proven().total_cmp(&timed[b].proven()))?;
    if timed[safe].proven().is_infinite() {
        return None;
    }
    let mut forecasts: Vec<_> = timed.iter().map(|own| own.beside(&timed[safe], size)).collect();
    forecasts[safe].likely = forecasts[safe].proven;
    Some((forecasts, safe))
}

/// A candidate, with what its own timings say of the job.
struct Timed<'a> {
    candidate: &'a Candidate<'a>,
    bounds: Bounds,
}

impl<'a> Timed<'a> {
    fn new(candidate: &'a Candidate<'a>, size: f64) -> Self {
        Timed { candidate, bounds: candidate.curve.bounds(size, FIXED * candidate.usual_speed) }
    }

    fn proven(&self) -> Seconds {
        self.bounds.high + self.candidate.delay
    }

    /// Where its own timings leave much open, the safe candidate's fill that in.
    fn beside(&self, safe: &Timed<'_>, size: f64) -> Forecast {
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

    fn likely(&self, safe: &Timed<'_>) -> Seconds {
        let Bounds { low, high, largest, measured_at, .. } = self.bounds;
        if measured_at.is_none() {
            return self.by_its_kind(safe, 1.0).min(high);
        }
        // One that has been measured and is not the safe one is probably slow for its kind.
        let mut likely = self.by_its_kind(safe, SURPRISE.sqrt());
        if let Some(largest) = largest {
            // Past its largest size, it is taken to grow as the safe one does.
            let growth = safe.bounds.high / safe.candidate.curve.at_most(largest.size);
            likely = likely.min(largest.time * growth);
        }
        likely.clamp(low, high)
    }

    fn at_worst(&self, safe: &Timed<'_>, size: f64) -> Seconds {
        let Bounds { high, largest, .. } = self.bounds;
        let if_quadratic = largest.map_or(0.0, |it| it.time * (size / it.size).powi(2));
        let worst = self.by_its_kind(safe, SURPRISE).min(NOISE * high.max(if_quadratic));
        match (self.candidate.peak_speed, safe.candidate.peak_speed) {
            // A modest device cannot be far ahead of software.
            (None, Some(peak_speed)) => worst.min(safe.bounds.high * peak_speed),
            _ => worst,
        }
    }

    fn recheck(&self, safe: &Timed<'_>) -> Seconds {
        let Bounds { high, largest, .. } = self.bounds;
        match largest {
            Some(largest) => high.min(largest.time + self.usual(safe) * SURPRISE),
            None => high,
        }
    }

    /// Its time if it is `slowness` times as slow as its kind usually is.
    fn by_its_kind(&self, safe: &Timed<'_>, slowness: f64) -> Seconds {
        self.bounds.low + self.usual(safe) * slowness
    }

    /// What the job takes on a usual device of its kind.
    fn usual(&self, safe: &Timed<'_>) -> Seconds {
        safe.bounds.high * safe.candidate.usual_speed / self.candidate.usual_speed
    }
}
