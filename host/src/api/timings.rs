//! Looking at what was learned of named work, and forgetting it.

use std::ops::RangeInclusive;
use std::time::Duration;

use gpuhost_plugin_api::{DeviceId, Error};
use serde::Serialize;

use super::Host;
use crate::bars::Bar;
use crate::placement::{Timings, Work, fastest};

/// How finely the size is found at which another device takes over.
const STEP: f64 = 1.02;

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
    /// The same where each device has yet to start, as in a short process.
    pub fastest_cold_at: Vec<RangeInclusive<u64>>,
}

impl Serialize for DeviceTimings {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let milliseconds = |time: &Duration| time.as_secs_f64() * 1e3;
        let pairs = |sizes: &[RangeInclusive<u64>]| -> Vec<_> {
            sizes.iter().cloned().map(RangeInclusive::into_inner).collect()
        };
        let times: Vec<_> = self.times.iter().map(|it| (it.0, milliseconds(&it.1))).collect();
        let mut map = to.serialize_map(Some(6))?;
        map.serialize_entry("device", &self.device)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("start_up_milliseconds", &milliseconds(&self.start_up))?;
        map.serialize_entry("times", &times)?;
        map.serialize_entry("fastest_at", &pairs(&self.fastest_at))?;
        map.serialize_entry("fastest_cold_at", &pairs(&self.fastest_cold_at))?;
        map.end()
    }
}

/// [Checked work](crate::Services::run_checked) that stays off a device, since its results there did
/// not pass their check. Or work that does so for a while, since it never builds there, or a program
/// that keeps ending in a fault.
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
    pub(super) fn of(Bar { work: (owner, work), device, reason, .. }: Bar) -> Self {
        BarredWork { work, owner, device, reason }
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
    pub fn timings(&self) -> Vec<WorkTimings> {
        let timings = self.core().placement.learner.latest();
        let timed = timings.works.iter().filter(|(_, work)| !work.curves.is_empty());
        timed
            .map(|((owner, name), work)| WorkTimings {
                work: name.clone(),
                owner: owner.clone(),
                jobs: work.account.jobs,
                devices: devices(&timings, work),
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

fn devices(timings: &Timings, work: &Work) -> Vec<DeviceTimings> {
    let [warm, cold] = [false, true].map(|is_cold| winners(timings, work, is_cold));
    let duration = |time| Duration::try_from_secs_f64(time).unwrap_or_default();
    let devices = work.curves.iter().filter_map(|(id, curve)| {
        let own = |all: &[(&DeviceId, RangeInclusive<u64>)]| {
            all.iter().filter(|it| it.0 == id).map(|it| it.1.clone()).collect()
        };
        let profile = timings.devices.get(id)?;
        Some(DeviceTimings {
            device: id.clone(),
            name: profile.name.clone(),
            start_up: duration(profile.start_up().unwrap_or(0.0)),
            times: curve.samples().map(|it| (it.size as u64, duration(it.time))).collect(),
            fastest_at: own(&warm),
            fastest_cold_at: own(&cold),
        })
    });
    devices.collect()
}

/// The sizes from the smallest that was seen to the largest, cut where the fastest device changes.
fn winners<'a>(
    timings: &'a Timings,
    work: &'a Work,
    is_cold: bool,
) -> Vec<(&'a DeviceId, RangeInclusive<u64>)> {
    let seen = || work.curves.values().flat_map(|it| it.samples()).map(|it| it.size as u64);
    let largest = seen().max().unwrap_or(0);
    let next = |&size: &u64| {
        (size < largest).then(|| ((size as f64 * STEP) as u64).clamp(size + 1, largest))
    };
    let mut winners: Vec<(_, RangeInclusive<u64>)> = Vec::new();
    for size in std::iter::successors(seen().min(), next) {
        let Some(winner) = fastest(timings, work, size as f64, is_cold) else { break };
        match winners.last_mut() {
            Some((last, sizes)) if *last == winner => *sizes = *sizes.start()..=size,
            last => {
                let start = last.map_or(size, |(_, sizes)| sizes.end() + 1);
                winners.push((winner, start..=size));
            }
        }
    }
    winners
}
