//! Which of the commands given to a device in this process have finished.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Device, Reply};

/// A device, and the tickets of its unfinished commands.
pub struct Queue {
    /// The device.
    pub device: Arc<dyn Device>,
    /// For each unfinished command, the ticket before its own.
    running: VecDeque<u64>,
    last: u64,
}

impl Queue {
    /// A queue that has been given nothing.
    pub fn new(device: Arc<dyn Device>) -> Self {
        Queue { device, running: VecDeque::new(), last: 0 }
    }

    /// Gives the device a command. Tickets rise from call to call.
    pub fn submit(&mut self, ticket: u64, command: &Command) -> Result<Reply> {
        let reply = self.device.submit(command);
        if matches!(reply, Ok(Reply::Queued)) {
            self.running.push_back(self.last);
        }
        self.last = ticket;
        reply
    }

    /// Asks the device what has finished.
    pub fn poll(&mut self, timeout: Duration) -> Result<()> {
        if !self.running.is_empty() {
            let finished = self.running.len().saturating_sub(self.device.unfinished(timeout)?);
            self.running.drain(..finished);
        }
        Ok(())
    }

    /// How many commands the device has not finished.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// The latest ticket.
    pub fn last(&self) -> u64 {
        self.last
    }

    /// The ticket up to which everything has finished.
    pub fn finished(&self) -> u64 {
        self.running.front().copied().unwrap_or(self.last)
    }
}
