//! What an application's work has shown of each device, and what is barred from one: checked work
//! whose results fail, work that never builds, and programs that keep ending in a fault.
//!
//! An entry holds only for the revision of the work, and the device and driver, that it was made for.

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

const FORMAT: &str = "bars 2";
/// Past this many entries the oldest goes, which only has its work compared again.
const MOST_ENTRIES: usize = 1024;

/// The owner of the work that a program counts as. No plugin has this id.
const PROGRAM_OWNER: &str = "";

type EntryId = (WorkId, DeviceId);

pub struct Bars {
    application: String,
    entries: SharedRecord<BTreeMap<EntryId, Entry>>,
    countdowns: Mutex<BTreeMap<EntryId, Countdown>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    revision: u64,
    driver: Key,
    made_at: SystemTime,
    trust: Trust,
    unbuilt: Option<Unbuilt>,
}

/// A work that is barred from a device.
pub struct Bar {
    pub work: WorkId,
    pub revision: u64,
    pub device: DeviceId,
    pub reason: Error,
    /// Whether it only saves the time of a build that would fail.
    pub is_for_its_build: bool,
}

impl Bars {
    pub fn new(cache: Cache, application: &str) -> Self {
        let entries = SharedRecord::new(cache, &format!("{FORMAT} {application}"));
        Bars { application: application.into(), entries, countdowns: Mutex::default() }
    }

    /// The devices from which a work was barred, whether or not their drivers have changed since.
    pub fn ever_barred(&self, work: &SizedWork) -> Vec<DeviceId> {
        let entries = self.entries.read();
        let own = entries.range((work.id.clone(), DeviceId::default())..);
        own.take_while(|((id, _), _)| *id == work.id)
            .filter(|(_, entry)| entry.is_barred() && entry.revision == work.revision)
            .map(|((_, device), _)| device.clone())
            .collect()
    }

    pub fn has_any_bar(&self) -> bool {
        self.entries.read().values().any(Entry::is_barred)
    }

    /// The bars that hold for the devices as they are listed.
    pub fn in_force(&self, listing: &Listing) -> Vec<Bar> {
        let mut bars = Vec::new();
        for ((work, device), entry) in self.entries.read().iter() {
            if entry.is_barred()
                && let Some(contexts) = listing.contexts.get(device)
                && contexts.target.driver_key() == entry.driver
            {
                let is_for_its_build = !entry.trust.is_barred(SystemTime::now());
                let reason = match &entry.unbuilt {
                    Some(unbuilt) if is_for_its_build => unbuilt.reason(&work.1),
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

    /// Counts a job that took `seconds`, and returns whether it is to be compared.
    pub fn is_due(&self, work: &SizedWork, target: &Target, seconds: f64) -> bool {
        // The job has read the record as it began, when it looked for bars.
        let trust = trust_in(&self.entries.last_read(), work, target);
        self.with_countdown(work, target, &trust, |countdown| {
            let is_due = countdown.count_job(seconds) || trust.demands_comparison(work.size as u64);
            if is_due {
                countdown.restart(&trust, random_fraction());
            }
            is_due
        })
    }

    pub fn note_match(&self, work: &SizedWork, target: &Target, seconds: f64) {
        let trust = self.change(work, target, |trust| trust.note_match(work.size as u64, seconds));
        self.with_countdown(work, target, &trust, |countdown| countdown.charge(seconds));
    }

    /// Returns the reason if the work is barred from now on.
    pub fn note_mismatch(&self, work: &SizedWork, target: &Target) -> Option<Error> {
        let now = SystemTime::now();
        let trust = self.change(work, target, |trust| trust.note_mismatch(now));
        trust
            .is_barred(now)
            .then(|| reason_for_bar(&work.id, target).in_application(&self.application))
    }

    pub fn note_failed_build(&self, work: &SizedWork, target: &Target, error: &Error) {
        self.change_entry(work, target, |entry| {
            entry.unbuilt = Some(Unbuilt::after(entry.unbuilt.as_ref(), error));
        });
    }

    /// Notes a job that a device has done, which ends a row of failed builds.
    pub fn note_success(&self, work: &SizedWork, target: &Target) {
        // The job has read the record as it began, when it looked for bars.
        let entries = self.entries.last_read();
        if entries.get(&entry_id(work, target)).is_some_and(|entry| entry.unbuilt.is_some()) {
            self.change_entry(work, target, |entry| entry.unbuilt = None);
        }
    }

    /// Fails if a program is barred, and otherwise returns whether faults are held against it.
    pub fn admit_program(&self, program: Key, target: &Target) -> Result<bool> {
        let work = as_work(program);
        let trust = self.trust(&work, target);
        if trust.is_barred(SystemTime::now()) {
            return Err(reason_for_bar(&work.id, target).in_application(&self.application));
        }
        Ok(trust.faults.count > 0)
    }

    pub fn note_program_fault(&self, program: Key, target: &Target) {
        let now = SystemTime::now();
        self.change(&as_work(program), target, |trust| trust.faults.add(now));
    }

    pub fn note_program_success(&self, program: Key, target: &Target) {
        let id = entry_id(&as_work(program), target);
        self.entries.update(|entries| entries.retain(|other, _| *other != id));
    }

    pub fn forget(&self) {
        self.entries.update(BTreeMap::clear);
    }

    fn with_countdown<T>(
        &self,
        work: &SizedWork,
        target: &Target,
        trust: &Trust,
        action: impl FnOnce(&mut Countdown) -> T,
    ) -> T {
        let mut countdowns = self.countdowns.lock();
        if countdowns.len() > MOST_ENTRIES {
            countdowns.clear();
        }
        let first = || Countdown::first(trust, random_fraction());
        action(countdowns.entry(entry_id(work, target)).or_insert_with(first))
    }

    fn trust(&self, work: &SizedWork, target: &Target) -> Trust {
        trust_in(&self.entries.read(), work, target)
    }

    fn change(&self, work: &SizedWork, target: &Target, change: impl Fn(&mut Trust)) -> Trust {
        self.change_entry(work, target, |entry| change(&mut entry.trust));
        self.trust(work, target)
    }

    fn change_entry(&self, work: &SizedWork, target: &Target, change: impl Fn(&mut Entry)) {
        self.entries.update(|entries| {
            let id = entry_id(work, target);
            let known = entries.remove(&id).filter(|entry| entry.is_for(work, target));
            let mut entry = known.unwrap_or_else(|| Entry::new(work, target));
            change(&mut entry);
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
        self.trust.is_barred(SystemTime::now()) || self.unbuilt.as_ref().is_some_and(Unbuilt::bars)
    }

    fn is_for(&self, work: &SizedWork, target: &Target) -> bool {
        self.revision == work.revision && self.driver == target.driver_key()
    }
}

fn trust_in(entries: &BTreeMap<EntryId, Entry>, work: &SizedWork, target: &Target) -> Trust {
    let entry = entries.get(&entry_id(work, target)).filter(|it| it.is_for(work, target));
    entry.map(|entry| entry.trust.clone()).unwrap_or_default()
}

fn as_work(program: Key) -> SizedWork {
    let id = (PROGRAM_OWNER.into(), format!("program {}", &program.to_hex()[..12]));
    SizedWork { id, revision: 0, size: 0.0 }
}

fn entry_id(work: &SizedWork, target: &Target) -> EntryId {
    (work.id.clone(), target.id().clone())
}

/// It blames nobody, since the kernel or the check may be at fault as well as the driver.
fn reason_for_bar((owner, name): &WorkId, target: &Target) -> Error {
    let device = target.name();
    if owner == PROGRAM_OWNER {
        let message = phrase!(
            "work.barred_for_faults",
            "{name} is barred from {device} after {count} faults in a row",
            name,
            device,
            count = FAILURES_TO_BAR
        );
        // `Crashed` is a kind for which `run` goes on elsewhere.
        return Error::phrased(ErrorKind::Crashed, message)
            .advised([phrase!(
                "fix.program_retried",
                "It is tried again by itself, ever more rarely. Other programs keep the device."
            )])
            .with_action(ActionKind::ForgetTimings);
    }
    let message = phrase!(
        "work.barred_for_results",
        "{name} is barred from {device}: two results did not pass their check",
        name,
        device
    );
    Error::phrased(ErrorKind::WrongAnswer, message)
        .advised([phrase!("fix.work_elsewhere", "This work runs elsewhere until the driver or the work changes. Other work keeps the device.")],
        )
        .with_action(ActionKind::ForgetTimings)
}

fn random_fraction() -> f64 {
    gpuhost_system::unique() as f64 / u64::MAX as f64
}
