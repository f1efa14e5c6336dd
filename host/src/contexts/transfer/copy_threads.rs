//! Threads that help with a transfer's copying. Starting one takes as long as copying a megabyte,
//! so they stay, and for a moment after each transfer they stay awake.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use gpuhost_plugin_api::Result;
use gpuhost_system::sync::Mutex;
use gpuhost_system::wake::Signal;
use gpuhost_worker::channel::{Counters, Notifier, Spin};

type Work<'a> = &'a (dyn Fn() + Sync);

pub struct CopyThreads {
    shared: Arc<Shared>,
    size: usize,
}

struct Shared {
    /// Helpers hold the lock for reading while they work.
    work: RwLock<Option<Work<'static>>>,
    /// How many more helpers the work can use.
    wanted: AtomicUsize,
    is_closed: AtomicBool,
    counters: Counters,
    signal: Signal,
    spin: Spin,
}

impl CopyThreads {
    pub fn new(spin: Spin) -> Self {
        let (work, wanted, is_closed, counters, signal) = Default::default();
        CopyThreads {
            shared: Arc::new(Shared { work, wanted, is_closed, counters, signal, spin }),
            size: 0,
        }
    }

    /// Runs `work` here, and on those of up to `helpers` other threads that wake before it is done.
    /// Returns the first failure.
    pub fn run(&mut self, helpers: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        if helpers == 0 {
            return work();
        }
        for _ in self.size..helpers {
            let (shared, thread) = (self.shared.clone(), std::thread::Builder::new());
            let started = thread.name("gpuhost-copy".into()).spawn(move || shared.help());
            self.size += usize::from(started.is_ok());
        }
        let failure = Mutex::new(None);
        self.shared.run(helpers, &|| {
            if let Err(error) = work() {
                failure.lock().get_or_insert(error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Drop for CopyThreads {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.shared.notifier().notify();
    }
}

struct WorkGuard<'a>(&'a Shared);

impl Drop for WorkGuard<'_> {
    fn drop(&mut self) {
        self.0.wanted.store(0, SeqCst);
        self.0.spin.until(|| self.0.work.try_write().is_ok());
        self.0.set_work(None);
    }
}

impl Shared {
    fn notifier(&self) -> Notifier<'_> {
        Notifier(&self.counters, &self.signal)
    }

    fn set_work(&self, work: Option<Work<'static>>) {
        *self.work.write().unwrap_or_else(PoisonError::into_inner) = work;
    }

    fn run(&self, helpers: usize, work: Work<'_>) {
        let _guard = WorkGuard(self);
        // SAFETY: helpers reach `work` only under the read lock, and dropping `_guard`, which
        // happens on a panic too, takes it away under the write lock before the borrow ends.
        self.set_work(Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) }));
        self.wanted.store(helpers, SeqCst);
        self.notifier().notify_some(helpers);
        work();
    }

    fn help(&self) {
        let is_called = || self.wanted.load(SeqCst) > 0 || self.is_closed.load(SeqCst);
        while !self.is_closed.load(SeqCst) {
            if !self.spin.until(is_called) {
                self.notifier().sleep_unless(Duration::MAX, is_called);
            }
            if self.wanted.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
                && let Ok(Some(work)) = self.work.read().as_deref()
            {
                work();
            }
        }
    }
}
