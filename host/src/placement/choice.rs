//! Chooses a place for one job from what has been learned.
//!
//! A *work* is a named kind of computation, and a *job* is one run of it. A *contender* is a place
//! that could have the job: a device, or software. It is *warm* if it is open already, and *cold*
//! if the job would have to pay for its start-up. *Detection* is the finding and verifying of
//! drivers when a host starts.
//!
//! Real jobs are placed through here, and so is the imagined next job that people are shown. So the
//! two cannot disagree.

use gpuhost_plugin_api::{DeviceId, DeviceKind};

use super::curve::{Curve, Seconds};
use super::forecast::Candidate;
use super::job::MAX_TEXT_LEN;
use super::policy::{Basis, Decision, decide};
use super::reason::{Place, reason};
use super::timings::{Profile, Timings, Work};
use crate::cache::Key;
use crate::contexts::DeviceContexts;
use crate::registry::Device;
use crate::text::clean;

/// What a device is taken to need until it has been seen to start.
const USUAL_START_UP: Seconds = 0.3;
/// One job in this many waits for detection. Otherwise short processes would never notice a new
/// driver, or try a device again.
const DETECTION_INTERVAL: u64 = 16;

/// A device or software, as a job finds it.
#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub device: &'a Device,
    /// The fingerprint of its driver. Timings that were taken with another driver are dropped.
    driver: Key,
    /// Whether it is open, and so has no start-up.
    pub is_warm: bool,
    /// How long until it is free of this host's other jobs.
    pub wait: Seconds,
}

impl<'a> Contender<'a> {
    pub fn device(device: &'a Device, contexts: &DeviceContexts) -> Self {
        let driver = contexts.target.verdict.fingerprint;
        Contender { device, driver, is_warm: contexts.is_warm(), wait: 0.0 }
    }

    pub fn software(device: &'a Device) -> Self {
        Contender { device, driver: Key::default(), is_warm: true, wait: 0.0 }
    }

    /// Makes sure that `timings` has a profile for this contender, which is where [`Contest`] looks
    /// up its name and its start-up time. Timings that were taken under other conditions, such as
    /// another driver or number of cores, are dropped.
    pub fn introduce_to(&self, timings: &mut Timings) {
        let info = &self.device.info;
        // Software is far slower in a debug build, so the kind of build is part of the fingerprint.
        let is_debug_build = u32::from(cfg!(debug_assertions));
        let fingerprint = self.driver.with(info.compute_units).with(is_debug_build);
        let new_profile = || Profile::new(fingerprint, clean(&info.label(), MAX_TEXT_LEN));
        timings.introduce(&self.device.id, fingerprint, new_profile);
    }
}

/// One job, and the places that could have it.
pub struct Contest<'a> {
    pub timings: &'a Timings,
    pub work: &'a Work,
    pub size: f64,
    /// The best first, and software last.
    pub contenders: &'a [Contender<'a>],
}

impl Contest<'_> {
    /// The decision as things are, with each wait and start-up counted.
    pub fn decide(&self) -> Decision {
        self.decide_with(|contender| contender.wait + self.start_up(contender))
    }

    /// The decision if every device were open.
    pub fn decide_if_warm(&self) -> Decision {
        self.decide_with(|contender| contender.wait)
    }

    /// What the job would spend on opening the contender: nothing if it is open, and otherwise what
    /// that has taken before, or a usual time if it has never been opened.
    pub fn start_up(&self, contender: &Contender<'_>) -> Seconds {
        if contender.is_warm {
            return 0.0;
        }
        self.profile(contender).start_up().unwrap_or(USUAL_START_UP)
    }

    /// Says in words where `decision` sends the job, and why.
    pub fn reason(&self, decision: &Decision) -> String {
        let mut places = Vec::new();
        for contender in self.contenders {
            let is_software = contender.device.id.is_software();
            places.push(Place {
                device: if is_software { None } else { Some(&self.profile(contender).name) },
                is_cold: !contender.is_warm,
                is_busy: contender.wait > 0.0,
            });
        }
        reason(decision, &places)
    }

    /// Asks the policy where the job should go. `delay` gives the time that passes before a
    /// contender can begin the job.
    fn decide_with(&self, delay: impl Fn(&Contender<'_>) -> Seconds) -> Decision {
        let candidate = |contender: &Contender<'_>| Candidate {
            curve: self.work.curves.get(&contender.device.id).unwrap_or(Curve::UNMEASURED),
            usual_speed: usual_speed(contender.device),
            peak_speed: peak_speed(contender.device),
            delay: delay(contender),
        };
        let candidates: Vec<_> = self.contenders.iter().map(candidate).collect();
        decide(&candidates, self.size, &self.work.account)
    }

    fn profile(&self, contender: &Contender<'_>) -> &Profile {
        &self.timings.devices[&contender.device.id]
    }
}

/// Whether a process's first job of this work waits for detection however quick software is. Now
/// and then one must, or short processes would never notice a new driver.
pub fn must_await_detection(work: &Work) -> bool {
    work.account.jobs.is_multiple_of(DETECTION_INTERVAL)
}

/// Decides whether a process's first job should run in software at once, without waiting for
/// detection. It should if software finishes it sooner than any device has lately taken to open.
///
/// Returns the explanation for people, or `None` if the job should wait.
pub fn reason_to_skip_detection(timings: &Timings, work: &Work, size: f64) -> Option<String> {
    if must_await_detection(work) {
        return None;
    }
    let in_software = work.time_in_software(size)?;

    // Find the device that starts fastest.
    let (id, profile, start_up) = timings
        .devices
        .iter()
        .filter_map(|(id, profile)| Some((id, profile, profile.start_up()?)))
        .min_by(|(.., one), (.., other)| one.total_cmp(other))?;
    if start_up <= in_software {
        return None;
    }

    // Word it as a decision between that device at its best and software. `f64::MAX` lets all of
    // the device's measured time be fixed cost, which gives its lowest estimate.
    let on_device = work.curves.get(id).map_or(0.0, |curve| curve.bounds(size, f64::MAX).low);
    let expected = vec![Some(start_up + on_device), Some(in_software)];
    let places = [
        Place { device: Some(&profile.name), is_cold: true, is_busy: false },
        Place { device: None, is_cold: false, is_busy: false },
    ];
    let software_index = 1;
    Some(reason(&Decision { chosen: software_index, basis: Basis::Fastest, expected }, &places))
}

/// The device, or software, that the timings show to be fastest for a job of this size. If
/// `is_cold`, the time to open each device is added. `None` if the work has no timings.
///
/// This is for showing the timings. Unlike a real decision, it ignores waits and makes no trials.
pub fn fastest<'a>(
    timings: &Timings,
    work: &'a Work,
    size: f64,
    is_cold: bool,
) -> Option<&'a DeviceId> {
    let time = |id: &DeviceId| {
        let start_up = match timings.devices.get(id) {
            Some(profile) if is_cold => profile.start_up().unwrap_or(0.0),
            _ => 0.0,
        };
        work.curves[id].at_most(size) + start_up
    };
    work.curves.keys().min_by(|a, b| time(a).total_cmp(&time(b)))
}

/// A rough guess at how many times as fast as software a device of this kind is. It stands in for
/// timings that the device does not have yet.
fn usual_speed(device: &Device) -> f64 {
    match device.info.kind {
        DeviceKind::Software => 1.0,
        DeviceKind::Cpu => 0.5,
        _ if device.info.integrated => 4.0,
        _ => 16.0,
    }
}

/// How many times as fast as software a device can be at most: its estimated GFLOPS against those
/// of one CPU core. `None` for software itself.
///
/// From a device's time, this tells how long the same job could take in software at worst.
fn peak_speed(device: &Device) -> Option<f64> {
    const GFLOPS_OF_A_CORE: f64 = 50.0;
    if device.id.is_software() {
        return None;
    }
    let by_hardware = match device.info.estimated_gflops {
        // The device has no estimate, so no limit is known.
        0 => f64::INFINITY,
        gflops => gflops as f64 / GFLOPS_OF_A_CORE,
    };
    Some(by_hardware.max(usual_speed(device)))
}
