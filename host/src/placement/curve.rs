//! What the jobs of one work have taken on one candidate, and what follows for other sizes.
//!
//! A *work* is a named kind of computation, and a *job* is one run of it. The caller gives each job
//! a *size*, such as its number of pixels. A *candidate* is a device, or software.
//!
//! - A *curve* holds the timings of one work on one candidate.
//! - A *bucket* is a part of a curve. It averages the timings of jobs of about the same size.
//! - A *trial* is a job that is given to a candidate in order to measure it. The trial is *lost* if
//!   it takes longer than it would have on the *safe* candidate, which has proved fastest so far.
//!
//! A job's time is assumed to be a fixed cost, plus a part that grows at least in proportion to the
//! size.

use serde::{Deserialize, Serialize};

/// A time. Predictions are arithmetic, and may be infinite.
pub type Seconds = f64;
/// A job's place among those of its work.
pub type JobNumber = u64;

/// How many of the latest timings of about one size show the best case.
const LATEST: usize = 3;
/// The mean is of about this many timings, the older ones counting less.
const MEMORY: u32 = 32;
/// How much longer than another a timing may be by chance.
pub const NOISE: f64 = 1.3;

/// A shorter timing counts as this long, so that times can be divided by one another.
const SHORTEST_TIME: Seconds = 1e-9;
/// Each doubling of the size spans this many buckets.
const BUCKETS_PER_DOUBLING: f64 = 2.0;
/// A lone timing is checked against this many of the buckets above it.
const LARGER_NEIGHBOURS: usize = 3;
/// It is also checked against the bucket below, if their sizes differ by less than this factor.
const NEIGHBOUR_RANGE: f64 = 8.0;
/// Past the largest measured size, the time is taken to grow with at most this power of the size.
const STEEPEST_POWER: f64 = 3.0;

/// The time that a job of one size took.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub size: f64,
    pub time: Seconds,
}

/// The timings of one work on one device, by size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// A device's first job, which may have compiled its programs. It is only an upper bound.
    first: Option<Sample>,
    /// The smallest sizes first.
    buckets: Vec<Bucket>,
}

/// The timings of sizes within a factor of √2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    /// The sizes' place on a logarithmic scale.
    index: u8,
    mean: Sample,
    /// How many timings the mean is of, up to [`MEMORY`].
    count: u32,
    /// Up to [`LATEST`] timings, the latest first.
    latest: Vec<Sample>,
    /// The latest job that was added.
    measured_at: JobNumber,
    /// How many of the latest jobs in a row were trials that another candidate would have won.
    lost_trials: u32,
}

/// The range of times that a job of some size is expected to take, and what that rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The least and the most that it is expected to take.
    pub low: Seconds,
    pub high: Seconds,
    /// The best of the latest timings near this size, as a fraction of their mean. At most 1.
    pub best_case: f64,
    /// The largest sample, if the job is at least as large. Past that sample, the cost may grow
    /// faster than it has so far.
    pub largest: Option<Sample>,
    /// The latest job that these bounds rest on. `None` if the candidate has had no job, or only a
    /// first one that may have compiled programs.
    pub measured_at: Option<JobNumber>,
    /// How many trials in a row the candidate has lost at about this size.
    pub lost_trials: u32,
}

/// What else is known of a job that was timed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub job: JobNumber,
    /// Whether the job, if it is the first on its curve, may have had to compile programs.
    pub may_compile: bool,
    /// Whether it was a trial that took longer than the safe candidate would have.
    pub is_a_lost_trial: bool,
}

impl Bucket {
    /// A bucket with no timings. Its mean starts at `sample`, which is about to be added.
    fn empty(index: u8, sample: Sample) -> Self {
        Bucket { index, mean: sample, count: 0, latest: Vec::new(), measured_at: 0, lost_trials: 0 }
    }

    /// Adds a timing to the mean and to the latest timings, and counts the trials lost in a row.
    fn add(&mut self, sample: Sample, circumstances: Circumstances) {
        // This is a running mean. The count stops at `MEMORY`, so that old timings fade and the
        // mean follows a machine that changes.
        self.count = MEMORY.min(self.count + 1);
        let weight = 1.0 / f64::from(self.count);
        self.mean.size += weight * (sample.size - self.mean.size);
        self.mean.time += weight * (sample.time - self.mean.time);

        self.latest.truncate(LATEST - 1);
        self.latest.insert(0, sample);
        self.measured_at = circumstances.job;
        self.lost_trials = if circumstances.is_a_lost_trial { self.lost_trials + 1 } else { 0 };
    }

    /// The shortest of the latest timings as a fraction of the mean, and at most 1.
    ///
    /// The mean is slow to recover from a spell of bad timings. This shows at once that the spell
    /// is over, so that the candidate gets another trial.
    fn best_case(&self) -> f64 {
        let fraction_of_mean = |sample: &Sample| {
            // The sample's size differs a little from the mean size. If the time is proportional to
            // the size, it should be scaled by their ratio, and if it is fixed, not at all. Which
            // holds is not known, so the square root is a compromise.
            let size_correction = (self.mean.size / sample.size).sqrt();
            sample.time / self.mean.time * size_correction
        };
        self.latest.iter().map(fraction_of_mean).fold(1.0, f64::min)
    }
}

impl Curve {
    pub const UNMEASURED: &Curve = &Curve { first: None, buckets: Vec::new() };

    /// Records a job's timing in the bucket for its size, which is made if there is none.
    ///
    /// A device's first job is kept out of the buckets, because its time may include compiling.
    pub fn add(&mut self, sample: Sample, circumstances: Circumstances) {
        // Neither may be zero, since predictions divide by them and take their logarithms.
        let sample = Sample { size: sample.size.max(1.0), time: sample.time.max(SHORTEST_TIME) };
        if circumstances.may_compile && self.first.is_none() {
            self.first = Some(sample);
            return;
        }

        let index = (BUCKETS_PER_DOUBLING * sample.size.log2()) as u8;
        let position = self.buckets.partition_point(|bucket| bucket.index < index);
        if self.buckets.get(position).is_none_or(|bucket| bucket.index != index) {
            self.buckets.insert(position, Bucket::empty(index, sample));
        }
        self.buckets[position].add(sample, circumstances);
    }

    /// Each bucket's mean timing, the smallest size first. If there is no bucket yet, the timing of
    /// the device's first job stands in.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let lone_first = if self.buckets.is_empty() { self.first } else { None };
        self.buckets.iter().map(|bucket| bucket.mean).chain(lone_first)
    }

    /// The most that a job is expected to take.
    pub fn at_most(&self, size: f64) -> Seconds {
        // The assumed fixed cost affects only the lower bound, so any value will do.
        self.bounds(size, 0.0).high
    }

    /// Predicts the least and the most that a job of this size will take, from the measured sizes
    /// on either side of it.
    ///
    /// Past the largest measured size, the prediction depends on how much of a time is fixed cost.
    /// It takes timings of two well-separated sizes to show that. Until there are two, the fixed
    /// cost is taken to be at most `assumed_fixed_cost`.
    pub fn bounds(&self, size: f64, assumed_fixed_cost: Seconds) -> Bounds {
        let size = size.max(1.0);

        // Find the measured sizes on either side of this one.
        let split = self.buckets.partition_point(|bucket| bucket.mean.size <= size);
        let (smaller, larger) = self.buckets.split_at(split);
        let below = if smaller.is_empty() { None } else { Some(self.denoised(split - 1)) };
        let above = if larger.is_empty() { None } else { Some(self.denoised(split)) };

        let TimeRange { low, high } = match (below, above) {
            (Some(below), Some(above)) => interpolate(below, above, size),
            (Some(largest), None) => extrapolate_up(smaller, largest, size, assumed_fixed_cost),
            (None, Some(smallest)) => extrapolate_down(smallest, size),
            (None, None) => self.range_from_first_job(size),
        };
        // If nothing larger has been measured, tell the caller where the measurements end.
        let largest = match above {
            Some(_) => None,
            None => below.or(self.first).filter(|sample| sample.size <= size),
        };

        // The other fields come from the nearest bucket on each side.
        let neighbours = || [smaller.last(), larger.first()].into_iter().flatten();
        Bounds {
            low: low.min(high),
            high,
            best_case: neighbours().map(Bucket::best_case).fold(1.0, f64::min),
            largest,
            measured_at: neighbours().map(|bucket| bucket.measured_at).max(),
            lost_trials: neighbours().map(|bucket| bucket.lost_trials).max().unwrap_or(0),
        }
    }

    /// The range of times for a job of this size, when the only timing is that of the device's
    /// first job, or there is none at all.
    ///
    /// That first job may have spent most of its time compiling, so it gives no lower bound. As an
    /// upper bound, its time is scaled up for a larger job, but not down for a smaller one.
    fn range_from_first_job(&self, size: f64) -> TimeRange {
        let high = match self.first {
            Some(first) => first.time * (size / first.size).max(1.0),
            None => f64::INFINITY,
        };
        TimeRange { low: 0.0, high }
    }

    /// The mean timing of the bucket at `position`, with an outlier corrected.
    ///
    /// If the bucket has only one timing, that job may have been slow by chance. Its time is then
    /// cut to the most that the neighbouring sizes make plausible.
    fn denoised(&self, position: usize) -> Sample {
        let Bucket { mean, count, .. } = self.buckets[position];
        if count > 1 {
            return mean;
        }

        // A job takes no longer than a larger one.
        let mut time = mean.time;
        for larger in self.buckets[position + 1..].iter().take(LARGER_NEIGHBOURS) {
            time = time.min(larger.mean.time);
        }

        // Nor does it take much longer than a slightly smaller one suggests.
        let smaller = &self.buckets[..position];
        if let Some(below) = smaller.last()
            && NEIGHBOUR_RANGE * below.mean.size > mean.size
        {
            let suggested = extrapolate_up(smaller, below.mean, mean.size, 0.0);
            time = time.min(NOISE * suggested.high);
        }
        Sample { size: mean.size, time }
    }
}

/// The least and the most that a job is expected to take.
struct TimeRange {
    low: Seconds,
    high: Seconds,
}

/// The power of the size with which the time grows from one sample to the other: 1 if it grows in
/// proportion, 2 if it grows with the square, and so on.
fn growth_power(from: Sample, to: Sample) -> f64 {
    (to.time / from.time).ln() / (to.size / from.size).ln()
}

/// The range of times for a size that lies between two measured ones.
fn interpolate(below: Sample, above: Sample, size: f64) -> TimeRange {
    let power = growth_power(below, above);

    // The upper bound. A fixed cost plus a power of the size is a curve that sags below the
    // straight line between any two of its points. That holds on linear and on logarithmic axes, so
    // the lower of the two lines is taken.
    let fraction = (size - below.size) / (above.size - below.size);
    let on_linear_axes = below.time + fraction * (above.time - below.time);
    let on_logarithmic_axes = below.time * (size / below.size).powf(power);
    let high = on_linear_axes.min(on_logarithmic_axes);

    // The lower bound. At best the larger sample has no fixed cost, so all of its time shrinks with
    // the size. Even then the job is no faster than the faster sample.
    let scaled_down = above.time * (size / above.size).powf(power.max(1.0));
    let low = scaled_down.max(below.time.min(above.time));
    TimeRange { low, high }
}

/// The range of times for a size below the smallest measured one. At best that sample's time
/// shrinks in proportion to the size. At worst it is all fixed cost, and does not shrink.
fn extrapolate_down(smallest: Sample, size: f64) -> TimeRange {
    TimeRange { low: smallest.time * size / smallest.size, high: smallest.time }
}

/// The range of times for a size above `largest`, which is the timing of the last of `buckets`.
///
/// At best the time goes on growing along a straight line, and at worst with a power of the size.
/// The slope and the power are estimated from `largest` and a smaller bucket.
fn extrapolate_up(
    buckets: &[Bucket],
    largest: Sample,
    size: f64,
    assumed_fixed_cost: Seconds,
) -> TimeRange {
    // Noise hides the growth between close sizes, so compare with at most half the size.
    let mut means = buckets.iter().rev().map(|bucket| bucket.mean);
    let smaller = means.find(|mean| 2.0 * mean.size <= largest.size);
    let (slope, power) = match smaller {
        Some(smaller) => {
            // Lengthen the smaller timing by what chance can explain, so that only growth beyond
            // that counts.
            let smaller = Sample { time: NOISE * smaller.time, ..smaller };
            let slope = (largest.time - smaller.time) / (largest.size - smaller.size);
            let power = growth_power(smaller, largest).clamp(1.0, STEEPEST_POWER);
            (slope, power)
        }
        None => {
            // With nothing to compare, all but the assumed fixed cost is taken to grow in
            // proportion to the size.
            let slope = (largest.time - assumed_fixed_cost) / largest.size;
            (slope, 1.0)
        }
    };

    TimeRange {
        low: largest.time + slope.max(0.0) * (size - largest.size),
        high: largest.time * (size / largest.size).powf(power),
    }
}
