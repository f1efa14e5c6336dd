//! The way to an open device, in a worker or in this process.

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_system::Handle;
use gpuhost_worker::protocol::{LeaseId, Owner, Ticket};

/// An open device. Any error of `wait` and `cancel` means that it is lost.
pub trait Link: Send + Sync {
    /// Queues a command.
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
    /// Whether a command, and so each that it depends on, has finished, after waiting for that if
    /// `block` is set. The ledger then has those of them that did not run.
    fn wait(&self, ticket: Ticket, block: bool) -> Result<bool>;
    /// Waits until one of some commands, oldest first, has finished.
    fn wait_any(&self, tickets: &[Ticket]) -> Result<()> {
        tickets.first().map_or(Ok(()), |&oldest| self.wait_all(oldest))
    }
    /// As `wait`, for everything up to a ticket.
    fn wait_all(&self, up_to: Ticket) -> Result<()> {
        self.wait(up_to, true).map(drop)
    }
    /// Tells which parameters each kernel of a program only reads.
    fn describe(&self, _program: ResourceId, _read_only: Vec<Vec<bool>>) -> Result<()> {
        Ok(())
    }
    /// Drops the launches up to a ticket that the driver does not have yet, of one lease or of all,
    /// and waits for the rest.
    fn cancel(&self, _lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        self.wait_all(up_to)
    }
    /// Ends its worker, and waits until the device is free of it.
    fn close(&self) {}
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

    pub fn wait(self, ticket: Ticket, block: bool) -> Result<bool> {
        self.link.wait(ticket, block)
    }
}
