//! Running the jobs that plugins offer.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use gpuhost_plugin_api::wire::{JobInput, JobObserver, Jobs};
use gpuhost_plugin_api::{Error, ErrorKind, Job, JobCall, JobReport, Request, Result};
use gpuhost_system::sync::Mutex;

use super::Host;
use crate::plugins::field_value;
use crate::state::{Message, Need};

/// One run of a job, for [`Host::run_job`].
///
/// ```no_run
/// # let host = gpuhost::Host::start("photo-lab")?;
/// use gpuhost::{Cancel, JobRun, Request};
///
/// // Another thread can end the job with `cancel.cancel()`.
/// let cancel = Cancel::default();
/// let run = JobRun::new("mandelbrot")
///     .argument("size", "3840x2160")
///     .request(Request::any().cancelled_by(&cancel))
///     .on_progress(|done, total| println!("{done} of {total}"));
/// host.run_job(run)?;
/// # Ok::<(), gpuhost::Error>(())
/// ```
#[must_use]
pub struct JobRun {
    input: JobInput,
    request: Request,
    progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

impl JobRun {
    /// A run of the job with this name, with its default arguments, on any device.
    pub fn new(job: &str) -> Self {
        JobRun {
            input: JobInput { name: job.into(), ..JobInput::default() },
            request: Request::any(),
            progress: Box::new(|_, _| ()),
        }
    }

    /// Gives an argument.
    pub fn argument(mut self, name: &str, value: &str) -> Self {
        self.input.arguments.insert(name.into(), value.into());
        self
    }

    /// Sets the request that the job starts from, to name a device or to cancel it.
    pub fn request(self, request: Request) -> Self {
        JobRun { request, ..self }
    }

    /// Makes it a sample run, which writes no file and may return a picture.
    pub fn sample(mut self) -> Self {
        self.input.sample = true;
        self
    }

    /// Calls `progress` with how much is done and the total, on any thread.
    pub fn on_progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        JobRun { progress: Box::new(progress), ..self }
    }
}

impl std::fmt::Debug for JobRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("JobRun").field(&self.input).field(&self.request).finish()
    }
}

/// What a job gave back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobOutcome {
    /// Where it ran, and how long it took.
    pub report: JobReport,
    /// What a sample run showed, as the bytes of a PNG file.
    pub picture: Option<Vec<u8>>,
}

/// Passes a running job's progress on to the application, and keeps its picture.
struct Observer {
    progress: Box<dyn Fn(u64, u64) + Send + Sync>,
    picture: Mutex<Option<Vec<u8>>>,
}

impl JobObserver for Observer {
    fn progress(&self, done: u64, total: u64) -> Result<()> {
        (self.progress)(done, total);
        Ok(())
    }

    fn picture(&self, png: &[u8]) -> Result<()> {
        *self.picture.lock() = Some(png.into());
        Ok(())
    }
}

impl Host {
    /// The jobs of the running plugins. If two have the same name, only the first is listed.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for job in host.jobs() {
    ///     println!("{}: {}", job.name, job.about);
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn jobs(&self) -> Vec<Job> {
        let snapshot = self.core().state.started(Need::Plugins);
        let mut names = HashSet::new();
        snapshot
            .running
            .iter()
            .flat_map(|plugin| &plugin.manifest.jobs)
            .filter(|job| names.insert(&job.name))
            .cloned()
            .collect()
    }

    /// Runs a job on this thread. A plugin whose job panics is stopped and listed as failed.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// use gpuhost::JobRun;
    ///
    /// let outcome = host.run_job(JobRun::new("mandelbrot").argument("output", "set.png"))?;
    /// println!("{} in {:?}", outcome.report.summary, outcome.report.elapsed);
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn run_job(&self, run: JobRun) -> Result<JobOutcome> {
        // In a forked child, the parent's host has no plugins to run a job.
        if self.0.core.original().is_none() {
            return Err(Error::inherited("host"));
        }
        let JobRun { mut input, request, progress } = run;

        let running = self.core().state.started(Need::Plugins).running.clone();
        let found = running.iter().find_map(|plugin| {
            let job = plugin.manifest.jobs.iter().find(|job| job.name == input.name)?;
            Some((plugin, job))
        });
        let Some((plugin, job)) = found else {
            return Err(Error::invalid(format!("no running plugin has a job {}", input.name)));
        };
        input.arguments = checked_arguments(job, input.arguments)?;

        let stop_plugin = |error: &Error| {
            let error = error.clone().about(format_args!("its job {}", job.name));
            self.core().state.send(Message::PluginFailed(plugin.id().into(), error));
        };
        // Ask the plugin for its `Jobs` interface. If even asking fails, the plugin is broken.
        let jobs = match plugin.entry.find::<dyn Jobs>() {
            Ok(Some(jobs)) => jobs,
            Ok(None) => return Err(Error::invalid(format!("{} runs no jobs", plugin.id()))),
            Err(error) => {
                stop_plugin(&error);
                return Err(error);
            }
        };

        let observer = Arc::new(Observer { progress, picture: Mutex::default() });
        let result = jobs.run(&plugin.services, &JobCall::new(input, request, observer.clone()));
        if let Err(error) = &result
            && error.kind() == ErrorKind::Panicked
        {
            stop_plugin(error);
        }

        let report = result?;
        let picture = observer.picture.lock().take();
        Ok(JobOutcome { report, picture })
    }
}

/// Checks the given arguments against the job's fields, and adds the defaults of the rest.
fn checked_arguments(
    job: &Job,
    mut given: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let mut checked = BTreeMap::new();
    for field in &job.arguments {
        if let Some(text) = given.remove(&field.name).or(field.default.clone()) {
            let (_parsed, checked_text) = field_value(field, &text)?;
            checked.insert(field.name.clone(), checked_text);
        }
    }

    // Each argument that the job declares has been taken out of `given`.
    if let Some(unknown) = given.keys().next() {
        return Err(Error::invalid(format!("the job {} has no argument `{unknown}`", job.name)));
    }
    Ok(checked)
}
