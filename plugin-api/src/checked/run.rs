//! Running one checked job.

use std::time::{Duration, Instant};

use super::{Checked, CheckedWork, Checker, Finding};
use crate::task::{Receipts, sign};
use crate::{DeviceId, Done, Error, Lease, Request, Result, Services, Task};

impl Services {
    /// As [`Services::try_run`], and checks a device's result before returning it.
    ///
    /// The request must [name its work](Request::work). A comparison runs `in_software` too: for
    /// the first job on a device, the first of each much larger size, and then ever more rarely.
    /// An error of `in_software` is returned then as well.
    ///
    /// A result that fails its check is never returned. The job goes on to the next device or to
    /// software, and [`Done::fell_back`] says why. If it fails a second time, the work is barred
    /// from that device, in later processes too.
    pub fn run_checked<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
        checker: Checker<'_, T>,
    ) -> Result<Done<T>> {
        let mut receipts = Vec::new();
        let job = CheckedJob::new(self, on_device, in_software, checker, &mut receipts);
        let done = job.run(request.for_run().checked());
        sign(receipts);
        done
    }

    /// As [`Services::run_checked`], without waiting.
    pub fn run_checked_async<T: Send + 'static>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T> + Send + 'static,
        in_software: impl FnOnce() -> Result<T> + Send + 'static,
        checker: Checker<'static, T>,
    ) -> Task<Done<T>> {
        self.later(request.for_run().checked(), true, |host, request, receipts| {
            CheckedJob::new(&host, on_device, in_software, checker, receipts).run(request)
        })
    }
}

struct CheckedJob<'a, 'c, T, D, S> {
    host: &'a Services,
    on_device: D,
    software: Software<T, S>,
    checker: Checker<'c, T>,
    receipts: &'a mut Receipts,
    /// How long `on_device` took at its last call.
    device_time: Duration,
}

/// The software version, which runs at most once.
struct Software<T, S> {
    closure: Option<S>,
    result: Option<T>,
}

impl<T, S: FnOnce() -> Result<T>> Software<T, S> {
    fn take(&mut self) -> Result<T> {
        match self.closure.take() {
            Some(closure) => closure(),
            None => self.result.take().ok_or_else(|| Error::other("the software version failed")),
        }
    }

    fn result(&mut self) -> Result<&T> {
        let result = self.take()?;
        Ok(self.result.insert(result))
    }
}

impl<'a, 'c, T, D, S> CheckedJob<'a, 'c, T, D, S>
where
    D: FnMut(&Lease) -> Result<T>,
    S: FnOnce() -> Result<T>,
{
    fn new(
        host: &'a Services,
        on_device: D,
        in_software: S,
        checker: Checker<'c, T>,
        receipts: &'a mut Receipts,
    ) -> Self {
        let software = Software { closure: Some(in_software), result: None };
        CheckedJob { host, on_device, software, checker, receipts, device_time: Duration::ZERO }
    }

    fn run(mut self, mut request: Request) -> Result<Done<T>> {
        let work = CheckedWork::new(self.host, &request)?;
        let mut fell_back: Option<Error> = None;
        let mut passed_over = Vec::new();
        loop {
            let mut done = self.attempt(request.clone())?;
            fell_back = fell_back.or(done.fell_back.take());
            passed_over.append(&mut done.passed_over);
            if let Finding::Right(checked) = self.check(&work, &done)? {
                return Ok(Done { fell_back, passed_over, checked, ..done });
            }

            let device = done.device;
            drop(done.value);
            let reason = work.on_mismatch(&device, || {
                let again = self.attempt(request.clone().only(&device))?;
                self.check(&work, &again)
            });
            if request.exact_device().is_some() {
                return Err(reason);
            }
            fell_back.get_or_insert_with(|| reason.clone());
            passed_over.push((device, reason));
            if let Some(value) = self.software.result.take() {
                let (device, checked) = (DeviceId::software(), Checked::No);
                return Ok(Done { value, device, fell_back, passed_over, choice: None, checked });
            }
            request.needs.except.extend(passed_over.iter().map(|(device, _)| device.clone()));
        }
    }

    /// Runs the job as `try_run` does. The lease has ended by the time that this returns, so a
    /// comparison keeps nobody from the device, and does not count as the device's time.
    fn attempt(&mut self, request: Request) -> Result<Done<T>> {
        let timed = |gpu: &Lease| {
            let start = Instant::now();
            let result = (self.on_device)(gpu);
            self.device_time = start.elapsed();
            result
        };
        self.host.run_unsigned(request, timed, || self.software.take(), self.receipts)
    }

    fn check(&mut self, work: &CheckedWork, done: &Done<T>) -> Result<Finding> {
        if done.device.is_software() {
            return Ok(Finding::Right(Checked::No));
        }
        let Checker { comparison, test } = &mut self.checker;
        let has_passed_test = test.as_mut().map(|passes| passes(&done.value));
        let software = &mut self.software;
        let compare = comparison.as_mut().map(|matches| {
            // Software's result stays, to be returned if the device's differs.
            || Ok(matches(&done.value, software.result()?))
        });
        work.check(&done.device, self.device_time, has_passed_test, compare)
    }
}
