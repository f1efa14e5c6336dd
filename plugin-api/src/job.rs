//! One run of a job: what it is given, and what it reports.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DeviceId, Error, Request, Result, Services};

crate::interface! {
    name = "gpuhost.jobs", revision = 1;
    /// The extension through which a host runs a plugin's jobs.
    pub trait Jobs {
        /// See [`Plugin::run_job`](crate::Plugin::run_job).
        fn run(&self, host: &Services, call: &JobCall) -> Result<JobReport>;
    }
}

crate::interface! {
    name = "gpuhost.job-observer", revision = 1;
    /// The caller that waits for a job. Any thread, while the job runs.
    pub trait JobObserver {
        /// See [`JobCall::progress`].
        fn progress(&self, done: u64, total: u64) -> Result<()>;
        /// See [`JobCall::show_picture`].
        fn picture(&self, png: &[u8]) -> Result<()>;
    }
}

/// The data of a [`JobCall`].
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct JobInput {
    /// The job's name.
    pub name: String,
    /// Its arguments, with defaults filled in.
    pub arguments: BTreeMap<String, String>,
    /// Whether it is a sample run.
    pub sample: bool,
}

/// What a job is asked to do.
pub struct JobCall {
    input: JobInput,
    request: Request,
    observer: Arc<dyn JobObserver>,
}

crate::__record!("record"; JobInput, JobReport);
crate::__crosses_as!(
    [] JobCall, "JobCall",
    |call| (call.input.clone(), call.request.clone(), call.observer.clone()),
    |(input, request, observer)| Ok(JobCall::new(input, request, observer))
);

opaque_debug!(JobCall);

impl JobCall {
    #[doc(hidden)]
    pub fn new(input: JobInput, request: Request, observer: Arc<dyn JobObserver>) -> Self {
        JobCall { input, request, observer }
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.input.name
    }

    /// An argument's text, if it was given or has a default. For an argument that is required, or
    /// that is not text, use [`JobCall::argument`].
    pub fn text(&self, name: &str) -> Option<&str> {
        self.input.arguments.get(name).map(String::as_str)
    }

    /// An argument, parsed. The error names the argument, its text and the cause.
    ///
    /// A missing argument is an error too. For an optional one, use [`JobCall::text`].
    pub fn argument<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let Some(text) = self.text(name) else {
            return Err(Error::invalid(format!("--{name} is needed")));
        };
        text.trim().parse().map_err(|cause| Error::invalid(format!("--{name} {text}: {cause}")))
    }

    /// The caller's request, which may name a device. Add the job's own needs to it.
    pub fn request(&self) -> Request {
        self.request.clone()
    }

    /// Whether this is a sample run, which writes no file and may show a picture instead.
    pub fn is_sample(&self) -> bool {
        self.input.sample
    }

    /// Says how far the job has come.
    pub fn progress(&self, done: u64, total: u64) {
        let _ = self.observer.progress(done, total);
    }

    /// Shows the result of a sample run, as the bytes of a PNG file.
    pub fn show_picture(&self, png: &[u8]) -> Result<()> {
        self.observer.picture(png)
    }
}

/// How a job went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobReport {
    /// One line on what was done, such as "wrote out.png".
    pub summary: String,
    /// The devices that did the work.
    pub ran_on: Vec<DeviceId>,
    /// Why it did not run where it would have on a healthy, idle machine.
    pub fell_back: Option<Error>,
    /// How long the work itself took, without finding a device, compiling or saving.
    pub elapsed: Duration,
    /// See [`Done::choice`](crate::Done::choice).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<String>,
}

impl JobReport {
    /// A report of work that needed no device. [`Done::report`](crate::Done::report) fills in more.
    pub fn new(summary: impl Into<String>) -> Self {
        JobReport { summary: summary.into(), ran_on: vec![DeviceId::software()], ..Self::default() }
    }
}
