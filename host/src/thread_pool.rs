//! A bounded number of threads that take jobs from a queue, in order.
//!
//! Threads start when they are needed, and end once they have been idle for a while.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::sync::{Condvar, Mutex};

/// How long an idle thread stays. Starting a thread can take a good part of a frame, so a thread
/// stays for the jobs of the next frame.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Something that a thread of the pool can run.
pub trait Job: Send + 'static {
    fn run(self);
}

/// A queue of jobs, and the threads that run them. Jobs that are queued when this is dropped still
/// run.
pub struct ThreadPool<J>(Arc<Shared<J>>);

struct Shared<J> {
    state: Mutex<State<J>>,
    /// Notified when a job is added, and when the pool is closed.
    changed: Condvar,
}

struct State<J> {
    jobs: VecDeque<J>,
    threads: usize,
    idle_threads: usize,
    most_threads: usize,
    /// When a job last started, or the queue last began to fill.
    advanced_at: Instant,
    /// Whether the pool has been dropped. Its threads then end as soon as the queue is empty.
    is_closed: bool,
}

impl<J: Job> ThreadPool<J> {
    /// An empty pool that may have this many threads. None is started until a job is added.
    pub fn new(most_threads: usize) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            threads: 0,
            idle_threads: 0,
            most_threads,
            advanced_at: Instant::now(),
            is_closed: false,
        };
        ThreadPool(Arc::new(Shared { state: Mutex::new(state), changed: Condvar::default() }))
    }

    /// Queues a job, and starts a thread for it if none is spare and the limit allows. If the pool
    /// has no thread and none can be started, the job is returned with the error.
    pub fn add(&self, job: J) -> Result<(), (J, Error)> {
        let mut state = self.0.state.lock();
        // Each job that is queued already will take one of the idle threads.
        let has_a_spare_thread = state.idle_threads > state.jobs.len();
        if !has_a_spare_thread && let Err(error) = self.start_thread_if_allowed(&mut state) {
            // A thread that is running already will get to the job in the end.
            if state.threads == 0 {
                return Err((job, error));
            }
        }

        if state.jobs.is_empty() {
            state.advanced_at = Instant::now();
        }
        state.jobs.push_back(job);
        drop(state);
        self.0.changed.notify_one();
        Ok(())
    }

    /// Removes and returns the queued jobs for which `should_remove` returns true.
    pub fn remove_if(&self, mut should_remove: impl FnMut(&mut J) -> bool) -> Vec<J> {
        let mut state = self.0.state.lock();
        let mut jobs = Vec::from(std::mem::take(&mut state.jobs));
        let removed = jobs.extract_if(.., |job| should_remove(job)).collect();
        state.jobs = jobs.into();
        removed
    }

    /// For how long jobs have been queued with none starting. `None` if none is queued.
    pub fn stalled_for(&self) -> Option<Duration> {
        let state = self.0.state.lock();
        if state.jobs.is_empty() {
            return None;
        }
        Some(state.advanced_at.elapsed())
    }

    /// Doubles the number of threads that the pool may have, up to `limit`, and starts one for each
    /// queued job as far as that allows. This frees a pool whose running jobs wait for queued ones.
    pub fn grow(&self, limit: usize) {
        let mut state = self.0.state.lock();
        state.most_threads = (2 * state.most_threads).min(limit);
        for _ in 0..state.jobs.len() {
            // If a thread cannot be started, its job just stays queued.
            let _ = self.start_thread_if_allowed(&mut state);
        }
    }

    /// Whether the pool has no thread, and therefore no job.
    pub fn is_unused(&self) -> bool {
        self.0.state.lock().threads == 0
    }

    /// Starts one more thread, unless the pool has as many as it may.
    fn start_thread_if_allowed(&self, state: &mut State<J>) -> Result<()> {
        if state.threads >= state.most_threads {
            return Ok(());
        }
        let shared = self.0.clone();
        std::thread::Builder::new()
            .name("gpuhost-task".into())
            .spawn(move || shared.serve())
            .map_err(|cause| Error::io("start a thread", cause))?;
        state.threads += 1;
        Ok(())
    }
}

impl<J: Job> Shared<J> {
    /// The body of each thread. It runs jobs until none has come for [`IDLE_TIMEOUT`], or until the
    /// pool is closed and empty.
    fn serve(&self) {
        loop {
            let mut state = self.state.lock();
            state.idle_threads += 1;
            let has_no_work = |state: &mut State<J>| state.jobs.is_empty() && !state.is_closed;
            state = self.changed.wait_while(state, IDLE_TIMEOUT, has_no_work);
            state.idle_threads -= 1;

            let Some(job) = state.jobs.pop_front() else {
                state.threads -= 1;
                return;
            };
            state.advanced_at = Instant::now();
            drop(state);

            // A job may call the application's code, such as a waker, which may panic.
            let _ = catch_unwind(AssertUnwindSafe(|| job.run()));
        }
    }
}

impl<J> Drop for ThreadPool<J> {
    /// Tells the threads to end once the queue is empty. It does not wait for them.
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}
