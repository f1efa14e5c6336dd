//! A device's queues: which commands each is for, and which it has been given.

use std::collections::VecDeque;

use gpuhost_plugin_api::backend::Command;

use crate::protocol::Ticket;

/// One of a device's queues. Each but the first serves one class of command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueId {
    /// Launches, and whatever is next in line behind them.
    Main,
    /// Transfers to the device.
    Upload,
    /// Transfers to the host.
    Download,
    /// Copies, fills and allocations.
    Memory,
}

impl QueueId {
    /// Every queue, in the order of their numbers.
    pub const ALL: [QueueId; 4] =
        [QueueId::Main, QueueId::Upload, QueueId::Download, QueueId::Memory];
}

/// Where a command may run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// It runs on the main queue, in order with the other launches.
    Launch,
    /// It has a queue of its own, and moves `bytes` between the host and the device.
    Queued { own_queue: QueueId, bytes: usize },
    /// It takes effect as it is submitted, so its predecessors must have finished by then.
    Instant,
}

impl Class {
    /// Decides where a command may run.
    pub fn of(command: &Command) -> Self {
        match command {
            // A marker must finish after the launches before it, so it goes in order with them.
            Command::Launch(_) | Command::Marker => Class::Launch,
            Command::Write { to, .. } => {
                Class::Queued { own_queue: QueueId::Upload, bytes: to.size() }
            }
            Command::Read { from, .. } => {
                Class::Queued { own_queue: QueueId::Download, bytes: from.size() }
            }
            // These stay within the device, and move no bytes to or from the host.
            Command::Copy { .. }
            | Command::CopyRegion { .. }
            | Command::Fill { .. }
            | Command::CreateBuffer { .. }
            | Command::CreateImage { .. }
            | Command::CreateVolume { .. } => {
                Class::Queued { own_queue: QueueId::Memory, bytes: 0 }
            }
            _ => Class::Instant,
        }
    }
}

/// The commands that one queue has been given and that have not finished, oldest first.
#[derive(Default)]
pub struct Submitted {
    submissions: VecDeque<Submission>,
    /// How many of the submissions the device counts as unfinished.
    running: usize,
}

struct Submission {
    ticket: Ticket,
    /// Whether the device counts it. If not, it finishes together with the commands before it.
    is_running: bool,
}

impl Submitted {
    pub fn running(&self) -> usize {
        self.running
    }

    /// The command at the back of the queue.
    pub fn last(&self) -> Option<Ticket> {
        self.submissions.back().map(|submission| submission.ticket)
    }

    /// Adds a command at the back. `is_running` is false if the device does not count it, for
    /// example because it refused it.
    pub fn push(&mut self, ticket: Ticket, is_running: bool) {
        self.submissions.push_back(Submission { ticket, is_running });
        if is_running {
            self.running += 1;
        }
    }

    /// Takes out the oldest command if it has finished.
    ///
    /// A queue runs in order. So the oldest has finished if the device counts fewer commands as
    /// `still_running` than this does. One that the device never counted finishes as soon as it is
    /// the oldest.
    pub fn pop_finished(&mut self, still_running: usize) -> Option<Ticket> {
        let &Submission { ticket, is_running } = self.submissions.front()?;
        if is_running {
            if self.running <= still_running {
                return None;
            }
            self.running -= 1;
        }
        self.submissions.pop_front();
        Some(ticket)
    }
}
