//! One placed job, from its lease until its time is recorded.

use std::sync::Arc;
use std::time::Instant;

use gpuhost_plugin_api::wire::Stopwatch;
use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_system::fork::ProcessLocal;

use super::curve::Sample;
use super::learner::Learner;
use super::policy::Basis;
use super::timings::WorkId;
use crate::contexts::Opening;

#[derive(Clone)]
pub struct SizedWork {
    pub id: WorkId,
    pub revision: u64,
    pub size: f64,
}

/// A job's part in its device's load, until this is dropped.
pub struct Booked(pub Arc<Learner>, pub DeviceId);

impl Drop for Booked {
    fn drop(&mut self) {
        self.0.state().loads.entry(self.1.clone()).and_modify(|load| load.jobs -= 1);
    }
}

pub struct Job {
    pub learner: Arc<Learner>,
    pub work: SizedWork,
    pub device: DeviceId,
    pub basis: Basis,
    pub reason: String,
    pub began_at: Instant,
    /// Of its context, if that has yet to open its device.
    pub opening: Option<Opening>,
    pub _booked: Option<Booked>,
}

/// A job as `run` holds it. Its closure may fork, and the child then learns nothing.
struct JobHandle(ProcessLocal<Job>);

impl Stopwatch for JobHandle {
    fn stop(&self) -> Result<String> {
        self.0.get().map(Job::stop).ok_or_else(|| Error::inherited("job"))
    }
}

impl Job {
    pub fn start(self) -> Option<Arc<dyn Stopwatch>> {
        Some(Arc::new(JobHandle(ProcessLocal::new(self))))
    }

    fn stop(&self) -> String {
        let (total, SizedWork { id, revision, size }) =
            (self.began_at.elapsed().as_secs_f64(), &self.work);
        let start_up = self.opening.as_ref().and_then(Opening::time).map(|it| it.as_secs_f64());
        self.learner.record(|timings| {
            let Some(profile) = timings.devices.get_mut(&self.device) else { return };
            start_up.into_iter().for_each(|time| profile.add_start_up(time));
            let work = timings.work(id, *revision);
            let mut circumstances = work.account.add(self.basis, *size, total);
            circumstances.may_compile = !self.device.is_software();
            let sample = Sample { size: *size, time: total - start_up.unwrap_or(0.0) };
            let curve = work.curves.entry(self.device.clone()).or_default();
            curve.add(sample, circumstances);
        });
        self.reason.clone()
    }
}
