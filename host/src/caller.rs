//! Who is calling: one of the application's threads, or an async request that runs on one of the
//! host's threads.
//!
//! Such a request is called a *task* here. It waits in the host's queue until a thread takes it,
//! and its *awaiter* is the caller that waits for its result.
//!
//! Who is calling decides which leases a request may share, and never whether a result is right.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpuhost_system::sync::Mutex;

/// Tells callers apart. Each task has a key of its own, so that it does not inherit the leases of
/// the task that ran on its thread before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadKey(u64);

impl ThreadKey {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ThreadKey(NEXT.fetch_add(1, Relaxed))
    }
}

/// The caller that waits for a queued request.
#[derive(Clone, Copy)]
pub struct Awaiter {
    pub thread: ThreadKey,
    /// The executor's task that the thread is polling, if any.
    pub task: Option<u64>,
}

/// The caller that a queued request runs as.
pub struct TaskCaller {
    pub key: ThreadKey,
    /// How many tasks it was started inside.
    pub depth: usize,
    /// When the request was queued. `None` once its first wait for a device has counted that time.
    queued_at: Mutex<Option<Instant>>,
    /// The caller that has last waited for the request, if any has.
    pub awaiter: Mutex<Option<Awaiter>>,
}

thread_local! {
    /// This thread's key while it runs no task.
    static OWN_KEY: ThreadKey = ThreadKey::new();
    /// The task that this thread runs, if the thread is one of the host's.
    static TASK: RefCell<Option<Arc<TaskCaller>>> = const { RefCell::new(None) };
}

impl TaskCaller {
    /// The identity for a request that is being queued now. If the current thread is running a task
    /// itself, the new one is nested one level deeper.
    pub fn new() -> Arc<Self> {
        Arc::new(TaskCaller {
            key: ThreadKey::new(),
            depth: current_task().map_or(0, |parent| parent.depth + 1),
            queued_at: Mutex::new(Some(Instant::now())),
            awaiter: Mutex::default(),
        })
    }

    /// How long ago the request was queued. That time counts only against its first wait, so later
    /// calls return zero.
    pub fn take_time_in_queue(&self) -> Duration {
        match self.queued_at.lock().take() {
            Some(queued_at) => queued_at.elapsed(),
            None => Duration::ZERO,
        }
    }

    /// Makes this thread, which is one of the host's, run as this caller from now on.
    pub fn take_over_thread(self: Arc<Self>) {
        TASK.set(Some(self));
    }
}

/// The task that this thread is running.
pub fn current_task() -> Option<Arc<TaskCaller>> {
    // While a thread ends, its thread-local values may be gone already.
    TASK.try_with(|task| task.borrow().clone()).ok().flatten()
}

/// The key of the current caller: that of the task which this thread runs, or else the thread's
/// own.
pub fn this_thread() -> ThreadKey {
    match current_task() {
        Some(task) => task.key,
        None => OWN_KEY.with(|key| *key),
    }
}
