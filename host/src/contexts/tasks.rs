//! What the host does for the [`Task`](gpuhost_plugin_api::Task)s of a context.

use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{ContextTasks, Receipt, Unread, Work};
use gpuhost_system::fork::ProcessLocal;
use gpuhost_worker::protocol::Ticket;

use super::accounts::CallKind;
use super::background::Follower;
use super::handle::ContextHandle;
use super::ledger::Report;
use super::watchdog::Watchdog;

struct ReportReceipt(ProcessLocal<(Arc<Watchdog>, Report)>);

impl Receipt for ReportReceipt {
    fn sign(&self) -> Result<()> {
        if let Some((watchdog, report)) = self.0.get() {
            watchdog.ledger().note_returned(report);
        }
        Ok(())
    }
}

impl ContextHandle {
    /// Waits for a ticket, and reports its failure or, with `and_earlier`, those of the lease.
    pub(super) fn report(&self, ticket: Ticket, and_earlier: bool) -> Result<Option<Report>> {
        let connection = &self.context()?.connection;
        let Some(link) = connection.opened() else { return connection.alive().map(|()| None) };
        if !and_earlier {
            link.wait(ticket)?;
            return Ok(connection.watchdog.ledger().report_on(ticket));
        }
        let mut call = self.begin(CallKind::Commands)?;
        call.last = Some(ticket);
        link.wait_all(ticket)?;
        Ok(connection.watchdog.ledger().report_for(call.owner.lease))
    }
}

impl ContextTasks for ContextHandle {
    fn latest(&self) -> Result<u64> {
        let context = self.context()?;
        let Some(link) = context.connection.opened() else { return Ok(0) };
        Ok(context.mark_native_work(link, self.caller()?)?.unwrap_or_else(|| link.last()))
    }

    fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>> {
        let Some(report) = self.report(ticket, and_earlier)? else { return Ok(None) };
        let (error, watchdog) = (report.error.clone(), self.context()?.connection.watchdog.clone());
        Ok(Some((error, Some(Arc::new(ReportReceipt(ProcessLocal::new((watchdog, report))))))))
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
        self.cancel_launches(up_to, false)
    }
}
