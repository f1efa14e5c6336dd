//! What an application has learned about the speed of its works, and its file in the cache.
//!
//! A *work* is a kind of computation that its caller has named, such as "blur", and a *job* is one
//! run of it. Its caller raises its *revision* when the code changes. A *curve* holds one work's
//! timings on one device. A device's *profile* holds what is common to all works, such as the time
//! that it takes to open.
//!
//! Each of the application's processes keeps the timings in memory, and merges them with the file.
//! Forgetting the timings starts a new *epoch*, which tells the other processes to forget theirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use gpuhost_plugin_api::DeviceId;
use gpuhost_plugin_api::wire::Needs;
use serde::{Deserialize, Serialize};

use super::curve::{Curve, Seconds};
use super::policy::Account;
use crate::cache::{Cache, Key, SMALL_SECTION, Section};

/// Applications built from different releases share the cache, so the name holds the format.
const FORMAT: &str = "timings 2";
/// Past this many works, the least recently used is dropped.
const MOST_WORKS: usize = 128;
/// Past this many devices besides software, the least recently seen is dropped.
const MOST_DEVICES: usize = 16;
/// How many of a device's latest start-ups are kept.
const MOST_START_UPS: usize = 3;

/// Tells one named work from all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkId {
    /// The plugin that has named the work, or the application.
    pub owner: String,
    pub name: String,
}

/// All that an application has learned of its works and its devices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    /// Changes each time that the timings are forgotten. A running host that finds another epoch in
    /// the file forgets its own timings too.
    epoch: u64,
    pub works: BTreeMap<WorkId, Work>,
    pub devices: BTreeMap<DeviceId, Profile>,
}

/// What has been learned of one named work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub revision: u64,
    used_at: Option<SystemTime>,
    pub account: Account,
    pub curves: BTreeMap<DeviceId, Curve>,
    pub last: LastJob,
}

impl Work {
    /// What a job takes in software at most, if software has had one.
    pub fn time_in_software(&self, size: f64) -> Option<Seconds> {
        Some(self.curves.get(&DeviceId::software())?.at_most(size))
    }
}

/// A work's latest job. The outlook is for another like it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LastJob {
    pub needs: Arc<Needs>,
    pub moment: Moment,
}

impl LastJob {
    /// Remembers a job's needs, so that people can be told where another like it would go.
    pub fn new(needs: &Needs, moment: Moment) -> Self {
        // Drop the devices that this job had to avoid, because they had failed or were barred. They
        // may be usable again for the next job.
        let needs = Needs { except: Vec::new(), ..needs.clone() };
        LastJob { needs: Arc::new(needs), moment }
    }
}

/// When in the life of its process a job came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// At the start of the process, as the one job of a command-line program does.
    BeforeDetection,
    /// After a time without jobs, so no device was open.
    #[default]
    Alone,
    /// Soon after another job.
    InSeries,
}

/// What holds of a device, or of software, for all work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// Identifies the device and its driver. When it changes, the device's timings are dropped.
    fingerprint: Key,
    seen_at: SystemTime,
    pub name: String,
    /// How long the device has taken to open, the latest first.
    start_ups: Vec<Seconds>,
}

impl Profile {
    pub fn new(fingerprint: Key, name: String) -> Self {
        Profile { fingerprint, seen_at: SystemTime::now(), name, start_ups: Vec::new() }
    }

    /// The shortest of the latest start-ups. `None` if the device has never been seen to start.
    pub fn start_up(&self) -> Option<Seconds> {
        self.start_ups.iter().copied().min_by(f64::total_cmp)
    }
}

impl Timings {
    /// Makes sure that a device has a profile. A changed `fingerprint` means that the device has
    /// another driver, for example, so its old timings no longer hold and are dropped.
    pub fn introduce(
        &mut self,
        id: &DeviceId,
        fingerprint: Key,
        new_profile: impl FnOnce() -> Profile,
    ) {
        if self.devices.get(id).is_none_or(|profile| profile.fingerprint != fingerprint) {
            self.drop_device(id);
            self.devices.insert(id.clone(), new_profile());
        }
    }

    /// Records how long a device took to open. Only the latest few times are kept.
    pub fn add_start_up(&mut self, device: &DeviceId, time: Seconds) {
        let Some(profile) = self.devices.get_mut(device) else { return };
        profile.start_ups.truncate(MOST_START_UPS - 1);
        profile.start_ups.insert(0, time);
        profile.seen_at = SystemTime::now();
    }

    /// Returns a work, and marks it as just used, so that it is the last to be dropped for lack of
    /// room. A work that is unknown, or whose revision has changed, starts with no timings.
    pub fn work(&mut self, id: &WorkId, revision: u64) -> &mut Work {
        if !self.works.contains_key(id) {
            self.trim_works_to(MOST_WORKS - 1);
        }
        let work = self.works.entry(id.clone()).or_default();
        if work.revision != revision {
            *work = Work { revision, ..Work::default() };
        }
        work.used_at = Some(SystemTime::now());
        work
    }

    /// Merges in the timings that the application's other processes have saved. Where both sides
    /// have a work or a device, the one that was used more recently is kept.
    pub fn merge(&mut self, saved: Timings) {
        // Another process has forgotten the timings since these were read, so forget them too.
        if saved.epoch != self.epoch {
            *self = saved;
            return;
        }
        // A saved time that lies in the future was written before the clock was set back. It does
        // not count as later, or it would keep replacing newer timings.
        let now = Some(SystemTime::now());
        let is_later = |theirs, ours| ours < theirs && theirs <= now;

        // Merge the devices. Note those that were timed with another driver than this host's, since
        // their saved curves do not hold here.
        let mut with_other_driver = Vec::new();
        for (id, theirs) in saved.devices {
            let ours = self.devices.get(&id);
            if ours.is_some_and(|ours| ours.fingerprint != theirs.fingerprint) {
                with_other_driver.push(id);
            } else if ours.is_none_or(|ours| is_later(Some(theirs.seen_at), Some(ours.seen_at))) {
                self.devices.insert(id, theirs);
            }
        }

        for (id, mut theirs) in saved.works {
            theirs.curves.retain(|device, _| !with_other_driver.contains(device));
            if self.works.get(&id).is_none_or(|ours| is_later(theirs.used_at, ours.used_at)) {
                self.works.insert(id, theirs);
            }
        }

        self.trim_works_to(MOST_WORKS);
        self.trim_devices_to(MOST_DEVICES);
    }

    /// Drops the least recently used works, until no more than `most` are left.
    fn trim_works_to(&mut self, most: usize) {
        while self.works.len() > most
            && let Some((oldest, _)) = self.works.iter().min_by_key(|(_, work)| work.used_at)
        {
            let oldest = oldest.clone();
            self.works.remove(&oldest);
        }
    }

    /// Drops the least recently seen devices, until no more than `most` are left besides software.
    fn trim_devices_to(&mut self, most: usize) {
        let mut by_age: Vec<_> = self
            .devices
            .iter()
            .filter(|(id, _)| !id.is_software())
            .map(|(id, profile)| (profile.seen_at, id.clone()))
            .collect();
        by_age.sort();

        let latest_first = by_age.iter().rev();
        for (_, id) in latest_first.skip(most) {
            self.drop_device(id);
        }
    }

    /// Drops a device's profile, and its curve in every work.
    fn drop_device(&mut self, id: &DeviceId) {
        self.devices.remove(id);
        for work in self.works.values_mut() {
            work.curves.remove(id);
        }
    }
}

/// One application's record. Of two processes that save at once, one loses its latest timings.
pub struct TimingsFile {
    cache: Cache,
    key: Key,
}

impl TimingsFile {
    pub fn new(cache: Cache, application: &str) -> Self {
        TimingsFile { cache, key: Key::named(&format!("{FORMAT} {application}")) }
    }

    pub fn read(&self) -> Option<Timings> {
        self.cache.read(Section::Timings, self.key)
    }

    pub fn write(&self, timings: &Timings) {
        self.cache.write(Section::Timings, self.key, timings, 4 * SMALL_SECTION);
    }

    /// Replaces the file with empty timings, and returns those. They have a new epoch, so that the
    /// application's running processes forget their timings too, instead of saving them again.
    pub fn clear(&self) -> Timings {
        let empty = Timings { epoch: gpuhost_system::unique(), ..Timings::default() };
        self.write(&empty);
        empty
    }
}

#[cfg(test)]
mod tests {
    use super::super::curve::Sample;
    use super::*;

    /// Timings in which each of these works has had one job, on a card with this driver.
    fn learned(names: impl IntoIterator<Item = usize>, driver: &str) -> Timings {
        let mut timings = Timings::default();
        let card = "card".into();
        let key = Key::named(driver);
        timings.introduce(&card, key, || Profile::new(key, "Card".into()));
        for name in names {
            let work = timings.work(&numbered(name), 0);
            let curve = work.curves.entry(card.clone()).or_default();
            curve.add(Sample { size: 1.0, time: 1.0 }, Default::default());
        }
        timings
    }

    fn numbered(number: usize) -> WorkId {
        WorkId { owner: String::new(), name: number.to_string() }
    }

    #[test]
    fn the_least_recently_used_work_goes_past_the_limit() {
        let mut timings = learned(0..200, "old");
        assert_eq!(timings.works.len(), MOST_WORKS);
        timings.merge(learned(200..210, "old"));
        let has = |name: usize| timings.works.contains_key(&numbered(name));
        assert_eq!((timings.works.len(), has(75), has(199), has(209)), (128, false, true, true));
    }

    #[test]
    fn what_was_saved_before_the_clock_was_set_back_replaces_nothing() {
        let mut saved = learned([1], "driver");
        let id = numbered(1);
        let tomorrow = SystemTime::now() + std::time::Duration::from_secs(86_400);
        saved.work(&id, 0).used_at = Some(tomorrow);
        let mut timings = saved.clone();
        timings.work(&id, 0).account.jobs = 7;
        timings.merge(saved);
        assert_eq!(timings.works[&id].account.jobs, 7);
    }

    #[test]
    fn another_process_brings_no_timings_of_another_driver() {
        let mut timings = learned([1], "new");
        timings.merge(learned([2], "old"));
        assert_eq!(timings.works.values().map(|it| it.curves.len()).collect::<Vec<_>>(), [1, 0]);
    }
}
