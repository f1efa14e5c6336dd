//! What the host does for the [`Task`](gpuhost_plugin_api::Task)s of a context.
//!
//! A task is a call that the application does not block on. The context's *link* is its way to the
//! open device. A *report* is the ledger's error for a command whose result is wrong.

use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{ContextTasks, Receipt, Unread, Work};
use gpuhost_system::fork::ProcessLocal;

use super::background::Follower;
use super::handle::{ContextHandle, Launches};
use super::ledger::FailureReport;
use super::link::NO_TICKET;
use super::watchdog::Watchdog;

/// Lets a task tell the ledger that a caller has had its error.
///
/// The ledger lets spoiled memory be made good only after that, and logs an error that nobody has
/// had. A task may be dropped unread, so it *signs* this receipt only when its error is taken.
struct ReportReceipt(ProcessLocal<(Arc<Watchdog>, FailureReport)>);

impl Receipt for ReportReceipt {
    /// Tells the ledger that a caller has had the error. In a forked child, this does nothing.
    fn sign(&self) -> Result<()> {
        if let Some((watchdog, report)) = self.0.get() {
            watchdog.ledger().note_returned(report);
        }
        Ok(())
    }
}

impl ContextTasks for ContextHandle {
    /// A ticket with which to wait for all that has been queued so far. If the application may have
    /// queued work through the driver's own handles, that is the ticket of a new marker behind it.
    fn latest(&self) -> Result<u64> {
        let context = self.context()?;
        let Some(link) = context.connection.opened() else { return Ok(NO_TICKET) };
        let marker = context.mark_native_work(link, self.caller()?)?;
        Ok(marker.unwrap_or_else(|| link.last()))
    }

    /// Waits for the command `ticket`, and with `and_earlier` for all before it too. If there is an
    /// error to report, this returns it with a [`ReportReceipt`], since no caller has had it yet.
    fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>> {
        let report =
            if and_earlier { self.await_all_up_to(ticket)? } else { self.await_command(ticket)? };
        let Some(report) = report else { return Ok(None) };

        let error = report.error.clone();
        let watchdog = self.context()?.connection.watchdog.clone();
        let receipt = ReportReceipt(ProcessLocal::new((watchdog, report)));
        Ok(Some((error, Some(Arc::new(receipt)))))
    }

    fn when_finished(&self, ticket: u64, and_earlier: bool, work: Arc<dyn Work>) -> Result<()> {
        self.context()?.background.follow(Follower { ticket, and_earlier, work })
    }

    fn in_background(&self, is_build: bool, work: Arc<dyn Work>) -> Result<()> {
        let background = &self.context()?.background;
        let threads = if is_build { &background.builds } else { &background.transfers };
        threads.add(work).map_err(|(_, error)| error)
    }

    fn cancel_for_another(&self) -> Result<Arc<dyn Work>> {
        Ok(Arc::new(self.launches_to_cancel()?))
    }
}

impl Work for Launches {
    fn run(&self) -> Result<()> {
        self.cancel()
    }
}
