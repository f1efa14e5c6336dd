//! Sample runs, and how far each has got.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::sync::Mutex;
use serde::Deserialize;

use crate::{Cancel, Error, Host, JobOutcome, JobRun, Request, Result, Wait};

/// How long a sample run waits for a device that is in use.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Only a job's own samples can be run, so the page cannot be made to pass it a file's name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    job: String,
    sample: String,
    device: String,
}

/// By device, the part of its run that is done.
#[derive(Clone, Default)]
pub struct Trials(Arc<Mutex<HashMap<String, f64>>>);

impl Trials {
    pub fn run(
        &self,
        host: &Host,
        Trial { job, sample, device }: Trial,
        stop: &Cancel,
    ) -> Result<JobOutcome> {
        let jobs = host.jobs().into_iter().filter(|it| it.name == job);
        let preset =
            jobs.flat_map(|it| it.samples).find(|it| it.label == sample).ok_or_else(|| {
                Error::invalid(format!(
                    "no running plugin has a job {job} with the sample {sample:?}"
                ))
            })?;
        let request = Request::device(device.as_str()).wait(Wait::For(BUSY_TIMEOUT));
        let (trials, key) = (self.clone(), device.clone());
        let note = move |done, total: u64| {
            _ = trials.0.lock().insert(key.clone(), done as f64 / total.max(1) as f64)
        };
        let run = JobRun::new(&job).sample().request(request.stopped_by(stop)).on_progress(note);
        let outcome = host
            .run_job(preset.arguments.iter().fold(run, |run, (name, it)| run.argument(name, it)));
        self.0.lock().remove(&device);
        outcome
    }

    pub fn progress(&self, device: &str) -> Option<f64> {
        self.0.lock().get(device).copied()
    }
}
