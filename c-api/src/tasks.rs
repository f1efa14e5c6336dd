//! Tasks: work that goes on while its caller does something else.
//!
//! C has one task type for every kind of result. So a task hides the type of its Rust `Task`, and
//! stores the result as a `TaskOutput` once it has been waited for.

use std::ffi::c_void;
use std::time::Duration;

use gpuhost::{Error, ErrorKind, Lease, Program, Result, Task};

use crate::boundary::{borrow, borrow_mut};
use crate::error::{gpuhost_status, return_status};
use crate::leases::gpuhost_lease;
use crate::programs::gpuhost_program;
use crate::results::{free_handle, return_handle, return_struct, return_value};
use crate::run::{FinishedJob, gpuhost_outcome};
use crate::wake::{WakeCallback, gpuhost_wake_fn};

/// Work that goes on in the background. Each function that starts a task says how to get its
/// result.
pub struct gpuhost_task {
    /// Field order matters: this is dropped first, so that dropping `state` cannot call it.
    wake: WakeCallback,
    state: TaskState,
}

/// A task counts as running until it has been waited for, even if its work is done.
enum TaskState {
    Running(Box<dyn AnyTask>),
    Finished(Result<TaskOutput>),
    /// A wait has taken the running task. This state outlasts the wait only if that has panicked.
    Taken,
}

/// The result of a task.
pub(crate) enum TaskOutput {
    Nothing,
    Job(FinishedJob),
    Lease(Lease),
    Program(Program),
    Time(Duration),
    Bytes(Vec<u8>),
}

/// A [`Task`] of any type.
trait AnyTask {
    fn is_done(&self) -> bool;
    fn when_done(&self, wake: Box<dyn Fn() + Send + Sync>);
    fn wait(self: Box<Self>) -> Result<TaskOutput>;
}

/// A task, and the function that turns its result into a [`TaskOutput`].
struct ConvertingTask<T, F> {
    task: Task<T>,
    convert: F,
}

impl<T, F: FnOnce(T) -> Result<TaskOutput>> AnyTask for ConvertingTask<T, F> {
    fn is_done(&self) -> bool {
        self.task.is_done()
    }

    fn when_done(&self, wake: Box<dyn Fn() + Send + Sync>) {
        self.task.when_done(wake);
    }

    fn wait(self: Box<Self>) -> Result<TaskOutput> {
        let ConvertingTask { task, convert } = *self;
        convert(task.wait()?)
    }
}

impl gpuhost_task {
    /// Wraps `task`. `convert` turns its result into a [`TaskOutput`], on the thread that first
    /// waits for it.
    pub(crate) fn new<T: 'static>(
        task: Task<T>,
        convert: impl FnOnce(T) -> Result<TaskOutput> + 'static,
    ) -> Self {
        let running = Box::new(ConvertingTask { task, convert });
        gpuhost_task { wake: WakeCallback::default(), state: TaskState::Running(running) }
    }

    pub(crate) fn without_result(task: Task<()>) -> Self {
        Self::new(task, |()| Ok(TaskOutput::Nothing))
    }

    /// Whether [`Self::wait`] would return at once.
    pub(crate) fn is_done(&self) -> bool {
        match &self.state {
            TaskState::Running(task) => task.is_done(),
            TaskState::Finished(_) | TaskState::Taken => true,
        }
    }

    /// Has C's `wake` called with `user` when the task is done, or at once if it is done already.
    /// It replaces any earlier callback, and is not called after the task is freed.
    pub(crate) fn set_wake(&self, wake: gpuhost_wake_fn, user: *mut c_void) {
        let wake = self.wake.set(wake, user);
        match &self.state {
            TaskState::Running(task) => task.when_done(Box::new(wake)),
            TaskState::Finished(_) | TaskState::Taken => wake(),
        }
    }

    /// Waits for the task, and borrows its result. The result is stored, because C may ask for it
    /// more than once. So a failed task returns its error on every call.
    pub(crate) fn wait(&mut self) -> Result<&mut TaskOutput> {
        self.state = match std::mem::replace(&mut self.state, TaskState::Taken) {
            TaskState::Running(task) => TaskState::Finished(task.wait()),
            finished => finished,
        };

        match &mut self.state {
            TaskState::Finished(Ok(output)) => Ok(output),
            TaskState::Finished(Err(error)) => Err(error.clone()),
            TaskState::Taken => {
                Err(Error::new(ErrorKind::Panicked, "an earlier wait for the task panicked"))
            }
            TaskState::Running(_) => unreachable!("it has just been waited for"),
        }
    }
}

/// The error for asking a task for a kind of result that it does not have.
fn missing_result(what: &str) -> Error {
    Error::invalid(format!("the task has no {what} to give"))
}

/// Returns whether a wait for the task would return at once. That is true if `task` is NULL.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_is_done(task: *const gpuhost_task) -> bool {
    task.as_ref().is_none_or(gpuhost_task::is_done)
}

/// Calls `wake` when the task is done, or at once if it is done already. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_when_done(
    task: *mut gpuhost_task,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
) -> gpuhost_status {
    return_status(|| {
        borrow(task, "task")?.set_wake(wake, user);
        Ok(())
    })
}

/// Waits for the task, and returns its status. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_wait(task: *mut gpuhost_task) -> gpuhost_status {
    return_status(|| borrow_mut(task, "task")?.wait().map(drop))
}

/// Waits for a task from `gpuhost_run_async`, and sets `outcome` to where its work ran.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_outcome(
    task: *mut gpuhost_task,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    return_struct(outcome, |arena| match borrow_mut(task, "task")?.wait()? {
        TaskOutput::Job(job) => Ok(job.outcome(arena)),
        _ => Err(missing_result("outcome")),
    })
}

/// Waits for a task from `gpuhost_take_lease_async`, and takes its lease. The lease can be taken
/// only once. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_lease(
    task: *mut gpuhost_task,
    lease: *mut *mut gpuhost_lease,
) -> gpuhost_status {
    return_handle(lease, || {
        let output = borrow_mut(task, "task")?.wait()?;
        // The lease is moved out. A clone left in the task would keep the device leased until the
        // task is freed too.
        match std::mem::replace(output, TaskOutput::Nothing) {
            TaskOutput::Lease(lease) => Ok(gpuhost_lease::new(lease)),
            other => {
                // Put the result back, so that the right function can still get it.
                *output = other;
                Err(missing_result("lease"))
            }
        }
    })
}

/// Waits for a task from `gpuhost_build_async`, and sets `program` to what it built.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_program(
    task: *mut gpuhost_task,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    return_handle(program, || match borrow_mut(task, "task")?.wait()? {
        TaskOutput::Program(program) => Ok(gpuhost_program::new(program.clone())),
        _ => Err(missing_result("program")),
    })
}

/// Waits for a timed launch, and sets `seconds` to how long it ran by the device's clock.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_seconds(
    task: *mut gpuhost_task,
    seconds: *mut f64,
) -> gpuhost_status {
    return_value(seconds, || match borrow_mut(task, "task")?.wait()? {
        TaskOutput::Time(time) => Ok(time.as_secs_f64()),
        _ => Err(missing_result("time")),
    })
}

/// Frees a task, without waiting for it. A request that is still waiting for a device is cancelled,
/// unless it has a `cancel` or `stop` of its own. So is a job whose device fails afterwards: it gets
/// no fallback. Other work runs to its end. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_task_free(it: *mut gpuhost_task) {
    free_handle(it);
}
