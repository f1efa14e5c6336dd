//! Running work on the best device that manages it, and in software as the last resort.
//!
//! The C callbacks are wrapped in closures that share one `Job`. The caller's `release` callback
//! runs when the last of them is dropped, so it runs exactly once however the work ends.
//!
//! A *job* here is one call's work, and not a job that a plugin offers. It is *checked* if the
//! caller has given one of two more callbacks: `matches` compares the device's result with
//! software's, and `passes` is a cheap test of the device's result alone. The results themselves
//! stay on the C side, so the Rust closures all return `()`.
//!
//! An *outcome* is the struct that tells C where the job ran. Its *arena* owns its strings and
//! lists.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gpuhost::{Checked, Checker, Done, Error, JobReport, Lease, Result};

use crate::arena::Arena;
use crate::boundary::{borrow, copy_struct};
use crate::error::{gpuhost_error, gpuhost_status, run_callback};
use crate::host::gpuhost_host;
use crate::leases::gpuhost_context;
use crate::requests::{convert_request, gpuhost_request};
use crate::results::{free_struct, return_handle, return_optional_struct};
use crate::tasks::{TaskOutput, gpuhost_task};

/// A device on which the work was tried and failed.
#[repr(C)]
pub struct gpuhost_attempt {
    /// Its id.
    pub device: *const c_char,
    /// What went wrong there.
    pub error: *const gpuhost_error,
}

/// Where work ran, and why.
#[repr(C)]
pub struct gpuhost_outcome {
    /// The id of the device that finished the work, which may be `software`. This text is never
    /// freed.
    pub device: *const c_char,
    /// Why the work did not run where it would have on a healthy, idle machine, or NULL.
    pub fell_back: *const gpuhost_error,
    /// Why named work was placed there, or NULL.
    pub choice: *const c_char,
    /// What a job did, or empty.
    pub summary: *const c_char,
    /// How long the work took, without the wait for its first device.
    pub seconds: f64,
    /// A PNG file that a sample run has made, or NULL.
    pub picture: *const u8,
    /// The size of `picture` in bytes.
    pub picture_size: usize,
    /// Each device that was tried before, in order, with its error.
    pub passed_over: *const *const gpuhost_attempt,
    /// Whether the result is the one that software has made.
    pub is_software: bool,
    /// Whether the result has passed the work's `passes` test.
    pub was_tested: bool,
    /// Whether the result was compared with software's, and matched.
    pub was_compared: bool,
}

/// Does work on a device. The context is only valid during the call.
pub type gpuhost_device_fn =
    Option<unsafe extern "C" fn(gpu: *const gpuhost_context, user: *mut c_void) -> gpuhost_status>;
/// Does the same work in software.
pub type gpuhost_software_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> gpuhost_status>;

/// Checks the results that the other callbacks have stored in `user`. Returns true if they are
/// good.
pub type gpuhost_check_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> bool>;
/// Frees `user`.
pub type gpuhost_release_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// The callbacks of one job. With `matches` or `passes` the job is checked, and its request must
/// name the work. Both versions may then run, so each must store its result in a place of its own.
/// The outcome says which result to use.
#[repr(C)]
pub struct gpuhost_work {
    /// `sizeof` this struct.
    pub size: usize,
    /// The version for a device. It may be called several times.
    pub on_device: gpuhost_device_fn,
    /// The version in software. It is called at most once.
    pub in_software: gpuhost_software_fn,
    /// Returns whether the device's result is close enough to software's. It is called for some
    /// jobs.
    pub matches: gpuhost_check_fn,
    /// Returns whether the device's result passes a cheap test. It is called for every job.
    pub passes: gpuhost_check_fn,
    /// Called once, after all other callbacks, on any thread. It is called even if the call fails,
    /// unless this struct's size is wrong.
    pub release: gpuhost_release_fn,
    /// Passed to each callback.
    pub user: *mut c_void,
}

/// A job that is under way.
struct Job {
    work: gpuhost_work,
    /// When its first callback was called.
    began_at: OnceLock<Instant>,
    /// When its [`EndRecorder`] was dropped.
    ended_at: OnceLock<Instant>,
}

/// Records a job's end when it is dropped. An async job's outcome may be asked for long after that,
/// so the time cannot be taken then.
///
/// The device closure owns it, because the library drops that closure only when the whole job has
/// finished, with all the work that it queued.
struct EndRecorder(Arc<Job>);

impl Drop for EndRecorder {
    fn drop(&mut self) {
        self.0.ended_at.get_or_init(Instant::now);
    }
}

// SAFETY: a job's callbacks are called one at a time, and the header tells the caller that they may
// run on another thread.
unsafe impl Send for Job {}
unsafe impl Sync for Job {}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(release) = self.work.release {
            unsafe { release(self.work.user) };
        }
    }
}

impl Job {
    /// Copies the caller's callbacks, and fails unless both versions of the work are there. Once
    /// the copy is made, `release` is sure to be called.
    unsafe fn new(work: *const gpuhost_work) -> Result<Arc<Self>> {
        let work = copy_struct(borrow(work, "work")?, "work")?;
        // The job is made before the check, so that dropping it calls `release` if the check fails.
        let job = Job { work, began_at: OnceLock::new(), ended_at: OnceLock::new() };
        if job.work.on_device.is_none() || job.work.in_software.is_none() {
            return Err(Error::invalid("a callback is null"));
        }
        Ok(Arc::new(job))
    }

    /// Wraps the device callback in a closure for the Rust library. The closure also times the job:
    /// from its first call until it is dropped.
    fn on_device(self: &Arc<Self>) -> impl FnMut(&Lease) -> Result<()> + Send + use<> {
        let end_recorder = EndRecorder(self.clone());
        move |lease| {
            let Job { work, began_at, .. } = &*end_recorder.0;
            began_at.get_or_init(Instant::now);

            // `Job::new` has refused a null callback, so this never returns early.
            let Some(on_device) = work.on_device else { return Ok(()) };
            let context = gpuhost_context::borrowed_from(lease);
            run_callback(|| unsafe { on_device(&context, work.user) })
        }
    }

    /// Wraps the software callback in a closure for the Rust library. The closure notes when the
    /// job began, unless a device was tried first.
    fn in_software(self: &Arc<Self>) -> impl FnOnce() -> Result<()> + Send + use<> {
        let job = self.clone();
        move || {
            let Job { work, began_at, .. } = &*job;
            began_at.get_or_init(Instant::now);

            // `Job::new` has refused a null callback, so this never returns early.
            let Some(in_software) = work.in_software else { return Ok(()) };
            run_callback(|| unsafe { in_software(work.user) })
        }
    }

    /// Wraps the `matches` and `passes` callbacks in a `Checker`, or returns `None` if the job has
    /// neither. The callbacks find the results through `user`, so the checker ignores the values
    /// that it is passed.
    fn checker(self: &Arc<Self>) -> Option<Checker<'static, ()>> {
        let wrap = |check: unsafe extern "C" fn(*mut c_void) -> bool| {
            let job = self.clone();
            move || job.call_check(check)
        };
        let matches = self.work.matches.map(wrap);
        let passes = self.work.passes.map(wrap);

        match (matches, passes) {
            (None, None) => None,
            (None, Some(passes)) => Some(Checker::testing(move |_| passes())),
            (Some(matches), None) => Some(Checker::comparing(move |_, _| matches())),
            (Some(matches), Some(passes)) => {
                Some(Checker::comparing(move |_, _| matches()).and_testing(move |_| passes()))
            }
        }
    }

    /// Calls the `matches` or the `passes` callback with the caller's `user`.
    fn call_check(&self, check: unsafe extern "C" fn(*mut c_void) -> bool) -> bool {
        unsafe { check(self.work.user) }
    }

    /// Adds to the library's result what only this job knows: how long it took, and whether it had
    /// a `passes` callback.
    fn finish(&self, done: Done<()>) -> FinishedJob {
        let time = match (self.began_at.get(), self.ended_at.get()) {
            (Some(&began_at), Some(&ended_at)) => ended_at - began_at,
            _ => Duration::ZERO,
        };
        FinishedJob { done, time, has_test: self.work.passes.is_some() }
    }
}

/// The facts about a finished job that its `gpuhost_outcome` is made from.
pub(crate) struct FinishedJob {
    done: Done<()>,
    time: Duration,
    /// Whether the job had a `passes` callback.
    has_test: bool,
}

impl FinishedJob {
    /// Makes the C struct that says where the job ran, which devices failed before that, and how
    /// its result was checked.
    pub fn outcome(&self, arena: &mut Arena) -> gpuhost_outcome {
        let FinishedJob { done, time, has_test } = self;
        // Only a plugin's job has a summary or a picture.
        let summary = "";
        let picture = None;
        gpuhost_outcome {
            passed_over: arena.list(&done.passed_over, |arena, (device, error)| gpuhost_attempt {
                device: arena.text(device.as_str()),
                error: arena.error(Some(error)),
            }),
            // Any result that was checked has passed the test, if the job has one.
            was_tested: *has_test && done.checked != Checked::No,
            was_compared: done.checked == Checked::Compared,
            ..gpuhost_outcome::from_report(arena, &done.report(summary, *time), picture)
        }
    }
}

impl gpuhost_outcome {
    /// Makes the C struct from a report of where work ran, and the PNG `picture` that a plugin's
    /// job may have made.
    ///
    /// A report does not say which devices failed first, or how the result was checked. So those
    /// fields are left empty, for a caller that knows more to fill in.
    pub(crate) fn from_report(
        arena: &mut Arena,
        report: &JobReport,
        picture: Option<Vec<u8>>,
    ) -> Self {
        // An outcome names one device, so it takes the last of those that did the work.
        let device = report.ran_on.last().map_or("software", |id| id.as_str());
        let picture_size = picture.as_ref().map_or(0, Vec::len);
        let picture = match picture {
            Some(bytes) => arena.keep(bytes),
            None => null(),
        };
        // A list ends with null, so an empty one is just that null.
        let empty_list = arena.keep(vec![null()]);

        gpuhost_outcome {
            device: intern_device_id(device),
            fell_back: arena.error(report.fell_back.as_ref()),
            choice: arena.optional_text(report.choice.as_ref()),
            summary: arena.text(&report.summary),
            seconds: report.elapsed.as_secs_f64(),
            picture,
            picture_size,
            passed_over: empty_list,
            is_software: device == "software",
            was_tested: false,
            was_compared: false,
        }
    }
}

/// Returns a copy of a device's id that is never freed.
///
/// Callers like to keep the id after they have freed its outcome. A machine has few devices, so
/// this costs little memory.
fn intern_device_id(id: &str) -> *const c_char {
    static IDS: Mutex<BTreeSet<Box<CStr>>> = Mutex::new(BTreeSet::new());

    let id = CString::new(id).unwrap_or_default();
    // If another thread holds the lock below during a fork, the child would wait for it for ever. A
    // forked child only runs software, so that id is returned without the lock.
    if id.as_c_str() == c"software" {
        return c"software".as_ptr();
    }

    let mut ids = IDS.lock().unwrap_or_else(PoisonError::into_inner);
    if !ids.contains(id.as_c_str()) {
        ids.insert(id.as_c_str().into());
    }
    ids.get(id.as_c_str()).map_or(null(), |interned| interned.as_ptr())
}

/// Calls `on_device` on the best device, again on the next if that one fails, and `in_software` if
/// none is left. A callback returns the status of its first call that failed. These statuses move
/// the work on from a device: DEVICE_LOST, HUNG, CRASHED, DRIVER_ERROR, BUSY, BUILD_FAILED,
/// OUT_OF_MEMORY and UNSUPPORTED. Any other failure ends the run. `outcome` says why the work fell
/// back, and may be NULL. The callbacks run on the calling thread. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    on_device: gpuhost_device_fn,
    in_software: gpuhost_software_fn,
    user: *mut c_void,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    // The other callbacks are left null, so the work has no checks and no `release`.
    let size = size_of::<gpuhost_work>();
    let work = gpuhost_work { size, on_device, in_software, user, ..std::mem::zeroed() };
    gpuhost_run_work(host, request, &work, outcome)
}

/// Like `gpuhost_run`, but takes the callbacks in a struct, which can also have checks of the
/// device's result. A result that fails its check is not used: the outcome's `is_software` says
/// which result to use. The callbacks run on the calling thread. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_work(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_work,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    // The job is made first, so that `release` is called whichever other argument is wrong.
    let job = Job::new(work);
    let run = || {
        let job = job?;
        let host = &borrow(host, "host")?.inner;
        let request = convert_request(request)?;
        let done = match job.checker() {
            Some(checker) => host.run_checked(request, job.on_device(), job.in_software(), checker),
            None => host.try_run(request, job.on_device(), job.in_software()),
        };
        Ok(job.finish(done?))
    };
    return_optional_struct(outcome, run, |arena, finished| finished.outcome(arena))
}

/// Like `gpuhost_run_work`, but returns at once. The callbacks run on one of the host's threads,
/// perhaps after the task is freed, so free `user` in `release`. Get the outcome with
/// `gpuhost_task_outcome`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_async(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_work,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    // The job is made first, so that `release` is called whichever other argument is wrong.
    let job = Job::new(work);
    return_handle(task, || {
        let job = job?;
        let host = &borrow(host, "host")?.inner;
        let request = convert_request(request)?;

        let on_device = job.on_device();
        let in_software = job.in_software();
        let started = match job.checker() {
            Some(checker) => host.run_checked_async(request, on_device, in_software, checker),
            None => host.run_async(request, on_device, in_software),
        };
        Ok(gpuhost_task::new(started, move |done| Ok(TaskOutput::Job(job.finish(done)))))
    })
}

/// Frees an outcome. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_outcome_free(it: *mut gpuhost_outcome) {
    free_struct(it);
}
