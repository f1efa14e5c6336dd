//! Looking at what was learned of named work, and forgetting it.
//!
//! *Named work* is what an application has named with [`Request::work`](crate::Request::work), such
//! as "blur". Each run of it is a *job*, and has a *size*, such as a number of pixels. The host
//! times the jobs. A *curve* holds one work's times on one device, by size.

use std::ops::RangeInclusive;
use std::time::Duration;

use gpuhost_plugin_api::{DeviceId, Error};
use serde::Serialize;
use serde::ser::SerializeMap;

use super::Host;
use crate::bars::Bar;
use crate::placement::{Timings, Work, fastest};

/// The ratio between the sizes at which devices are compared. It sets how exactly the size is found
/// at which another device becomes the fastest.
const SIZE_STEP: f64 = 1.02;

/// What was learned of one [named work](crate::Request::work).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkTimings {
    /// Its name.
    pub work: String,
    /// The id of the plugin that runs it, or `application`.
    pub owner: String,
    /// How many of its jobs were timed.
    pub jobs: u64,
    /// Each device that has run it, software included.
    pub devices: Vec<DeviceTimings>,
}

/// What one work takes on one device. In JSON, times are milliseconds and ranges are pairs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceTimings {
    /// Its id, which may be [`DeviceId::software`].
    pub device: DeviceId,
    /// Its name.
    pub name: String,
    /// What the first job of a process adds, to start the driver.
    pub start_up: Duration,
    /// Sizes with their times, the smallest first, without the start-up.
    pub times: Vec<(u64, Duration)>,
    /// The sizes at which it is fastest once it has started, among those that the work has had.
    pub fastest_at: Vec<RangeInclusive<u64>>,
    /// The sizes at which it is fastest if each device has yet to start, as in a short process.
    pub fastest_cold_at: Vec<RangeInclusive<u64>>,
}

impl Serialize for DeviceTimings {
    /// Written by hand, so that times become milliseconds and ranges become pairs.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let milliseconds = |time: &Duration| time.as_secs_f64() * 1e3;
        let pairs = |sizes: &[RangeInclusive<u64>]| -> Vec<_> {
            sizes.iter().cloned().map(RangeInclusive::into_inner).collect()
        };
        let times: Vec<_> =
            self.times.iter().map(|(size, time)| (*size, milliseconds(time))).collect();

        let mut map = serializer.serialize_map(Some(6))?;
        map.serialize_entry("device", &self.device)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("start_up_milliseconds", &milliseconds(&self.start_up))?;
        map.serialize_entry("times", &times)?;
        map.serialize_entry("fastest_at", &pairs(&self.fastest_at))?;
        map.serialize_entry("fastest_cold_at", &pairs(&self.fastest_cold_at))?;
        map.end()
    }
}

/// Work or a program that is kept off a device.
///
/// [Checked work](crate::Services::run_checked) is barred if its results on the device did not pass
/// their check. Work that never builds there is barred for a while. A program is barred if it keeps
/// ending in a fault.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BarredWork {
    /// Its name.
    pub work: String,
    /// The id of the plugin that runs it, or `application`. Empty for a program.
    pub owner: String,
    /// The device.
    pub device: DeviceId,
    /// Why, with advice.
    pub reason: Error,
}

impl BarredWork {
    pub(super) fn of(bar: Bar) -> Self {
        BarredWork {
            work: bar.work.name,
            owner: bar.work.owner,
            device: bar.device,
            reason: bar.reason,
        }
    }
}

impl Host {
    /// This application's barred work. If there may be any, it waits for the drivers' verdicts.
    pub fn barred_work(&self) -> Vec<BarredWork> {
        if !self.core().runtime.bars.has_any_bar() {
            return Vec::new();
        }
        self.settled_status().barred_work
    }

    /// What this application's processes have learned of its named work.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for work in host.timings() {
    ///     for device in &work.devices {
    ///         for sizes in &device.fastest_at {
    ///             println!("{} is fastest on {} at the sizes {sizes:?}", work.work, device.name);
    ///         }
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn timings(&self) -> Vec<WorkTimings> {
        let timings = self.core().placement.learner.latest();
        // A work without curves has not been timed on any device.
        let timed = timings.works.iter().filter(|(_, work)| !work.curves.is_empty());
        timed
            .map(|(id, work)| WorkTimings {
                work: id.name.clone(),
                owner: id.owner.clone(),
                jobs: work.account.jobs,
                devices: device_timings(&timings, work),
            })
            .collect()
    }

    /// Forgets all of [`Host::timings`] and [`Host::barred_work`]. The application's other running
    /// processes follow within five seconds of their next job.
    pub fn forget_timings(&self) {
        self.core().placement.learner.forget();
        self.core().runtime.bars.forget();
    }
}

/// Whether a comparison of devices counts the time that each takes to start.
#[derive(Clone, Copy, PartialEq)]
enum StartUp {
    Counted,
    Ignored,
}

/// A range of sizes at which one device is the fastest.
struct FastestRange<'a> {
    device: &'a DeviceId,
    sizes: RangeInclusive<u64>,
}

/// What the work takes on each device that has run it, and at which sizes that device is the
/// fastest: both when all devices have started (warm), and when each has yet to start (cold).
fn device_timings(timings: &Timings, work: &Work) -> Vec<DeviceTimings> {
    let warm_ranges = fastest_ranges(timings, work, StartUp::Ignored);
    let cold_ranges = fastest_ranges(timings, work, StartUp::Counted);
    let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();

    let mut devices = Vec::new();
    for (id, curve) in &work.curves {
        let Some(profile) = timings.devices.get(id) else { continue };
        let times = curve.samples().map(|sample| (sample.size as u64, duration(sample.time)));
        devices.push(DeviceTimings {
            device: id.clone(),
            name: profile.name.clone(),
            start_up: duration(profile.start_up().unwrap_or(0.0)),
            times: times.collect(),
            fastest_at: sizes_where_fastest(id, &warm_ranges),
            fastest_cold_at: sizes_where_fastest(id, &cold_ranges),
        });
    }
    devices
}

/// Picks out the ranges that belong to this device.
fn sizes_where_fastest(device: &DeviceId, ranges: &[FastestRange<'_>]) -> Vec<RangeInclusive<u64>> {
    ranges.iter().filter(|range| range.device == device).map(|range| range.sizes.clone()).collect()
}

/// Divides the sizes that the work has had into ranges, each with the device that is fastest there.
///
/// It steps from the smallest size to the largest. The last range grows while the same device is
/// the fastest, and a new range begins when another is.
fn fastest_ranges<'a>(
    timings: &'a Timings,
    work: &'a Work,
    start_up: StartUp,
) -> Vec<FastestRange<'a>> {
    let is_cold = start_up == StartUp::Counted;
    let mut ranges: Vec<FastestRange<'a>> = Vec::new();
    for size in sizes_to_compare(work) {
        let Some(device) = fastest(timings, work, size as f64, is_cold) else { break };
        match ranges.last_mut() {
            Some(last) if last.device == device => last.sizes = *last.sizes.start()..=size,
            // The new range starts right after the last, so that no size is left out.
            Some(last) => {
                let start = last.sizes.end() + 1;
                ranges.push(FastestRange { device, sizes: start..=size });
            }
            None => ranges.push(FastestRange { device, sizes: size..=size }),
        }
    }
    ranges
}

/// The sizes at which devices are compared. They go from the smallest that the work has had to the
/// largest, and each is [`SIZE_STEP`] times the one before.
fn sizes_to_compare(work: &Work) -> impl Iterator<Item = u64> {
    let seen_sizes = || {
        let samples = work.curves.values().flat_map(|curve| curve.samples());
        samples.map(|sample| sample.size as u64)
    };
    let smallest = seen_sizes().min();
    let largest = seen_sizes().max().unwrap_or(0);

    std::iter::successors(smallest, move |&size| {
        if size >= largest {
            return None;
        }
        // A small size would be rounded back to itself, so each step adds at least one.
        let grown = (size as f64 * SIZE_STEP) as u64;
        Some(grown.clamp(size + 1, largest))
    })
}
