//! The threads on which a context's tasks run. A *task* is a call that the application does not
//! block on. However many tasks there are, the threads are few.
//!
//! Builds and transfers each have a few threads. A task that only waits for commands to finish is a
//! *follower*. One job, the *watch*, waits for the commands of all followers on a single thread. It
//! runs only while there are followers. *Arrivals* are new followers that it has not taken yet.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::Work;
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::Ticket;

use super::connection::Connection;
use super::link::Link;
use crate::thread_pool::{Job, ThreadPool};

/// There are several, so that a build that comes from the cache need not wait for one that
/// compiles.
const BUILD_THREADS: usize = 4;
/// This is how many downloads can be under way on a context.
const TRANSFER_THREADS: usize = 3;

pub struct Background {
    pub builds: ThreadPool<Arc<dyn Work>>,
    pub transfers: ThreadPool<Arc<dyn Work>>,
    /// The one thread that runs `watch`, for as long as there are followers.
    watcher: ThreadPool<Arc<Watch>>,
    watch: Arc<Watch>,
}

/// Work that is to run when commands have finished.
pub struct Follower {
    pub ticket: Ticket,
    /// Whether it waits for all commands up to `ticket`, and not only for that one.
    pub and_earlier: bool,
    pub work: Arc<dyn Work>,
}

/// The job of waiting for the commands of all followers.
struct Watch {
    connection: Arc<Connection>,
    /// The new followers that the job has yet to take. `None` while the job is not running.
    arrivals: Mutex<Option<Vec<Follower>>>,
    /// Lets the job's wait notice arrivals without taking the lock.
    has_arrivals: AtomicBool,
}

impl Background {
    pub fn new(connection: Arc<Connection>) -> Self {
        let watch =
            Watch { connection, arrivals: Mutex::default(), has_arrivals: AtomicBool::new(false) };
        Background {
            builds: ThreadPool::new(BUILD_THREADS),
            transfers: ThreadPool::new(TRANSFER_THREADS),
            watcher: ThreadPool::new(1),
            watch: Arc::new(watch),
        }
    }

    /// Runs a follower's work once its commands have finished, or the context is lost. If there is
    /// nothing to wait for, the work runs at once, on this thread.
    pub fn follow(&self, follower: Follower) -> Result<()> {
        let link = match self.watch.connection.opened() {
            Some(link) if !follower.is_due(link) => link,
            _ => return Work::run(&*follower.work),
        };

        let mut arrivals = self.watch.arrivals.lock();
        let is_watching = arrivals.is_some();
        if !is_watching {
            self.watcher.add(self.watch.clone()).map_err(|(_, error)| error)?;
        }
        arrivals.get_or_insert_default().push(follower);
        self.watch.has_arrivals.store(true, SeqCst);
        drop(arrivals);

        // The watch may be asleep, waiting for other commands. This makes it notice the arrival.
        link.wake();
        Ok(())
    }
}

impl Follower {
    /// Whether the commands that it waits for have finished.
    fn is_due(&self, link: &dyn Link) -> bool {
        if self.and_earlier {
            link.finished() >= self.ticket
        } else {
            link.has_finished(self.ticket)
        }
    }
}

impl Watch {
    /// Moves the arrivals to `followers`, and returns whether there is any follower to wait for.
    ///
    /// If there is none, `arrivals` is left as `None`, which says that the watch has ended. The
    /// next follower then starts it again.
    fn take_arrivals(&self, followers: &mut Vec<Follower>) -> bool {
        let mut arrivals = self.arrivals.lock();
        self.has_arrivals.store(false, SeqCst);
        followers.extend(arrivals.take().unwrap_or_default());
        if followers.is_empty() {
            return false;
        }
        *arrivals = Some(Vec::new());
        true
    }
}

impl Job for Arc<Watch> {
    /// Runs each follower's work as its commands finish, until no follower is left. If the context
    /// is lost, all of them run, so that no task waits for ever.
    fn run(self) {
        let Some(link) = self.connection.opened() else { return };
        let mut followers = Vec::new();
        while self.take_arrivals(&mut followers) {
            let mut has_news = || {
                self.has_arrivals.load(SeqCst)
                    || followers.iter().any(|follower| follower.is_due(link))
            };
            let is_lost = link.wait_until(&mut has_news).is_err();

            for follower in followers.extract_if(.., |follower| is_lost || follower.is_due(link)) {
                // The work wakes a task. If its executor panics, the other followers must still
                // run.
                let _ = catch_unwind(AssertUnwindSafe(|| Job::run(follower.work)));
            }
        }
    }
}

impl Job for Arc<dyn Work> {
    fn run(self) {
        let _ = Work::run(&*self);
    }
}
