//! Running the jobs that plugins offer.

use std::ffi::{c_char, c_void};

use gpuhost::JobRun;

use crate::boundary::{User, get, pairs, show_if_wanted, sized, text, unused};
use crate::error::gpuhost_status;
use crate::host::gpuhost_host;
use crate::requests::{gpuhost_request, request_of};
use crate::run::gpuhost_outcome;

/// Hears how much of a job is done. It is called on any thread, while the job runs.
pub type gpuhost_progress_fn =
    Option<unsafe extern "C" fn(done: u64, total: u64, user: *mut c_void)>;

/// One run of a job.
#[repr(C)]
pub struct gpuhost_job_run {
    /// `sizeof` this struct.
    pub size: usize,
    /// Names and values in turn, and then NULL.
    pub arguments: *const *const c_char,
    /// The request that the job starts from.
    pub request: *const gpuhost_request,
    /// What hears of its progress.
    pub progress: gpuhost_progress_fn,
    /// What that is given.
    pub user: *mut c_void,
    /// It writes no file, and may give a picture.
    pub is_sample: bool,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 7],
}

/// Runs a plugin's job. `run` and `outcome` may be NULL. Any thread, and the job runs on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_job(
    host: *const gpuhost_host,
    name: *const c_char,
    run: *const gpuhost_job_run,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    let run = || {
        let given = sized(run, "run")?;
        unused(&given.reserved, "run")?;
        let mut run = JobRun::new(text(name, "name")?);
        for (name, value) in pairs(given.arguments, "arguments")? {
            run = run.argument(name, value);
        }
        if let Some(progress) = given.progress {
            let user = User::new(given.user);
            run = run.on_progress(move |done, total| progress(done, total, user.pointer()));
        }
        run = run.request(request_of(given.request)?);
        get(host, "host")?.0.run_job(if given.is_sample { run.sample() } else { run })
    };
    show_if_wanted(outcome, run, |arena, done| {
        gpuhost_outcome::of(arena, &done.report, done.picture)
    })
}
