//! One job that has been given a device or software, from then until its time is recorded.
//!
//! A *work* is a kind of computation that its caller has named, such as "blur", and a *job* is one
//! run of it. A device's *load* is the jobs that this host has placed on it and that have not
//! ended. A *curve* holds one work's timings on one device.

use std::sync::Arc;
use std::time::Instant;

use gpuhost_plugin_api::wire::Stopwatch;
use gpuhost_plugin_api::{DeviceId, Error, Request, Result};
use gpuhost_system::fork::ProcessLocal;

use super::curve::Sample;
use super::learner::Learner;
use super::policy::Basis;
use super::timings::{LastJob, Timings, WorkId};
use crate::contexts::Opening;

/// The longest that the name, the title or the unit of a work may be.
pub const MAX_TEXT_LEN: usize = 100;

/// The work that a request names, with the size of this job.
#[derive(Clone)]
pub struct SizedWork {
    pub id: WorkId,
    pub revision: u64,
    pub size: f64,
}

impl SizedWork {
    /// Reads and validates the work that a request names. `owner` is the plugin that makes the
    /// request, or the application.
    pub fn of(owner: &str, request: &Request) -> Result<Self> {
        let Some(work) = request.needs.work() else {
            return Err(Error::invalid("the request names no work"));
        };
        let texts = [("name", Some(work.name)), ("title", work.title), ("unit", work.unit)];
        for (what, text) in texts {
            if text.is_some_and(|text| !is_a_short_line(text)) {
                let message = format!(
                    "a work's {what} is 1 to {MAX_TEXT_LEN} bytes, with no control character"
                );
                return Err(Error::invalid(message));
            }
        }
        let Some(size) = work.size else {
            return Err(Error::invalid(format!("the size of the work {} is no u64", work.name)));
        };
        Ok(SizedWork {
            id: WorkId { owner: owner.into(), name: work.name.into() },
            revision: work.revision.unwrap_or(0),
            size: size as f64,
        })
    }
}

fn is_a_short_line(text: &str) -> bool {
    (1..=MAX_TEXT_LEN).contains(&text.len()) && !text.contains(char::is_control)
}

/// Keeps a job counted in its device's load, until this is dropped.
pub struct LoadGuard {
    learner: Arc<Learner>,
    device: DeviceId,
}

impl LoadGuard {
    /// The caller adds the job to the device's load itself. This only removes it again, on drop.
    pub fn new(learner: &Arc<Learner>, device: &DeviceId) -> Self {
        LoadGuard { learner: learner.clone(), device: device.clone() }
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        if let Some(load) = self.learner.learned().loads.get_mut(&self.device) {
            load.jobs -= 1;
        }
    }
}

/// A job that has been given a place, with all that is needed to record its time.
pub struct Job {
    pub learner: Arc<Learner>,
    pub work: SizedWork,
    /// What is remembered of this job until the work's next one.
    pub last: LastJob,
    pub device: DeviceId,
    pub basis: Basis,
    /// Where the job runs and why, in words.
    pub reason: String,
    pub began_at: Instant,
    /// The start-up of the job's context, if that context has yet to open its device.
    pub opening: Option<Opening>,
    pub _load_guard: Option<LoadGuard>,
}

/// A job as `run` holds it. The job's closure may fork, and the child then records no time.
struct JobHandle(ProcessLocal<Job>);

impl Stopwatch for JobHandle {
    /// Records the job's time, and returns the sentence that says where it ran and why.
    fn stop(&self) -> Result<String> {
        let job = self.0.get().ok_or_else(|| Error::inherited("job"))?;
        let total = job.began_at.elapsed().as_secs_f64();
        job.learner.record(|timings| job.add_to(timings, total));
        Ok(job.reason.clone())
    }
}

impl Job {
    /// Turns the job into the stopwatch that `run` stops once the job is done.
    pub fn start(self) -> Option<Arc<dyn Stopwatch>> {
        Some(Arc::new(JobHandle(ProcessLocal::new(self))))
    }

    /// Enters the finished job in `timings`. It took `total` seconds, including any start-up of its
    /// device.
    fn add_to(&self, timings: &mut Timings, total: f64) {
        // The device has no profile if the timings were forgotten while the job ran.
        if !timings.devices.contains_key(&self.device) {
            return;
        }

        // Opening a device is no cost of this work, and later jobs may not pay it. So it is
        // recorded for the device, and left out of the work's curve.
        let mut time = total;
        if let Some(start_up) = self.opening.as_ref().and_then(Opening::time) {
            timings.add_start_up(&self.device, start_up.as_secs_f64());
            time -= start_up.as_secs_f64();
        }

        let SizedWork { id, revision, size } = &self.work;
        let work = timings.work(id, *revision);
        work.last = self.last.clone();
        // The work's account limits the time that is lost on trying slower places. A start-up is
        // part of that loss, so the account gets the total.
        let mut circumstances = work.account.add(self.basis, *size, total);
        // Only a device compiles programs, which makes its first timing unreliable.
        circumstances.may_compile = !self.device.is_software();
        let curve = work.curves.entry(self.device.clone()).or_default();
        curve.add(Sample { size: *size, time }, circumstances);
    }
}
