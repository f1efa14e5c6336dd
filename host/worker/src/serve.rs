//! The loop in which a worker feeds its device from a channel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::{Deadline, Socket};

use crate::builder::Builder;
use crate::channel::{Channel, Inbox, Spin, poll_interval};
use crate::memory::{self, Named};
use crate::protocol::{self, Answer, Cause, Instruction, LeaseId, Ticket};
use crate::rhythm::Rhythm;
use crate::schedule::{Overlap, QueueId, Schedule};

/// How many queues a worker can use: those of the schedule, and one to build on.
pub const QUEUES: usize = QueueId::ALL.len() + 1;
/// A driver cannot take a launch back, so it gets only enough to stay busy and the rest stay
/// cancellable: two while they are slow, and more while they are quick.
const WINDOW: std::ops::RangeInclusive<usize> = 2..=32;
const SLOW: Duration = Duration::from_millis(1);
/// With this many commands unfinished, further ones stay in the channel, and so keep their order.
const BACKLOG: usize = 4096;
/// How many instructions are taken between looks at the device.
const BATCH: usize = 16;
/// A smaller transfer gains less by overlapping than it loses by a look at the device.
const OVERLAPPED_BYTES: usize = 128 << 10;
/// A smaller binary is loaded in less time than it takes to wake another thread twice.
const QUICK_BINARY: usize = 256 << 10;

/// Serves a device until it is lost or the channel breaks. It has one queue, or [`QUEUES`].
pub fn serve(
    queues: &[Arc<dyn Device>],
    channel: &'static Channel,
    socket: &Socket,
    is_cpu: bool,
) -> io::Result<()> {
    let overlap = match queues.len() {
        0 => return Err(io::Error::other("the back end opened no queue")),
        1..QUEUES => Overlap::Never,
        // Its transfers would only take the cores from its kernels.
        _ => Overlap::From(if is_cpu { usize::MAX } else { OVERLAPPED_BYTES }),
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
        answered: 0,
        frame: Vec::new(),
        window: *WINDOW.start(),
        advanced_at: Instant::now(),
    };
    let lost = loop {
        if let Err(error) = server.step() {
            break error;
        }
    };
    server.answer(&Answer::Lost(lost))
}

struct Server<'a> {
    queues: &'a [Arc<dyn Device>],
    channel: &'static Channel,
    socket: &'a Socket,
    is_cpu: bool,
    spin: Spin,
    schedule: Schedule<Work>,
    builder: Option<Builder>,
    rhythm: Rhythm,
    instructions: Inbox,
    /// Finished commands that the host has not been told of.
    unpublished: Vec<Ticket>,
    answered: u64,
    frame: Vec<u8>,
    window: usize,
    /// When the main queue last finished something, or was last found empty.
    advanced_at: Instant,
}

struct Work {
    command: Command,
    answer: Answering,
}

/// When the host is told how a command went.
#[derive(Clone, Copy)]
enum Answering {
    Always,
    /// The command belongs to this lease, which can cancel it.
    IfNotRun(Option<LeaseId>),
}

impl AsRef<Command> for Work {
    fn as_ref(&self) -> &Command {
        &self.command
    }
}

impl Server<'_> {
    fn step(&mut self) -> Result<()> {
        let (channel, mut taken) = (self.channel, 0);
        while taken < BATCH && self.schedule.unfinished() < BACKLOG {
            let next = self.instructions.next(&channel.instructions, || channel.host().notify());
            let Some((instruction, ticket)) = next.map_err(broken)? else { break };
            self.take(instruction, ticket)?;
            self.submit()?;
            taken += 1;
        }
        if taken == BATCH {
            self.poll(Duration::ZERO).map(drop)
        } else if self.schedule.unfinished() > 0
            || self.builder.as_ref().is_some_and(Builder::is_busy)
        {
            self.await_device()
        } else {
            self.await_instruction()
        }
    }

    fn take(&mut self, instruction: Instruction<'_>, ticket: Ticket) -> Result<()> {
        self.schedule.pass(ticket);
        match instruction {
            Instruction::Queue(lease, command) => {
                let answer = Answering::IfNotRun(lease);
                self.schedule.add(ticket, Work { command: command.into_owned(), answer });
            }
            Instruction::Call(command) => {
                let command = command.into_owned();
                match self.builder_for(&command) {
                    Some(builder) => builder.add(ticket, command),
                    None => self.schedule.add(ticket, Work { command, answer: Answering::Always }),
                }
            }
            Instruction::Attach(id) => self.reply(ticket, self.attach(id).map(|()| Reply::Done))?,
        }
        Ok(())
    }

    fn builder_for(&mut self, command: &Command) -> Option<&mut Builder> {
        match command {
            Command::Load { binary, .. }
                if binary.len() < QUICK_BINARY && self.schedule.unfinished() == 0 =>
            {
                return None;
            }
            Command::Compile { .. } | Command::Load { .. } | Command::CheckFormats(_) => {}
            _ => return None,
        }
        if self.builder.is_none() {
            self.builder = Builder::start(self.queues.get(QUEUES - 1)?.clone(), self.channel).ok();
        }
        self.builder.as_mut()
    }

    /// Gives the device every command that can start.
    fn submit(&mut self) -> Result<()> {
        while let Some((ticket, queue, work)) = self.schedule.next(self.window) {
            if self.schedule.running(QueueId::Main) == 0 {
                self.advanced_at = Instant::now();
            }
            let outcome = if self.is_cancelled(ticket, &work) {
                Err(Cause::Cancelled)
            } else {
                unless_lost(self.queues[queue as usize].submit(&work.command))?
                    .map_err(Cause::Failed)
            };
            let answer = work.answer;
            let lacks_memory = matches!(&outcome, Err(Cause::Failed(error)) if error.kind() == ErrorKind::OutOfMemory);
            if lacks_memory && self.schedule.retry_after_releases(ticket, work) {
                continue;
            }
            let is_running = outcome == Ok(Reply::Queued);
            match (answer, outcome) {
                (Answering::Always, Ok(reply)) => self.reply(ticket, Ok(reply))?,
                (Answering::Always, Err(Cause::Failed(error))) => self.reply(ticket, Err(error))?,
                (_, Err(cause)) => self.answer(&Answer::NotRun(ticket, cause)).map_err(broken)?,
                (Answering::IfNotRun(_), Ok(_)) => {}
            }
            self.schedule.started(ticket, queue, is_running, |it| self.unpublished.push(it));
            if !self.unpublished.is_empty() {
                self.publish();
            }
        }
        self.publish();
        Ok(())
    }

    fn is_cancelled(&self, ticket: Ticket, work: &Work) -> bool {
        match (&work.command, work.answer) {
            (Command::Launch(_), Answering::IfNotRun(lease)) => {
                self.channel.cancellations.cover(lease, ticket)
            }
            _ => false,
        }
    }

    /// Tells the host what has finished. Waking it costs as much as a launch, so that is done once.
    fn publish(&mut self) {
        let (channel, finished) = (self.channel, self.schedule.finished());
        let has_advanced = channel.finished.load(SeqCst) != finished;
        if has_advanced {
            channel.finished.store(finished, SeqCst);
        }
        self.unpublished.retain(|&it| it > finished);
        if has_advanced || !self.unpublished.is_empty() {
            self.unpublished.drain(..).for_each(|it| channel.finish_early(it));
            channel.host().notify();
        }
    }

    /// Asks the device what has finished, starts what follows, and returns whether anything has.
    fn poll(&mut self, timeout: Duration) -> Result<bool> {
        for queue in QueueId::ALL {
            let before = self.schedule.running(queue);
            let running =
                if before > 0 { self.queues[queue as usize].unfinished(timeout)? } else { 0 };
            self.schedule.retire(queue, running, |it| self.unpublished.push(it));
            if queue == QueueId::Main && running < before {
                let was_slow =
                    std::mem::replace(&mut self.advanced_at, Instant::now()).elapsed() > SLOW;
                let wider = self.window + 2 * usize::from(self.schedule.holds_a_launch());
                self.window = if was_slow { *WINDOW.start() } else { wider.min(*WINDOW.end()) };
            }
        }
        if let Some(builder) = &self.builder {
            builder.publish_progress(self.channel);
        }
        let mut any = !self.unpublished.is_empty();
        while let Some((ticket, reply)) = self.builder.as_mut().and_then(Builder::reply) {
            self.reply(ticket, reply)?;
            any = true;
        }
        if any {
            self.publish();
            self.submit()?;
        }
        Ok(any)
    }

    /// Waits until a command or a build finishes or, while there is room for it, an instruction arrives.
    fn await_device(&mut self) -> Result<()> {
        let (channel, start, spin, mut outcome) = (self.channel, Instant::now(), self.spin, Ok(()));
        let busy = QueueId::ALL.into_iter().filter(|&it| self.schedule.running(it) > 0).count();
        // After a slow launch, the next is likely slow too, and the one behind it hides a late look.
        let is_slow_run =
            busy == 1 && self.schedule.holds_a_launch() && self.window == *WINDOW.start();
        // Such a device wakes the worker itself, and sooner than a look would notice.
        let waits_in_device = self.is_cpu && busy == 1;
        let mut ready = |timeout| {
            let has_room = self.schedule.unfinished() < BACKLOG;
            (has_room && self.instructions.is_behind(&channel.instructions))
                || self.poll(timeout).unwrap_or_else(|error| {
                    outcome = Err(error);
                    true
                })
        };
        let mut is_ready = !is_slow_run && busy > 0 && spin.until(|| ready(Duration::ZERO));
        while !is_ready {
            let interval = poll_interval(start.elapsed());
            if waits_in_device {
                is_ready = ready(interval);
            } else {
                channel.worker().sleep_unless(interval, || {
                    is_ready = ready(Duration::ZERO);
                    is_ready
                });
            }
        }
        outcome
    }

    fn await_instruction(&mut self) -> Result<()> {
        let channel = self.channel;
        let has_more = || self.instructions.is_behind(&channel.instructions);
        if self.spin.until(has_more) {
            return Ok(());
        }
        // How quick the last commands were says nothing of those after a pause.
        self.window = *WINDOW.start();
        if let Some(time) = self.rhythm.sleep_time(Instant::now()).filter(|_| !self.is_cpu) {
            channel.worker().sleep_unless(time, has_more);
            // A card and its driver are slow at their first command after a pause, so they get one.
            let main = &self.queues[QueueId::Main as usize];
            let mut is_running = self.queues.len() >= QUEUES
                && !has_more()
                && unless_lost(main.submit(&Command::Marker))?.is_ok();
            let mut outcome = Ok(0);
            self.spin.until(|| {
                if is_running {
                    outcome = main.unfinished(Duration::ZERO);
                    is_running = outcome.as_ref().is_ok_and(|&left| left > 0);
                }
                has_more()
            });
            outcome?;
        }
        while !has_more() {
            channel.worker().sleep_unless(Duration::MAX, has_more);
        }
        self.rhythm.note(Instant::now());
        Ok(())
    }

    fn reply(&mut self, ticket: Ticket, reply: Result<Reply>) -> Result<()> {
        self.answer(&Answer::Reply(ticket, unless_lost(reply)?)).map_err(broken)
    }

    fn attach(&self, id: ResourceId) -> Result<()> {
        let ((), file) =
            protocol::receive(self.socket, &mut Deadline::after(Duration::MAX)).map_err(broken)?;
        let file = file.ok_or_else(|| io::Error::other("the worker has too many open files"));
        let memory = file.and_then(|file| memory::map(&file, Arc::new(Named(id))));
        let memory =
            memory.map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
        self.queues[0].attach(id, memory)
    }

    fn answer(&mut self, answer: &Answer) -> io::Result<()> {
        protocol::encode(answer, &mut self.frame)?;
        let (channel, mut rest) = (self.channel, &self.frame[..]);
        loop {
            rest = channel.answers.write(&mut self.answered, rest);
            channel.host().notify();
            if rest.is_empty() {
                return Ok(());
            }
            channel
                .worker()
                .sleep_unless(Duration::MAX, || channel.answers.room(self.answered) > 0);
        }
    }
}

fn unless_lost(result: Result<Reply>) -> Result<Result<Reply>> {
    match result {
        Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
        result => Ok(result),
    }
}

fn broken(cause: io::Error) -> Error {
    Error::new(ErrorKind::DeviceLost, format!("the worker's channel broke: {cause}"))
}
