//! Tasks in a host of release 1.0 or 1.1, which lacks [`ContextTasks`].
//!
//! Such a host has only calls that block. So each task gets a new thread, and blocks on that.

use std::sync::Arc;

use super::api::{BLOCKING, ON_GENERAL_THREAD};
use super::{ContextApi, ContextTasks, Unread};
use crate::Result;
use crate::task::{Work, on_a_new_thread};

/// Stands in for the host's [`ContextTasks`], with the blocking calls of [`ContextApi`].
pub struct ThreadPerTask(pub Arc<dyn ContextApi>);

impl ContextTasks for ThreadPerTask {
    /// Returns a dummy ticket. Callers use it only to wait for all commands up to it. This type
    /// then ignores the ticket, and waits for everything that is queued.
    fn latest(&self) -> Result<u64> {
        Ok(0)
    }

    /// Waits for the ticket's command, or with `and_earlier` for everything queued. If the wait
    /// fails, this still returns `Ok`, with that error inside for the task to pass on.
    fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>> {
        let failure =
            if and_earlier { self.0.finish().err() } else { self.0.wait(ticket, BLOCKING).err() };
        // A newer host adds a receipt, by which it is told later that a caller has seen the error.
        // An older host assumes so as soon as the wait returns, so the receipt is `None`.
        Ok(failure.map(|error| (error, None)))
    }

    /// Starts `work` at once. It has a thread of its own, so it can block in `outcome`.
    fn when_finished(&self, _ticket: u64, _and_earlier: bool, work: Arc<dyn Work>) -> Result<()> {
        self.in_background(ON_GENERAL_THREAD, work)
    }

    /// Runs `work` on a new thread, whether or not it is a build.
    fn in_background(&self, _is_build: bool, work: Arc<dyn Work>) -> Result<()> {
        on_a_new_thread(move || {
            // The work gives its result, or its error, to its task.
            let _ = work.run();
        })
    }

    /// Prepares an ordinary cancel, which is the only kind that an older host has.
    fn cancel_for_another(&self) -> Result<Arc<dyn Work>> {
        Ok(Arc::new(OrdinaryCancel(self.0.clone())))
    }
}

/// Cancels a context's launches when it is run.
struct OrdinaryCancel(Arc<dyn ContextApi>);

impl Work for OrdinaryCancel {
    fn run(&self) -> Result<()> {
        self.0.cancel()
    }
}
