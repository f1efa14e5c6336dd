//! Tells people where each named work's next job will go, and why.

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
    /// The outlook of each work that has been timed. `bars` are those in force.
    pub fn outlooks(&self, snapshot: &Snapshot, bars: &[Bar]) -> Vec<WorkOutlook> {
        let mut timings = self.learner.latest();
        let timed = timings.works.iter().filter(|(_, work)| !work.curves.is_empty());
        let ids: Vec<_> = timed.map(|(id, _)| id.clone()).collect();
        for device in &snapshot.listing.devices {
            if let Some(contender) = contender(snapshot, device) {
                contender.introduce_to(&mut timings);
            }
        }
        let has_had_a_job = self.learner.learned().last_job_at.is_some();

        let mut outlooks = Vec::new();
        for id in &ids {
            let work = &timings.works[id];
            let is_own = |bar: &&Bar| bar.work == *id && bar.revision == work.revision;
            let barred = bars.iter().filter(is_own).map(|bar| bar.device.clone()).collect();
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
    /// `None` if the last job named no work or no size.
    fn outlook(&self) -> Option<WorkOutlook> {
        let named = self.needs.work()?;
        let size = named.size?;
        let when_free = self.when_free(size as f64);
        let Destination { device, choice } = self.when_busy(when_free);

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

    /// A device as the job will find it. In another process, the device is taken to be open if the
    /// last job came in a series.
    fn contender<'a>(&self, device: &'a Device) -> Option<Contender<'a>> {
        let mut contender = contender(self.snapshot, device)?;
        if !self.has_had_a_job && !device.id.is_software() {
            contender.is_warm = self.work.last.moment == Moment::InSeries;
        }
        Some(contender)
    }

    /// Where the job goes if no other program has a device. This follows the steps of
    /// [`Placement::place`].
    fn when_free(&self, size: f64) -> Destination {
        let NextJob { snapshot, timings, work, .. } = *self;
        let settings = &snapshot.inputs.loaded.settings;
        if learns(settings)
            && settings.enabled
            && !self.has_had_a_job
            && work.last.moment == Moment::BeforeDetection
            && let Some(reason) = reason_to_skip_detection(timings, work, size)
        {
            return Destination { device: DeviceId::software(), choice: reason };
        }

        let nothing_ready = || snapshot.nothing_ready();
        let listed = &snapshot.listing.devices;
        let devices = match select(listed, settings, &self.needs, Cards::ONE, nothing_ready) {
            Ok(selection) => selection.devices,
            Err(obstacle) => return Destination::software(&self.why_no_device(&obstacle)),
        };
        let Some(best) = devices.first() else { return Destination::software("as you chose") };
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

        let places = devices.into_iter().chain([snapshot.software()]);
        let contenders: Vec<_> = places.filter_map(|device| self.contender(device)).collect();
        let contest = Contest { timings, work, size, contenders: &contenders };
        let decision = contest.decide();
        let device = contenders[decision.chosen].device.id.clone();
        Destination { device, choice: contest.reason(&decision) }
    }

    /// Why the job runs in software, given the `obstacle` that the selection of a device has met.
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

    /// Moves the job elsewhere if other programs have taken the device that it wants.
    fn when_busy(&self, wanted: Destination) -> Destination {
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

    /// What one device, or software, is to this work.
    fn place(&self, device: &Device) -> WorkPlace {
        let settings = &self.snapshot.inputs.loaded.settings;
        let contexts = self.snapshot.listing.contexts.get(&device.id);
        let standing = if !device.enabled {
            Standing::SwitchedOff
        } else if device.state == DeviceState::Ready && self.needs.except.contains(&device.id) {
            Standing::Barred
        } else if contexts.is_some() && obstacle(device, settings, &self.needs).is_some() {
            Standing::Unusable
        } else if self.work.curves.contains_key(&device.id) {
            Standing::Timed
        } else {
            Standing::Untried
        };
        let is_checked =
            self.needs.is_checked() && standing == Standing::Timed && contexts.is_some();
        WorkPlace { device: device.id.clone(), standing, is_checked }
    }
}
