//! Running work on the best device that manages it, and in software last.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use gpuhost::{Checked, Checker, Done, Error, JobReport, Lease, Result};

use crate::boundary::{Arena, Shown, free, get, give, show_if_wanted, sized};
use crate::error::{call_back, gpuhost_error, gpuhost_status};
use crate::host::gpuhost_host;
use crate::leases::gpuhost_context;
use crate::requests::{gpuhost_request, request_of};
use crate::tasks::{Yield, gpuhost_task};

/// A device that work was tried on in vain.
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
    /// The id of the device that finished it, which may be `software`. This text is never freed.
    pub device: *const c_char,
    /// Why that is not where it would have run on a healthy, idle machine, or NULL.
    pub fell_back: *const gpuhost_error,
    /// Why named work was placed there, or NULL.
    pub choice: *const c_char,
    /// What a job did, or empty.
    pub summary: *const c_char,
    /// How long the work took, without the wait for its first device.
    pub seconds: f64,
    /// A PNG file that a sample run has made, or NULL.
    pub picture: *const u8,
    /// Its size.
    pub picture_size: usize,
    /// Each device that was tried before, in order, with its error.
    pub passed_over: *const *const gpuhost_attempt,
    /// Whether the result is the one that software has made.
    pub is_software: bool,
    /// Whether it has passed the work's test.
    pub was_tested: bool,
    /// Whether it has matched software's.
    pub was_compared: bool,
}

/// Does work on a device. The context belongs to the call.
pub type gpuhost_device_fn =
    Option<unsafe extern "C" fn(gpu: *const gpuhost_context, user: *mut c_void) -> gpuhost_status>;
/// Does the same work in software.
pub type gpuhost_software_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> gpuhost_status>;

/// Answers a question about the results that the other callbacks have left with `user`.
pub type gpuhost_check_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> bool>;
/// Frees `user`.
pub type gpuhost_release_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// One job. With `matches` or `passes` it is checked, and its request must name the work. Both versions
/// may then run, so each keeps its result in a place of its own, and the outcome says which to use.
#[repr(C)]
pub struct gpuhost_work {
    /// `sizeof` this struct.
    pub size: usize,
    /// The version for a device. It may be called several times.
    pub on_device: gpuhost_device_fn,
    /// The version in software. It is called at most once.
    pub in_software: gpuhost_software_fn,
    /// Whether the device's result is close enough to software's. It is asked for some jobs.
    pub matches: gpuhost_check_fn,
    /// Whether the device's result passes a cheap test. It is asked for every job.
    pub passes: gpuhost_check_fn,
    /// Called last, once, on any thread, even if the call fails, unless this struct's size is wrong.
    pub release: gpuhost_release_fn,
    /// What each of them is given.
    pub user: *mut c_void,
}

/// A job that is under way.
struct Job {
    work: gpuhost_work,
    /// When its first callback was called.
    began_at: OnceLock<Instant>,
    ended_at: OnceLock<Instant>,
}

/// Notes the end of a job when its device closure is dropped, which is after the work that it queued.
struct Ending(Arc<Job>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.ended_at.get_or_init(Instant::now);
    }
}

// Its callbacks are called one at a time, and the caller knows that they may run on another thread.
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
    unsafe fn new(work: *const gpuhost_work) -> Result<Arc<Self>> {
        let work = sized(get(work, "work")?, "work")?;
        let job = Job { work, began_at: OnceLock::new(), ended_at: OnceLock::new() };
        if job.work.on_device.is_none() || job.work.in_software.is_none() {
            return Err(Error::invalid("a callback is null"));
        }
        Ok(Arc::new(job))
    }

    fn on_device(self: &Arc<Self>) -> impl FnMut(&Lease) -> Result<()> + Send + use<> {
        let ending = Ending(self.clone());
        move |gpu| {
            let Job { work, began_at, .. } = &*ending.0;
            began_at.get_or_init(Instant::now);
            let context = gpuhost_context::of(gpu);
            call_back(|| work.on_device.map_or(0, |call| unsafe { call(&context, work.user) }))
        }
    }

    fn in_software(self: &Arc<Self>) -> impl FnOnce() -> Result<()> + Send + use<> {
        let job = self.clone();
        move || {
            let Job { work, began_at, .. } = &*job;
            began_at.get_or_init(Instant::now);
            call_back(|| work.in_software.map_or(0, |call| unsafe { call(work.user) }))
        }
    }

    fn checker(self: &Arc<Self>) -> Option<Checker<'static, ()>> {
        let question = |ask: unsafe extern "C" fn(*mut c_void) -> bool| {
            let job = self.clone();
            move || job.ask(ask)
        };
        match (self.work.matches.map(question), self.work.passes.map(question)) {
            (None, None) => None,
            (None, Some(passes)) => Some(Checker::testing(move |_| passes())),
            (Some(matches), None) => Some(Checker::comparing(move |_, _| matches())),
            (Some(matches), Some(passes)) => {
                Some(Checker::comparing(move |_, _| matches()).and_testing(move |_| passes()))
            }
        }
    }

    fn ask(&self, question: unsafe extern "C" fn(*mut c_void) -> bool) -> bool {
        unsafe { question(self.work.user) }
    }

    fn ran(&self, done: Done<()>) -> Ran {
        let time = self.ended_at.get().zip(self.began_at.get()).map(|(&end, &start)| end - start);
        Ran { done, time: time.unwrap_or_default(), has_test: self.work.passes.is_some() }
    }
}

/// What came of a job.
pub(crate) struct Ran {
    done: Done<()>,
    time: Duration,
    has_test: bool,
}

impl Ran {
    pub fn outcome(&self, arena: &mut Arena) -> gpuhost_outcome {
        let Ran { done, time, has_test } = self;
        gpuhost_outcome {
            passed_over: arena.list(&done.passed_over, |arena, (device, error)| gpuhost_attempt {
                device: arena.text(device.as_str()),
                error: arena.error(Some(error)),
            }),
            was_tested: *has_test && done.checked != Checked::No,
            was_compared: done.checked == Checked::Compared,
            ..gpuhost_outcome::of(arena, &done.report("", *time), None)
        }
    }
}

impl gpuhost_outcome {
    pub(crate) fn of(arena: &mut Arena, report: &JobReport, picture: Option<Vec<u8>>) -> Self {
        let device = report.ran_on.last().map_or("software", |id| id.as_str());
        gpuhost_outcome {
            device: for_good(device),
            fell_back: arena.error(report.fell_back.as_ref()),
            choice: arena.optional(report.choice.as_ref()),
            summary: arena.text(&report.summary),
            seconds: report.elapsed.as_secs_f64(),
            picture_size: picture.as_ref().map_or(0, Vec::len),
            picture: picture.map_or(null(), |it| arena.keep(it)),
            passed_over: arena.keep(vec![null()]),
            is_software: device == "software",
            was_tested: false,
            was_compared: false,
        }
    }
}

/// A device's id, which callers like to keep after its outcome is freed. A machine has few.
fn for_good(id: &str) -> *const c_char {
    static IDS: Mutex<BTreeSet<Box<CStr>>> = Mutex::new(BTreeSet::new());
    let id = CString::new(id).unwrap_or_default();
    // In a forked child the lock may be held for good, and software is all that there is.
    if id.as_c_str() == c"software" {
        return c"software".as_ptr();
    }
    let mut ids = IDS.lock().unwrap_or_else(PoisonError::into_inner);
    if !ids.contains(id.as_c_str()) {
        ids.insert(id.as_c_str().into());
    }
    ids.get(id.as_c_str()).map_or(null(), |kept| kept.as_ptr())
}

/// Calls `on_device` on the best device, again on the next if that one fails, and `in_software` if
/// none is left. A callback returns the status of its first call that failed. Those that fail the
/// device are DEVICE_LOST, HUNG, CRASHED, DRIVER_ERROR, BUSY, BUILD_FAILED, OUT_OF_MEMORY and
/// UNSUPPORTED; any other ends the run. `outcome` says why it fell back, and may be NULL.
/// Any thread, and the callbacks run on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    on_device: gpuhost_device_fn,
    in_software: gpuhost_software_fn,
    user: *mut c_void,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    let size = size_of::<gpuhost_work>();
    let work = gpuhost_work { size, on_device, in_software, user, ..std::mem::zeroed() };
    gpuhost_run_work(host, request, &work, outcome)
}

/// The same, for work that may be checked. A result that fails its check is never the one to use. Any
/// thread, and the callbacks run on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_work(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_work,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    let job = Job::new(work);
    let run = || {
        let job = job?;
        let (host, request) = (&get(host, "host")?.0, request_of(request)?);
        let done = match job.checker() {
            Some(checker) => host.run_checked(request, job.on_device(), job.in_software(), checker),
            None => host.try_run(request, job.on_device(), job.in_software()),
        };
        Ok(job.ran(done?))
    };
    show_if_wanted(outcome, run, |arena, ran| ran.outcome(arena))
}

/// The same, without waiting. The callbacks run on a thread of the host's, perhaps after the task is freed,
/// so free `user` in `release`. The task gives `gpuhost_task_outcome`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run_async(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    work: *const gpuhost_work,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    let job = Job::new(work);
    give(task, || {
        let job = job?;
        let (host, request) = (&get(host, "host")?.0, request_of(request)?);
        let (on_device, in_software) = (job.on_device(), job.in_software());
        let started = match job.checker() {
            Some(checker) => host.run_checked_async(request, on_device, in_software, checker),
            None => host.run_async(request, on_device, in_software),
        };
        Ok(gpuhost_task::new(started, move |done| Ok(Yield::Ran(job.ran(done)))))
    })
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_outcome_free(it: *mut gpuhost_outcome) {
    free(it.cast::<Shown<gpuhost_outcome>>());
}
