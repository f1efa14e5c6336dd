//! A bounded number of threads that take jobs from a queue, in order.
//!
//! Threads start when they are needed, and end once they have been idle for a while.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::sync::{Condvar, Mutex};

/// Starting a thread can take a good part of a frame, so one stays for the next.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Job: Send + 'static {
    fn run(self);
}

/// Jobs that are queued when this is dropped still run.
pub struct ThreadPool<J>(Arc<Shared<J>>);

struct Shared<J> {
    state: Mutex<State<J>>,
    changed: Condvar,
}

struct State<J> {
    jobs: VecDeque<J>,
    threads: usize,
    idle_threads: usize,
    most_threads: usize,
    /// When a job last started, or the queue last began to fill.
    advanced_at: Instant,
    is_closed: bool,
}

impl<J: Job> ThreadPool<J> {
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

    /// Queues a job. It is given back if there is no thread and none can be started.
    pub fn add(&self, job: J) -> Result<(), (J, Error)> {
        let mut state = self.0.state.lock();
        if state.jobs.len() >= state.idle_threads
            && let Err(error) = self.start_thread(&mut state)
            && state.threads == 0
        {
            return Err((job, error));
        }
        if state.jobs.is_empty() {
            state.advanced_at = Instant::now();
        }
        state.jobs.push_back(job);
        drop(state);
        self.0.changed.notify_one();
        Ok(())
    }

    /// Takes the queued jobs for which `leaves` holds out again.
    pub fn remove_if(&self, mut leaves: impl FnMut(&mut J) -> bool) -> Vec<J> {
        let mut state = self.0.state.lock();
        let mut jobs = Vec::from(std::mem::take(&mut state.jobs));
        let removed = jobs.extract_if(.., |job| leaves(job)).collect();
        state.jobs = jobs.into();
        removed
    }

    /// For how long jobs have been queued with none starting. `None` if none is queued.
    pub fn stalled_for(&self) -> Option<Duration> {
        let state = self.0.state.lock();
        (!state.jobs.is_empty()).then(|| state.advanced_at.elapsed())
    }

    /// Allows twice as many threads, up to `limit`.
    pub fn grow(&self, limit: usize) {
        let mut state = self.0.state.lock();
        state.most_threads = (2 * state.most_threads).min(limit);
        for _ in 0..state.jobs.len() {
            let _ = self.start_thread(&mut state);
        }
    }

    pub fn is_unused(&self) -> bool {
        self.0.state.lock().threads == 0
    }

    fn start_thread(&self, state: &mut State<J>) -> Result<()> {
        if state.threads < state.most_threads {
            let shared = self.0.clone();
            let thread = std::thread::Builder::new().name("gpuhost-task".into());
            thread.spawn(move || shared.serve()).map_err(|it| Error::io("start a thread", it))?;
            state.threads += 1;
        }
        Ok(())
    }
}

impl<J: Job> Shared<J> {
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
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}
