//! The thread that compiles programs, so that a build does not hold up any launch.
//!
//! The *serving loop* is the worker's main loop, in `serve.rs`. The *channel* is the memory that
//! the worker shares with the host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use gpuhost_plugin_api::backend::{Command, Device, Reply};
use gpuhost_plugin_api::{Error, Result};

use crate::channel::Channel;
use crate::protocol::Ticket;

/// Compilers recurse deeply, and expect the stack of a main thread.
const STACK_BYTES: usize = 16 << 20;
/// The CPU time that one of the channel's `compiler_ticks` stands for.
const MILLISECONDS_PER_TICK: u64 = 100;

/// The serving loop's handle on the build thread, which runs one build at a time.
pub struct Builder {
    builds: Sender<(Ticket, Command)>,
    replies: Receiver<(Ticket, Result<Reply>)>,
    /// How many builds have been added whose replies have not been taken yet.
    unanswered: usize,
    thread: JoinHandle<()>,
}

impl Builder {
    /// Starts the thread. After each build it wakes the serving loop through `channel`.
    pub fn start(device: Arc<dyn Device>, channel: &'static Channel) -> Result<Self> {
        let (builds, build_receiver) = mpsc::channel::<(Ticket, Command)>();
        let (reply_sender, replies) = mpsc::channel();
        let run_builds = move || {
            for (ticket, command) in build_receiver {
                let reply = device.submit(&command);
                let _ = reply_sender.send((ticket, reply));
                channel.worker().notify();
            }
        };

        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(run_builds)
            .map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Builder { builds, replies, unanswered: 0, thread })
    }

    /// Queues a build behind those that were added before.
    pub fn add(&mut self, ticket: Ticket, command: Command) {
        if self.builds.send((ticket, command)).is_ok() {
            self.unanswered += 1;
        }
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }

    /// Shows the host that the compiler is at work, so that a long build is not taken for a hang.
    /// Only the build thread's CPU time counts, since other threads run even if the compiler hangs.
    pub fn publish_progress(&self, channel: &Channel) {
        if self.is_busy() {
            let cpu_time = gpuhost_system::process::cpu_time(&self.thread);
            let ticks = cpu_time.as_millis() as u64 / MILLISECONDS_PER_TICK;
            channel.compiler_ticks.store(ticks, Relaxed);
        }
    }

    /// Takes the reply to a build that has ended, if there is one.
    pub fn take_reply(&mut self) -> Option<(Ticket, Result<Reply>)> {
        if !self.is_busy() {
            return None;
        }
        let reply = self.replies.try_recv().ok()?;
        self.unanswered -= 1;
        Some(reply)
    }
}
