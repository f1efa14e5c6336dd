//! Running one checked job.
//!
//! A result that fails its check is dropped and never reaches the caller. The software version runs
//! at most once, so a result that was computed for a comparison is kept for the fallback.
//!
//! A check is a cheap *test* of the result, a *comparison* with software's result, or both. The
//! host says when a comparison is due.
//!
//! The error of a queued command comes with a *receipt*. *Signing* that tells the host that a
//! caller has seen the error. So receipts are collected while the job runs, and signed when its
//! result is handed over.

use std::time::{Duration, Instant};

use super::{Checked, CheckedWork, Checker, Finding};
use crate::run::Purpose;
use crate::task::{Receipts, sign};
use crate::{DeviceId, Done, Error, Lease, Request, Result, Services, Task};

impl Services {
    /// As [`Services::try_run`], and checks a device's result before returning it.
    ///
    /// The request must [name its work](Request::work). A comparison runs `in_software` too. One is
    /// made for the first job on a device, for the first job of each much larger size, and then
    /// ever more rarely. If `in_software` fails during a comparison, its error is returned.
    ///
    /// A result that fails its check is never returned. The job goes on to the next device or to
    /// software, and [`Done::fell_back`] says why. If the check fails a second time, the work is
    /// barred from that device, in later processes too.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Checker, Request, Result, Services};
    /// # fn example(host: &Services, input: &[u32]) -> Result<()> {
    /// const DOUBLE: &str = "kernel void twice(global uint *x) { x[get_global_id(0)] *= 2; }";
    ///
    /// let done = host.run_checked(
    ///     Request::any().work("double", input.len()),
    ///     |gpu| {
    ///         let values = gpu.upload(input)?;
    ///         gpu.build(DOUBLE)?.kernel("twice")?.launch(values.len(), (&values,))?;
    ///         values.download()
    ///     },
    ///     || Ok(input.iter().map(|value| value.wrapping_mul(2)).collect()),
    ///     Checker::equal(),
    /// )?;
    /// println!("ran on {}, checked: {:?}", done.device, done.checked);
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_checked<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
        checker: Checker<'_, T>,
    ) -> Result<Done<T>> {
        let mut receipts = Vec::new();
        let job = CheckedJob::new(self, on_device, in_software, checker, &mut receipts);
        let done = job.run(request.for_checked_run());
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
        self.spawn_request(request.for_checked_run(), Purpose::Job, |host, request, receipts| {
            CheckedJob::new(&host, on_device, in_software, checker, receipts).run(request)
        })
    }
}

/// One call of [`Services::run_checked`]. `D` is the device's closure, and `S` is software's.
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
    /// `None` once it has run.
    closure: Option<S>,
    /// The result that was computed for a comparison, until it is taken.
    result: Option<T>,
}

impl<T, S: FnOnce() -> Result<T>> Software<T, S> {
    /// Hands over software's result, and computes it first if that has not been done yet.
    fn take_result(&mut self) -> Result<T> {
        match self.closure.take() {
            Some(closure) => closure(),
            // The closure has run for a comparison. If it left no result, it failed then.
            None => self.result.take().ok_or_else(|| Error::other("the software version failed")),
        }
    }

    /// Lends software's result for a comparison, and computes it first if that has not been done
    /// yet. The result is kept, in case the job falls back to software.
    fn lend_result(&mut self) -> Result<&T> {
        let result = self.take_result()?;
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

    /// Tries device after device until a result passes its check, and uses software last.
    fn run(mut self, mut request: Request) -> Result<Done<T>> {
        let work = CheckedWork::new(self.host, &request)?;
        // These two gather the history of all the attempts. Only the first reason for a fallback is
        // kept, because that one says why the job did not run where it should have.
        let mut fell_back: Option<Error> = None;
        let mut passed_over = Vec::new();

        loop {
            let mut done = self.attempt(request.clone())?;
            if fell_back.is_none() {
                fell_back = done.fell_back.take();
            }
            passed_over.append(&mut done.passed_over);
            if let Finding::Right(checked) = self.check(&work, &done)? {
                return Ok(Done { fell_back, passed_over, checked, ..done });
            }

            // The result is wrong, so the job leaves this device.
            let device = done.device;
            drop(done.value);
            // One wrong result may be chance, so `work` may repeat the job on the same device. That
            // only decides whether the work is barred there, and its result is never returned.
            let reason = work.handle_mismatch(&device, || {
                let repeated = self.attempt(request.clone().restricted_to(&device))?;
                self.check(&work, &repeated)
            });
            // A request for one particular device never falls back.
            if request.exact_device().is_some() {
                return Err(reason);
            }
            if fell_back.is_none() {
                fell_back = Some(reason.clone());
            }
            passed_over.push((device, reason));

            // If a comparison has computed software's result, no other device needs to be tried.
            if let Some(value) = self.software.result.take() {
                return Ok(Done {
                    value,
                    device: DeviceId::software(),
                    fell_back,
                    passed_over,
                    choice: None,
                    checked: Checked::No,
                });
            }
            request.needs.except.extend(passed_over.iter().map(|(device, _)| device.clone()));
        }
    }

    /// Runs the job as `try_run` does, without a check. It notes how long the device's closure
    /// took, which the host uses to decide how often to compare.
    ///
    /// The lease has ended by the time that this returns. So a slow comparison afterwards keeps
    /// nobody from the device, and does not count as the device's time.
    fn attempt(&mut self, request: Request) -> Result<Done<T>> {
        let timed_on_device = |gpu: &Lease| {
            let start = Instant::now();
            let result = (self.on_device)(gpu);
            self.device_time = start.elapsed();
            result
        };
        self.host.run_collecting_receipts(
            request,
            timed_on_device,
            || self.software.take_result(),
            self.receipts,
        )
    }

    /// Tests a device's result, and compares it with software's if a comparison is due.
    fn check(&mut self, work: &CheckedWork, done: &Done<T>) -> Result<Finding> {
        // Software's result is the standard, so it is never checked.
        if done.device.is_software() {
            return Ok(Finding::Right(Checked::No));
        }
        let Checker { comparison, test } = &mut self.checker;
        let has_passed_test = test.as_mut().map(|passes| passes(&done.value));

        // This only prepares the comparison. `work` decides whether it runs.
        let software = &mut self.software;
        let compare = comparison.as_mut().map(|matches| {
            || {
                let expected = software.lend_result()?;
                Ok(matches(&done.value, expected))
            }
        });
        work.check(&done.device, self.device_time, has_passed_test, compare)
    }
}
