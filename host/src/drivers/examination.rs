//! Runs a back end's `verify` in a worker, and makes findings of however that ends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::wire::EXCLUSIVE_STAGE;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, Result};
use gpuhost_worker::protocol::{Report, Task};

use super::{Findings, Subject, findings};
use crate::cache::Key;
use crate::text::clean;
use crate::workers::{Workers, out_of_turn};

/// Lists a driver's devices and checks those for which `skip` gives no reason.
///
/// The listing and each check have `patience` each. A device that crashes or hangs its worker fails
/// alone, and a fresh worker goes on with the rest; after a second hang, they are not waited for.
pub fn examine(
    workers: &Workers,
    subject: &Subject,
    patience: Duration,
    skip: impl Fn(&DeviceInfo) -> Option<Error>,
) -> Findings {
    let mut exam = Examination { subject, findings: Findings::default(), waiting: VecDeque::new() };
    // Before the driver runs, so that an update in the meantime is noticed next time.
    exam.findings.depend_on(subject.driver.watched_files.iter().cloned());
    let (mut listed, mut has_hung) = (false, false);
    loop {
        let mut in_check = false;
        let Err(failure) = exam.sitting(workers, patience, &skip, &mut listed, &mut in_check)
        else {
            break;
        };
        if !listed {
            exam.findings.failure = Some(failure);
        } else {
            let alone = in_check
                && match failure.kind() {
                    ErrorKind::Hung => !std::mem::replace(&mut has_hung, true),
                    kind => kind == ErrorKind::Crashed,
                };
            for index in exam.waiting.drain(..if alone { 1 } else { exam.waiting.len() }) {
                exam.findings.devices[index].failure = Some(failure.clone());
            }
        }
        if exam.waiting.is_empty() {
            break;
        }
    }
    exam.findings
}

struct Examination<'a> {
    subject: &'a Subject,
    findings: Findings,
    /// The devices still to check.
    waiting: VecDeque<usize>,
}

impl Examination<'_> {
    /// One worker's share. `listed` says whether any has listed the devices, and `in_check`
    /// whether this one is checking the first that waits.
    fn sitting(
        &mut self,
        workers: &Workers,
        patience: Duration,
        skip: &impl Fn(&DeviceInfo) -> Option<Error>,
        listed: &mut bool,
        in_check: &mut bool,
    ) -> Result<()> {
        let Subject { plugin, driver, .. } = self.subject;
        let worker = workers.start(
            &driver.name,
            &plugin.file,
            &driver.environment,
            Task::Verify(driver.clone()),
            |_| (),
        )?;
        let (mut doing, mut since) = ("starting".to_owned(), Instant::now());
        loop {
            let report = worker.receive_by(since, patience, &doing)?;
            let libraries = findings::libraries(worker.pid());
            self.findings.depend_on(libraries.iter().cloned());
            match report {
                Report::Stage(stage) => {
                    if let Some(&index) = self.waiting.front().filter(|_| stage == EXCLUSIVE_STAGE)
                    {
                        self.findings.devices[index].device.exclusive = true;
                    }
                    doing = clean(&stage, 80);
                    continue;
                }
                Report::Listed(devices) if !*in_check => {
                    if !std::mem::replace(listed, true) {
                        let stamps: Vec<_> =
                            libraries.iter().map(|path| self.findings.inputs[path]).collect();
                        self.findings.fingerprint = Key::of(&stamps);
                        self.take_listing(&devices, skip);
                    }
                    worker.send(&self.places_in(&devices)?, None)?;
                    *in_check = !self.waiting.is_empty();
                }
                Report::Checked(failure) if *in_check => {
                    self.waiting
                        .pop_front()
                        .into_iter()
                        .for_each(|index| self.findings.devices[index].failure = failure.clone());
                    *in_check = !self.waiting.is_empty();
                }
                Report::Finished(Some(failure)) => return Err(failure),
                Report::Finished(None) if self.waiting.is_empty() => return Ok(()),
                _ => return Err(out_of_turn()),
            }
            if *listed && self.waiting.is_empty() {
                return Ok(());
            }
            since = Instant::now();
        }
    }

    fn take_listing(
        &mut self,
        devices: &[DeviceInfo],
        skip: &impl Fn(&DeviceInfo) -> Option<Error>,
    ) {
        for (index, device) in devices.iter().enumerate() {
            let mut verdict = Verdict::default();
            (verdict.device, verdict.failure) = (device.clone(), skip(device));
            self.waiting.extend(verdict.failure.is_none().then_some(index));
            self.findings.devices.push(verdict);
        }
    }

    /// Where this worker lists the devices that wait, which need not be where the first did.
    fn places_in(&self, devices: &[DeviceInfo]) -> Result<Vec<usize>> {
        let place = |&index: &usize| {
            let wanted = &self.findings.devices[index].device;
            let same = (devices.get(index) == Some(wanted)).then_some(index);
            same.or_else(|| devices.iter().position(|device| device.is_same_as(wanted)))
        };
        let changed =
            || Error::new(ErrorKind::DriverError, "the driver lists different devices each time");
        self.waiting.iter().map(place).collect::<Option<_>>().ok_or_else(changed)
    }
}
