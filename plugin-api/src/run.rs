//! Running work on the best device that manages it, and in software last.

use std::sync::Arc;
use std::time::Duration;

use crate::fallback::{Fallback, is_the_devices};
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
    /// Why it did not run where it would have on a healthy, idle machine.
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
        let (ran_on, fell_back) = (vec![self.device.clone()], self.fell_back.clone());
        JobReport {
            summary: summary.into(),
            ran_on,
            fell_back,
            elapsed,
            choice: self.choice.clone(),
        }
    }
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
    pub fn run<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> T,
    ) -> Result<Done<T>> {
        self.try_run(request, on_device, || Ok(in_software()))
    }

    /// As [`Services::try_run`], on a thread of the host's. Jobs wait their turn without one.
    pub fn run_async<T: Send + 'static>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T> + Send + 'static,
        in_software: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<Done<T>> {
        self.later(request.for_run(), true, |host, request, receipts| {
            host.run_unsigned(request, on_device, in_software, receipts)
        })
    }

    /// As [`Services::lease`], without waiting.
    ///
    /// It takes a permit of its own, so that tasks on one thread wait their turn. Only if whoever
    /// waits for it holds the lease that is in its way does it share that one's permit.
    pub fn lease_async(&self, request: Request) -> Task<Lease> {
        self.later(request, false, |host, request, _| host.lease(request))
    }

    pub(crate) fn later<T: Send + 'static>(
        &self,
        mut request: Request,
        is_job: bool,
        body: impl FnOnce(Services, Request, &mut Receipts) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let cancel = (!request.has_cancel()).then(Cancel::default);
        if let Some(cancel) = &cancel {
            request = request.cancelled_by(cancel);
        }
        let host = self.clone();
        let mut queued = None;
        let mut task = Task::start(|promise| {
            let work = request_work(move |request| {
                promise.complete_with(|receipts| body(host, request, receipts));
            });
            queued =
                self.scheduler().and_then(|it| it.enqueue(&request, is_job, work.clone()).ok());
            // An older host has no queue, nor has one that has shut down or been inherited.
            if queued.is_some() {
                Ok(())
            } else {
                on_a_new_thread(move || drop(work.run(&request)))
            }
        });
        task.request = queued;
        task.cancel = cancel;
        task
    }

    /// As [`Services::run`], with a software closure that can fail.
    pub fn try_run<T>(
        &self,
        request: Request,
        on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
    ) -> Result<Done<T>> {
        let mut receipts = Vec::new();
        let done = self.run_unsigned(request.for_run(), on_device, in_software, &mut receipts);
        sign(receipts);
        done
    }

    pub(crate) fn run_unsigned<T>(
        &self,
        request: Request,
        mut on_device: impl FnMut(&Lease) -> Result<T>,
        in_software: impl FnOnce() -> Result<T>,
        receipts: &mut Receipts,
    ) -> Result<Done<T>> {
        let mut fallback = Fallback::new(request);
        fallback.avoid_bars(self)?;
        let stopwatch = loop {
            let (lease, stopwatch) = match self.place(&fallback.request) {
                Ok((Some(lease), stopwatch)) => (lease, stopwatch),
                Ok((None, stopwatch)) => break stopwatch,
                Err(error) => {
                    fallback.after_refusal(error)?;
                    break None;
                }
            };
            let device = lease.device_id().clone();
            match finished(on_device(&lease), &lease, receipts) {
                Ok(value) => {
                    fallback.note_detour(&lease);
                    drop(lease);
                    self.note_try(&fallback.request, &device, None);
                    return Ok(done(value, device, fallback, stopwatch));
                }
                Err(error) => {
                    fallback.after_failure(&device, error.clone())?;
                    self.note_try(&fallback.request, &device, Some(&error));
                }
            }
        };
        Ok(done(in_software()?, DeviceId::software(), fallback, stopwatch))
    }

    fn place(&self, request: &Request) -> Result<Placed> {
        match request.needs.work().and_then(|_| self.placer()) {
            Some(placer) => placer.place(&request.as_made_here()),
            None => Ok((self.acquire(request, Cards::ONE)?.pop(), None)),
        }
    }
}

/// A device closure's result, once the work that it has left queued has succeeded too.
fn finished<T>(result: Result<T>, lease: &Lease, receipts: &mut Receipts) -> Result<T> {
    match &result {
        Ok(_) => lease.finish_unsigned(receipts)?,
        // That error stands for any others of the job, so that all its memory can be written again.
        Err(error) if is_the_devices(error) || error.kind() == ErrorKind::Cancelled => {
            let _ = lease.finish_unsigned(receipts);
        }
        Err(_) => {}
    }
    result
}

fn done<T>(
    value: T,
    device: DeviceId,
    way: Fallback,
    stopwatch: Option<Arc<dyn Stopwatch>>,
) -> Done<T> {
    // After a failure, the job may be partly done and its time says nothing.
    let choice = match stopwatch {
        Some(stopwatch) if way.passed_over.is_empty() => stopwatch.stop().ok(),
        _ => None,
    };
    let Fallback { reason: fell_back, passed_over, .. } = way;
    Done { value, device, fell_back, passed_over, choice, checked: Checked::No }
}
