//! Runs trials, and keeps track of how far each has got.
//!
//! A *sample* is a preset of a job's arguments that its plugin offers. A *trial* runs one sample on
//! one device, so that the user can compare devices on the page.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::sync::Mutex;
use serde::Deserialize;

use crate::{Cancel, Error, Host, JobOutcome, JobRun, Request, Result, Sample, Wait};

/// How long a sample run waits for a device that is in use.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The body of a request to the route `try`. It names one of a job's own samples and gives no
/// arguments, so the page cannot be made to pass a job a file's name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    job: String,
    sample: String,
    device: String,
}

/// For each device on which a trial is running, the part of it that is done, from 0 to 1.
#[derive(Clone, Default)]
pub struct Trials(Arc<Mutex<HashMap<String, f64>>>);

impl Trials {
    /// Runs a trial on this thread, until it ends or `stop` is cancelled. Meanwhile its progress is
    /// kept here, where the page's other requests can read it.
    pub fn run(&self, host: &Host, trial: Trial, stop: &Cancel) -> Result<JobOutcome> {
        let Trial { job, sample, device } = trial;
        let sample = find_sample(host, &job, &sample)?;

        let request =
            Request::device(device.as_str()).wait(Wait::For(BUSY_TIMEOUT)).stopped_by(stop);
        let mut run = JobRun::new(&job).sample().request(request);
        for (name, value) in &sample.arguments {
            run = run.argument(name, value);
        }

        let trials = self.clone();
        let key = device.clone();
        let record_progress = move |done: u64, total: u64| {
            let fraction = done as f64 / total.max(1) as f64;
            trials.0.lock().insert(key.clone(), fraction);
        };
        let outcome = host.run_job(run.on_progress(record_progress));
        self.0.lock().remove(&device);
        outcome
    }

    /// How far the trial on this device has got, if it is running and has said so.
    pub fn progress(&self, device: &str) -> Option<f64> {
        self.0.lock().get(device).copied()
    }
}

/// The job's sample with this label. It is an error if either the job or the sample is unknown.
fn find_sample(host: &Host, job_name: &str, label: &str) -> Result<Sample> {
    let job = host.jobs().into_iter().find(|job| job.name == job_name);
    let samples = job.map(|job| job.samples).unwrap_or_default();
    samples.into_iter().find(|sample| sample.label == label).ok_or_else(|| {
        Error::invalid(format!("no running plugin has a job {job_name} with the sample {label:?}"))
    })
}
