//! Running work on the best device that manages it, and in software last.
//!
//! Work on a device counts as done only when the commands that it left queued have succeeded too.
//! Otherwise a launch that failed late would be reported as a success.
//!
//! A *job* is one call of `run`. If its request [names its work](Request::work), the host chooses
//! the fastest place for it, and hands out a [`Stopwatch`] to learn how long it took there.
//!
//! The error of a queued command comes with a *receipt*. *Signing* that tells the host that a
//! caller has seen the error, and only then can the spoiled memory be written again. So receipts
//! are collected while a job runs, and signed when its result is handed over.

use std::sync::Arc;
use std::time::Duration;

use crate::fallback::{Fallback, is_device_failure};
use crate::placement::{Placed, Stopwatch};
use crate::services::Cards;
use crate::task::{Receipts, on_a_new_thread, request_work, sign};
use crate::{
    Cancel, Checked, DeviceId, Error, ErrorKind, JobReport, Lease, Request, Result, Services, Task,
};

/// The result of [`Services::run`], and where it came from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Done<T> {
    /// What the work returned.
    pub value: T,
    /// The device that produced it, which may be [`DeviceId::software`].
    pub device: DeviceId,
    /// Why the work did not run where it would have on a healthy, idle machine.
    pub fell_back: Option<Error>,
    /// Each device that was tried before, in order, with its error and any compiler's log.
    pub passed_over: Vec<(DeviceId, Error)>,
    /// Why [named work](Request::work) was placed where it ran, such as "in software, which is
    /// faster at this size: 64 ms against about 430 ms on NVIDIA H100". A choice is no fallback.
    pub choice: Option<String>,
    /// How the result of [checked work](Services::run_checked) was checked.
    pub checked: Checked,
}

impl<T> Done<T> {
    /// A job's report that says where this ran, and why.
    pub fn report(&self, summary: impl Into<String>, elapsed: Duration) -> JobReport {
        JobReport {
            summary: summary.into(),
            ran_on: vec![self.device.clone()],
            fell_back: self.fell_back.clone(),
            elapsed,
            choice: self.choice.clone(),
        }
    }

    /// Makes the result of a job that has produced `value` on `device`.
    ///
    /// If the job was timed, this stops the stopwatch. The host then records the time, and answers
    /// with its reason for placing the job there.
    fn conclude(
        value: T,
        device: DeviceId,
        fallback: Fallback,
        stopwatch: Option<Arc<dyn Stopwatch>>,
    ) -> Self {
        // A device that failed may have done part of the job, so the time would be misleading. The
        // stopwatch is then dropped without a stop, and the host learns nothing from it.
        let choice = match stopwatch {
            Some(stopwatch) if fallback.passed_over.is_empty() => stopwatch.stop().ok(),
            _ => None,
        };
        Done {
            value,
            device,
            fell_back: fallback.reason,
            passed_over: fallback.passed_over,
            choice,
            checked: Checked::No,
        }
    }
}

/// What a queued request will do on the host's thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It runs a whole job, which may block for long.
    Job,
    /// It only takes a lease.
    Lease,
}

impl Services {
    /// Runs `on_device` on the best suitable device, then on the next if that one fails, and
    /// `in_software` if none is left, none is free in time, or the user wants software.
    ///
    /// A device is passed over when it is lost, hangs, cannot build the program, lacks a feature
    /// or runs out of memory, so `on_device` may be called more than once. Wrong arguments,
    /// cancellation and [your own errors](Error::other) are returned at once. A request for one
    /// [device](Request::device) never falls back, and [named work](Request::work) goes where it
    /// has proved fastest.
    ///
    /// If the software closure can fail, use [`Services::try_run`]. To return at once, use
    /// [`Services::run_async`]. To have the device's result checked, use [`Services::run_checked`].
    /// For a device with no fallback, use [`Services::lease`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// const SQUARE: &str = "kernel void square(global uint *x) {
    ///     x[get_global_id(0)] *= x[get_global_id(0)];
    /// }";
    /// let input = [2u32, 3];
    ///
    /// let done = host.run(
    ///     Request::any(),
    ///     |gpu| {
    ///         let values = gpu.upload(&input)?;
    ///         gpu.build(SQUARE)?.kernel("square")?.launch(values.len(), (&values,))?;
    ///         values.download()
    ///     },
    ///     || input.iter().map(|value| value * value).collect(),
    /// )?;
    ///
    /// assert_eq!(done.value, [4, 9]);
    /// if let Some(reason) = &done.fell_back {
    ///     println!("ran on {}: {reason}", done.device);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn run<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> T,
    ) -> Result<Done<T>> {
        self.try_run(request, on_device, || Ok(in_software()))
    }

    /// As [`Services::run`], with a software closure that can fail.
    pub fn try_run<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
    ) -> Result<Done<T>> {
        let mut receipts = Vec::new();
        let done =
            self.run_collecting_receipts(request.for_run(), on_device, in_software, &mut receipts);
        sign(receipts);
        done
    }

    /// As [`Services::try_run`], but returns at once and runs the job on one of the host's threads.
    /// A job that is waiting its turn takes no thread.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # fn example(host: &Services) -> Result<()> {
    /// let task = host.run_async(
    ///     Request::any(),
    ///     |gpu| gpu.upload(&[7u8])?.download(),
    ///     || Ok(vec![7]),
    /// );
    /// // Do something else here, and then take the result.
    /// assert_eq!(task.wait()?.value, [7]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_async<T: Send + 'static>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T> + Send + 'static,
        in_software: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<Done<T>> {
        self.spawn_request(request.for_run(), Purpose::Job, |host, request, receipts| {
            host.run_collecting_receipts(request, on_device, in_software, receipts)
        })
    }

    /// As [`Services::lease`], without waiting.
    ///
    /// The lease takes a permit of its own, so that tasks on one thread wait their turn. There is
    /// one exception, which avoids a deadlock: if the caller that waits for the task holds the
    /// lease that is in the way, the new lease shares that permit.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services};
    /// # async fn example(host: &Services) -> Result<()> {
    /// let gpu = host.lease_async(Request::any()).await?;
    /// println!("running on {}", gpu.device_id());
    /// gpu.release_async().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn lease_async(&self, request: Request) -> Task<Lease> {
        self.spawn_request(request, Purpose::Lease, |host, request, _receipts| host.lease(request))
    }

    /// Returns a task that calls `body` on another thread, once the turn of `request` has come.
    ///
    /// The request waits in the host's queue, where it takes no thread. `body` gets the request
    /// back, with its wait shortened by the time in the queue, and a list to collect receipts in.
    pub(crate) fn spawn_request<T: Send + 'static>(
        &self,
        mut request: Request,
        purpose: Purpose,
        body: impl FnOnce(Services, Request, &mut Receipts) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        // Dropping the task gives up the request, by way of a `Cancel`. A caller's own `Cancel` may
        // serve other requests too, so the task cancels only one that it made itself.
        let mut cancel_on_drop = None;
        if !request.has_cancel() {
            let cancel = Cancel::default();
            request = request.cancelled_by(&cancel);
            cancel_on_drop = Some(cancel);
        }

        let host = self.clone();
        let mut queued = None;
        let mut task = Task::start(|promise| {
            let work = request_work(move |request| {
                promise.complete_with(|receipts| body(host, request, receipts));
            });
            if let Some(scheduler) = self.scheduler() {
                let is_job = purpose == Purpose::Job;
                queued = scheduler.enqueue(&request, is_job, work.clone()).ok();
            }
            if queued.is_some() {
                return Ok(());
            }

            // The host has no queue: it is older than release 1.2, has shut down, or was inherited
            // by a forked child. So the work starts at once, on a thread of its own.
            on_a_new_thread(move || {
                let _ = work.run(&request);
            })
        });
        // Through this handle, the task tells the host who waits for the request.
        task.request = queued;
        task.cancel_on_drop = cancel_on_drop;
        task
    }

    /// Runs a job: tries device after device, and then software.
    ///
    /// The receipts of queued commands' errors are added to `receipts`. The caller signs them when
    /// it hands the result over.
    pub(crate) fn run_collecting_receipts<T>(
        &self,
        request: Request,
        mut on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
        receipts: &mut Receipts,
    ) -> Result<Done<T>> {
        let mut fallback = Fallback::new(request);
        fallback.avoid_bars(self)?;

        // The loop ends when software is next. Each other round returns, or rules out one device.
        let software_stopwatch = loop {
            let (lease, stopwatch) = match self.place(&fallback.request) {
                Ok((Some(lease), stopwatch)) => (lease, stopwatch),
                // The user, or the host's timings, chose software.
                Ok((None, stopwatch)) => break stopwatch,
                // No device is to be had. Software is next, unless the caller must get the error.
                Err(refusal) => {
                    fallback.handle_refusal(refusal)?;
                    break None;
                }
            };

            let device = lease.device_id().clone();
            let result = on_device(&lease);
            match finish_queued_work(result, &lease, receipts) {
                Ok(value) => {
                    // If this is not the device that the user chose, the result says why.
                    fallback.note_detour(&lease);
                    drop(lease);
                    self.record_attempt(&fallback.request, &device, None);
                    return Ok(Done::conclude(value, device, fallback, stopwatch));
                }
                Err(error) => {
                    // This rules the device out, or returns an error that no other would avoid.
                    fallback.handle_failure(&device, error.clone())?;
                    self.record_attempt(&fallback.request, &device, Some(&error));
                }
            }
        };

        let value = in_software()?;
        Ok(Done::conclude(value, DeviceId::software(), fallback, software_stopwatch))
    }

    /// Decides where a job runs next. Returns a lease on that device, or no lease for software.
    ///
    /// Named work goes where it has proved fastest, and gets a stopwatch. Other work, and all work
    /// in a host too old to keep timings, gets an ordinary lease and no stopwatch.
    fn place(&self, request: &Request) -> Result<Placed> {
        if request.needs.work().is_some()
            && let Some(placer) = self.placer()
        {
            return placer.place(&request.with_thread_pool_hint());
        }
        let lease = self.acquire(request, Cards::ONE)?.pop();
        Ok((lease, None))
    }
}

/// Waits for the work that a device's closure has left queued. Returns the closure's `result`,
/// unless that is a success and the queued work fails.
fn finish_queued_work<T>(result: Result<T>, lease: &Lease, receipts: &mut Receipts) -> Result<T> {
    match &result {
        Ok(_) => lease.finish_collecting_receipts(receipts)?,
        // When a device fails or a job is cancelled, other queued commands may fail with it. The
        // closure's error stands for them all. Their receipts are still collected, so that all of
        // the job's memory can be written again.
        Err(error) if is_device_failure(error) || error.kind() == ErrorKind::Cancelled => {
            let _ = lease.finish_collecting_receipts(receipts);
        }
        // Any other error, such as a wrong argument, says nothing of the queued commands. So their
        // errors must not count as seen.
        Err(_) => {}
    }
    result
}
