//! What the host does for the [`Task`](gpuhost_plugin_api::Task)s of a context.

use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{ContextTasks, Receipt, Unread, Work};
use gpuhost_system::fork::ProcessLocal;

use super::background::Follower;
use super::handle::{Canceller, ContextHandle};
use super::ledger::FailureReport;
use super::link::NO_TICKET;
use super::watchdog::Watchdog;

/// A task's error counts as returned only when a caller takes it from the task, which may never
/// happen. The task signs this receipt at that moment.
struct ReportReceipt(ProcessLocal<(Arc<Watchdog>, FailureReport)>);

impl Receipt for ReportReceipt {
    fn sign(&self) -> Result<()> {
        if let Some((watchdog, report)) = self.0.get() {
            watchdog.ledger().note_returned(report);
        }
        Ok(())
    }
}

impl ContextTasks for ContextHandle {
    fn latest(&self) -> Result<u64> {
        let context = self.context()?;
        let Some(link) = context.connection.opened() else { return Ok(NO_TICKET) };
        let marker = context.mark_native_work(link, self.caller()?)?;
        Ok(marker.unwrap_or_else(|| link.last()))
    }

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

    fn cancel_for_another(&self, up_to: u64) -> Result<()> {
        self.cancel_launches(up_to, Canceller::Another)
    }
}
