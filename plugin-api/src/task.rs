//! Work that goes on while its caller does something else.

use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Waker};

use crate::{Cancel, Error, ErrorKind, Pending, Result};

/// The result of a call that returned at once. Poll it, wait for it, or await it on any executor.
///
/// A thread waits for the work meanwhile. Dropping the task gives up a request that is still
/// waiting for a device, and lets any other work run to its end.
#[must_use = "its result, or its error, comes only from the task"]
pub struct Task<T> {
    shared: Arc<Shared<T>>,
    /// Waited for when an error is taken, which tells the host that this thread knows of it.
    pub(crate) command: Option<Pending>,
    pub(crate) cancel: Option<Cancel>,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    finished: Condvar,
}

enum State<T> {
    Running(Option<Waker>),
    Finished(Result<T>),
    Taken,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self, result: Result<T>) {
        let before = std::mem::replace(&mut *self.lock(), State::Finished(result));
        self.finished.notify_all();
        if let State::Running(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let task = Task::new(State::Running(None));
        let shared = task.shared.clone();
        hand_over(Box::new(move || {
            let running = shared.clone();
            let run = move || running.finish(crate::abi::contain(work));
            if let Err(cause) = thread().spawn(run) {
                shared.finish(Err(Error::io("start a thread", cause)));
            }
        }));
        task
    }
}

type Start = Box<dyn FnOnce() + Send>;

/// Starting a thread can take a good part of a frame, so each calling thread has one that does it.
/// A task's own thread is never used again, since leases are known by the thread that took them.
fn hand_over(start: Start) {
    thread_local! {
        static STARTER: Sender<Start> = {
            let (starter, starts) = channel::<Start>();
            let _ = thread().spawn(|| starts.into_iter().for_each(|start| start()));
            starter
        };
    }
    let starter = STARTER.try_with(Sender::clone).unwrap_or_else(|_| channel().0);
    starter.send(start).unwrap_or_else(|unsent| unsent.0());
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("gpuhost-task".into())
}

impl<T> Task<T> {
    pub(crate) fn finished(result: Result<T>) -> Self {
        Task::new(State::Finished(result))
    }

    fn new(state: State<T>) -> Self {
        let shared = Arc::new(Shared { state: Mutex::new(state), finished: Condvar::new() });
        Task { shared, command: None, cancel: None }
    }

    /// Whether it has finished, so that [`Task::wait`] returns at once. Never blocks.
    pub fn is_done(&self) -> bool {
        !matches!(*self.shared.lock(), State::Running(_))
    }

    /// Waits for its result.
    pub fn wait(self) -> Result<T> {
        let is_running = |state: &mut State<T>| matches!(state, State::Running(_));
        drop(self.shared.finished.wait_while(self.shared.lock(), is_running));
        self.take()
    }

    fn take(&self) -> Result<T> {
        let State::Finished(result) = std::mem::replace(&mut *self.shared.lock(), State::Taken)
        else {
            return Err(Error::new(ErrorKind::Invalid, "the task's result was taken already"));
        };
        result.inspect_err(|_| drop(self.command.as_ref().map(Pending::is_done)))
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        if let State::Running(waker) = &mut *self.shared.lock() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.take())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel.iter().for_each(Cancel::cancel);
    }
}

impl<T> std::fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").field("is_done", &self.is_done()).finish()
    }
}
