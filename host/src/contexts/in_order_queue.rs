//! Tracks which of the commands given to a device in this process have finished.
//!
//! The device runs its commands in order, and only tells how many are unfinished. This turns that
//! count into a ticket.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Device, Reply};
use gpuhost_worker::protocol::Ticket;

/// A device, and the tickets of its unfinished commands.
pub struct InOrderQueue {
    pub device: Arc<dyn Device>,
    /// For each unfinished command, the ticket before its own. The first is thus the ticket up to
    /// which everything has finished.
    running: VecDeque<Ticket>,
    last: Ticket,
}

impl InOrderQueue {
    pub fn new(device: Arc<dyn Device>) -> Self {
        InOrderQueue { device, running: VecDeque::new(), last: 0 }
    }

    /// Gives the device a command. Tickets must rise from call to call.
    pub fn submit(&mut self, ticket: Ticket, command: &Command) -> Result<Reply> {
        debug_assert!(ticket > self.last);
        let reply = self.device.submit(command);
        // With any other reply, the command is over already. The ticket that is stored is the
        // previous one: everything up to that has finished once this command is the oldest.
        if matches!(reply, Ok(Reply::Queued)) {
            self.running.push_back(self.last);
        }
        self.last = ticket;
        reply
    }

    /// Asks the device how many commands are unfinished, and forgets the older ones, which have
    /// finished. The device may block for up to `timeout`.
    pub fn poll(&mut self, timeout: Duration) -> Result<()> {
        if self.running.is_empty() {
            return Ok(());
        }
        let still_running = self.device.unfinished(timeout)?;
        let finished = self.running.len().saturating_sub(still_running);
        self.running.drain(..finished);
        Ok(())
    }

    /// How many commands the device has not finished.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// The latest ticket.
    pub fn last(&self) -> Ticket {
        self.last
    }

    /// The ticket up to which everything has finished.
    pub fn finished(&self) -> Ticket {
        self.running.front().copied().unwrap_or(self.last)
    }
}
