//! Where `run_async` and `lease_async` wait their turn, with no thread and no entry in the table.
//!
//! A request of `run_async` is a *job*: it takes a lease and does its work. One of `lease_async`
//! only takes a lease.
//!
//! Requests that want the same thing form a *line*. Each line has a few threads, which make its
//! requests in order. While any line is in use, a *watcher* thread looks for requests that should
//! wait no longer, and moves them to another line.
//!
//! A request is *nested* if it was made from inside another queued request, or if its caller holds
//! a lease. Earlier requests may be waiting for that caller, so a nested one must not stand behind
//! them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use gpuhost_plugin_api::wire::{Booking, Needs, QueuedRequest, RequestWork};
use gpuhost_plugin_api::{Error, Request, Result, Wait};
use gpuhost_system::Deadline;
use gpuhost_system::sync::Mutex;

use crate::caller::{Awaiter, TaskCaller, this_thread};
use crate::leases::{Leases, TICK};
use crate::state::State;
use crate::thread_pool::{Job, ThreadPool};

/// A line of jobs has a thread for each core, or this many if that is more.
const LEAST_JOB_THREADS: usize = 16;
/// A line of jobs gets more threads if it starts no job for this long, because the running jobs may
/// be waiting for queued ones. It gets none while any of the host's requests waits for a device.
const STALL_TIME: Duration = Duration::from_secs(1);
/// A stalled line grows to no more than this many threads.
const MOST_JOB_THREADS: usize = 512;

pub struct RequestQueue {
    leases: Arc<Leases>,
    state: Arc<State>,
    lines: Mutex<Lines>,
}

#[derive(Default)]
struct Lines {
    by_key: HashMap<LineKey, ThreadPool<Queued>>,
    /// Whether the watcher thread is running.
    is_watched: bool,
}

/// What requests must have in common to wait behind one another.
#[derive(PartialEq, Eq, Hash)]
struct LineKey {
    is_job: bool,
    /// How deeply the request is nested. A task may wait for one that it has started, so the inner
    /// task must not stand behind the outer one.
    depth: usize,
    /// The request's needs in serialised form, without its sizes and times.
    needs: Vec<u8>,
}

/// A request that stands in a line.
struct Queued {
    request: Request,
    /// Whether it runs a whole job, as `run_async` does, or only takes a lease.
    is_job: bool,
    work: Arc<dyn RequestWork>,
    caller: Arc<TaskCaller>,
    /// When the time is up, for a request that waits for a given time.
    deadline: Option<Deadline>,
    /// Whether the caller that awaits it holds a lease. Earlier requests may be waiting for that
    /// lease, so this one has been moved to another line.
    is_nested: bool,
}

impl Queued {
    /// The key of the line in which this request belongs.
    fn key(&self) -> LineKey {
        // Leave out sizes and times, or requests that differ only in those would each get a line.
        let needs = &self.request.needs;
        let booking = match needs.booking {
            Booking::Memory(_) => Booking::Memory(0),
            booking => booking,
        };
        let wait = match needs.wait() {
            Wait::For(_) => Wait::Forever,
            wait => wait,
        };
        let common_needs = Needs {
            booking,
            wait: Some(wait),
            memory_bytes: 0,
            buffer_bytes: 0,
            hang_timeout: None,
            hints: Default::default(),
            ..needs.clone()
        };

        // The hints were left out above, since they include the job's size. Put back the two that
        // affect where a request goes: the name of its work, and its preferred device.
        let work_name = needs.work().map(|work| work.name);
        let compared = (common_needs, work_name, needs.preferred_device());

        // A greater depth gives a nested request a line apart from those that may wait for it.
        let depth = if self.is_nested { self.caller.depth + 1 } else { self.caller.depth };
        let needs = postcard::to_stdvec(&compared).unwrap_or_default();
        LineKey { is_job: self.is_job, depth, needs }
    }

    /// How many threads a new line of such requests may have.
    fn threads_of_its_line(&self) -> usize {
        if !self.is_job {
            // One thread gives the leases strictly in order. A caller may await its requests one by
            // one. If a later one got the device first, the earlier one would wait for ever.
            return 1;
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        cores.max(LEAST_JOB_THREADS)
    }

    /// Checks whether the request should leave its line, because its time is up, it is cancelled,
    /// or it has become nested.
    ///
    /// If so, this changes the request so that its [key](Self::key) is that of another line, and
    /// returns true. The watcher then moves it there.
    fn review(&mut self, leases: &Leases) -> bool {
        let is_overdue =
            self.deadline.as_mut().is_some_and(|deadline| deadline.next_step().is_none());
        let is_cancelled = self.request.is_cancelled();
        // Requests for a lease that never wait form a line that always moves quickly. A cancelled
        // request that is there already has nowhere better to go.
        let is_in_quick_line = !self.is_job && self.request.needs.wait() == Wait::Never;
        if is_overdue || (is_cancelled && !is_in_quick_line) {
            // It still has to run for its caller to get a result, but it must not wait any more.
            self.request = self.request.clone().wait(Wait::Never);
            self.deadline = None;
            if is_cancelled {
                // A cancelled job fails at once, so it need not wait behind other jobs.
                self.is_job = false;
            }
            return true;
        }

        // If the caller that awaits it holds a lease, the requests ahead may be waiting for that
        // lease, which the caller will not drop until this request is done.
        let awaiter = *self.caller.awaiter.lock();
        if !self.is_nested && awaiter.is_some_and(|awaiter| leases.holdings.has_lease(awaiter)) {
            self.is_nested = true;
            return true;
        }
        false
    }
}

impl Job for Queued {
    /// Makes the request, on a thread of its line.
    fn run(mut self) {
        // The time spent in the line counts against the request's limit.
        if let Some(deadline) = &mut self.deadline {
            self.request = self.request.wait(Wait::For(deadline.left()));
        }
        // Run under the request's own identity, so that it does not share the leases of the request
        // that this thread ran before.
        self.caller.take_over_thread();
        let _ = self.work.run(&self.request);
    }
}

impl RequestQueue {
    pub fn new(leases: Arc<Leases>, state: Arc<State>) -> Arc<Self> {
        Arc::new(RequestQueue { leases, state, lines: Mutex::default() })
    }

    /// Queues a request, and starts the watcher thread if it is not running. `work` is called with
    /// the request on one of the host's threads when its turn comes. `is_job` tells whether `work`
    /// runs a whole job, or only takes a lease.
    ///
    /// Returns a handle through which the request's future tells the host who awaits it.
    pub fn enqueue(
        self: &Arc<Self>,
        request: &Request,
        is_job: bool,
        work: Arc<dyn RequestWork>,
    ) -> Result<Arc<dyn QueuedRequest>> {
        let caller = TaskCaller::new();
        let handle = Handle { leases: Arc::downgrade(&self.leases), caller: caller.clone() };
        let deadline = match request.needs.wait() {
            Wait::For(limit) => Some(Deadline::after(limit)),
            _ => None,
        };
        let queued =
            Queued { request: request.clone(), is_job, work, caller, deadline, is_nested: false };

        let mut lines = self.lines.lock();
        if !lines.is_watched {
            let queue = self.clone();
            std::thread::Builder::new()
                .name("gpuhost-queue".into())
                .spawn(move || queue.watch())
                .map_err(|cause| Error::io("start a thread", cause))?;
            lines.is_watched = true;
        }
        lines.add(queued).map_err(|(_, error)| error)?;
        Ok(Arc::new(handle))
    }

    /// The body of the watcher thread, which ends when no line has a thread left.
    ///
    /// At each tick it moves the requests that should wait no longer to other lines. It also adds
    /// threads to a line of jobs that has stalled, since its running jobs may be waiting for queued
    /// ones.
    fn watch(&self) {
        // The requests that have left one line and are not in another yet.
        let mut moving = Vec::new();
        loop {
            std::thread::sleep(TICK);
            // While requests wait for a device or for detection, more threads would only wait too.
            let is_waiting_for_devices =
                self.leases.gate.has_waiters() || !self.state.published().is_settled();

            let mut lines = self.lines.lock();
            for (key, line) in &lines.by_key {
                moving.extend(line.remove_if(|queued| queued.review(&self.leases)));
                if key.is_job
                    && !is_waiting_for_devices
                    && line.stalled_for().is_some_and(|time| time > STALL_TIME)
                {
                    line.grow(MOST_JOB_THREADS);
                }
            }

            for queued in std::mem::take(&mut moving) {
                // If no thread can be started for its new line, it is tried again at the next tick.
                if let Err((queued, _)) = lines.add(queued) {
                    moving.push(queued);
                }
            }

            lines.by_key.retain(|_, line| !line.is_unused());
            if lines.by_key.is_empty() && moving.is_empty() {
                lines.is_watched = false;
                return;
            }
        }
    }
}

impl Lines {
    /// Puts a request at the end of its line. It is given back if that line can have no thread.
    #[expect(clippy::result_large_err, reason = "it gives the request back")]
    fn add(&mut self, queued: Queued) -> Result<(), (Queued, Error)> {
        let new_line = || ThreadPool::new(queued.threads_of_its_line());
        let line = self.by_key.entry(queued.key()).or_insert_with(new_line);
        line.add(queued)
    }
}

/// Lets the future of a queued request tell the host who awaits it, and who has taken its result.
struct Handle {
    leases: Weak<Leases>,
    caller: Arc<TaskCaller>,
}

impl QueuedRequest for Handle {
    /// Notes who waits for the request, so that it may share the leases which that caller holds.
    fn awaited(&self, task: Option<u64>) -> Result<()> {
        *self.caller.awaiter.lock() = Some(Awaiter { thread: this_thread(), task });
        Ok(())
    }

    /// Passes any lease that the request has taken to the caller that has collected its result.
    fn taken(&self, task: Option<u64>) -> Result<()> {
        if let Some(leases) = self.leases.upgrade() {
            leases.holdings.pass_on(self.caller.key, Awaiter { thread: this_thread(), task });
        }
        Ok(())
    }
}
