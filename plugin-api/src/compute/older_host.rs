//! Tasks in a host of release 1.0 or 1.1, which lacks [`ContextTasks`]: each gets a thread.

use std::sync::Arc;

use super::api::{BLOCKING, ON_GENERAL_THREAD};
use super::{ContextApi, ContextTasks, Unread};
use crate::Result;
use crate::task::{Work, on_a_new_thread};

/// Stands in for the host's [`ContextTasks`], with the blocking calls of [`ContextApi`].
pub struct ThreadPerTask(pub Arc<dyn ContextApi>);

impl ContextTasks for ThreadPerTask {
    /// Any ticket will do, because this type always waits for, or cancels, all earlier commands.
    fn latest(&self) -> Result<u64> {
        Ok(0)
    }

    fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>> {
        let failure =
            if and_earlier { self.0.finish().err() } else { self.0.wait(ticket, BLOCKING).err() };
        // An older host has no receipts: the wait itself has marked the error as returned.
        Ok(failure.map(|error| (error, None)))
    }

    /// Starts `work` at once. It has a thread of its own, so it can block in `outcome`.
    fn when_finished(&self, _ticket: u64, _and_earlier: bool, work: Arc<dyn Work>) -> Result<()> {
        self.in_background(ON_GENERAL_THREAD, work)
    }

    fn in_background(&self, _is_build: bool, work: Arc<dyn Work>) -> Result<()> {
        on_a_new_thread(move || {
            let _ = work.run();
        })
    }

    fn cancel_for_another(&self, _up_to: u64) -> Result<()> {
        self.0.cancel()
    }
}
