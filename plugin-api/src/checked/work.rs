//! The steps of a check that jobs and streams share, and the host's part in them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Checked;
use crate::{DeviceId, Error, ErrorKind, Request, Result, Services, phrase};

crate::interface! {
    name = "gpuhost.check_records", revision = 1;
    /// What the host knows of each named work's results on each device. Found by
    /// [`HostApi::lookup`](crate::wire::HostApi::lookup), from release 1.2 on. Any thread.
    pub trait CheckRecords {
        /// The devices that the work is barred from, and the reason if it would have gone to one.
        fn bars(&self, request: &Request) -> Result<(Vec<DeviceId>, Option<Error>)>;
        /// Notes how a job's try on a device ended.
        fn ran(&self, request: &Request, device: &DeviceId, failure: Option<Error>) -> Result<()>;
        /// Counts a job that took `seconds`, and returns whether it is to be compared.
        fn is_due(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<bool>;
        /// Notes a comparison that took `seconds` and found a match.
        fn matched(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<()>;
        /// Notes a result that failed its check. Returns the reason if that bars the work.
        fn mismatched(&self, request: &Request, device: &DeviceId) -> Result<Option<Error>>;
    }
}

impl Services {
    /// Has a request pass over the devices that its work is barred from. Returns the reason if it
    /// would have gone to one of them, which for a request for that device alone is an error.
    pub(crate) fn avoid_bars(&self, request: &mut Request) -> Result<Option<Error>> {
        let Some(records) = self.records_of(request) else { return Ok(None) };
        let (devices, reason) = records.bars(request)?;
        request.needs.except.extend(devices);
        match reason {
            Some(reason) if request.exact_device().is_some() => Err(reason),
            reason => Ok(reason),
        }
    }

    /// Tells the host how a job's try on a device ended, if its work has a name.
    pub(crate) fn note_try(&self, request: &Request, device: &DeviceId, failure: Option<&Error>) {
        if let Some(records) = self.records_of(request) {
            let _ = records.ran(request, device, failure.cloned());
        }
    }

    fn records_of(&self, request: &Request) -> Option<Arc<dyn CheckRecords>> {
        request.needs.work()?;
        self.check_records()
    }
}

/// How the check of one result came out.
pub(crate) enum Finding {
    Right(Checked),
    Wrong,
}

/// A named work that is checked.
pub(crate) struct CheckedWork {
    /// `None` in an older host, where every result is compared and nothing is remembered.
    records: Option<Arc<dyn CheckRecords>>,
    request: Request,
    name: String,
}

impl CheckedWork {
    pub fn new(host: &Services, request: &Request) -> Result<Self> {
        let Some(work) = request.needs.work() else {
            return Err(Error::invalid("checked work needs a name, under which it is remembered")
                .with_advice("Give it one with `Request::work`."));
        };
        let name = work.name.into();
        Ok(CheckedWork { records: host.check_records(), request: request.clone(), name })
    }

    /// Checks a result that took `time`, given how its test came out and a way to compare it.
    pub fn check(
        &self,
        device: &DeviceId,
        time: Duration,
        has_passed_test: Option<bool>,
        compare: Option<impl FnOnce() -> Result<bool>>,
    ) -> Result<Finding> {
        let so_far = match has_passed_test {
            Some(false) => return Ok(Finding::Wrong),
            Some(true) => Checked::Tested,
            None => Checked::No,
        };
        let Some(compare) = compare.filter(|_| self.is_due(device, time)) else {
            return Ok(Finding::Right(so_far));
        };
        let start = Instant::now();
        if !compare()? {
            return Ok(Finding::Wrong);
        }
        if let Some(records) = &self.records {
            let _ = records.matched(&self.request, device, start.elapsed().as_secs_f64());
        }
        Ok(Finding::Right(Checked::Compared))
    }

    /// Deals with a wrong result, and returns why the device is passed over.
    ///
    /// One mismatch may be chance. So unless it bars the work, the job is done once more.
    pub fn on_mismatch(
        &self,
        device: &DeviceId,
        check_again: impl FnOnce() -> Result<Finding>,
    ) -> Error {
        let note = || self.records.as_ref()?.mismatched(&self.request, device).ok()?;
        let mut bar = note();
        if bar.is_none() && matches!(check_again(), Ok(Finding::Wrong)) {
            bar = note();
        }
        let reason = bar.unwrap_or_else(|| {
            let message = phrase!(
                "work.wrong_result",
                "a result of {name} on {device} did not pass its check",
                device,
                name = self.name
            );
            Error::phrased(ErrorKind::WrongAnswer, message)
        });
        tracing::warn!(target: "gpuhost", "{reason}");
        reason
    }

    fn is_due(&self, device: &DeviceId, time: Duration) -> bool {
        let Some(records) = &self.records else { return true };
        records.is_due(&self.request, device, time.as_secs_f64()).unwrap_or(true)
    }
}
