//! Runs a back end's `verify` in a worker, and makes a verdict of however that ends.
//!
//! A device that crashes or hangs its worker fails alone: fresh workers check the others.
//!
//! The worker first *lists* the driver's devices, and then *checks* them one by one. Along the way
//! it sends *stages*: texts that say what it is doing, or what it has found.
//!
//! If one check is slow, *helpers* check the remaining devices meanwhile. Each helper is a copy of
//! the verification, with a thread and a worker of its own.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Findings, Verdict};
use gpuhost_plugin_api::wire::EXCLUSIVE_STAGE;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, Result};
use gpuhost_system::{Deadline, process};
use gpuhost_worker::protocol::{Report, Task};

use super::{DriverVerdict, NamedDriver, files};
use crate::cache::Key;
use crate::text::clean;
use crate::workers::{Worker, Workers, unexpected_report};

/// Once a check has been silent for this part of its timeout, helpers check the other devices
/// beside it. Several cards that hang then cost little more time than one.
const PATIENCE: f64 = 1.0 / 3.0;
/// The patience is worked out from at most this timeout, since the timeout may be "never".
const LONGEST_COUNTED_TIMEOUT: Duration = Duration::from_secs(3600);
/// The most helpers that run at once. Each has a thread and a worker.
const MOST_HELPERS: usize = 8;
/// The most characters that are shown of a stage's name.
const STAGE_LIMIT: usize = 80;

/// Verifies a driver: lists its devices, and checks each one. If `skip` returns an error for a
/// device, that device is not checked, and gets the error as its failure.
///
/// `timeout` applies to the listing, and anew to each check.
pub fn verify(
    workers: &Workers,
    named: &NamedDriver,
    timeout: Duration,
    skip: impl Fn(&DeviceInfo) -> Option<Error> + Sync,
) -> DriverVerdict {
    let mut verification = Verification {
        workers,
        named,
        timeout,
        skip: &skip,
        is_helper: false,
        verdict: DriverVerdict::default(),
        is_listed: false,
        waiting: VecDeque::new(),
        check: CheckState::NotBegun,
    };
    // Note the files before the driver runs, so that an update in the meantime is noticed later.
    verification.verdict.depend_on(named.driver.watched_files.iter().cloned());
    verification.finish()
}

/// The verification of one driver, which may take several workers in turn.
#[derive(Clone)]
struct Verification<'a> {
    workers: &'a Workers,
    named: &'a NamedDriver,
    timeout: Duration,
    /// Gives the reason why a device is not to be checked, if there is one.
    skip: &'a (dyn Fn(&DeviceInfo) -> Option<Error> + Sync),
    /// Whether it checks some of the devices beside a slow check.
    is_helper: bool,
    verdict: DriverVerdict,
    /// Whether any worker has listed the devices.
    is_listed: bool,
    /// The devices still to check, by their indices in the verdict. The first is checked next.
    waiting: VecDeque<usize>,
    check: CheckState,
}

/// How far the current worker has got with the first device that waits.
#[derive(Clone, Copy, PartialEq)]
enum CheckState {
    NotBegun,
    Running,
    /// Only optional features are left to check. The device passes even if the driver crashes now.
    SurvivesACrash,
}

impl Verification<'_> {
    /// Runs a worker, and a fresh one after each that fails, until every device has its result. If
    /// the first worker fails before it has listed the devices, the driver as a whole has failed.
    fn finish(mut self) -> DriverVerdict {
        let mut hangs = 0;
        while let Err(failure) = self.run_worker() {
            if !self.is_listed {
                self.verdict.failure = Some(failure);
                break;
            }
            if failure.kind() == ErrorKind::Hung {
                hangs += 1;
            }
            self.blame_devices(failure, hangs);
            if self.waiting.is_empty() {
                break;
            }
        }
        self.verdict
    }

    /// Decides which devices a worker's failure counts against, and ends their checks.
    ///
    /// A crash or the first hang counts only against the device that was being checked. Anything
    /// else counts against all that wait. `hangs` counts the workers that have hung, including this
    /// one.
    fn blame_devices(&mut self, failure: Error, hangs: u32) {
        match (self.check, failure.kind()) {
            // The crash came in an optional part of the check, so the device passes.
            (CheckState::SurvivesACrash, ErrorKind::Crashed) => self.end_check(None),
            (CheckState::Running, ErrorKind::Crashed) => self.end_check(Some(failure)),
            (CheckState::Running | CheckState::SurvivesACrash, ErrorKind::Hung) if hangs == 1 => {
                self.end_check(Some(failure));
            }
            // Either the driver as a whole is to blame, or hangs have cost too much time already.
            _ => {
                while !self.waiting.is_empty() {
                    self.end_check(Some(failure.clone()));
                }
            }
        }
    }

    /// Starts a worker, and takes its reports until no device waits or the worker fails.
    ///
    /// The worker lists the devices, is told which of them to check, and reports on each in turn.
    fn run_worker(&mut self) -> Result<()> {
        self.check = CheckState::NotBegun;
        let NamedDriver { plugin, driver, .. } = self.named;
        let task = Task::Verify(driver.clone());
        let worker =
            self.workers.start(&driver.name, &plugin.file, &driver.environment, task, |_| ())?;

        // What the worker is doing, for the message if it crashes or hangs.
        let mut doing = "starting".to_owned();
        let mut deadline = Deadline::after(self.timeout);
        loop {
            let report = self.receive(&worker, &mut deadline, &doing)?;
            // The driver may load more libraries at any step, and the verdict depends on them all.
            let libraries = loaded_libraries(&worker);
            self.verdict.depend_on(libraries.iter().cloned());

            let is_checking = self.check != CheckState::NotBegun;
            match report {
                Report::Stage(stage) => {
                    let was_findings = self.take_findings_in_stage(&stage);
                    if !was_findings {
                        doing = clean(&stage, STAGE_LIMIT);
                    }
                    // Only a listing or a finished check renews the deadline.
                    continue;
                }
                Report::Listed(devices) if !is_checking => {
                    if !self.is_listed {
                        self.take_listing(&devices, libraries);
                    }
                    // Tell the worker which devices to check.
                    worker.send(&self.waiting_indices_in(&devices)?, None, &doing)?;
                }
                Report::Checked(failure) if is_checking => self.end_check(failure),
                Report::Finished(Some(failure)) => return Err(failure),
                Report::Finished(None) if self.waiting.is_empty() => return Ok(()),
                _ => return Err(unexpected_report()),
            }
            if self.waiting.is_empty() {
                return Ok(());
            }

            // The worker goes on to the next device, which gets a full timeout.
            self.check = CheckState::Running;
            deadline = Deadline::after(self.timeout);
        }
    }

    /// Waits for the worker's next report. If a check is slow to report, helpers check the other
    /// devices meanwhile, so that several cards that hang cost little more time than one. A helper
    /// starts no helpers of its own.
    fn receive(&mut self, worker: &Worker, deadline: &mut Deadline, doing: &str) -> Result<Report> {
        let has_others_waiting = self.waiting.len() > 1;
        if self.is_helper || self.check == CheckState::NotBegun || !has_others_waiting {
            return worker.receive(deadline, doing);
        }
        let patience = self.timeout.min(LONGEST_COUNTED_TIMEOUT).mul_f64(PATIENCE);
        worker.receive_with(deadline, doing, patience, || self.check_others_side_by_side())
    }

    /// Has helpers check the devices that wait, and takes their results into the verdict. The first
    /// device is left out, because this verification's own worker is still checking it.
    fn check_others_side_by_side(&mut self) {
        let others = Vec::from(self.waiting.split_off(1));
        let devices_per_helper = others.len().div_ceil(MOST_HELPERS).max(1);
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            for indices in others.chunks(devices_per_helper) {
                let waiting = indices.iter().copied().collect();
                let helper = Verification { is_helper: true, waiting, ..self.clone() };
                let spawned = std::thread::Builder::new().spawn_scoped(scope, || helper.finish());
                helpers.push((indices, spawned));
            }

            for (indices, spawned) in helpers {
                if let Ok(thread) = spawned
                    && let Ok(verdict) = thread.join()
                {
                    self.verdict.adopt(verdict, indices);
                } else {
                    // The helper did not start, or it panicked. Its devices wait again.
                    self.waiting.extend(indices);
                }
            }
        });
    }

    /// If a stage holds findings about the device that is being checked, takes them into the
    /// verdict and returns true. Returns false for an ordinary stage, which only says what the
    /// worker is doing.
    ///
    /// Findings travel as stages because the interface for reports is frozen.
    fn take_findings_in_stage(&mut self, stage: &str) -> bool {
        let Some(&index) = self.waiting.front() else { return false };
        if let Some(findings) = Findings::in_stage(stage) {
            self.check = if findings.survives_a_crash {
                CheckState::SurvivesACrash
            } else {
                CheckState::Running
            };
            self.verdict.take_findings(index, findings);
            return true;
        }
        // This stage says that the device admits only one context at a time.
        if stage == EXCLUSIVE_STAGE {
            self.verdict.devices[index].device.exclusive = true;
            return true;
        }
        false
    }

    /// Gives the first device that waits its result: a failure, or `None` if it has passed.
    fn end_check(&mut self, failure: Option<Error>) {
        if let Some(index) = self.waiting.pop_front() {
            self.verdict.devices[index].failure = failure;
        }
    }

    /// Puts the devices that the first worker has listed into the verdict, and queues those that
    /// are to be checked.
    ///
    /// `libraries` are those that the driver has loaded by now. A hash of their states becomes the
    /// verdict's fingerprint, which tells one build of the driver from another.
    fn take_listing(&mut self, devices: &[DeviceInfo], libraries: BTreeSet<PathBuf>) {
        debug_assert!(self.verdict.devices.is_empty());
        self.is_listed = true;

        // `run_worker` has just added these libraries to the inputs.
        let states: Vec<_> = libraries.iter().map(|path| self.verdict.inputs[path]).collect();
        self.verdict.fingerprint = Key::of(&states);
        self.verdict.libraries = libraries.into_iter().zip(states).collect();

        for (index, device) in devices.iter().enumerate() {
            let mut listed = Verdict::default();
            listed.device = device.clone();
            listed.failure = (self.skip)(device);
            if listed.failure.is_none() {
                self.waiting.push_back(index);
            }
            self.verdict.devices.push(listed);
        }
    }

    /// The index in a worker's `listing` of each device that waits. A later worker may list the
    /// devices in another order than the first did.
    fn waiting_indices_in(&self, listing: &[DeviceInfo]) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        for &index in &self.waiting {
            let wanted = &self.verdict.devices[index].device;
            // Two cards of one model can look alike, and a search would find the first for both. So
            // the index that the device had before is tried first.
            if listing.get(index) == Some(wanted) {
                indices.push(index);
            } else if let Some(moved) = listing.iter().position(|device| device.is_same_as(wanted))
            {
                indices.push(moved);
            } else {
                let message = "the driver lists different devices each time";
                return Err(Error::new(ErrorKind::DriverError, message));
            }
        }
        Ok(indices)
    }
}

/// The libraries that a worker has loaded. Each has its [lasting name](files::lasting_name), which
/// stays the same if the application is mounted elsewhere at its next start.
fn loaded_libraries(worker: &Worker) -> BTreeSet<PathBuf> {
    process::libraries(worker.pid()).into_iter().map(files::lasting_name).collect()
}
