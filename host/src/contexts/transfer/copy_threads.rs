//! Threads that help with a transfer's copying.
//!
//! Starting a thread takes as long as copying a megabyte. So the helpers are kept from transfer to
//! transfer, and spin for a moment after each before they sleep.
//!
//! The work borrows from its caller's stack. No helper may use it after [`CopyThreads::run`] has
//! returned, which [`WithdrawWork`] ensures.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use gpuhost_plugin_api::Result;
use gpuhost_system::sync::Mutex;
use gpuhost_system::wake::Signal;
use gpuhost_worker::channel::{Counters, Notifier, Spin};

type BorrowedWork<'a> = &'a (dyn Fn() + Sync);

pub struct CopyThreads {
    state: Arc<SharedState>,
    /// How many helper threads have been started.
    started: usize,
}

/// What the helpers share with the thread that gives them work.
struct SharedState {
    /// Helpers hold this lock for reading while they work.
    work: RwLock<Option<BorrowedWork<'static>>>,
    /// How many more helpers the work can use.
    wanted: AtomicUsize,
    /// Tells the helpers to end.
    is_closed: AtomicBool,
    counters: Counters,
    signal: Signal,
    spin: Spin,
}

impl CopyThreads {
    /// No thread is started until one is needed.
    pub fn new(spin: Spin) -> Self {
        let state = SharedState {
            work: RwLock::new(None),
            wanted: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            counters: Counters::default(),
            signal: Signal::default(),
            spin,
        };
        CopyThreads { state: Arc::new(state), started: 0 }
    }

    /// Runs `work` on this thread, and at the same time on up to `helpers` others, and returns the
    /// first failure. A helper that wakes too late is left out, so `work` must share out its job
    /// itself, and any one run of it must be able to do it all.
    pub fn run(&mut self, helpers: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        if helpers == 0 {
            return work();
        }
        self.start_helpers(helpers);

        let first_failure = Mutex::new(None);
        self.state.run(helpers, &|| {
            if let Err(error) = work() {
                first_failure.lock().get_or_insert(error);
            }
        });
        match first_failure.into_inner() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Starts threads until there are `helpers`. If one cannot be started, the work only takes
    /// longer.
    fn start_helpers(&mut self, helpers: usize) {
        let missing = helpers.saturating_sub(self.started);
        for _ in 0..missing {
            let state = self.state.clone();
            let thread = std::thread::Builder::new().name("gpuhost-copy".into());
            if thread.spawn(move || state.help()).is_ok() {
                self.started += 1;
            }
        }
    }
}

impl Drop for CopyThreads {
    /// Tells the helpers to end, without waiting for them.
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        self.state.notifier().notify();
    }
}

/// When this is dropped, it waits for the helpers that are working, and takes the work away.
struct WithdrawWork<'a>(&'a SharedState);

impl Drop for WithdrawWork<'_> {
    fn drop(&mut self) {
        let state = self.0;
        state.wanted.store(0, SeqCst);
        // `set_work` blocks until the last helper has let go of the lock. They are nearly done, so
        // spinning first mostly saves that sleep.
        state.spin.until(|| state.work.try_write().is_ok());
        state.set_work(None);
    }
}

impl SharedState {
    fn notifier(&self) -> Notifier<'_> {
        Notifier(&self.counters, &self.signal)
    }

    fn set_work(&self, work: Option<BorrowedWork<'static>>) {
        *self.work.write().unwrap_or_else(PoisonError::into_inner) = work;
    }

    /// Runs `work` on this thread, and meanwhile offers it to up to `helpers` others. It returns
    /// only when no helper is using `work` any more.
    fn run(&self, helpers: usize, work: BorrowedWork<'_>) {
        let _guard = WithdrawWork(self);
        // SAFETY: helpers reach `work` only under the read lock. Dropping `_guard`, which happens
        // on a panic too, takes it away under the write lock before the borrow ends.
        let offered =
            unsafe { std::mem::transmute::<BorrowedWork<'_>, BorrowedWork<'static>>(work) };
        self.set_work(Some(offered));
        self.wanted.store(helpers, SeqCst);
        self.notifier().notify_some(helpers);

        work();
    }

    /// The loop of a helper thread: waits until help is wanted, runs the work, and starts again.
    fn help(&self) {
        let is_called = || self.wanted.load(SeqCst) > 0 || self.is_closed.load(SeqCst);
        while !self.is_closed.load(SeqCst) {
            if !self.spin.until(is_called) {
                self.notifier().sleep_unless(Duration::MAX, is_called);
            }

            // More helpers may wake than are wanted. Only one that can lower the count joins in.
            let has_place =
                self.wanted.fetch_update(SeqCst, SeqCst, |wanted| wanted.checked_sub(1)).is_ok();
            if has_place && let Ok(Some(work)) = self.work.read().as_deref() {
                work();
            }
        }
    }
}
