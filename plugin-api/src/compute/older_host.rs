//! Tasks in a host of release 1.0 or 1.1, which lacks [`ContextTasks`]: each gets a thread.

use std::sync::Arc;

use super::{ContextApi, ContextTasks, Unread};
use crate::Result;
use crate::task::{Work, on_a_new_thread};

pub struct ThreadForEach(pub Arc<dyn ContextApi>);

impl ContextTasks for ThreadForEach {
    /// `outcome` needs none here.
    fn latest(&self) -> Result<u64> {
        Ok(0)
    }

    fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>> {
        let waited =
            if and_earlier { self.0.finish() } else { self.0.wait(ticket, true).map(drop) };
        Ok(waited.err().map(|error| (error, None)))
    }

    fn when_finished(&self, _: u64, _: bool, work: Arc<dyn Work>) -> Result<()> {
        self.in_background(false, work)
    }

    fn in_background(&self, _: bool, work: Arc<dyn Work>) -> Result<()> {
        on_a_new_thread(move || drop(work.run()))
    }

    fn cancel_for_another(&self, _up_to: u64) -> Result<()> {
        self.0.cancel()
    }
}
