//! Running the jobs that plugins offer.

use std::ffi::{c_char, c_void};

use gpuhost::{JobRun, Result};

use crate::boundary::{UserData, borrow, copy_struct, require_zeroed, required_text, text_pairs};
use crate::error::gpuhost_status;
use crate::host::gpuhost_host;
use crate::requests::{convert_request, gpuhost_request};
use crate::results::return_optional_struct;
use crate::run::gpuhost_outcome;

/// Receives a job's progress. It is called on any thread, while the job runs.
pub type gpuhost_progress_fn =
    Option<unsafe extern "C" fn(done: u64, total: u64, user: *mut c_void)>;

/// One run of a job.
#[repr(C)]
pub struct gpuhost_job_run {
    /// `sizeof` this struct.
    pub size: usize,
    /// The job's arguments, as a NULL-terminated list in which each name is followed by its value.
    pub arguments: *const *const c_char,
    /// The request that the job starts from.
    pub request: *const gpuhost_request,
    /// Receives the job's progress, or is NULL.
    pub progress: gpuhost_progress_fn,
    /// Passed to `progress`.
    pub user: *mut c_void,
    /// Run the job as a sample: it writes no file, and its outcome may have a picture.
    pub is_sample: bool,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 7],
}

/// Makes the `JobRun` that runs the job `name` with the arguments, the request and the progress
/// callback in `given`. A null `given` means that all of those have their defaults.
unsafe fn convert_job_run(name: *const c_char, given: *const gpuhost_job_run) -> Result<JobRun> {
    let given = copy_struct(given, "run")?;
    // A later release may give the reserved bytes a meaning that this one would silently ignore.
    require_zeroed(&given.reserved, "run")?;

    let mut run = JobRun::new(required_text(name, "name")?);
    for (argument, value) in text_pairs(given.arguments, "arguments")? {
        run = run.argument(argument, value);
    }
    if let Some(progress) = given.progress {
        let user = UserData::new(given.user);
        run = run.on_progress(move |done, total| progress(done, total, user.pointer()));
    }
    run = run.request(convert_request(given.request)?);
    // A sample run is for comparing devices. It writes no file, and may return a picture.
    if given.is_sample {
        run = run.sample();
    }
    Ok(run)
}

/// Runs the job `name`, which a plugin offers, on the calling thread. `run` may be NULL for the
/// defaults. `outcome` is set to where the job ran and what it did, and may be NULL too.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_job(
    host: *const gpuhost_host,
    name: *const c_char,
    run: *const gpuhost_job_run,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    let run_job = || {
        let run = convert_job_run(name, run)?;
        borrow(host, "host")?.inner.run_job(run)
    };
    return_optional_struct(outcome, run_job, |arena, done| {
        gpuhost_outcome::from_report(arena, &done.report, done.picture)
    })
}
