//! The host's proxy for a device in a worker.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceKind, Error, ErrorKind, Result, phrase};
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_system::{Deadline, Handle};
use gpuhost_worker::channel::{Cancellation, Channel, Inbox, Spin};
use gpuhost_worker::protocol::{self, Answer, Instruction, LeaseId, Report, Task, Ticket};

use super::Target;
use super::accounts::CallKind;
use super::ledger::{Ledger, Owner};
use super::link::Link;
use super::watchdog::{Watchdog, stopped_work};
use crate::runtime::Runtime;
use crate::workers::{Ending, Worker, unexpected_report};

/// The worker can overwrite the notifier, so no sleep relies on it for longer.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// How often the opening of a device looks whether its lease has been stopped.
const STOP_INTERVAL: Duration = Duration::from_millis(500);

pub struct Remote {
    worker: Worker,
    channel: Arc<Channel>,
    watchdog: Arc<Watchdog>,
    spin: Spin,
    /// The position in the pipe of instructions, and the frame being written.
    writer: Mutex<(u64, Vec<u8>)>,
    last: AtomicU64,
    /// The answers being read, and the replies that their callers have yet to take.
    reader: Mutex<(Inbox, HashMap<Ticket, Result<Reply>>)>,
    /// How much of the pipe of answers has been dealt with.
    received: AtomicU64,
}

impl Remote {
    pub fn open(runtime: &Runtime, target: &Target, watchdog: Arc<Watchdog>) -> Result<Self> {
        let (channel, handle) =
            Channel::create().map_err(|cause| Error::io("make a channel", cause))?;
        let channel = Arc::new(channel);
        // Until the device is open, the socket tells how the worker ended, and at which stage.
        let armed = Arc::new(OnceLock::<(Arc<Watchdog>, Arc<Channel>)>::new());
        let watched = armed.clone();
        let ended = move |ending: &Ending| {
            if let Some((watchdog, channel)) = watched.get() {
                watchdog.fail(&Error::phrased(
                    ending.kind(),
                    phrase!(
                        "worker.ended",
                        "its worker {detail}",
                        detail = format!("{ending}{}", ending.last_words())
                    ),
                ));
                channel.host().notify();
            }
        };
        let (named, task) = (&target.named, Task::Serve(Box::new(target.raw.clone())));
        let worker = runtime.workers.start(
            target.id().as_str(),
            &named.plugin.file,
            &named.driver.environment,
            task,
            ended,
        )?;
        worker.send(&(), Some(&handle))?;
        await_opening(&worker, &watchdog, runtime.settings.latest().settings.verify_timeout)?;
        armed.get_or_init(|| (watchdog.clone(), channel.clone()));
        if worker.has_ended() {
            return Err(Error::phrased(
                ErrorKind::Crashed,
                phrase!(
                    "worker.ended",
                    "its worker {detail}",
                    detail = "ended as soon as it had opened the device"
                ),
            ));
        }
        let spin = Spin::suited(target.raw.kind == DeviceKind::Cpu);
        let (writer, last, reader, received) = Default::default();
        Ok(Remote { worker, channel, watchdog, spin, writer, last, reader, received })
    }

    /// Writes an instruction. `note` gets its ticket before the worker can see it.
    fn send(
        &self,
        instruction: &Instruction<'_>,
        handle: Option<&Handle>,
        note: impl FnOnce(Ticket),
    ) -> Result<Ticket> {
        self.watchdog.alive()?;
        let (position, frame) = &mut *self.writer.lock();
        protocol::encode(instruction, frame).map_err(|cause| Error::invalid(cause.to_string()))?;
        if handle.is_some() {
            self.worker.send(&(), handle).map_err(|error| self.watchdog.fail(&error))?;
        }
        if self.finished() == *position {
            self.watchdog.start();
        }
        let (mut rest, ticket) = (&frame[..], *position + frame.len() as u64);
        note(ticket);
        // Before the worker can finish it, or `finished` would be held below it.
        self.last.store(ticket, SeqCst);
        loop {
            rest = self.channel.instructions.write(position, rest);
            self.channel.worker().notify();
            if rest.is_empty() {
                frame.clear();
                frame.shrink_to(64 << 10);
                return Ok(ticket);
            }
            self.wait_for(CallKind::Commands, || self.channel.instructions.room(*position) > 0)?;
        }
    }

    fn exchange(
        &self,
        kind: CallKind,
        instruction: &Instruction<'_>,
        handle: Option<&Handle>,
    ) -> Result<Reply> {
        let (ticket, mut reply) = (self.send(instruction, handle, drop)?, None);
        self.wait_for(kind, || {
            reply = reply.take().or_else(|| self.reader.lock().1.remove(&ticket));
            reply.is_some()
        })?;
        reply.unwrap_or_else(|| Err(unexpected_report()))
    }

    /// Every wait on the worker: it ends when `ready` holds, at a fault, or at the deadline.
    fn wait_for(&self, kind: CallKind, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut done = false;
        let mut settled = || {
            // The worker stops while its answers are not taken.
            self.receive();
            done = done || ready();
            done || self.watchdog.alive().is_err()
        };
        if !self.spin.until(&mut settled) {
            let mut stop = None;
            while !settled() {
                stop = stop.or_else(|| self.cancel_stopped_lease());
                let step = self.next_step(kind)?.min(LONGEST_SLEEP);
                self.channel.host().sleep_unless(step, &mut settled);
            }
        }
        if done { Ok(()) } else { self.watchdog.alive() }
    }

    /// A stopped lease queues no more launches. This drops those that it has queued.
    fn cancel_stopped_lease(&self) -> Option<Cancellation<'_>> {
        let lease = self.watchdog.accounts().stopped_lease(self.finished())?;
        self.channel.cancellations.begin(Some(lease), self.last())
    }

    fn next_step(&self, kind: CallKind) -> Result<Duration> {
        self.watchdog.note_compiler_ticks(self.channel.compiler_ticks.load(SeqCst));
        self.watchdog.next_step(kind, self.finished()).inspect_err(|_| self.worker.end())
    }

    /// Brings the ledger up to date.
    fn settle(&self) -> MutexGuard<'_, Ledger> {
        // Read first, so that every failure up to it is among the answers.
        let finished = self.finished();
        self.receive();
        let mut ledger = self.watchdog.ledger();
        ledger.settle_up_to(finished);
        ledger
    }

    /// Takes in the answers that have arrived.
    fn receive(&self) {
        if self.channel.answers.written() == self.received.load(SeqCst) {
            return;
        }
        let (inbox, replies) = &mut *self.reader.lock();
        while self.watchdog.alive().is_ok() {
            match inbox.next(&self.channel.answers, || self.channel.worker().notify()) {
                Ok(None) => break,
                Ok(Some((Answer::Reply(ticket, reply), _))) => drop(replies.insert(ticket, reply)),
                Ok(Some((Answer::NotRun(ticket, cause), _))) => {
                    self.watchdog.ledger().note_not_run(ticket, cause);
                }
                Ok(Some((Answer::Lost(fault), _))) => self.fail(&fault),
                Err(cause) => {
                    let message = format!("its worker's reply is garbled: {cause}");
                    self.fail(&Error::new(ErrorKind::Crashed, message));
                }
            }
        }
        self.received.store(inbox.position(), SeqCst);
    }

    fn fail(&self, fault: &Error) {
        self.watchdog.fail(fault);
        self.worker.end();
        self.channel.host().notify();
    }
}

/// Waits until the worker has opened its device, unless the lease that needs it is stopped.
fn await_opening(worker: &Worker, watchdog: &Watchdog, timeout: Duration) -> Result<()> {
    let mut is_stopped = false;
    let end_if_stopped = || {
        if watchdog.accounts().stopped_lease(0).is_some() {
            is_stopped = true;
            worker.end();
        }
    };
    let deadline = &mut Deadline::after(timeout);
    let report = worker.receive_with(deadline, "opening the device", STOP_INTERVAL, end_if_stopped);
    if is_stopped {
        return Err(stopped_work());
    }
    match report? {
        Report::Finished(None) => Ok(()),
        Report::Finished(Some(failure)) => Err(failure),
        _ => Err(unexpected_report()),
    }
}

impl Link for Remote {
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket> {
        let instruction = Instruction::Queue(owner.lease, Cow::Borrowed(command));
        self.send(&instruction, None, |ticket| self.settle().add(ticket, owner, command))
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        let exchange = |kind| self.exchange(kind, &Instruction::Call(Cow::Borrowed(command)), None);
        match command {
            Command::Compile { .. } | Command::Load { .. } | Command::CheckFormats(_) => {
                self.watchdog.during_build(|| exchange(CallKind::Build))
            }
            _ => exchange(CallKind::Commands),
        }
    }

    fn attach(&self, id: ResourceId, handle: &Handle, _: &SharedMemory) -> Result<()> {
        self.exchange(CallKind::Commands, &Instruction::Attach(id), Some(handle)).map(drop)
    }

    fn last(&self) -> Ticket {
        self.last.load(SeqCst)
    }

    fn finished(&self) -> Ticket {
        self.channel.finished.load(SeqCst).min(self.last())
    }

    fn has_finished(&self, ticket: Ticket) -> bool {
        self.channel.has_finished(ticket) && ticket <= self.last()
    }

    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.watchdog.alive()?;
        self.wait_for(CallKind::Commands, ready)?;
        drop(self.settle());
        // After a fault no more answers are taken, so one that tells of a failure may be unread.
        self.watchdog.alive()
    }

    fn poll(&self, ticket: Ticket) -> Result<bool> {
        if self.has_finished(ticket) {
            return self.wait(ticket).map(|()| true);
        }
        self.receive();
        self.next_step(CallKind::Commands).map(|_| false)
    }

    fn wake(&self) {
        self.channel.host().notify();
    }

    fn cancel(&self, lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        let mut cancellation = None;
        self.wait_until(&mut || {
            cancellation =
                cancellation.take().or_else(|| self.channel.cancellations.begin(lease, up_to));
            self.finished() >= up_to
        })
    }

    fn close(&self) {
        self.watchdog.close();
        self.worker.end_and_wait();
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.watchdog.close();
    }
}
