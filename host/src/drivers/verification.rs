//! Runs a back end's `verify` in a worker, and makes a verdict of however that ends.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use gpuhost_plugin_api::backend::{Findings, Verdict};
use gpuhost_plugin_api::wire::EXCLUSIVE_STAGE;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, Result};
use gpuhost_system::{Deadline, process};
use gpuhost_worker::protocol::{Report, Task};

use super::{DriverVerdict, NamedDriver, files};
use crate::cache::Key;
use crate::text::clean;
use crate::workers::{Workers, unexpected_report};

/// Lists a driver's devices and checks those for which `skip` gives no reason.
///
/// The listing and each check have `timeout` each. A device that crashes or hangs its worker fails
/// alone, and a fresh worker goes on with the rest; after a second hang, they are not waited for.
pub fn verify(
    workers: &Workers,
    named: &NamedDriver,
    timeout: Duration,
    skip: impl Fn(&DeviceInfo) -> Option<Error>,
) -> DriverVerdict {
    let mut verification = Verification {
        named,
        verdict: DriverVerdict::default(),
        waiting: VecDeque::new(),
        survives_a_crash: false,
    };
    // Before the driver runs, so that an update in the meantime is noticed next time.
    verification.verdict.depend_on(named.driver.watched_files.iter().cloned());
    let (mut listed, mut has_hung) = (false, false);
    loop {
        let mut in_check = false;
        let Err(failure) =
            verification.run_worker(workers, timeout, &skip, &mut listed, &mut in_check)
        else {
            break;
        };
        let survives_a_crash = std::mem::take(&mut verification.survives_a_crash);
        if !listed {
            verification.verdict.failure = Some(failure);
        } else if survives_a_crash && failure.kind() == ErrorKind::Crashed {
            verification.waiting.pop_front();
        } else {
            let alone = in_check
                && match failure.kind() {
                    ErrorKind::Hung => !std::mem::replace(&mut has_hung, true),
                    kind => kind == ErrorKind::Crashed,
                };
            for index in
                verification.waiting.drain(..if alone { 1 } else { verification.waiting.len() })
            {
                verification.verdict.devices[index].failure = Some(failure.clone());
            }
        }
        if verification.waiting.is_empty() {
            break;
        }
    }
    verification.verdict
}

struct Verification<'a> {
    named: &'a NamedDriver,
    verdict: DriverVerdict,
    /// The devices still to check.
    waiting: VecDeque<usize>,
    /// Whether the first of them has been reported to pass, should the driver crash now.
    survives_a_crash: bool,
}

impl Verification<'_> {
    /// One worker's share. `listed` says whether any has listed the devices, and `in_check`
    /// whether this one is checking the first that waits.
    fn run_worker(
        &mut self,
        workers: &Workers,
        timeout: Duration,
        skip: &impl Fn(&DeviceInfo) -> Option<Error>,
        listed: &mut bool,
        in_check: &mut bool,
    ) -> Result<()> {
        let NamedDriver { plugin, driver, .. } = self.named;
        let worker = workers.start(
            &driver.name,
            &plugin.file,
            &driver.environment,
            Task::Verify(driver.clone()),
            |_| (),
        )?;
        let (mut doing, mut deadline) = ("starting".to_owned(), Deadline::after(timeout));
        loop {
            let report = worker.receive(&mut deadline, &doing)?;
            let libraries = process::libraries(worker.pid());
            let libraries: BTreeSet<_> = libraries.into_iter().map(files::lasting_name).collect();
            self.verdict.depend_on(libraries.iter().cloned());
            match report {
                Report::Stage(stage) => {
                    match (self.waiting.front(), Findings::in_stage(&stage)) {
                        (Some(&index), Some(findings)) => {
                            self.survives_a_crash = findings.survives_a_crash;
                            self.verdict.take_findings(index, findings);
                        }
                        (Some(&index), None) if stage == EXCLUSIVE_STAGE => {
                            self.verdict.devices[index].device.exclusive = true;
                        }
                        _ => doing = clean(&stage, 80),
                    }
                    continue;
                }
                Report::Listed(devices) if !*in_check => {
                    if !std::mem::replace(listed, true) {
                        let states: Vec<_> =
                            libraries.iter().map(|path| self.verdict.inputs[path]).collect();
                        self.verdict.fingerprint = Key::of(&states);
                        self.verdict.libraries = libraries.into_iter().zip(states).collect();
                        self.take_listing(&devices, skip);
                    }
                    worker.send(&self.places_in(&devices)?, None)?;
                    *in_check = !self.waiting.is_empty();
                }
                Report::Checked(failure) if *in_check => {
                    self.survives_a_crash = false;
                    self.waiting
                        .pop_front()
                        .into_iter()
                        .for_each(|index| self.verdict.devices[index].failure = failure.clone());
                    *in_check = !self.waiting.is_empty();
                }
                Report::Finished(Some(failure)) => return Err(failure),
                Report::Finished(None) if self.waiting.is_empty() => return Ok(()),
                _ => return Err(unexpected_report()),
            }
            if *listed && self.waiting.is_empty() {
                return Ok(());
            }
            deadline = Deadline::after(timeout);
        }
    }

    fn take_listing(
        &mut self,
        devices: &[DeviceInfo],
        skip: &impl Fn(&DeviceInfo) -> Option<Error>,
    ) {
        for (index, device) in devices.iter().enumerate() {
            let mut listed = Verdict::default();
            (listed.device, listed.failure) = (device.clone(), skip(device));
            self.waiting.extend(listed.failure.is_none().then_some(index));
            self.verdict.devices.push(listed);
        }
    }

    /// Where this worker lists the devices that wait, which need not be where the first did.
    fn places_in(&self, devices: &[DeviceInfo]) -> Result<Vec<usize>> {
        let place = |&index: &usize| {
            let wanted = &self.verdict.devices[index].device;
            let same = (devices.get(index) == Some(wanted)).then_some(index);
            same.or_else(|| devices.iter().position(|device| device.is_same_as(wanted)))
        };
        let changed =
            || Error::new(ErrorKind::DriverError, "the driver lists different devices each time");
        self.waiting.iter().map(place).collect::<Option<_>>().ok_or_else(changed)
    }
}
