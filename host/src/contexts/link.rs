//! The way to an open device, in a worker or in this process.

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_system::Handle;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::ledger::Owner;

/// An open device. Any error of a wait or of `cancel` means that it is lost.
pub trait Link: Send + Sync {
    /// Queues a command, and enters it in the ledger.
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket>;
    /// Sends a command and waits for its reply.
    fn call(&self, command: &Command) -> Result<Reply>;
    /// Gives the device shared memory: its `handle`, or in this process the mapping `memory`.
    fn attach(&self, id: ResourceId, handle: &Handle, memory: &SharedMemory) -> Result<()>;
    /// The ticket of the latest command.
    fn last(&self) -> Ticket;
    /// The ticket up to which everything is known to have finished.
    fn finished(&self) -> Ticket;
    /// Whether a command is known to have finished.
    fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished() >= ticket
    }
    /// Waits until `ready` holds. The ledger then knows what came of every command that it saw
    /// finished.
    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()>;
    /// As `wait_until` for one command, without waiting. It reports a hung device as a wait would.
    fn poll(&self, ticket: Ticket) -> Result<bool>;
    /// Has those who are in `wait_until` look again soon.
    fn wake(&self) {}
    /// Drops the launches up to a ticket that the driver does not have yet, of one lease or of all,
    /// and waits for the rest.
    fn cancel(&self, _lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        self.wait_all(up_to)
    }
    /// Ends its worker, and waits until the device is free of it.
    fn close(&self) {}

    /// Waits for a command, and so for each that it depends on.
    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_until(&mut || self.has_finished(ticket))
    }
    /// Waits for everything up to a ticket.
    fn wait_all(&self, up_to: Ticket) -> Result<()> {
        self.wait_until(&mut || self.finished() >= up_to)
    }
}

/// A link on which one owner queues commands.
#[derive(Clone, Copy)]
pub struct OwnedLink<'a> {
    pub link: &'a dyn Link,
    pub owner: Owner,
}

impl OwnedLink<'_> {
    pub fn submit(self, command: &Command) -> Result<Ticket> {
        self.link.submit(self.owner, command)
    }
}
