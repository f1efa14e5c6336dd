//! The few threads on which a context's tasks run, however many there are.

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

/// So that a build that comes from the cache need not wait for one that compiles.
const BUILD_THREADS: usize = 4;
/// As many downloads can be under way on a context.
const TRANSFER_THREADS: usize = 3;

pub struct Background {
    pub builds: ThreadPool<Arc<dyn Work>>,
    pub transfers: ThreadPool<Arc<dyn Work>>,
    watcher: ThreadPool<Arc<Watch>>,
    watch: Arc<Watch>,
}

/// Work that follows a command, or with `and_earlier` all commands up to it.
pub struct Follower {
    pub ticket: Ticket,
    pub and_earlier: bool,
    pub work: Arc<dyn Work>,
}

/// One thread waits for the commands of all followers.
struct Watch {
    connection: Arc<Connection>,
    /// The followers that the thread has yet to take. `None` while it is not watching.
    arrivals: Mutex<Option<Vec<Follower>>>,
    has_arrivals: AtomicBool,
}

impl Background {
    pub fn new(connection: Arc<Connection>) -> Self {
        let watch = Watch { connection, arrivals: Mutex::default(), has_arrivals: false.into() };
        Background {
            builds: ThreadPool::new(BUILD_THREADS),
            transfers: ThreadPool::new(TRANSFER_THREADS),
            watcher: ThreadPool::new(1),
            watch: Arc::new(watch),
        }
    }

    /// Runs a follower's work once its commands have finished, or the context is lost.
    pub fn follow(&self, follower: Follower) -> Result<()> {
        let Some(link) = self.watch.connection.opened().filter(|&link| !follower.is_due(link))
        else {
            return Work::run(&*follower.work);
        };
        let mut arrivals = self.watch.arrivals.lock();
        if arrivals.is_none() {
            self.watcher.add(self.watch.clone()).map_err(|(_, error)| error)?;
        }
        arrivals.get_or_insert_default().push(follower);
        self.watch.has_arrivals.store(true, SeqCst);
        drop(arrivals);
        link.wake();
        Ok(())
    }
}

impl Follower {
    fn is_due(&self, link: &dyn Link) -> bool {
        if self.and_earlier {
            link.finished() >= self.ticket
        } else {
            link.has_finished(self.ticket)
        }
    }
}

impl Watch {
    /// Adds the arrivals to `followers`, and returns whether there is anything to watch.
    fn take_arrivals(&self, followers: &mut Vec<Follower>) -> bool {
        let mut arrivals = self.arrivals.lock();
        self.has_arrivals.store(false, SeqCst);
        followers.extend(arrivals.take().unwrap_or_default());
        if !followers.is_empty() {
            *arrivals = Some(Vec::new());
        }
        arrivals.is_some()
    }
}

impl Job for Arc<Watch> {
    fn run(self) {
        let Some(link) = self.connection.opened() else { return };
        let mut followers = Vec::new();
        while self.take_arrivals(&mut followers) {
            let mut has_news =
                || self.has_arrivals.load(SeqCst) || followers.iter().any(|it| it.is_due(link));
            let is_lost = link.wait_until(&mut has_news).is_err();
            for follower in followers.extract_if(.., |it| is_lost || it.is_due(link)) {
                // The work wakes a task, and an executor that panics must not strand the others.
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
