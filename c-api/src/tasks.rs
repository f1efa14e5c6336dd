//! Work that goes on while its caller does something else.

use std::ffi::c_void;
use std::time::Duration;

use gpuhost::{Error, Lease, Program, Result, Task};

use crate::boundary::{free, get, get_mut, give, show, tell};
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_lease;
use crate::programs::gpuhost_program;
use crate::run::{Ran, gpuhost_outcome};
use crate::wake::{Wake, gpuhost_wake_fn};

/// A call that has returned at once. Each function that starts one says what it gives.
pub struct gpuhost_task {
    /// First, so that it is not called once the task is being freed.
    wake: Wake,
    state: State,
}

enum State {
    Running(Box<dyn Running>),
    Finished(Result<Yield>),
}

/// What a task gives.
pub(crate) enum Yield {
    Nothing,
    Ran(Ran),
    Lease(Lease),
    Program(Program),
    Time(Duration),
    Bytes(Vec<u8>),
}

/// A [`Task`] of any type.
trait Running {
    fn is_done(&self) -> bool;
    fn when_done(&self, wake: Box<dyn Fn() + Send + Sync>);
    fn wait(self: Box<Self>) -> Result<Yield>;
}

impl<T, F: FnOnce(T) -> Result<Yield>> Running for (Task<T>, F) {
    fn is_done(&self) -> bool {
        self.0.is_done()
    }

    fn when_done(&self, wake: Box<dyn Fn() + Send + Sync>) {
        self.0.when_done(wake);
    }

    fn wait(self: Box<Self>) -> Result<Yield> {
        let (task, convert) = *self;
        convert(task.wait()?)
    }
}

impl gpuhost_task {
    pub(crate) fn new<T: 'static>(
        task: Task<T>,
        convert: impl FnOnce(T) -> Result<Yield> + 'static,
    ) -> Self {
        gpuhost_task { wake: Wake::default(), state: State::Running(Box::new((task, convert))) }
    }

    pub(crate) fn without_result(task: Task<()>) -> Self {
        Self::new(task, |()| Ok(Yield::Nothing))
    }

    pub(crate) fn is_done(&self) -> bool {
        match &self.state {
            State::Running(task) => task.is_done(),
            State::Finished(_) => true,
        }
    }

    pub(crate) fn set_wake(&self, wake: gpuhost_wake_fn, user: *mut c_void) {
        let wake = self.wake.set(wake, user);
        match &self.state {
            State::Running(task) => task.when_done(Box::new(wake)),
            State::Finished(_) => wake(),
        }
    }

    /// Waits for it, and lends what it gives. An error is returned each time.
    pub(crate) fn wait(&mut self) -> Result<&mut Yield> {
        self.state = match std::mem::replace(&mut self.state, State::Finished(Ok(Yield::Nothing))) {
            State::Running(task) => State::Finished(task.wait()),
            finished => finished,
        };
        match &mut self.state {
            State::Finished(result) => result.as_mut().map_err(|error| error.clone()),
            State::Running(_) => unreachable!("it has just been waited for"),
        }
    }
}

fn gives_no(what: &str) -> Error {
    Error::invalid(format!("the task has no {what} to give"))
}

/// Whether a wait for it would return at once, as it does for NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_is_done(task: *const gpuhost_task) -> bool {
    task.as_ref().is_none_or(gpuhost_task::is_done)
}

/// Has `wake` called once it is done, or at once if it is. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_when_done(
    task: *mut gpuhost_task,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
) -> gpuhost_status {
    guard(|| get(task, "task").map(|task| task.set_wake(wake, user)))
}

/// Waits for it, and returns its status. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_wait(task: *mut gpuhost_task) -> gpuhost_status {
    guard(|| get_mut(task, "task")?.wait().map(drop))
}

/// Waits for it, and gives where its work ran. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_outcome(
    task: *mut gpuhost_task,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    show(outcome, |arena| match get_mut(task, "task")?.wait()? {
        Yield::Ran(ran) => Ok(ran.outcome(arena)),
        _ => Err(gives_no("outcome")),
    })
}

/// Waits for it, and gives its lease, once. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_lease(
    task: *mut gpuhost_task,
    lease: *mut *mut gpuhost_lease,
) -> gpuhost_status {
    give(lease, || {
        let given = get_mut(task, "task")?.wait()?;
        match std::mem::replace(given, Yield::Nothing) {
            Yield::Lease(lease) => Ok(gpuhost_lease::new(lease)),
            other => {
                *given = other;
                Err(gives_no("lease"))
            }
        }
    })
}

/// Waits for it, and gives its program. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_program(
    task: *mut gpuhost_task,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    give(program, || match get_mut(task, "task")?.wait()? {
        Yield::Program(program) => Ok(gpuhost_program::new(program.clone())),
        _ => Err(gives_no("program")),
    })
}

/// Waits for a timed launch, and sets `seconds` to how long it ran by the device's clock. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_seconds(
    task: *mut gpuhost_task,
    seconds: *mut f64,
) -> gpuhost_status {
    tell(seconds, || match get_mut(task, "task")?.wait()? {
        Yield::Time(time) => Ok(time.as_secs_f64()),
        _ => Err(gives_no("time")),
    })
}

/// Frees it, without waiting. A request that still waits for a device is given up, unless it has a `cancel`
/// or `stop` of its own, and other work runs to its end. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_free(it: *mut gpuhost_task) {
    free(it);
}
