//! What one kind of work has taken on one device, and what follows for sizes that were never seen.
//!
//! A cost is taken to be a fixed part and a part that grows at least in proportion to the size.
//! A job is expected to take the mean of earlier ones. The shortest of the latest few shows what it
//! may take at best, so that a candidate whose bad spell is over gets another chance.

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub size: f64,
    pub time: Seconds,
}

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
    index: u8,
    mean: Sample,
    /// How many timings the mean is of, up to [`MEMORY`].
    count: u32,
    /// The latest first.
    latest: Vec<Sample>,
    measured_at: JobNumber,
    /// How many of the latest jobs in a row were trials that another candidate would have won.
    lost_trials: u32,
}

/// What a job of some size will take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The least and the most that it is expected to take.
    pub low: Seconds,
    pub high: Seconds,
    /// The part of that which the best of the latest jobs took.
    pub best_case: f64,
    /// Past the largest size that was measured, that sample. The cost may then grow faster than it
    /// has so far.
    pub largest: Option<Sample>,
    /// The latest job that these rest on, unless there is none.
    pub measured_at: Option<JobNumber>,
    /// How many trials in a row the candidate has lost at about this size.
    pub lost_trials: u32,
}

/// What else is known of a job that was timed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub job: JobNumber,
    /// Whether it may have had work that no later job has, if it is the first.
    pub may_compile: bool,
    pub is_a_lost_trial: bool,
}

impl Bucket {
    fn add(&mut self, sample: Sample, circumstances: Circumstances) {
        self.count = MEMORY.min(self.count + 1);
        let weight = 1.0 / f64::from(self.count);
        self.mean.size += weight * (sample.size - self.mean.size);
        self.mean.time += weight * (sample.time - self.mean.time);
        self.latest.truncate(LATEST - 1);
        self.latest.insert(0, sample);
        self.measured_at = circumstances.job;
        self.lost_trials = if circumstances.is_a_lost_trial { self.lost_trials + 1 } else { 0 };
    }

    /// The best of the latest timings as a part of the mean, and at most 1.
    fn best_case(&self) -> f64 {
        // The sizes differ a little, and it is not known whether the time follows them.
        let part = |it: &Sample| it.time / self.mean.time * (self.mean.size / it.size).sqrt();
        self.latest.iter().map(part).fold(1.0, f64::min)
    }
}

impl Curve {
    pub const UNMEASURED: &Curve = &Curve { first: None, buckets: Vec::new() };

    /// Notes a job.
    pub fn add(&mut self, sample: Sample, circumstances: Circumstances) {
        let sample = Sample { size: sample.size.max(1.0), time: sample.time.max(1e-9) };
        if circumstances.may_compile && self.first.is_none() {
            self.first = Some(sample);
            return;
        }
        let index = (2.0 * sample.size.log2()) as u8;
        let at = self.buckets.partition_point(|bucket| bucket.index < index);
        if self.buckets.get(at).is_none_or(|bucket| bucket.index != index) {
            let (count, latest, measured_at, lost_trials) = Default::default();
            let empty = Bucket { index, mean: sample, count, latest, measured_at, lost_trials };
            self.buckets.insert(at, empty);
        }
        self.buckets[at].add(sample, circumstances);
    }

    /// The mean timings, the smallest size first.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let means = self.buckets.iter().map(|bucket| bucket.mean);
        means.chain(self.first.filter(|_| self.buckets.is_empty()))
    }

    /// The most that a job is expected to take.
    pub fn at_most(&self, size: f64) -> Seconds {
        self.bounds(size, 0.0).high
    }

    /// `fixed` is the most that the fixed part is taken to be, while no two timings show it.
    pub fn bounds(&self, size: f64, fixed: Seconds) -> Bounds {
        let size = size.max(1.0);
        let at = self.buckets.partition_point(|it| it.mean.size <= size);
        let (smaller, larger) = self.buckets.split_at(at);
        let below = at.checked_sub(1).map(|it| self.believed(it));
        let above = larger.first().map(|_| self.believed(at));
        let (low, high) = match (below, above) {
            (Some(below), Some(above)) => between(below, above, size),
            (Some(largest), None) => beyond(smaller, largest, size, fixed),
            (None, Some(smallest)) => (smallest.time * size / smallest.size, smallest.time),
            (None, None) => {
                let scaled = |first: Sample| first.time * (size / first.size).max(1.0);
                (0.0, self.first.map_or(f64::INFINITY, scaled))
            }
        };
        let nearest = || smaller.last().into_iter().chain(larger.first());
        Bounds {
            low: low.min(high),
            best_case: nearest().map(Bucket::best_case).fold(1.0, f64::min),
            high,
            largest: below.or(self.first).filter(|it| above.is_none() && it.size <= size),
            measured_at: nearest().map(|it| it.measured_at).max(),
            lost_trials: nearest().map(|it| it.lost_trials).max().unwrap_or(0),
        }
    }

    /// A bucket's timing. A single one that is longer than its neighbours allow is taken for noise.
    fn believed(&self, index: usize) -> Sample {
        let (bucket, smaller) = (&self.buckets[index], &self.buckets[..index]);
        let mean = bucket.mean;
        if bucket.count > 1 {
            return mean;
        }
        let by_larger = self.buckets[index + 1..].iter().take(3).map(|it| it.mean.time);
        let near = smaller.last().map(|it| it.mean).filter(|it| 8.0 * it.size > mean.size);
        let by_smaller = near.map(|it| NOISE * beyond(smaller, it, mean.size, 0.0).1);
        Sample { time: by_larger.chain(by_smaller).fold(mean.time, f64::min), ..mean }
    }
}

/// The power of the size with which the time grows from one sample to the other.
fn power(from: Sample, to: Sample) -> f64 {
    (to.time / from.time).ln() / (to.size / from.size).ln()
}

/// Such a cost lies under the straight line between two samples, on linear and on logarithmic axes.
fn between(below: Sample, above: Sample, size: f64) -> (Seconds, Seconds) {
    let (part, power) = ((size - below.size) / (above.size - below.size), power(below, above));
    let linear = below.time + part * (above.time - below.time);
    let high = linear.min(below.time * (size / below.size).powf(power));
    let scaled = above.time * (size / above.size).powf(power.max(1.0));
    (scaled.max(below.time.min(above.time)), high)
}

fn beyond(buckets: &[Bucket], largest: Sample, size: f64, fixed: Seconds) -> (Seconds, Seconds) {
    let earlier = buckets.iter().rev().map(|it| it.mean).find(|it| 2.0 * it.size <= largest.size);
    let (slope, power) = match earlier {
        Some(earlier) => (
            (largest.time - NOISE * earlier.time) / (largest.size - earlier.size),
            power(Sample { time: NOISE * earlier.time, ..earlier }, largest).clamp(1.0, 3.0),
        ),
        None => ((largest.time - fixed) / largest.size, 1.0),
    };
    let low = largest.time + slope.max(0.0) * (size - largest.size);
    (low, largest.time * (size / largest.size).powf(power))
}
