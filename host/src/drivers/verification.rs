//! Runs a back end's `verify` in a worker, and makes a verdict of however that ends.
//!
//! A device that crashes or hangs its worker fails alone: fresh workers check the others.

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

/// Once a check has been silent for this part of its timeout, the other devices are checked beside it.
/// Several cards that hang then cost little more than one.
const PATIENCE: f64 = 1.0 / 3.0;
/// In how many workers at most.
const MOST_HELPERS: usize = 8;

/// Lists a driver's devices and checks those for which `skip` gives no reason.
///
/// The listing and each check have `timeout` each.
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
    // Before the driver runs, so that an update in the meantime is noticed next time.
    verification.verdict.depend_on(named.driver.watched_files.iter().cloned());
    verification.finish()
}

#[derive(Clone)]
struct Verification<'a> {
    workers: &'a Workers,
    named: &'a NamedDriver,
    timeout: Duration,
    skip: &'a (dyn Fn(&DeviceInfo) -> Option<Error> + Sync),
    /// Whether it checks some of the devices beside a slow check.
    is_helper: bool,
    verdict: DriverVerdict,
    /// Whether any worker has listed the devices.
    is_listed: bool,
    /// The devices still to check, by their places in the verdict.
    waiting: VecDeque<usize>,
    check: CheckState,
}

/// How far the current worker has got with the first device that waits.
#[derive(Clone, Copy, PartialEq)]
enum CheckState {
    NotBegun,
    Running,
    /// The device passes even if the driver crashes now, in something that it can do without.
    SurvivesACrash,
}

impl Verification<'_> {
    /// Runs workers until every device has its verdict.
    fn finish(mut self) -> DriverVerdict {
        let mut hangs = 0;
        while let Err(failure) = self.run_worker() {
            if !self.is_listed {
                self.verdict.failure = Some(failure);
                break;
            }
            hangs += u32::from(failure.kind() == ErrorKind::Hung);
            match (self.check, failure.kind()) {
                (CheckState::SurvivesACrash, ErrorKind::Crashed) => self.end_check(None),
                (CheckState::Running, ErrorKind::Crashed) => self.end_check(Some(failure)),
                (CheckState::Running | CheckState::SurvivesACrash, ErrorKind::Hung)
                    if hangs == 1 =>
                {
                    self.end_check(Some(failure));
                }
                // The driver is at fault, or too much time has gone.
                _ => {
                    while !self.waiting.is_empty() {
                        self.end_check(Some(failure.clone()));
                    }
                }
            }
            if self.waiting.is_empty() {
                break;
            }
        }
        self.verdict
    }

    /// One worker's share. It returns once no device waits, or with how the worker failed.
    fn run_worker(&mut self) -> Result<()> {
        self.check = CheckState::NotBegun;
        let NamedDriver { plugin, driver, .. } = self.named;
        let task = Task::Verify(driver.clone());
        let worker =
            self.workers.start(&driver.name, &plugin.file, &driver.environment, task, |_| ())?;
        let mut doing = "starting".to_owned();
        let mut deadline = Deadline::after(self.timeout);
        loop {
            let report = self.receive(&worker, &mut deadline, &doing)?;
            let libraries = process::libraries(worker.pid());
            let libraries: BTreeSet<_> = libraries.into_iter().map(files::lasting_name).collect();
            self.verdict.depend_on(libraries.iter().cloned());
            let is_checking = self.check != CheckState::NotBegun;
            match report {
                Report::Stage(stage) => {
                    if !self.take_news_of_check(&stage) {
                        doing = clean(&stage, 80);
                    }
                    continue;
                }
                Report::Listed(devices) if !is_checking => {
                    if !self.is_listed {
                        self.take_listing(&devices, libraries);
                    }
                    worker.send(&self.places_in(&devices)?, None)?;
                }
                Report::Checked(failure) if is_checking => self.end_check(failure),
                Report::Finished(Some(failure)) => return Err(failure),
                Report::Finished(None) if self.waiting.is_empty() => return Ok(()),
                _ => return Err(unexpected_report()),
            }
            if self.waiting.is_empty() {
                return Ok(());
            }
            self.check = CheckState::Running;
            deadline = Deadline::after(self.timeout);
        }
    }

    /// The worker's next report. If that is slow to come, helpers check the other devices.
    fn receive(&mut self, worker: &Worker, deadline: &mut Deadline, doing: &str) -> Result<Report> {
        if self.is_helper || self.check == CheckState::NotBegun || self.waiting.len() < 2 {
            return worker.receive(deadline, doing);
        }
        let patience = self.timeout.min(Duration::from_secs(3600)).mul_f64(PATIENCE);
        worker.receive_with(deadline, doing, patience, || self.check_others_side_by_side())
    }

    /// Checks every device that waits but the first.
    fn check_others_side_by_side(&mut self) {
        let others = Vec::from(self.waiting.split_off(1));
        let share = others.len().div_ceil(MOST_HELPERS).max(1);
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            for devices in others.chunks(share) {
                let waiting = devices.iter().copied().collect();
                let helper = Verification { is_helper: true, waiting, ..self.clone() };
                helpers.push((
                    devices,
                    std::thread::Builder::new().spawn_scoped(scope, || helper.finish()),
                ));
            }
            for (devices, thread) in helpers {
                match thread.map(|thread| thread.join()) {
                    Ok(Ok(verdict)) => self.verdict.adopt(verdict, devices),
                    _ => self.waiting.extend(devices),
                }
            }
        });
    }

    /// Returns whether the stage was such news, and not words for a message.
    fn take_news_of_check(&mut self, stage: &str) -> bool {
        let Some(&index) = self.waiting.front() else { return false };
        if let Some(findings) = Findings::in_stage(stage) {
            self.check = if findings.survives_a_crash {
                CheckState::SurvivesACrash
            } else {
                CheckState::Running
            };
            self.verdict.take_findings(index, findings);
        } else if stage == EXCLUSIVE_STAGE {
            self.verdict.devices[index].device.exclusive = true;
        } else {
            return false;
        }
        true
    }

    fn end_check(&mut self, failure: Option<Error>) {
        if let Some(index) = self.waiting.pop_front() {
            self.verdict.devices[index].failure = failure;
        }
    }

    /// `libraries` are those that the driver has loaded by now.
    fn take_listing(&mut self, devices: &[DeviceInfo], libraries: BTreeSet<PathBuf>) {
        self.is_listed = true;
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

    /// Where this worker lists the devices that wait, which need not be where the first did.
    fn places_in(&self, devices: &[DeviceInfo]) -> Result<Vec<usize>> {
        let place = |&index: &usize| {
            let wanted = &self.verdict.devices[index].device;
            if devices.get(index) == Some(wanted) {
                return Some(index);
            }
            devices.iter().position(|device| device.is_same_as(wanted))
        };
        let changed =
            || Error::new(ErrorKind::DriverError, "the driver lists different devices each time");
        self.waiting.iter().map(place).collect::<Option<_>>().ok_or_else(changed)
    }
}
