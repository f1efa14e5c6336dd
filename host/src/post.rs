//! Which thread does the supervisor's work.
//!
//! Handing it to another core and back costs a short program a third of its time. So until
//! something has to go on in the background, whoever would wait for the work does it.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use gpuhost_plugin_api::{Error, Result};
use parking_lot::Mutex;

/// The supervisor's work. Dropping it marks the host as stopped.
pub trait Duty: Send {
    /// Carries out the orders that have been given, and returns whether more may follow.
    fn catch_up(&mut self) -> bool;
    /// Carries out orders as they come, until the last.
    fn stay(&mut self);
}

#[derive(Default)]
pub struct Post {
    shared: Arc<Shared>,
    is_staffed: Mutex<bool>,
}

#[derive(Default)]
struct Shared {
    /// Until the thread takes it.
    duty: Mutex<Option<Box<dyn Duty>>>,
    holder: Mutex<Option<ThreadId>>,
}

impl Post {
    /// Runs `prepare` at the post, and then leaves there the duty that it returns.
    pub fn open(&self, prepare: impl FnOnce() -> Result<Box<dyn Duty>>) -> Result<()> {
        let mut duty = self.shared.duty.lock();
        *duty = Some(self.shared.hold(prepare)?);
        Ok(())
    }

    /// Whether this thread is at the post, and so must wait for nothing of the host's.
    pub fn is_held_here(&self) -> bool {
        *self.shared.holder.lock() == Some(thread::current().id())
    }

    /// Catches up with the orders on this thread, unless another has the post.
    pub fn stand_in(&self) {
        if let Some(mut place) = self.shared.duty.try_lock() {
            // Taken out, so that a panic drops it.
            let catch_up = |mut duty: Box<dyn Duty>| duty.catch_up().then_some(duty);
            *place = place.take().and_then(|duty| self.shared.hold(|| catch_up(duty)));
        }
    }

    /// Gives the post a thread of its own, which starts when whoever is there has finished.
    pub fn staff(&self) -> Result<()> {
        let mut is_staffed = self.is_staffed.lock();
        if !*is_staffed {
            let shared = self.shared.clone();
            let serve = move || {
                let duty = shared.duty.lock().take();
                duty.into_iter().for_each(|mut duty| shared.hold(move || duty.stay()));
            };
            let started = thread::Builder::new().name("gpuhost".into()).spawn(serve);
            *is_staffed = started.map(|_| true).map_err(|it| Error::io("start a thread", it))?;
        }
        Ok(())
    }
}

impl Shared {
    fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.holder.lock() = Some(thread::current().id());
        let result = work();
        *self.holder.lock() = None;
        result
    }
}
