//! The interface to an open device, which hides whether that is in a worker or in this process.

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_system::Handle;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::ledger::Owner;

/// Comes before the ticket of every command. As a finished ticket, it says that nothing has run.
pub const NO_TICKET: Ticket = 0;

/// An open device. Any error of a wait or of `cancel` means that the device is lost.
pub trait Link: Send + Sync {
    /// Queues a command, and enters it in the ledger.
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket>;

    /// Sends a command and waits for its reply.
    fn call(&self, command: &Command) -> Result<Reply>;

    /// Gives the device shared memory. A worker is sent the `handle`, and a device in this process
    /// gets the mapping `memory`.
    fn attach(&self, id: ResourceId, handle: &Handle, memory: &SharedMemory) -> Result<()>;

    /// The ticket of the latest command.
    fn last(&self) -> Ticket;

    /// The ticket up to which everything is known to have finished.
    fn finished(&self) -> Ticket;

    /// Whether a command is known to have finished.
    fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished() >= ticket
    }

    /// Waits until `ready` holds. Afterwards the ledger knows what came of every command that
    /// `ready` saw finished.
    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()>;

    /// Whether a command has finished, without waiting. Like a wait, this updates the ledger and
    /// notices a hung device.
    fn poll(&self, ticket: Ticket) -> Result<bool>;

    /// Makes the threads that are in `wait_until` call their `ready` again soon.
    fn wake(&self) {}

    /// Drops the launches up to a ticket that the driver does not have yet, and waits for the other
    /// commands. It drops those of one lease or, with `None`, those of all.
    ///
    /// By default it only waits, which suits a link that gives each command to the driver at once.
    fn cancel(&self, _lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        self.wait_all(up_to)
    }

    /// Ends the worker, if there is one, and waits until it has let go of the device.
    fn close(&self) {}

    /// Waits for a command, and so for each command that it depends on.
    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_until(&mut || self.has_finished(ticket))
    }

    /// Waits for everything up to a ticket.
    fn wait_all(&self, up_to: Ticket) -> Result<()> {
        self.wait_until(&mut || self.finished() >= up_to)
    }
}

/// Queues commands on a link, in the name of one lease and thread.
#[derive(Clone, Copy)]
pub struct Submitter<'a> {
    pub link: &'a dyn Link,
    pub owner: Owner,
}

impl Submitter<'_> {
    pub fn submit(self, command: &Command) -> Result<Ticket> {
        self.link.submit(self.owner, command)
    }
}
