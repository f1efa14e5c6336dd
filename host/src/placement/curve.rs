//! What one kind of work has taken on one device, and what follows for sizes that were never seen.
//!
//! A cost is taken to be a fixed part and a part that grows at least in proportion to the size.
//! Noise only ever adds time, so of a few timings the shortest is believed.

use serde::{Deserialize, Serialize};

/// A time. Predictions are arithmetic, and may be infinite.
pub type Seconds = f64;
/// A job's place among those of its work.
pub type JobNumber = u64;

/// How many timings are kept of sizes within a factor of √2.
const KEPT: usize = 3;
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    index: u8,
    /// The latest first, and never empty.
    samples: Vec<Sample>,
    measured_at: JobNumber,
}

/// Between what times a job will end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub low: Seconds,
    pub high: Seconds,
    /// Past the largest size that was measured, that sample. The cost may then grow faster than it
    /// has so far.
    pub largest: Option<Sample>,
    /// The latest job that these rest on, unless there is none.
    pub measured_at: Option<JobNumber>,
    /// Whether they rest on timings that have been repeated.
    pub is_confirmed: bool,
}

impl Bucket {
    /// The sizes differ a little, and it is not known whether the time follows them.
    fn best(&self) -> Sample {
        let cost = |it: &Sample| it.time * it.time / it.size;
        let best = self.samples.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b)));
        best.unwrap_or(Sample { size: 1.0, time: 1.0 })
    }
}

impl Curve {
    pub const UNMEASURED: &Curve = &Curve { first: None, buckets: Vec::new() };

    /// Notes a job. `compiles` says whether a first one may have had work that no later one has.
    pub fn add(&mut self, sample: Sample, job: JobNumber, compiles: bool) {
        let sample = Sample { size: sample.size.max(1.0), time: sample.time.max(1e-9) };
        if compiles && self.first.is_none() {
            self.first = Some(sample);
            return;
        }
        let index = (2.0 * sample.size.log2()) as u8;
        let at = self.buckets.binary_search_by_key(&index, |it| it.index).unwrap_or_else(|at| {
            self.buckets.insert(at, Bucket { index, samples: Vec::new(), measured_at: job });
            at
        });
        let bucket = &mut self.buckets[at];
        bucket.samples.truncate(KEPT - 1);
        bucket.samples.insert(0, sample);
        bucket.measured_at = job;
    }

    /// The believed timings, the smallest size first.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.buckets.iter().map(Bucket::best).chain(self.first.filter(|_| self.buckets.is_empty()))
    }

    /// The longest that a job should take.
    pub fn at_most(&self, size: f64) -> Seconds {
        self.bounds(size, 0.0).high
    }

    /// `fixed` is the most that the fixed part is taken to be, while no two timings show it.
    pub fn bounds(&self, size: f64, fixed: Seconds) -> Bounds {
        let size = size.max(1.0);
        let at = self.buckets.partition_point(|it| it.best().size <= size);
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
            high,
            largest: below.filter(|_| above.is_none()),
            measured_at: nearest().map(|it| it.measured_at).max(),
            is_confirmed: nearest().all(|it| it.samples.len() > 1),
        }
    }

    /// A bucket's timing. A single one that is longer than its neighbours allow is taken for noise.
    fn believed(&self, index: usize) -> Sample {
        let (bucket, smaller) = (&self.buckets[index], &self.buckets[..index]);
        let best = bucket.best();
        if bucket.samples.len() > 1 {
            return best;
        }
        let by_larger = self.buckets[index + 1..].iter().take(3).map(|it| it.best().time);
        let near = smaller.last().map(Bucket::best).filter(|it| 8.0 * it.size > best.size);
        let by_smaller = near.map(|it| NOISE * beyond(smaller, it, best.size, 0.0).1);
        Sample { time: by_larger.chain(by_smaller).fold(best.time, f64::min), ..best }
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
    let earlier = buckets.iter().rev().map(Bucket::best).find(|it| 2.0 * it.size <= largest.size);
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
