//! The thread that compiles, so that a build holds up no launch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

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
    thread: JoinHandle<()>,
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
            .map(|thread| Builder { builds, replies, unanswered: 0, thread })
            .map_err(|it| Error::io("start a thread", it))
    }

    pub fn add(&mut self, ticket: Ticket, command: Command) {
        self.unanswered += usize::from(self.builds.send((ticket, command)).is_ok());
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }

    /// Shows the host that the compiler is at work. Other threads' time says nothing of that.
    pub fn publish_progress(&self, channel: &Channel) {
        if self.is_busy() {
            let time = gpuhost_system::process::cpu_time(&self.thread);
            channel.compiler_ticks.store(time.as_millis() as u64 / 100, Relaxed);
        }
    }

    /// The reply to a build that has ended.
    pub fn reply(&mut self) -> Option<(Ticket, Result<Reply>)> {
        self.is_busy().then(|| self.replies.try_recv().ok())?.inspect(|_| self.unanswered -= 1)
    }
}
