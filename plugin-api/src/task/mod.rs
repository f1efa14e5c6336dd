//! Work that goes on while its caller does something else.
//!
//! A task has no thread of its own: the host runs its work when that is due. The caller holds the
//! [`Task`], and the work holds a [`Promise`], through which it hands in the result.
//!
//! Spoiled memory can be written again only once its error has reached a caller. So such an error
//! comes with a [`Receipt`], and *signing* the receipt tells the host that a caller has the error.
//! A task signs its receipts only when its result is taken, so dropping a task hides no failure.
//!
//! An *executor's task* is something else: a future that an async runtime is running.

mod api;

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Waker};

pub use self::api::{QueuedRequest, Receipt, RequestWork, Scheduler, Work};
pub(crate) use self::api::{request_work, work};
use crate::{Cancel, Error, Result};

/// The receipts of the errors that a result reports.
pub(crate) type Receipts = Vec<Arc<dyn Receipt>>;

/// The result of a call that returned at once. Poll it, wait for it, or await it on any executor.
///
/// Dropping the task gives up a request that is still waiting for a device, and lets any other work
/// run to its end. A job whose device fails afterwards gets no fallback.
///
/// The methods whose names end in `_async` return a task, and its result is taken once. A launch
/// returns a [`Pending`](crate::Pending) instead, which has no value and can be cloned.
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Result, Task};
/// # fn example(values: &Buffer<f32>, draw_a_frame: impl Fn()) -> Result<()> {
/// let task: Task<Vec<f32>> = values.download_async(..);
/// while !task.is_done() {
///     draw_a_frame();
/// }
/// let result = task.wait()?;
/// # Ok(())
/// # }
/// ```
///
/// In async code:
///
/// ```
/// # use gpuhost_plugin_api::{Buffer, Result};
/// # async fn example(values: &Buffer<f32>) -> Result<()> {
/// let result = values.download_async(..).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "its result, or its error, comes only from the task"]
pub struct Task<T> {
    shared: Arc<Shared<T>>,
    /// The id of the process that made the task. Nothing would complete it in a forked child.
    process: u32,
    /// The task's request in the host's queue, if it has one.
    pub(crate) request: Option<Arc<dyn QueuedRequest>>,
    /// Gives up that request when the task is dropped.
    pub(crate) cancel_on_drop: Option<Cancel>,
}

/// The side of a task that completes it. Only the first completion counts.
pub(crate) struct Promise<T>(Arc<Shared<T>>);

/// What a task and its promises share.
struct Shared<T> {
    state: Mutex<State<T>>,
    finished: Condvar,
}

enum State<T> {
    /// The work goes on. The waker, if there is one, is woken when it finishes.
    Running(Option<Waker>),
    /// The result waits to be taken.
    Finished(Result<T>, Receipts),
    /// The caller has the result.
    Taken,
}

/// Makes a [`Waker`] of the closure given to [`Task::when_done`].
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
    /// Stores the result and wakes the task's caller, unless the task is complete already.
    pub fn complete(&self, result: Result<T>, receipts: Receipts) {
        let mut state = self.0.lock();
        let State::Running(waker) = &mut *state else { return };
        let waker = waker.take();
        *state = State::Finished(result, receipts);
        // A waker may poll the task at once, which takes the lock.
        drop(state);

        self.0.finished.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Completes the task with what `body` returns, or with an error if that panics.
    /// `body` gets a list to which it adds the receipts of the errors that it meets.
    pub fn complete_with(&self, body: impl FnOnce(&mut Receipts) -> Result<T>) {
        let mut receipts = Vec::new();
        let result = crate::abi::contain(|| body(&mut receipts));
        self.complete(result, receipts);
    }

    /// Fails the task if `started` says that its work could not be started. Nothing else would
    /// ever complete such a task.
    pub fn fail_on_error(&self, started: Result<()>) {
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
    /// Makes a task, and calls `arrange_work` to queue the work that will complete its promise.
    ///
    /// If `arrange_work` returns an error, that error is the task's result.
    pub(crate) fn start(arrange_work: impl FnOnce(Promise<T>) -> Result<()>) -> Self {
        let state = Mutex::new(State::Running(None));
        let shared = Arc::new(Shared { state, finished: Condvar::new() });

        let promise = Promise(shared.clone());
        let started = arrange_work(promise.clone());
        promise.fail_on_error(started);

        Task { shared, process: std::process::id(), request: None, cancel_on_drop: None }
    }

    /// A task that has failed already.
    pub(crate) fn failed(error: Error) -> Self {
        Task::start(|_| Err(error))
    }

    /// Whether it has finished, so that [`Task::wait`] returns at once. Never blocks.
    pub fn is_done(&self) -> bool {
        // In a forked child, `wait` returns an error at once.
        if self.check_process().is_err() {
            return true;
        }
        !matches!(*self.shared.lock(), State::Running(_))
    }

    /// Calls `wake` once the task has finished, or at once if it has. That suits a main loop with
    /// no executor.
    ///
    /// `wake` may run on one of the host's threads, so it should only post a message. A later call,
    /// or awaiting the task, replaces it.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Result, Task};
    /// # fn example(task: Task<Vec<f32>>) -> Result<()> {
    /// let (sender, messages) = std::sync::mpsc::channel();
    /// task.when_done(move || {
    ///     let _ = sender.send("the preview is ready");
    /// });
    ///
    /// // In the main loop:
    /// if messages.recv().is_ok() {
    ///     let preview = task.wait()?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn when_done(&self, wake: impl Fn() + Send + Sync + 'static) {
        // Nothing completes a task in a forked child, so there it counts as finished.
        if self.check_process().is_ok()
            && let State::Running(waker) = &mut *self.shared.lock()
        {
            *waker = Some(Arc::new(Callback(wake)).into());
            return;
        }
        wake();
    }

    /// Blocks until the task has finished, and returns its result. In async code, await the task
    /// instead.
    pub fn wait(self) -> Result<T> {
        self.check_process()?;
        // This thread may hold the very lease that the request waits for. Once the host knows who
        // is waiting, it lets the request share that lease, which avoids a deadlock.
        if let Some(request) = &self.request {
            let no_executor_task = None;
            request.awaited(no_executor_task)?;
        }

        let is_running = |state: &mut State<T>| matches!(state, State::Running(_));
        drop(self.shared.finished.wait_while(self.shared.lock(), is_running));
        self.take(None)
    }

    /// Fails in a forked child of the process that made the task. The child lacks the host's
    /// threads, so nothing would complete the task there.
    fn check_process(&self) -> Result<()> {
        if self.process != std::process::id() {
            return Err(Error::inherited("task"));
        }
        Ok(())
    }

    /// Hands the result of a finished task to the caller, and tells the host so.
    ///
    /// `executor_task` identifies the executor's task that awaited it. It is `None` for a thread
    /// that waited.
    fn take(&self, executor_task: Option<u64>) -> Result<T> {
        let state = std::mem::replace(&mut *self.shared.lock(), State::Taken);
        let State::Finished(result, receipts) = state else {
            return Err(Error::invalid("the task's result was taken already"));
        };
        sign(receipts);
        // From now on, the host counts any lease in the result as held by this caller.
        if let Some(request) = &self.request {
            request.taken(executor_task)?;
        }
        result
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    /// Returns the result if the task has finished. Otherwise it stores the waker, to be woken when
    /// the task finishes.
    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.check_process()?;

        // All the wakers of one executor task share this pointer, so it serves as that task's id.
        let executor_task = Some(context.waker().data().addr() as u64);
        // The executor's task may hold the very lease that the request waits for. Once the host
        // knows who is waiting, it lets the request share that lease, which avoids a deadlock.
        if let Some(request) = &self.request {
            request.awaited(executor_task)?;
        }

        if let State::Running(waker) = &mut *self.shared.lock() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.take(executor_task))
    }
}

impl<T> Drop for Task<T> {
    /// Gives up the task's request, if that is still waiting for a device.
    fn drop(&mut self) {
        if let Some(cancel) = &self.cancel_on_drop {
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

/// Runs `body` on a detached thread. This is for a host that cannot run the work itself.
pub(crate) fn on_a_new_thread(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("gpuhost-task".into());
    thread.spawn(body).map_err(|cause| Error::io("start a thread", cause))?;
    Ok(())
}
