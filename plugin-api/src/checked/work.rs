//! The steps of a check that jobs and streams share, and the host's part in them.
//!
//! A check is a cheap *test* of a device's result, a *comparison* with software's result, or both.
//! A *mismatch* is a result that fails either. The host keeps *records* under the name of the
//! [work](Request::work). From those it decides when a comparison is due, and when to bar the work
//! from a device.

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
        /// Notes how a job's attempt on a device ended.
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
    /// Makes `request` rule out the devices that its work is barred from.
    ///
    /// If the request would have gone to one of them, this returns the reason for the bar. If the
    /// request allows only that device, the reason is returned as an error.
    pub(crate) fn avoid_bars(&self, request: &mut Request) -> Result<Option<Error>> {
        let Some(records) = self.records_if_named(request) else { return Ok(None) };
        let (devices, reason) = records.bars(request)?;
        request.needs.except.extend(devices);
        match reason {
            Some(reason) if request.exact_device().is_some() => Err(reason),
            reason => Ok(reason),
        }
    }

    /// Tells the host how a job's attempt on a device ended, if its work has a name. The host
    /// counts the work's failed builds on that device, and a success resets the count.
    pub(crate) fn record_attempt(
        &self,
        request: &Request,
        device: &DeviceId,
        failure: Option<&Error>,
    ) {
        if let Some(records) = self.records_if_named(request) {
            let _ = records.ran(request, device, failure.cloned());
        }
    }

    /// The host's records, if it keeps any and the request names its work.
    fn records_if_named(&self, request: &Request) -> Option<Arc<dyn CheckRecords>> {
        match request.needs.work() {
            Some(_) => self.check_records(),
            None => None,
        }
    }
}

/// How the check of one result came out.
pub(crate) enum Finding {
    /// Nothing wrong was found. The value says how far it was checked, which may be not at all.
    Right(Checked),
    /// The result failed its test, or did not match software's.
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
    /// Prepares to check the work that `request` names. Fails if it names none.
    pub fn new(host: &Services, request: &Request) -> Result<Self> {
        let Some(work) = request.needs.work() else {
            return Err(Error::invalid("checked work needs a name, under which it is remembered")
                .with_advice("Give it one with `Request::work`."));
        };
        let name = work.name.into();
        Ok(CheckedWork { records: host.check_records(), request: request.clone(), name })
    }

    /// Checks a result that took `time` on `device`.
    ///
    /// The caller has run the test already, and `has_passed_test` is `None` if there is no test.
    /// `compare` is `None` if there is no comparison. Otherwise it returns whether the result
    /// matches software's. That runs the software version, so it is called only when it is due.
    pub fn check(
        &self,
        device: &DeviceId,
        time: Duration,
        has_passed_test: Option<bool>,
        compare: Option<impl FnOnce() -> Result<bool>>,
    ) -> Result<Finding> {
        let without_comparison = match has_passed_test {
            Some(false) => return Ok(Finding::Wrong),
            Some(true) => Finding::Right(Checked::Tested),
            None => Finding::Right(Checked::No),
        };
        let Some(compare) = compare else {
            return Ok(without_comparison);
        };
        if !self.is_comparison_due(device, time) {
            return Ok(without_comparison);
        }

        let start = Instant::now();
        if !compare()? {
            return Ok(Finding::Wrong);
        }
        // The host spaces out later comparisons by what this one has cost. It hears of a wrong
        // result from `handle_mismatch` instead.
        if let Some(records) = &self.records {
            let _ = records.matched(&self.request, device, start.elapsed().as_secs_f64());
        }
        Ok(Finding::Right(Checked::Compared))
    }

    /// Reports a wrong result to the host, and returns why the device is passed over.
    ///
    /// One mismatch may be chance. So unless this one already bars the work, `check_again` does the
    /// job once more on the same device, and a second mismatch is reported too.
    pub fn handle_mismatch(
        &self,
        device: &DeviceId,
        check_again: impl FnOnce() -> Result<Finding>,
    ) -> Error {
        let mut bar = self.record_mismatch(device);
        if bar.is_none() && matches!(check_again(), Ok(Finding::Wrong)) {
            bar = self.record_mismatch(device);
        }

        let reason = bar.unwrap_or_else(|| self.wrong_result_error(device));
        tracing::warn!(target: "gpuhost", "{reason}");
        reason
    }

    /// Tells the host of a mismatch. Returns the reason if the host now bars the work.
    fn record_mismatch(&self, device: &DeviceId) -> Option<Error> {
        let records = self.records.as_ref()?;
        records.mismatched(&self.request, device).ok().flatten()
    }

    /// The reason for leaving a device whose result was wrong, when the work is not barred from it.
    fn wrong_result_error(&self, device: &DeviceId) -> Error {
        let message = phrase!(
            "work.wrong_result",
            "a result of {name} on {device} did not pass its check",
            device,
            name = self.name
        );
        Error::phrased(ErrorKind::WrongAnswer, message)
    }

    /// Counts a job that took `time`, and returns whether to compare it. If the host cannot say,
    /// the job is compared.
    fn is_comparison_due(&self, device: &DeviceId, time: Duration) -> bool {
        let Some(records) = &self.records else { return true };
        records.is_due(&self.request, device, time.as_secs_f64()).unwrap_or(true)
    }
}
