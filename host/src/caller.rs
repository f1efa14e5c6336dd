//! Who is calling: a thread of the application's, or a task that runs on one of the host's.
//!
//! This decides which leases a request may share, and never whether a result is right.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpuhost_system::sync::Mutex;

/// Tells callers apart. Each task has its own, so none inherits the leases of its thread's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadKey(u64);

impl ThreadKey {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ThreadKey(NEXT.fetch_add(1, Relaxed))
    }
}

/// Whoever waits for a task: a thread, and the executor's task that it is polling, if any.
#[derive(Clone, Copy)]
pub struct Awaiter {
    pub thread: ThreadKey,
    pub task: Option<u64>,
}

/// The caller that a queued request runs as.
pub struct TaskCaller {
    pub key: ThreadKey,
    /// How many tasks it was started inside.
    pub depth: usize,
    /// Until its first wait for a device has counted it.
    queued_at: Mutex<Option<Instant>>,
    pub awaiter: Mutex<Option<Awaiter>>,
}

thread_local! {
    static OWN_KEY: ThreadKey = ThreadKey::new();
    static TASK: RefCell<Option<Arc<TaskCaller>>> = const { RefCell::new(None) };
}

impl TaskCaller {
    pub fn new() -> Arc<Self> {
        Arc::new(TaskCaller {
            key: ThreadKey::new(),
            depth: current_task().map_or(0, |parent| parent.depth + 1),
            queued_at: Mutex::new(Some(Instant::now())),
            awaiter: Mutex::default(),
        })
    }

    /// How long ago it was queued. That counts for its first wait only.
    pub fn take_time_in_queue(&self) -> Duration {
        self.queued_at.lock().take().map_or(Duration::ZERO, |it| it.elapsed())
    }

    /// Makes this thread, which is one of the host's, run as this caller from now on.
    pub fn take_over_thread(self: Arc<Self>) {
        TASK.set(Some(self));
    }
}

/// The task that this thread is running.
pub fn current_task() -> Option<Arc<TaskCaller>> {
    TASK.try_with(|task| task.borrow().clone()).ok().flatten()
}

pub fn this_thread() -> ThreadKey {
    current_task().map_or_else(|| OWN_KEY.with(|key| *key), |task| task.key)
}
