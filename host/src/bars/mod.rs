//! Keeps work off the devices on which it goes wrong.
//!
//! A *work* is a kind of computation that its caller has named, and a *job* is one run of it. For
//! *checked* work, some jobs are also run in software, and the two results are *compared*. Three
//! things are barred from a device:
//!
//! - checked work whose results fail their check,
//! - work whose program never builds,
//! - programs that keep ending in a fault. Each is recorded as if it were a work.
//!
//! All of an application's processes share one record, which has an *entry* for each work on each
//! device. The entry's *trust* is its history of comparisons and faults. An entry holds only for
//! the revision of the work and the driver that it was made for, since a change of either may mend
//! the trouble.
//!
//! Each host also has a *countdown* to the next comparison of each work. A *target* is a device
//! together with its driver.

mod policy;
mod unbuilt;

use std::collections::BTreeMap;
use std::time::SystemTime;

use gpuhost_plugin_api::{ActionKind, DeviceId, Error, ErrorKind, Result, phrase};
use gpuhost_system::sync::Mutex;
use serde::{Deserialize, Serialize};

use self::policy::{Countdown, FAILURES_TO_BAR, Trust};
use self::unbuilt::Unbuilt;
use crate::cache::{Cache, Key};
use crate::contexts::Target;
use crate::placement::{SizedWork, WorkId};
use crate::registry::Listing;
use crate::shared_record::SharedRecord;

/// Applications built from different releases share the cache, so the name holds the format.
const FORMAT: &str = "bars 2";
/// Past this many entries the oldest is dropped. Its work then starts afresh, with no bar, and is
/// compared again.
const MOST_ENTRIES: usize = 1024;

/// A program is recorded as if it were a work with this owner. No plugin has this id.
const PROGRAM_OWNER: &str = "";
/// How many hexadecimal digits of a program's key are in the name of that work.
const PROGRAM_NAME_DIGITS: usize = 12;

type EntryId = (WorkId, DeviceId);

/// What one application's works and programs have shown on each device.
pub struct Bars {
    application: String,
    entries: SharedRecord<BTreeMap<EntryId, Entry>>,
    /// How far this host is from the next comparison of each work. These are not saved.
    countdowns: Mutex<BTreeMap<EntryId, Countdown>>,
}

/// What one work has shown on one device.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    revision: u64,
    driver: Key,
    made_at: SystemTime,
    trust: Trust,
    /// The latest failed builds, unless a job has succeeded since.
    unbuilt: Option<Unbuilt>,
}

/// A work that is barred from a device.
pub struct Bar {
    pub work: WorkId,
    pub revision: u64,
    pub device: DeviceId,
    pub reason: Error,
    /// Whether the bar only saves the time of a build that would fail.
    pub is_for_its_build: bool,
}

impl Bars {
    pub fn new(cache: Cache, application: &str) -> Self {
        let entries = SharedRecord::new(cache, &format!("{FORMAT} {application}"));
        Bars { application: application.into(), entries, countdowns: Mutex::default() }
    }

    /// The devices on which the record bars this work, even if their drivers have changed since.
    /// Unlike [`Bars::in_force`], this needs no listing of the devices, so it need not wait for
    /// drivers to be verified.
    pub fn ever_barred(&self, work: &SizedWork) -> Vec<DeviceId> {
        let entries = self.entries.read();
        // The entries are sorted by work and then by device, so those of one work are adjacent.
        let first_id = (work.id.clone(), DeviceId::default());
        entries
            .range(first_id..)
            .take_while(|((work_id, _), _)| *work_id == work.id)
            .filter(|(_, entry)| entry.is_barred() && entry.revision == work.revision)
            .map(|((_, device), _)| device.clone())
            .collect()
    }

    pub fn has_any_bar(&self) -> bool {
        self.entries.read().values().any(Entry::is_barred)
    }

    /// The bars that hold now, each with its reason for people. A bar holds if its device is
    /// present, and still has the driver with which the work went wrong.
    pub fn in_force(&self, listing: &Listing) -> Vec<Bar> {
        let mut bars = Vec::new();
        for ((work, device), entry) in self.entries.read().iter() {
            if entry.is_barred()
                && let Some(contexts) = listing.contexts.get(device)
                && contexts.target.driver_key() == entry.driver
            {
                // If neither wrong results nor faults bar the work, its failed builds do.
                let is_for_its_build = !entry.trust.is_barred(SystemTime::now());
                let reason = match &entry.unbuilt {
                    Some(unbuilt) if is_for_its_build => unbuilt.reason(&work.name),
                    _ => reason_for_bar(work, &contexts.target),
                };
                bars.push(Bar {
                    work: work.clone(),
                    revision: entry.revision,
                    device: device.clone(),
                    reason: reason.in_application(&self.application),
                    is_for_its_build,
                });
            }
        }
        bars
    }

    /// Counts a job that took `seconds` on a device, and returns whether its result is to be
    /// compared with software's. If so, the countdown to the next comparison starts.
    pub fn is_due(&self, work: &SizedWork, target: &Target, seconds: f64) -> bool {
        // The job read the record when it looked for bars, so the file need not be read again.
        let trust = trust_in(&self.entries.last_read(), work, target);
        self.with_countdown(work, target, &trust, |countdown| {
            let is_due = countdown.count_job(seconds) || trust.demands_comparison(work.size as u64);
            if is_due {
                countdown.restart(&trust, random_fraction());
            }
            is_due
        })
    }

    /// Notes a comparison that has matched, which makes later ones rarer. The `seconds` that it
    /// took put off the next one further, so that comparisons stay a small share of all time.
    pub fn note_match(&self, work: &SizedWork, target: &Target, seconds: f64) {
        let trust =
            self.change_trust(work, target, |trust| trust.note_match(work.size as u64, seconds));
        self.with_countdown(work, target, &trust, |countdown| countdown.charge(seconds));
    }

    /// Notes a result that has failed its check. Returns the reason if the work is now barred.
    pub fn note_mismatch(&self, work: &SizedWork, target: &Target) -> Option<Error> {
        let now = SystemTime::now();
        let trust = self.change_trust(work, target, |trust| trust.note_mismatch(now));
        if !trust.is_barred(now) {
            return None;
        }
        Some(reason_for_bar(&work.id, target).in_application(&self.application))
    }

    /// Notes that a job's program did not build. Several such jobs in a row bar the work.
    pub fn note_failed_build(&self, work: &SizedWork, target: &Target, error: &Error) {
        self.change_entry(work, target, |entry| {
            entry.unbuilt = Some(Unbuilt::after(entry.unbuilt.as_ref(), error));
        });
    }

    /// Notes that a job has succeeded on a device, and forgets the failed builds of its work there.
    /// If there were none, nothing is written.
    pub fn note_success(&self, work: &SizedWork, target: &Target) {
        // The job read the record when it looked for bars, so the file need not be read again.
        let entries = self.entries.last_read();
        if entries.get(&entry_id(work, target)).is_some_and(|entry| entry.unbuilt.is_some()) {
            self.change_entry(work, target, |entry| entry.unbuilt = None);
        }
    }

    /// Checks that a program may be built on this device, and fails if it is barred.
    ///
    /// Returns whether it has earlier faults on record. If so, the caller reports its next success,
    /// which clears them.
    pub fn admit_program(&self, program: Key, target: &Target) -> Result<bool> {
        let work = as_work(program);
        let trust = self.trust(&work, target);
        if trust.is_barred(SystemTime::now()) {
            return Err(reason_for_bar(&work.id, target).in_application(&self.application));
        }
        Ok(trust.faults.count > 0)
    }

    /// Counts a fault against a program that was in use. Several in a row bar it from the device.
    pub fn note_program_fault(&self, program: Key, target: &Target) {
        let now = SystemTime::now();
        self.change_trust(&as_work(program), target, |trust| trust.faults.add(now));
    }

    /// Forgets the faults that are held against a program on this device.
    pub fn note_program_success(&self, program: Key, target: &Target) {
        let id = entry_id(&as_work(program), target);
        self.entries.update(|entries| {
            entries.remove(&id);
        });
    }

    /// Lifts every bar, and forgets every comparison.
    pub fn forget(&self) {
        self.entries.update(BTreeMap::clear);
    }

    /// Runs `action` on the work's countdown for this device, which is started if there is none.
    fn with_countdown<T>(
        &self,
        work: &SizedWork,
        target: &Target,
        trust: &Trust,
        action: impl FnOnce(&mut Countdown) -> T,
    ) -> T {
        let mut countdowns = self.countdowns.lock();
        // This only bounds the memory. A lost countdown starts again, as in a new process.
        if countdowns.len() > MOST_ENTRIES {
            countdowns.clear();
        }
        let first = || Countdown::first(trust, random_fraction());
        let countdown = countdowns.entry(entry_id(work, target)).or_insert_with(first);
        action(countdown)
    }

    fn trust(&self, work: &SizedWork, target: &Target) -> Trust {
        trust_in(&self.entries.read(), work, target)
    }

    /// Saves a change of the trust, and returns the trust as it is afterwards.
    fn change_trust(
        &self,
        work: &SizedWork,
        target: &Target,
        change: impl Fn(&mut Trust),
    ) -> Trust {
        self.change_entry(work, target, |entry| change(&mut entry.trust));
        self.trust(work, target)
    }

    /// Applies `change` to the work's entry for this device, and saves the record. If there is no
    /// entry, or only one for another revision or driver, the change is made to a fresh one.
    fn change_entry(&self, work: &SizedWork, target: &Target, change: impl Fn(&mut Entry)) {
        self.entries.update(|entries| {
            let id = entry_id(work, target);
            let known = entries.remove(&id).filter(|entry| entry.is_for(work, target));
            let mut entry = known.unwrap_or_else(|| Entry::new(work, target));
            change(&mut entry);

            // A program's name comes from its key, which changes with the driver. So nothing would
            // ever replace the entries of programs for this device's earlier drivers. Drop them.
            entries.retain(|(other_work, device), other| {
                let is_program_here = other_work.owner == PROGRAM_OWNER && device == target.id();
                !is_program_here || other.driver == entry.driver
            });

            // If the record is full, drop the oldest entry to make room.
            if entries.len() >= MOST_ENTRIES {
                let oldest = entries.values().map(|entry| entry.made_at).min();
                entries.retain(|_, entry| Some(entry.made_at) != oldest);
            }
            entries.insert(id, entry);
        });
    }
}

impl Entry {
    fn new(work: &SizedWork, target: &Target) -> Self {
        Entry {
            revision: work.revision,
            driver: target.driver_key(),
            made_at: SystemTime::now(),
            trust: Trust::default(),
            unbuilt: None,
        }
    }

    fn is_barred(&self) -> bool {
        self.trust.is_barred(SystemTime::now())
            || self.unbuilt.as_ref().is_some_and(Unbuilt::is_barred)
    }

    /// Whether the entry was made for this revision of the work, and for this driver.
    fn is_for(&self, work: &SizedWork, target: &Target) -> bool {
        self.revision == work.revision && self.driver == target.driver_key()
    }
}

/// What `entries` say of a work on a device. Without an entry that still holds, nothing is known.
fn trust_in(entries: &BTreeMap<EntryId, Entry>, work: &SizedWork, target: &Target) -> Trust {
    match entries.get(&entry_id(work, target)) {
        Some(entry) if entry.is_for(work, target) => entry.trust.clone(),
        _ => Trust::default(),
    }
}

/// The made-up work under which a program's faults are recorded, so that programs and works can
/// share one record. It is named after the start of the program's hash.
fn as_work(program: Key) -> SizedWork {
    let name = format!("program {}", &program.to_hex()[..PROGRAM_NAME_DIGITS]);
    SizedWork { id: WorkId { owner: PROGRAM_OWNER.into(), name }, revision: 0, size: 0.0 }
}

fn entry_id(work: &SizedWork, target: &Target) -> EntryId {
    (work.id.clone(), target.id().clone())
}

/// The error that explains a bar: of a program for its faults, or of a work for its wrong results.
///
/// The cause may be the kernel or the check just as well as the driver, so the message blames none.
fn reason_for_bar(WorkId { owner, name }: &WorkId, target: &Target) -> Error {
    let device = target.name();
    if owner == PROGRAM_OWNER {
        let message = phrase!(
            "work.barred_for_faults",
            "{name} is barred from {device} after {count} faults in a row",
            name,
            device,
            count = FAILURES_TO_BAR
        );
        let advice = phrase!(
            "fix.program_retried",
            "It is tried again by itself, ever more rarely. Other programs keep the device."
        );
        // `Crashed` is one of the kinds for which `run` goes on to another device or to software.
        return Error::phrased(ErrorKind::Crashed, message)
            .advised([advice])
            .with_action(ActionKind::ForgetTimings);
    }

    let message = phrase!(
        "work.barred_for_results",
        "{name} is barred from {device}: two results did not pass their check",
        name,
        device
    );
    let advice = phrase!(
        "fix.work_elsewhere",
        "This work runs elsewhere until the driver or the work changes. Other work keeps the device."
    );
    Error::phrased(ErrorKind::WrongAnswer, message)
        .advised([advice])
        .with_action(ActionKind::ForgetTimings)
}

/// A random number from 0 to 1.
fn random_fraction() -> f64 {
    gpuhost_system::unique() as f64 / u64::MAX as f64
}
