//! The host's proxy for a device in a worker.
//!
//! Any thread may send instructions and wait. No thread is set aside for reading the worker's
//! answers: each thread that sends or waits takes in whatever has arrived, for all the others too.
//!
//! Every wait goes through [`Remote::wait_for`], so none can outlast the watchdog's deadlines.

mod open;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::Handle;
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::channel::{Cancellation, Channel, Inbox, Spin};
use gpuhost_worker::protocol::{self, Answer, Instruction, LeaseId, Ticket};

use super::accounts::CallKind;
use super::ledger::{Ledger, Owner};
use super::link::Link;
use super::watchdog::Watchdog;
use crate::workers::{Worker, unexpected_report};

/// A faulty worker can overwrite the notifier, so no sleep relies on it for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// After a large instruction, the buffer for frames shrinks back to this size.
const KEPT_FRAME_BYTES: usize = 64 << 10;

pub struct Remote {
    worker: Worker,
    channel: Arc<Channel>,
    watchdog: Arc<Watchdog>,
    spin: Spin,
    writer: Mutex<Writer>,
    /// The ticket of the latest instruction.
    last: AtomicU64,
    reader: Mutex<Reader>,
    /// How much of the pipe of answers has been dealt with. It can be read without the lock.
    received: AtomicU64,
}

/// The host's end of the pipe of instructions.
#[derive(Default)]
struct Writer {
    position: u64,
    /// The instruction that is being written. It is kept so that its allocation is reused.
    frame: Vec<u8>,
}

/// The host's end of the pipe of answers.
#[derive(Default)]
struct Reader {
    inbox: Inbox,
    /// The replies that their callers have yet to take.
    replies: HashMap<Ticket, Result<Reply>>,
}

impl Remote {
    fn new(worker: Worker, channel: Arc<Channel>, watchdog: Arc<Watchdog>, spin: Spin) -> Self {
        Remote {
            worker,
            channel,
            watchdog,
            spin,
            writer: Mutex::default(),
            last: AtomicU64::new(0),
            reader: Mutex::default(),
            received: AtomicU64::new(0),
        }
    }

    /// Writes an instruction to the channel, and sends its `handle` over the socket. `on_ticket` is
    /// called with the instruction's ticket before the worker can see the instruction.
    fn send(
        &self,
        instruction: &Instruction<'_>,
        handle: Option<&Handle>,
        on_ticket: impl FnOnce(Ticket),
    ) -> Result<Ticket> {
        self.watchdog.alive()?;
        let mut writer = self.writer.lock();
        protocol::encode(instruction, &mut writer.frame)
            .map_err(|cause| Error::invalid(cause.to_string()))?;
        if handle.is_some() {
            self.worker.send(&(), handle).map_err(|error| self.watchdog.fail(&error))?;
        }

        let is_idle = self.finished() == writer.position;
        if is_idle {
            self.watchdog.restart_command_clock();
        }

        let ticket = writer.position + writer.frame.len() as u64;
        on_ticket(ticket);
        // `finished` never exceeds `last`, so this must be stored before the worker can finish.
        self.last.store(ticket, SeqCst);
        self.write_frame(&mut writer)?;
        Ok(ticket)
    }

    /// Writes the writer's frame to the pipe. Whenever that is full, it waits for the worker.
    fn write_frame(&self, writer: &mut Writer) -> Result<()> {
        let pipe = &self.channel.instructions;
        let mut rest = &writer.frame[..];
        loop {
            rest = pipe.write(&mut writer.position, rest);
            self.channel.worker().notify();
            if rest.is_empty() {
                break;
            }
            self.wait_for(CallKind::Commands, || pipe.room(writer.position) > 0)?;
        }

        writer.frame.clear();
        writer.frame.shrink_to(KEPT_FRAME_BYTES);
        Ok(())
    }

    /// Sends an instruction, and waits for its reply.
    fn exchange(
        &self,
        kind: CallKind,
        instruction: &Instruction<'_>,
        handle: Option<&Handle>,
    ) -> Result<Reply> {
        let ticket = self.send(instruction, handle, |_| {})?;

        let mut reply = None;
        self.wait_for(kind, || {
            if reply.is_none() {
                reply = self.reader.lock().replies.remove(&ticket);
            }
            reply.is_some()
        })?;
        reply.unwrap_or_else(|| Err(unexpected_report()))
    }

    /// Waits until `ready` holds. It fails if the context is lost first, which includes running out
    /// of the time for this `kind` of call.
    fn wait_for(&self, kind: CallKind, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut is_ready = false;
        let mut is_over = || {
            // The worker cannot go on while the pipe of answers is full.
            self.receive_answers();
            is_ready = is_ready || ready();
            is_ready || self.watchdog.alive().is_err()
        };

        if !self.spin.until(&mut is_over) {
            // The cancellation stays in force until this wait ends.
            let mut cancellation = None;
            while !is_over() {
                if cancellation.is_none() {
                    cancellation = self.cancel_stopped_lease();
                }
                let sleep_time = self.check_deadlines(kind)?.min(LONGEST_SLEEP);
                self.channel.host().sleep_unless(sleep_time, &mut is_over);
            }
        }

        if is_ready { Ok(()) } else { self.watchdog.alive() }
    }

    /// A stopped lease queues no more launches. This drops those that it has queued already.
    fn cancel_stopped_lease(&self) -> Option<Cancellation<'_>> {
        let lease = self.watchdog.accounts().stopped_lease(self.finished())?;
        self.channel.cancellations.begin(Some(lease), self.last())
    }

    /// Tells the watchdog how far the worker has got, and returns how long a wait may sleep. If the
    /// time is up, the worker is ended.
    fn check_deadlines(&self, kind: CallKind) -> Result<Duration> {
        self.watchdog.note_compiler_ticks(self.channel.compiler_ticks.load(SeqCst));
        let sleep_time = self.watchdog.check_deadlines(kind, self.finished());
        if sleep_time.is_err() {
            self.worker.end();
        }
        sleep_time
    }

    /// Brings the ledger up to date, and returns it still locked.
    fn update_ledger(&self) -> MutexGuard<'_, Ledger> {
        // This is read first, so that the answers that are then taken have every failure up to it.
        let finished = self.finished();
        self.receive_answers();

        let mut ledger = self.watchdog.ledger();
        ledger.settle_up_to(finished);
        ledger
    }

    /// Takes in the answers that have arrived.
    fn receive_answers(&self) {
        let pipe = &self.channel.answers;
        if pipe.written() == self.received.load(SeqCst) {
            return;
        }

        let mut reader = self.reader.lock();
        while self.watchdog.alive().is_ok() {
            let answer = match reader.inbox.next(pipe, || self.channel.worker().notify()) {
                Ok(Some((answer, _))) => answer,
                Ok(None) => break,
                Err(cause) => {
                    let message = format!("its worker's reply is garbled: {cause}");
                    self.fail(&Error::new(ErrorKind::Crashed, message));
                    break;
                }
            };
            match answer {
                Answer::Reply(ticket, reply) => {
                    reader.replies.insert(ticket, reply);
                }
                Answer::NotRun(ticket, cause) => self.watchdog.ledger().note_not_run(ticket, cause),
                Answer::Lost(fault) => self.fail(&fault),
            }
        }
        self.received.store(reader.inbox.position(), SeqCst);
    }

    /// Marks the context as lost, ends the worker, and wakes the threads that wait for it.
    fn fail(&self, fault: &Error) {
        self.watchdog.fail(fault);
        self.worker.end();
        self.channel.host().notify();
    }
}

impl Link for Remote {
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket> {
        let instruction = Instruction::Queue(owner.lease, Cow::Borrowed(command));
        let add_to_ledger = |ticket| self.update_ledger().add(ticket, owner, command);
        self.send(&instruction, None, add_to_ledger)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        let instruction = Instruction::Call(Cow::Borrowed(command));
        match command {
            Command::Compile { .. } | Command::Load { .. } | Command::CheckFormats(_) => {
                self.watchdog.during_build(|| self.exchange(CallKind::Build, &instruction, None))
            }
            _ => self.exchange(CallKind::Commands, &instruction, None),
        }
    }

    fn attach(&self, id: ResourceId, handle: &Handle, _: &SharedMemory) -> Result<()> {
        self.exchange(CallKind::Commands, &Instruction::Attach(id), Some(handle))?;
        Ok(())
    }

    fn last(&self) -> Ticket {
        self.last.load(SeqCst)
    }

    fn finished(&self) -> Ticket {
        // A faulty worker may claim to have finished more than it was given.
        self.channel.finished.load(SeqCst).min(self.last())
    }

    fn has_finished(&self, ticket: Ticket) -> bool {
        self.channel.has_finished(ticket) && ticket <= self.last()
    }

    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.watchdog.alive()?;
        self.wait_for(CallKind::Commands, ready)?;
        drop(self.update_ledger());
        // After a fault no more answers are taken, so one that tells of a failure may be unread.
        self.watchdog.alive()
    }

    fn poll(&self, ticket: Ticket) -> Result<bool> {
        if self.has_finished(ticket) {
            // This does not block, and brings the ledger up to date.
            self.wait(ticket)?;
            return Ok(true);
        }
        self.receive_answers();
        self.check_deadlines(CallKind::Commands)?;
        Ok(false)
    }

    fn wake(&self) {
        self.channel.host().notify();
    }

    fn cancel(&self, lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        let mut cancellation = None;
        self.wait_until(&mut || {
            // The channel may have no free slot at first, so this tries until it gets one.
            if cancellation.is_none() {
                cancellation = self.channel.cancellations.begin(lease, up_to);
            }
            self.finished() >= up_to
        })
    }

    fn close(&self) {
        self.watchdog.close();
        self.worker.end_and_wait();
    }
}

impl Drop for Remote {
    /// Dropping the `worker` field kills the worker, and that must not count as a fault.
    fn drop(&mut self) {
        self.watchdog.close();
    }
}
