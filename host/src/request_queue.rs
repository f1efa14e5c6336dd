//! Where `run_async` and `lease_async` wait their turn, with no thread and no entry in the table.
//!
//! Requests that want the same thing form a line, whose few threads make them in order. While any
//! is queued, one more thread looks for those that should wait no longer.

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
/// Jobs may wait for later ones. So a line that starts none for this long, while none of the host's
/// requests is waiting for a device, gets more threads.
const STALL: Duration = Duration::from_secs(1);
const MOST_JOB_THREADS: usize = 512;

pub struct RequestQueue {
    leases: Arc<Leases>,
    state: Arc<State>,
    lines: Mutex<Lines>,
}

#[derive(Default)]
struct Lines {
    by_key: HashMap<LineKey, ThreadPool<Queued>>,
    is_watched: bool,
}

/// What requests must have in common to wait behind one another.
#[derive(PartialEq, Eq, Hash)]
struct LineKey {
    is_job: bool,
    /// A task that waits for one that it has started must not be ahead of it.
    depth: usize,
    /// The request's needs, without its sizes and times.
    needs: Vec<u8>,
}

struct Queued {
    request: Request,
    is_job: bool,
    work: Arc<dyn RequestWork>,
    caller: Arc<TaskCaller>,
    /// Of a request that waits for a given time.
    deadline: Option<Deadline>,
    /// Whether it has been moved ahead, since whoever waits for it holds a lease.
    is_nested: bool,
}

impl Queued {
    fn key(&self) -> LineKey {
        let own = &self.request.needs;
        let mut needs = Needs {
            memory_bytes: 0,
            buffer_bytes: 0,
            hang_timeout: None,
            hints: Default::default(),
            ..own.clone()
        };
        if let Booking::Memory(bytes) = &mut needs.booking {
            *bytes = 0;
        }
        let wait = match own.wait() {
            Wait::For(_) => Wait::Forever,
            wait => wait,
        };
        needs.wait = Some(wait);
        let work = own.work().map(|work| work.name);
        LineKey {
            is_job: self.is_job,
            depth: self.caller.depth + usize::from(self.is_nested),
            needs: postcard::to_stdvec(&(needs, work, own.preferred_device())).unwrap_or_default(),
        }
    }

    /// Returns whether it belongs in another line from now on.
    fn review(&mut self, leases: &Leases) -> bool {
        let is_overdue = self.deadline.as_mut().is_some_and(|it| it.next_step().is_none());
        let is_cancelled = self.request.is_cancelled();
        let may_wait = self.request.needs.wait() != Wait::Never;
        if (is_cancelled && (may_wait || self.is_job)) || is_overdue {
            self.request = self.request.clone().wait(Wait::Never);
            self.deadline = None;
            // It fails at once, so it need not wait behind jobs.
            self.is_job &= !is_cancelled;
            return true;
        }
        let awaiter = *self.caller.awaiter.lock();
        let becomes_nested =
            !self.is_nested && awaiter.is_some_and(|it| leases.holdings.has_lease(it));
        self.is_nested |= becomes_nested;
        becomes_nested
    }
}

impl Job for Queued {
    fn run(mut self) {
        if let Some(deadline) = &mut self.deadline {
            self.request = self.request.wait(Wait::For(deadline.left()));
        }
        self.caller.take_over_thread();
        let _ = self.work.run(&self.request);
    }
}

impl RequestQueue {
    pub fn new(leases: Arc<Leases>, state: Arc<State>) -> Arc<Self> {
        Arc::new(RequestQueue { leases, state, lines: Mutex::default() })
    }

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
            let (queue, thread) =
                (self.clone(), std::thread::Builder::new().name("gpuhost-queue".into()));
            thread
                .spawn(move || queue.watch())
                .map_err(|cause| Error::io("start a thread", cause))?;
            lines.is_watched = true;
        }
        lines.add(queued).map_err(|(_, error)| error)?;
        Ok(Arc::new(handle))
    }

    /// Runs until no line has a thread left.
    fn watch(&self) {
        let mut homeless = Vec::new();
        loop {
            std::thread::sleep(TICK);
            let is_waiting = self.leases.gate.has_waiters() || !self.state.published().is_settled();
            let mut lines = self.lines.lock();
            for (key, line) in &lines.by_key {
                homeless.extend(line.remove_if(|queued| queued.review(&self.leases)));
                if key.is_job && !is_waiting && line.stalled_for() > Some(STALL) {
                    line.grow(MOST_JOB_THREADS);
                }
            }
            // One for which no thread can be started now is tried again.
            homeless = homeless.into_iter().filter_map(|it| Some(lines.add(it).err()?.0)).collect();
            lines.by_key.retain(|_, line| !line.is_unused());
            if lines.by_key.is_empty() && homeless.is_empty() {
                lines.is_watched = false;
                return;
            }
        }
    }
}

impl Lines {
    #[expect(clippy::result_large_err, reason = "it gives the request back")]
    fn add(&mut self, queued: Queued) -> Result<(), (Queued, Error)> {
        // Leases are given strictly in order, since a caller may wait for each before the next.
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = || if queued.is_job { cores().max(LEAST_JOB_THREADS) } else { 1 };
        self.by_key.entry(queued.key()).or_insert_with(|| ThreadPool::new(threads())).add(queued)
    }
}

struct Handle {
    leases: Weak<Leases>,
    caller: Arc<TaskCaller>,
}

impl QueuedRequest for Handle {
    fn awaited(&self, task: Option<u64>) -> Result<()> {
        *self.caller.awaiter.lock() = Some(Awaiter { thread: this_thread(), task });
        Ok(())
    }

    fn taken(&self, task: Option<u64>) -> Result<()> {
        if let Some(leases) = self.leases.upgrade() {
            leases.holdings.pass_on(self.caller.key, Awaiter { thread: this_thread(), task });
        }
        Ok(())
    }
}
