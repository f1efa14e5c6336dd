//! Threads that help with a transfer's copying. Starting one takes as long as copying a megabyte,
//! so they stay, and for a moment after each transfer they stay awake.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gpuhost_worker::channel::Spin;
use parking_lot::{Condvar, Mutex, RwLock};

type Work<'a> = &'a (dyn Fn() + Sync);

pub struct Crew {
    shared: Arc<Shared>,
    size: usize,
}

struct Shared {
    /// Helpers hold the lock for reading while they work.
    work: RwLock<Option<Work<'static>>>,
    /// How many more helpers the work can use.
    vacancies: AtomicUsize,
    dismissed: Mutex<bool>,
    call: Condvar,
    spin: Spin,
}

impl Crew {
    pub fn new(spin: Spin) -> Self {
        let (work, vacancies, dismissed, call) = Default::default();
        Crew { shared: Arc::new(Shared { work, vacancies, dismissed, call, spin }), size: 0 }
    }

    /// Runs `work` here, and on those of up to `helpers` other threads that wake before it is done.
    pub fn run(&mut self, helpers: usize, work: Work<'_>) {
        if helpers == 0 {
            return work();
        }
        for _ in self.size..helpers {
            let shared = self.shared.clone();
            let started = std::thread::Builder::new()
                .name("gpuhost-copy".into())
                .spawn(move || shared.help());
            self.size += usize::from(started.is_ok());
        }
        let _recall = Recall(&self.shared);
        // SAFETY: helpers reach `work` only under the read lock, and dropping `_recall`, which
        // happens on a panic too, takes it away under the write lock before the borrow ends.
        *self.shared.work.write() =
            Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
        self.shared.vacancies.store(helpers, SeqCst);
        // One wakes the next, so that this thread does not spend its time on waking them all.
        self.shared.call_one();
        work();
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        *self.shared.dismissed.lock() = true;
        self.shared.call.notify_all();
    }
}

struct Recall<'a>(&'a Shared);

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        self.0.vacancies.store(0, SeqCst);
        self.0.spin.until(|| !self.0.work.is_locked());
        *self.0.work.write() = None;
    }
}

impl Shared {
    fn call_one(&self) {
        let _asleep_or_not_yet_looking = self.dismissed.lock();
        self.call.notify_one();
    }

    fn help(&self) {
        let has_vacancy = || self.vacancies.load(SeqCst) > 0;
        loop {
            if !self.spin.until(has_vacancy) {
                let mut dismissed = self.dismissed.lock();
                self.call.wait_while(&mut dismissed, |dismissed| !*dismissed && !has_vacancy());
                if *dismissed {
                    return;
                }
            }
            if let Ok(vacancies) =
                self.vacancies.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
            {
                (1..vacancies).take(2).for_each(|_| self.call_one());
                self.work.read().iter().for_each(|work| work());
            }
        }
    }
}
