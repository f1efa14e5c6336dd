//! The thread that compiles, so that a build holds up no launch.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use gpuhost_plugin_api::backend::{Command, Device, Reply};
use gpuhost_plugin_api::{Error, Result};

use crate::channel::Channel;
use crate::protocol::Ticket;

/// Compilers recurse deeply, and expect the stack of a main thread.
const STACK_BYTES: usize = 16 << 20;

pub struct Builder {
    builds: Sender<(Ticket, Command)>,
    replies: Receiver<(Ticket, Result<Reply>)>,
    unanswered: usize,
}

impl Builder {
    pub fn start(device: Arc<dyn Device>, worker: &'static Channel) -> Result<Self> {
        let ((builds, waiting), (built, replies)) = (channel::<(Ticket, Command)>(), channel());
        let build = move || {
            for (ticket, command) in waiting {
                let _ = built.send((ticket, device.submit(&command)));
                worker.worker().notify();
            }
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(build);
        thread
            .map(|_| Builder { builds, replies, unanswered: 0 })
            .map_err(|it| Error::io("start a thread", it))
    }

    pub fn add(&mut self, ticket: Ticket, command: Command) {
        self.unanswered += usize::from(self.builds.send((ticket, command)).is_ok());
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }

    /// The reply to a build that has ended.
    pub fn reply(&mut self) -> Option<(Ticket, Result<Reply>)> {
        self.is_busy().then(|| self.replies.try_recv().ok())?.inspect(|_| self.unanswered -= 1)
    }
}
