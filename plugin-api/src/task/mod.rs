//! Work that goes on while its caller does something else.
//!
//! A task has no thread of its own: the host runs its work when that is due. Its error counts as
//! returned to a caller only when the result is taken, so dropping a task hides nothing.

mod api;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Waker};

pub use self::api::{QueuedRequest, Receipt, RequestWork, Scheduler, Work};
pub(crate) use self::api::{request_work, work};
use crate::{Cancel, Error, Result};

/// The receipts of the errors that a result tells of.
pub(crate) type Receipts = Vec<Arc<dyn Receipt>>;

/// The result of a call that returned at once. Poll it, wait for it, or await it on any executor.
///
/// Dropping the task gives up a request that is still waiting for a device, and lets any other
/// work run to its end.
#[must_use = "its result, or its error, comes only from the task"]
pub struct Task<T> {
    shared: Arc<Shared<T>>,
    /// Nothing would complete the task in a forked child.
    process: u32,
    pub(crate) request: Option<Arc<dyn QueuedRequest>>,
    pub(crate) cancel: Option<Cancel>,
}

/// The side of a task that completes it. The first completion counts.
pub(crate) struct Promise<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    finished: Condvar,
}

enum State<T> {
    Running(Option<Waker>),
    Finished(Result<T>, Receipts),
    Taken,
}

struct Callback<F>(F);

impl<F: Fn()> task::Wake for Callback<F> {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Promise<T> {
    fn clone(&self) -> Self {
        Promise(self.0.clone())
    }
}

impl<T> Promise<T> {
    pub fn complete(&self, result: Result<T>, receipts: Receipts) {
        let mut state = self.0.lock();
        let State::Running(waker) = &mut *state else { return };
        let waker = waker.take();
        *state = State::Finished(result, receipts);
        drop(state);
        self.0.finished.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Completes the task with what `body` returns, or with an error if that panics.
    pub fn complete_with(&self, body: impl FnOnce(&mut Receipts) -> Result<T>) {
        let mut receipts = Vec::new();
        let result = catch_unwind(AssertUnwindSafe(|| body(&mut receipts)));
        self.complete(result.unwrap_or_else(|panic| Err(crate::abi::panicked(&*panic))), receipts);
    }

    /// Fails the task if its work could not be started.
    pub fn fail_unless(&self, started: Result<()>) {
        if let Err(error) = started {
            self.complete(Err(error), Vec::new());
        }
    }
}

impl<T: Send + 'static> Promise<T> {
    /// Work that completes the task with what `body` returns.
    pub fn work(self, body: impl FnOnce() -> Result<T> + Send + 'static) -> Arc<dyn Work> {
        work(move || self.complete_with(|_| body()))
    }
}

impl<T> Task<T> {
    /// A task whose work `start` arranges for.
    pub(crate) fn start(start: impl FnOnce(Promise<T>) -> Result<()>) -> Self {
        let state = Mutex::new(State::Running(None));
        let shared = Arc::new(Shared { state, finished: Condvar::new() });
        let promise = Promise(shared.clone());
        promise.fail_unless(start(promise.clone()));
        Task { shared, process: std::process::id(), request: None, cancel: None }
    }

    pub(crate) fn failed(error: Error) -> Self {
        Task::start(|_| Err(error))
    }

    /// Whether it has finished, so that [`Task::wait`] returns at once. Never blocks.
    pub fn is_done(&self) -> bool {
        self.check_process().is_err() || !matches!(*self.shared.lock(), State::Running(_))
    }

    /// Calls `wake` once it has finished, or at once if it has. That suits a main loop with no executor.
    ///
    /// `wake` may run on a thread of the host's, so it should only post a message. A later call, or
    /// awaiting the task, replaces it.
    pub fn when_done(&self, wake: impl Fn() + Send + Sync + 'static) {
        if self.check_process().is_ok()
            && let State::Running(waker) = &mut *self.shared.lock()
        {
            *waker = Some(Arc::new(Callback(wake)).into());
            return;
        }
        wake();
    }

    /// Waits for its result.
    pub fn wait(self) -> Result<T> {
        self.check_process()?;
        if let Some(request) = &self.request {
            request.awaited(None)?;
        }
        let is_running = |state: &mut State<T>| matches!(state, State::Running(_));
        drop(self.shared.finished.wait_while(self.shared.lock(), is_running));
        self.take(None)
    }

    fn check_process(&self) -> Result<()> {
        if self.process == std::process::id() { Ok(()) } else { Err(Error::inherited("task")) }
    }

    fn take(&self, by_task: Option<u64>) -> Result<T> {
        let state = std::mem::replace(&mut *self.shared.lock(), State::Taken);
        let State::Finished(result, receipts) = state else {
            return Err(Error::invalid("the task's result was taken already"));
        };
        sign(receipts);
        if let Some(request) = &self.request {
            request.taken(by_task)?;
        }
        result
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.check_process()?;
        // The wakers of one of an executor's tasks share this pointer.
        let by_task = Some(context.waker().data().addr() as u64);
        if let Some(request) = &self.request {
            request.awaited(by_task)?;
        }
        if let State::Running(waker) = &mut *self.shared.lock() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.take(by_task))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(cancel) = &self.cancel {
            cancel.cancel();
        }
    }
}

impl<T> std::fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").field("is_done", &self.is_done()).finish()
    }
}

/// Tells the host that these errors have been returned to a caller.
pub(crate) fn sign(receipts: Receipts) {
    for receipt in receipts {
        let _ = receipt.sign();
    }
}

/// For a host that cannot run the work itself.
pub(crate) fn on_a_new_thread(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("gpuhost-task".into());
    thread.spawn(body).map(drop).map_err(|cause| Error::io("start a thread", cause))
}
