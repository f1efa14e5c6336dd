//! The loop in which a worker feeds its device from a channel.
//!
//! The *channel* is memory that the worker shares with the host. The host writes *instructions* to
//! it, and the worker writes *answers*. An instruction is either a *call*, whose reply the host
//! waits for, or a command that is only *queued*. The *schedule* decides when each command may
//! start, and on which of the device's queues. The *window* limits how many commands the main queue
//! holds, so that the other launches can still be cancelled. To *publish* a ticket is to mark it as
//! finished in the channel.
//!
//! Each turn takes instructions from the channel, gives the device the commands that the schedule
//! lets start, and tells the host what has finished. `serve/waiting.rs` has the waits in between.
//!
//! The host takes a finished command for a success unless it has been told otherwise. So the answer
//! for a command that did not run is always written before its ticket is published as finished.
//!
//! An `Err` from a method of `Server` means that the device is lost, and ends the loop.

mod waiting;
mod window;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::{Deadline, Socket};

use self::window::Window;
use crate::builder::Builder;
use crate::channel::{Channel, Inbox, Spin};
use crate::memory::{self, Named};
use crate::protocol::{self, Answer, Cause, Instruction, LeaseId, Ticket};
use crate::rhythm::Rhythm;
use crate::schedule::{Overlap, QueueId, Schedule};

/// How many queues a worker can use: those of the schedule, and one to build on.
pub const QUEUES: usize = QueueId::ALL.len() + 1;
const BUILD_QUEUE: usize = QUEUES - 1;
/// With this many commands unfinished, further ones stay in the channel, and so keep their order.
const MAX_UNFINISHED: usize = 4096;
/// How many instructions are taken between two polls of the device.
const BATCH: usize = 16;
/// A smaller transfer gains less by overlapping than it loses by an extra poll of the device.
const OVERLAPPED_BYTES: usize = 128 << 10;
/// A smaller binary is loaded in less time than it takes to wake another thread twice.
const QUICK_BINARY_BYTES: usize = 256 << 10;

/// Serves a device until it is lost or the channel breaks, and then tells the host why.
///
/// `queues` holds either one queue of the device, or [`QUEUES`] of them. Only in the second case
/// can transfers overlap with launches.
pub fn serve(
    queues: &[Arc<dyn Device>],
    channel: &'static Channel,
    socket: &Socket,
    is_cpu: bool,
) -> io::Result<()> {
    let overlap = match queues.len() {
        0 => return Err(io::Error::other("the back end opened no queue")),
        1..QUEUES => Overlap::Never,
        // On a CPU device, an overlapping transfer would only take cores away from the kernels.
        _ if is_cpu => Overlap::From(usize::MAX),
        _ => Overlap::From(OVERLAPPED_BYTES),
    };
    let mut server = Server {
        queues,
        channel,
        socket,
        is_cpu,
        spin: Spin::suited(is_cpu),
        schedule: Schedule::new(overlap),
        builder: None,
        rhythm: Rhythm::default(),
        instructions: Inbox::default(),
        unpublished: Vec::new(),
        answer_position: 0,
        frame: Vec::new(),
        window: Window::new(),
    };

    let lost = loop {
        if let Err(error) = server.step() {
            break error;
        }
    };
    server.write_answer(&Answer::Lost(lost))
}

struct Server<'a> {
    queues: &'a [Arc<dyn Device>],
    channel: &'static Channel,
    socket: &'a Socket,
    is_cpu: bool,
    spin: Spin,
    schedule: Schedule<ScheduledCommand>,
    /// The build thread, which is started by the first build that needs it.
    builder: Option<Builder>,
    rhythm: Rhythm,
    instructions: Inbox,
    /// Finished commands that the host has not been told of.
    unpublished: Vec<Ticket>,
    /// How many bytes have been written to the pipe of answers.
    answer_position: u64,
    /// The answer that is being written. It is kept so that its allocation is reused.
    frame: Vec<u8>,
    window: Window,
}

/// A command in the schedule.
struct ScheduledCommand {
    command: Command,
    answering: Answering,
}

/// When the host is told how a command went.
#[derive(Clone, Copy)]
enum Answering {
    /// The command is a call, whose caller waits for the reply.
    Always,
    /// The command was only queued. It belongs to this lease, which can cancel it.
    IfNotRun(Option<LeaseId>),
}

impl AsRef<Command> for ScheduledCommand {
    fn as_ref(&self) -> &Command {
        &self.command
    }
}

impl Server<'_> {
    /// One turn of the loop: takes a batch of instructions, then waits until there is more to do.
    fn step(&mut self) -> Result<()> {
        let channel = self.channel;
        let mut taken = 0;
        while taken < BATCH && self.has_room() {
            // The host is woken when this makes room, since it may be waiting to write more.
            let next = self.instructions.next(&channel.instructions, || channel.host().notify());
            let Some((instruction, ticket)) = next.map_err(broken_channel)? else { break };
            self.accept(instruction, ticket)?;
            self.submit_ready_commands()?;
            taken += 1;
        }

        if taken == BATCH {
            // More instructions are probably waiting, so this is no time to sleep.
            self.poll(Duration::ZERO)?;
            return Ok(());
        }
        let is_building = self.builder.as_ref().is_some_and(Builder::is_busy);
        if self.schedule.unfinished() > 0 || is_building {
            self.await_device()
        } else {
            self.await_instruction()
        }
    }

    /// Whether the schedule may take another command.
    fn has_room(&self) -> bool {
        self.schedule.unfinished() < MAX_UNFINISHED
    }

    /// Hands an instruction to the schedule or to the build thread, or carries it out at once.
    fn accept(&mut self, instruction: Instruction<'_>, ticket: Ticket) -> Result<()> {
        // Even an instruction that bypasses the schedule must come to be published as finished.
        self.schedule.note_ticket(ticket);
        match instruction {
            Instruction::Queue(lease, command) => {
                let command = command.into_owned();
                self.schedule.add(
                    ticket,
                    ScheduledCommand { command, answering: Answering::IfNotRun(lease) },
                );
            }
            Instruction::Call(command) => {
                let command = command.into_owned();
                if let Some(builder) = self.builder_for(&command) {
                    builder.add(ticket, command);
                } else {
                    self.schedule
                        .add(ticket, ScheduledCommand { command, answering: Answering::Always });
                }
            }
            Instruction::Attach(id) => {
                let attached = self.attach(id);
                self.reply(ticket, attached.and(Ok(Reply::Done)))?;
            }
        }
        Ok(())
    }

    /// The build thread, if `command` would hold up other commands for too long on this one. The
    /// thread is started at first need.
    ///
    /// `None` leaves the command to the schedule. That also gets the builds if the device has no
    /// queue for them, or the thread cannot start.
    fn builder_for(&mut self, command: &Command) -> Option<&mut Builder> {
        let needs_thread = match command {
            Command::Compile { .. } | Command::CheckFormats(_) => true,
            Command::Load { binary, .. } => {
                // A small binary loads quickest right here, unless it would hold up other commands.
                binary.len() >= QUICK_BINARY_BYTES || self.schedule.unfinished() > 0
            }
            _ => false,
        };
        if !needs_thread {
            return None;
        }

        if self.builder.is_none() {
            let queue = self.queues.get(BUILD_QUEUE)?;
            self.builder = Builder::start(queue.clone(), self.channel).ok();
        }
        self.builder.as_mut()
    }

    /// Gives the device every command that can start, and publishes what has finished.
    fn submit_ready_commands(&mut self) -> Result<()> {
        while let Some((ticket, queue, work)) = self.schedule.next(self.window.size()) {
            self.submit(ticket, queue, work)?;
        }
        self.publish();
        Ok(())
    }

    /// Gives the device one command, unless it is cancelled, and tells the schedule how that went.
    fn submit(&mut self, ticket: Ticket, queue: QueueId, work: ScheduledCommand) -> Result<()> {
        // The window goes by how long commands take, which must not include idle time.
        if self.schedule.running(QueueId::Main) == 0 {
            self.window.note_empty_queue();
        }
        let outcome = if self.is_cancelled(ticket, &work) {
            Err(Cause::Cancelled)
        } else {
            let reply = self.queues[queue as usize].submit(&work.command);
            unless_lost(reply)?.map_err(Cause::Failed)
        };

        // If memory has run out, the command may have overtaken a release that would have freed
        // enough. It is then tried again after that release, and the host hears nothing of this.
        let answering = work.answering;
        if let Err(Cause::Failed(error)) = &outcome
            && error.kind() == ErrorKind::OutOfMemory
        {
            let will_retry = self.schedule.retry_after_releases(ticket, work);
            if will_retry {
                return Ok(());
            }
        }

        // With any other outcome, the device has nothing left to do for this command.
        let is_running = outcome == Ok(Reply::Queued);
        self.answer_if_needed(ticket, answering, outcome)?;
        self.schedule.started(ticket, queue, is_running, |ended| self.unpublished.push(ended));
        if !self.unpublished.is_empty() {
            self.publish();
        }
        Ok(())
    }

    /// Whether the host has cancelled this command. Only queued launches can be cancelled.
    fn is_cancelled(&self, ticket: Ticket, work: &ScheduledCommand) -> bool {
        match (&work.command, work.answering) {
            (Command::Launch(_), Answering::IfNotRun(lease)) => {
                self.channel.cancellations.cover(lease, ticket)
            }
            _ => false,
        }
    }

    /// Tells the host how a submission went. A call always gets an answer. A queued command gets
    /// one only if it did not run, since the host takes silence for success.
    fn answer_if_needed(
        &mut self,
        ticket: Ticket,
        answering: Answering,
        outcome: Result<Reply, Cause>,
    ) -> Result<()> {
        match (answering, outcome) {
            (Answering::Always, Ok(reply)) => self.reply(ticket, Ok(reply)),
            (Answering::Always, Err(Cause::Failed(error))) => self.reply(ticket, Err(error)),
            (_, Err(cause)) => {
                self.write_answer(&Answer::NotRun(ticket, cause)).map_err(broken_channel)
            }
            (Answering::IfNotRun(_), Ok(_)) => Ok(()),
        }
    }

    /// Tells the host what has finished: the ticket up to which everything has, and the later
    /// tickets that have finished ahead of their turn.
    ///
    /// Waking the host costs as much as a launch, so it is woken once for all of them, and only if
    /// there is news.
    fn publish(&mut self) {
        let channel = self.channel;
        let finished = self.schedule.finished();
        let has_advanced = channel.finished.load(SeqCst) != finished;
        if has_advanced {
            channel.finished.store(finished, SeqCst);
        }

        // The tickets that remain have finished ahead of an earlier one.
        self.unpublished.retain(|&ticket| ticket > finished);
        if has_advanced || !self.unpublished.is_empty() {
            for ticket in self.unpublished.drain(..) {
                channel.finish_early(ticket);
            }
            channel.host().notify();
        }
    }

    /// Asks the device and the build thread what has finished, and starts what was waiting for
    /// that. Returns whether anything has finished. Each busy queue may block for up to `timeout`.
    fn poll(&mut self, timeout: Duration) -> Result<bool> {
        for queue in QueueId::ALL {
            self.poll_queue(queue, timeout)?;
        }
        if let Some(builder) = &self.builder {
            // This keeps the host from taking a long build for a hang.
            builder.publish_progress(self.channel);
        }

        let mut has_any_finished = !self.unpublished.is_empty();
        while let Some((ticket, reply)) = self.builder.as_mut().and_then(Builder::take_reply) {
            self.reply(ticket, reply)?;
            has_any_finished = true;
        }

        if has_any_finished {
            self.publish();
            self.submit_ready_commands()?;
        }
        Ok(has_any_finished)
    }

    /// Asks one of the device's queues what has finished, and moves those commands from the
    /// schedule to `unpublished`. A busy queue may block for up to `timeout`.
    fn poll_queue(&mut self, queue: QueueId, timeout: Duration) -> Result<()> {
        let running_before = self.schedule.running(queue);
        let running_now =
            if running_before > 0 { self.queues[queue as usize].unfinished(timeout)? } else { 0 };
        self.schedule.retire(queue, running_now, |ended| self.unpublished.push(ended));

        // The window adapts to how quickly the main queue finishes its commands.
        if queue == QueueId::Main && running_now < running_before {
            self.window.note_progress(self.schedule.holds_a_launch());
        }
        Ok(())
    }

    /// Receives the handle of shared memory from the socket, maps it, and gives it to the device.
    fn attach(&self, id: ResourceId) -> Result<()> {
        let mut no_deadline = Deadline::after(Duration::MAX);
        let ((), handle) =
            protocol::receive(self.socket, &mut no_deadline).map_err(broken_channel)?;

        let mapped = match handle {
            Some(handle) => memory::map(&handle, Arc::new(Named(id))),
            // The system drops a handle that the receiver has no room for.
            None => Err(io::Error::other("the worker has too many open files")),
        };
        let memory =
            mapped.map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
        self.queues[QueueId::Main as usize].attach(id, memory)
    }

    /// Sends the reply to a call. A reply that says that the device is lost ends the loop instead.
    fn reply(&mut self, ticket: Ticket, reply: Result<Reply>) -> Result<()> {
        let reply = unless_lost(reply)?;
        self.write_answer(&Answer::Reply(ticket, reply)).map_err(broken_channel)
    }

    /// Writes an answer to the channel. Whenever the pipe is full, it waits for the host to read.
    fn write_answer(&mut self, answer: &Answer) -> io::Result<()> {
        protocol::encode(answer, &mut self.frame)?;

        let channel = self.channel;
        let mut rest = &self.frame[..];
        loop {
            rest = channel.answers.write(&mut self.answer_position, rest);
            channel.host().notify();
            if rest.is_empty() {
                return Ok(());
            }
            let pipe_has_room = || channel.answers.room(self.answer_position) > 0;
            channel.worker().sleep_unless(Duration::MAX, pipe_has_room);
        }
    }
}

/// Separates the loss of the device, which is the outer error, from the outcome of one command.
fn unless_lost(result: Result<Reply>) -> Result<Result<Reply>> {
    match result {
        Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
        result => Ok(result),
    }
}

fn broken_channel(cause: io::Error) -> Error {
    Error::new(ErrorKind::DeviceLost, format!("the worker's channel broke: {cause}"))
}
