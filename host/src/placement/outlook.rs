//! Tells people where each named work's next job will go, and why.
//!
//! A *work* is a named kind of computation, and a *job* is one run of it. The *outlook* is for a
//! job like the work's last one. That job may have run in another process: `gpuhost timings`, for
//! example, shows the works of an application that has ended.
//!
//! A *contender* is a device or software, as the job would find it. It is *warm* if it is open
//! already. *Detection* is the finding and verifying of drivers when a host starts.

use std::fmt;

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind};
use serde::Serialize;

use super::choice::{Contender, Contest, reason_to_skip_detection};
use super::job::MAX_TEXT_LEN;
use super::timings::{Moment, Timings, Work, WorkId};
use super::{Placement, learns};
use crate::bars::Bar;
use crate::registry::{Device, DeviceState, obstacle, select};
use crate::state::Snapshot;
use crate::text::clean;

/// Where the next job of one [named work](crate::Request::work) will go, if it is like the last.
///
/// It displays as a sentence for people.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkOutlook {
    /// The work's name.
    pub work: String,
    /// The id of the plugin that runs it, or `application`.
    pub owner: String,
    /// Its [title](crate::Request::work_title), or else its name.
    pub title: String,
    /// The [unit](crate::Request::work_unit) in which to show its sizes. Empty if it has none.
    pub unit: String,
    /// The size that makes one unit.
    pub unit_size: u64,
    /// The size of its last job.
    pub size: u64,
    /// Where the job will go, which may be software.
    pub device: DeviceId,
    /// That place and the reason for it, in the form of [`Done::choice`](crate::Done::choice).
    pub choice: String,
    /// Whether the job will have to start its device, as the first of a process does.
    pub is_cold: bool,
    /// Each device that is present, the best first, and software.
    pub places: Vec<WorkPlace>,
}

/// What one device, or software, is to one work.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkPlace {
    /// Its id.
    pub device: DeviceId,
    /// Whether it can have the work, and has had it.
    pub standing: Standing,
    /// Whether the work is [checked](crate::Services::run_checked), and has passed on this device.
    pub is_checked: bool,
}

/// Whether a device can have a work. In JSON each is a stable word, such as `switched_off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    /// It can, and has been timed.
    Timed,
    /// It can, and has not been timed yet.
    Untried,
    /// The user has switched it off.
    SwitchedOff,
    /// The work is [barred](crate::BarredWork) from it.
    Barred,
    /// It is not ready, or lacks something that the work needs.
    Unusable,
}

impl fmt::Display for WorkOutlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "A job like the last ({}) will run {}.", self.amount(self.size), self.choice)
    }
}

impl WorkOutlook {
    /// A size of this work for people, such as `2.1 megapixels`.
    pub fn amount(&self, size: u64) -> String {
        if self.unit.is_empty() {
            return format!("size {size}");
        }
        let units = size as f64 / self.unit_size as f64;
        // Scientific notation with one decimal rounds to two significant digits.
        let two_digits: f64 = format!("{units:.1e}").parse().unwrap_or(units);
        format!("{two_digits} {}", self.unit)
    }
}

impl Placement {
    /// Works out where the next job of each timed work will go. `bars` are those in force.
    pub fn outlooks(&self, snapshot: &Snapshot, bars: &[Bar]) -> Vec<WorkOutlook> {
        let mut timings = self.learner.latest();
        let timed = timings.works.iter().filter(|(_, work)| !work.curves.is_empty());
        let ids: Vec<_> = timed.map(|(id, _)| id.clone()).collect();
        // As before a real job, give each device a profile, and drop timings of an earlier driver.
        // This changes only the copy.
        for device in &snapshot.listing.devices {
            if let Some(contender) = contender(snapshot, device) {
                contender.introduce_to(&mut timings);
            }
        }
        let has_had_a_job = self.learner.learned().last_job_at.is_some();

        let mut outlooks = Vec::new();
        for id in &ids {
            let work = &timings.works[id];
            let is_for_this_work = |bar: &&Bar| bar.work == *id && bar.revision == work.revision;
            let barred =
                bars.iter().filter(is_for_this_work).map(|bar| bar.device.clone()).collect();
            let needs = Needs { except: barred, ..Needs::clone(&work.last.needs) };
            let timings = &timings;
            let job = NextJob { host: self, snapshot, timings, id, work, needs, has_had_a_job };
            outlooks.extend(job.outlook());
        }
        outlooks
    }
}

/// A listed device as a job of this host would find it. `None` for a device that is absent.
fn contender<'a>(snapshot: &Snapshot, device: &'a Device) -> Option<Contender<'a>> {
    if device.id.is_software() {
        return Some(Contender::software(device));
    }
    Some(Contender::device(device, snapshot.listing.contexts.get(&device.id)?))
}

/// Where a job will go.
struct Destination {
    device: DeviceId,
    /// That place and the reason for it, in words.
    choice: String,
}

impl Destination {
    fn software(why: &str) -> Self {
        Destination { device: DeviceId::software(), choice: format!("in software, {why}") }
    }
}

/// The next job of one work, imagined to be like its last.
struct NextJob<'a> {
    host: &'a Placement,
    snapshot: &'a Snapshot,
    timings: &'a Timings,
    id: &'a WorkId,
    work: &'a Work,
    /// The needs of the last job, which also pass over the devices from which the work is barred.
    needs: Needs,
    /// Whether this host has placed a job. If it has not, the work comes from another process, and
    /// it does not matter which devices this host has open.
    has_had_a_job: bool,
}

impl NextJob<'_> {
    /// Works out where the job will go, and gathers all that people are shown about its work.
    /// `None` if the last job named no work or no size.
    fn outlook(&self) -> Option<WorkOutlook> {
        let named = self.needs.work()?;
        let size = named.size?;
        let wanted = self.destination_if_all_free(size as f64);
        let Destination { device, choice } = self.divert_if_busy(wanted);

        let devices = &self.snapshot.listing.devices;
        let contenders = || devices.iter().filter_map(|device| self.contender(device));
        let has_a_warm_device =
            contenders().any(|contender| !contender.device.id.is_software() && contender.is_warm);
        Some(WorkOutlook {
            work: self.id.name.clone(),
            owner: self.id.owner.clone(),
            title: clean(named.title.unwrap_or(named.name), MAX_TEXT_LEN),
            unit: clean(named.unit.unwrap_or_default(), MAX_TEXT_LEN),
            unit_size: named.unit_size.unwrap_or(1).max(1),
            size,
            device,
            choice,
            is_cold: !has_a_warm_device,
            places: contenders().map(|contender| self.place(contender.device)).collect(),
        })
    }

    /// A device as the job will find it. `None` for a device that is absent.
    ///
    /// If this host has placed no job, the work is another process's, so it does not matter what is
    /// open here. The device is then taken to be open if the last job closely followed another.
    fn contender<'a>(&self, device: &'a Device) -> Option<Contender<'a>> {
        let mut contender = contender(self.snapshot, device)?;
        if !self.has_had_a_job && !device.id.is_software() {
            contender.is_warm = self.work.last.moment == Moment::InSeries;
        }
        Some(contender)
    }

    /// Where the job goes if no other program is using a device. This repeats the steps that
    /// [`Placement::place`] takes for a real job, without taking a lease.
    fn destination_if_all_free(&self, size: f64) -> Destination {
        let NextJob { snapshot, timings, work, .. } = *self;
        let settings = &snapshot.inputs.loaded.settings;

        // If the last job came at the very start of another process, the next is taken to do so
        // too. Such a job may run in software without waiting for detection.
        if learns(settings)
            && settings.enabled
            && !self.has_had_a_job
            && work.last.moment == Moment::BeforeDetection
            && let Some(reason) = reason_to_skip_detection(timings, work, size)
        {
            return Destination { device: DeviceId::software(), choice: reason };
        }

        // Find the devices that would do. An empty selection means that software is chosen.
        let nothing_ready = || snapshot.nothing_ready();
        let listed = &snapshot.listing.devices;
        let devices = match select(listed, settings, &self.needs, Cards::ONE, nothing_ready) {
            Ok(selection) => selection.devices,
            Err(obstacle) => return Destination::software(&self.why_no_device(&obstacle)),
        };
        let Some(best) = devices.first() else { return Destination::software("as you chose") };

        // The user has chosen a device or switched learning off, so the timings play no part.
        if !learns(settings) {
            let why = if settings.device.as_str() == best.id.as_str() {
                "as you chose"
            } else if settings.learn_timings {
                "until the device that you chose is available"
            } else {
                "the best device, since learning is off"
            };
            let choice = format!("on {}, {why}", best.info.label());
            return Destination { device: best.id.clone(), choice };
        }

        // Otherwise the timings decide between those devices and software.
        let places = devices.into_iter().chain([snapshot.software()]);
        let contenders: Vec<_> = places.filter_map(|device| self.contender(device)).collect();
        let contest = Contest { timings, work, size, contenders: &contenders };
        let decision = contest.decide();
        let device = contenders[decision.chosen].device.id.clone();
        Destination { device, choice: contest.reason(&decision) }
    }

    /// The end of the sentence "in software, …" for a job that no device can take. `obstacle` is
    /// the error with which the selection of a device has failed.
    fn why_no_device(&self, obstacle: &Error) -> String {
        let listed = &self.snapshot.listing.devices;
        let is_barred = |device: &&Device| self.place(device).standing == Standing::Barred;
        if let Some(device) = listed.iter().find(is_barred) {
            format!("since it is barred from {}", device.info.label())
        } else if self.snapshot.is_detecting() {
            "until a device has been found".into()
        } else if obstacle.kind() == ErrorKind::Settings {
            "since the settings cannot be read".into()
        } else {
            format!("since no device can take it: {}", obstacle.message())
        }
    }

    /// Returns `wanted`, unless other programs have taken that device. In that case it returns
    /// where the job would go instead: to a free device, or to software.
    fn divert_if_busy(&self, wanted: Destination) -> Destination {
        let NextJob { host, snapshot, .. } = *self;
        let only_wanted = Needs { device: Some(wanted.device.clone()), ..self.needs.clone() };
        if host.leases.next_device(snapshot, &only_wanted) == wanted.device {
            return wanted;
        }

        let instead = host.leases.next_device(snapshot, &self.needs);
        let name = |id: &DeviceId| match snapshot.listing.device(id) {
            Some(device) => device.info.label(),
            None => String::new(),
        };
        let place = if instead.is_software() {
            "in software".into()
        } else {
            format!("on {}", name(&instead))
        };
        let choice = format!("{place}, while {} is busy", name(&wanted.device));
        Destination { device: instead, choice }
    }

    /// Describes one device, or software, for this work: whether it can have the work, whether it
    /// has been timed, and whether its results have passed a check.
    fn place(&self, device: &Device) -> WorkPlace {
        let settings = &self.snapshot.inputs.loaded.settings;
        // This is false for software, which meets every need and whose results are not checked.
        let is_present_device = self.snapshot.listing.contexts.contains_key(&device.id);
        let standing = if !device.enabled {
            Standing::SwitchedOff
        } else if device.state == DeviceState::Ready && self.needs.except.contains(&device.id) {
            // The needs exclude exactly those devices from which the work is barred.
            Standing::Barred
        } else if is_present_device && obstacle(device, settings, &self.needs).is_some() {
            Standing::Unusable
        } else if self.work.curves.contains_key(&device.id) {
            Standing::Timed
        } else {
            Standing::Untried
        };
        let is_checked =
            self.needs.is_checked() && standing == Standing::Timed && is_present_device;
        WorkPlace { device: device.id.clone(), standing, is_checked }
    }
}
