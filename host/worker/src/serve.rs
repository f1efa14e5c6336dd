//! The loop in which a worker feeds its device from a channel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::{Deadline, Socket};

use crate::channel::{Channel, Inbox, Spin};
use crate::memory::{self, Named};
use crate::protocol::{self, Answer, Cause, Instruction, NotRun, Ticket};
use crate::queue::{Queue, poll_interval};

/// A driver cannot take a command back, so it gets only enough to stay busy and the rest stay
/// cancellable: two while commands are slow, and more while they are quick.
const WINDOW: std::ops::RangeInclusive<usize> = 2..=32;
const SLOW: Duration = Duration::from_millis(1);

/// Serves a device until it is lost or the channel breaks.
pub fn serve(
    device: Arc<dyn Device>,
    channel: &Channel,
    socket: &Socket,
    spin: Spin,
) -> io::Result<()> {
    let mut server = Server {
        channel,
        socket,
        spin,
        queue: Queue::new(device),
        instructions: Inbox::default(),
        answered: 0,
        frame: Vec::new(),
        window: *WINDOW.start(),
    };
    let lost = loop {
        if let Err(error) = server.step() {
            break error;
        }
    };
    server.answer(&Answer::Lost(lost))
}

struct Server<'a> {
    channel: &'a Channel,
    socket: &'a Socket,
    spin: Spin,
    queue: Queue,
    instructions: Inbox,
    answered: u64,
    frame: Vec<u8>,
    window: usize,
}

impl Server<'_> {
    fn step(&mut self) -> Result<()> {
        let channel = self.channel;
        let full = self.queue.running() >= self.window;
        let instruction = if full {
            Ok(None)
        } else {
            self.instructions.next(&channel.instructions, || channel.host.notify())
        };
        if let Some((instruction, ticket)) = instruction.map_err(broken)? {
            self.carry_out(instruction, ticket)?;
        } else if self.queue.running() > 0 {
            self.await_device(full)?;
        } else {
            let has_more = || self.instructions.is_behind(&channel.instructions);
            if !self.spin.until(has_more) {
                // How quick the last commands were says nothing of those after a pause.
                self.window = *WINDOW.start();
                channel.worker.sleep_unless(Duration::MAX, has_more);
            }
        }
        if channel.finished.load(SeqCst) != self.queue.finished() {
            channel.finished.store(self.queue.finished(), SeqCst);
            channel.host.notify();
        }
        Ok(())
    }

    /// Waits until a command finishes or, while there is room for it, an instruction arrives.
    fn await_device(&mut self, full: bool) -> Result<()> {
        let (start, mut outcome) = (Instant::now(), Ok(()));
        let mut ready = |timeout| match self.queue.poll(timeout) {
            Ok(finished) => {
                finished || (!full && self.instructions.is_behind(&self.channel.instructions))
            }
            Err(error) => {
                outcome = Err(error);
                true
            }
        };
        // After a slow command, the next is likely slow too, and the one behind it hides a late look.
        let slow_run = full && self.window == *WINDOW.start();
        if slow_run || !self.spin.until(|| ready(Duration::ZERO)) {
            while !ready(poll_interval(start.elapsed())) {}
        }
        if start.elapsed() > SLOW {
            self.window = *WINDOW.start();
        } else if full {
            self.window = (self.window + 2).min(*WINDOW.end());
        }
        outcome
    }

    fn carry_out(&mut self, instruction: Instruction<'_>, ticket: Ticket) -> Result<()> {
        let unless_lost = |result: Result<Reply>| match result {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            result => Ok(result),
        };
        let answer = match instruction {
            Instruction::Queue(owner, command) => {
                let cancellation = self.channel.cancellations.covering(owner.lease, ticket);
                let cause = match cancellation.filter(|_| matches!(*command, Command::Launch(_))) {
                    Some(up_to) => Some(Cause::Cancelled(up_to)),
                    None => {
                        unless_lost(self.queue.submit(ticket, &command))?.err().map(Cause::Failed)
                    }
                };
                let memory = || protocol::memory_of(&command).collect();
                cause.map(|cause| Answer::NotRun(NotRun { ticket, owner, memory: memory(), cause }))
            }
            Instruction::Call(command) => {
                Some(Answer::Reply(ticket, unless_lost(self.queue.submit(ticket, &command))?))
            }
            Instruction::Attach(id) => {
                Some(Answer::Reply(ticket, unless_lost(self.attach(id).map(|()| Reply::Done))?))
            }
        };
        self.queue.pass(ticket);
        answer.map_or(Ok(()), |answer| self.answer(&answer).map_err(broken))
    }

    fn attach(&self, id: ResourceId) -> Result<()> {
        let ((), file) =
            protocol::receive(self.socket, &mut Deadline::after(Duration::MAX)).map_err(broken)?;
        let file = file.ok_or_else(|| io::Error::other("the worker has too many open files"));
        let memory = file.and_then(|file| memory::map(&file, Arc::new(Named(id))));
        let memory =
            memory.map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
        self.queue.device.attach(id, memory)
    }

    fn answer(&mut self, answer: &Answer) -> io::Result<()> {
        protocol::encode(answer, &mut self.frame)?;
        let (channel, mut rest) = (self.channel, &self.frame[..]);
        loop {
            rest = channel.answers.write(&mut self.answered, rest);
            channel.host.notify();
            if rest.is_empty() {
                return Ok(());
            }
            channel.worker.sleep_unless(Duration::MAX, || channel.answers.room(self.answered) > 0);
        }
    }
}

fn broken(cause: io::Error) -> Error {
    Error::new(ErrorKind::DeviceLost, format!("the worker's channel broke: {cause}"))
}
