//! The host's proxy for a device in a worker.
//!
//! The *channel* is memory that the host shares with the worker. It has one pipe for the host's
//! *instructions*, and one for the worker's *answers*. A *frame* is an encoded instruction, and its
//! ticket is the position in the pipe at which it ends. The worker also publishes there which
//! tickets have finished. It answers a queued command only if that did not run.
//!
//! Any thread may send instructions and wait. No thread is set aside for reading the worker's
//! answers: each thread that sends or waits takes in whatever has arrived, for all the others too.
//!
//! Every wait goes through [`Remote::wait_for`], so none can outlast the watchdog's deadlines.
//!
//! A lease is *stopped* when the application cancels a request made with `Request::stopped_by`.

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

/// A driver's bug can overwrite the shared memory through which sleepers are woken. So no sleep
/// lasts longer than this.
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

    /// Writes an instruction to the channel, and returns its ticket. Shared memory cannot carry a
    /// `handle`, so that goes over the socket first.
    ///
    /// `on_ticket` is called before the worker can see the instruction. So a caller can enter the
    /// ticket in the ledger before any answer about it arrives.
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
            self.worker
                .send(&(), handle, "taking shared memory")
                .map_err(|error| self.watchdog.fail(&error))?;
        }

        // The time for which the device had nothing to do must not count as a hang.
        let is_idle = self.finished() == writer.position;
        if is_idle {
            self.watchdog.restart_command_clock();
        }

        let ticket = writer.position + writer.frame.len() as u64;
        on_ticket(ticket);
        // `finished()` is capped at `last`. If the worker finished before this store, a waiter
        // could miss that and go back to sleep.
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

    /// Waits for the reply to the instruction that has this ticket.
    fn await_reply(&self, kind: CallKind, ticket: Ticket) -> Result<Reply> {
        // Whichever thread receives the reply leaves it in `replies`.
        let mut reply = None;
        self.wait_for(kind, || {
            if reply.is_none() {
                reply = self.reader.lock().replies.remove(&ticket);
            }
            reply.is_some()
        })?;
        reply.unwrap_or_else(|| Err(unexpected_report()))
    }

    /// Waits until `ready` holds, and takes in the worker's answers meanwhile. It spins at first,
    /// since waking from a sleep takes longer than a small kernel runs.
    ///
    /// It fails if the context is lost first, which includes running out of the time for this
    /// `kind` of call.
    fn wait_for(&self, kind: CallKind, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut is_ready = false;
        let mut is_over = || {
            // The worker cannot go on while the pipe of answers is full.
            self.receive_answers();
            is_ready = is_ready || ready();
            is_ready || self.watchdog.alive().is_err()
        };

        if !self.spin.until(&mut is_over) {
            // If a lease is stopped during the wait, its queued launches are dropped. The worker
            // does that for as long as `cancellation` exists, which is until this wait ends.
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

    /// If a stopped lease still has work queued, this has the worker drop its launches, until the
    /// result is dropped. `None` if there is no such lease, or the channel has no room for another
    /// cancellation now.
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

    /// Tells the ledger which commands have finished and which of them failed, and returns it still
    /// locked.
    fn update_ledger(&self) -> MutexGuard<'_, Ledger> {
        // The order matters. The worker writes a failure before it publishes the ticket as
        // finished. So answers that are taken after this line include every failure up to
        // `finished`.
        let finished = self.finished();
        self.receive_answers();

        let mut ledger = self.watchdog.ledger();
        ledger.settle_up_to(finished);
        ledger
    }

    /// Takes in the answers that have arrived. A reply is kept for the thread that waits for it,
    /// and a command that did not run goes to the ledger. A garbled answer loses the context.
    fn receive_answers(&self) {
        let pipe = &self.channel.answers;
        // Mostly nothing has arrived, and spinning threads can see that without the lock.
        if pipe.written() == self.received.load(SeqCst) {
            return;
        }

        let mut reader = self.reader.lock();
        while self.watchdog.alive().is_ok() {
            // The worker is woken when this makes room, since it may be waiting to write more.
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

    /// Sends a command and waits for its reply. A command that needs the compiler is timed as a
    /// build, since it can rightly take long while no command finishes.
    fn call(&self, command: &Command) -> Result<Reply> {
        let ticket = self.send(&Instruction::Call(Cow::Borrowed(command)), None, |_| {})?;
        match command {
            Command::Compile { .. } | Command::Load { .. } | Command::CheckFormats(_) => {
                self.watchdog.during_build(ticket, || self.await_reply(CallKind::Build, ticket))
            }
            _ => self.await_reply(CallKind::Commands, ticket),
        }
    }

    fn attach(&self, id: ResourceId, handle: &Handle, _: &SharedMemory) -> Result<()> {
        let ticket = self.send(&Instruction::Attach(id), Some(handle), |_| {})?;
        self.await_reply(CallKind::Commands, ticket)?;
        Ok(())
    }

    fn last(&self) -> Ticket {
        self.last.load(SeqCst)
    }

    fn finished(&self) -> Ticket {
        // A driver's bug can overwrite the channel, so it may claim more than the worker was given.
        self.channel.finished.load(SeqCst).min(self.last())
    }

    fn has_finished(&self, ticket: Ticket) -> bool {
        self.channel.has_finished(ticket) && ticket <= self.last()
    }

    /// Waits until `ready` holds, and then brings the ledger up to date.
    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.watchdog.alive()?;
        self.wait_for(CallKind::Commands, ready)?;
        drop(self.update_ledger());
        // After a fault no more answers are taken, so one that tells of a failure may be unread.
        self.watchdog.alive()
    }

    /// Whether a command has finished, without waiting. It fails if the device has hung, so that a
    /// caller that only ever polls learns of that too.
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

    /// Has the worker drop the launches of `lease` up to a ticket, and waits until all commands up
    /// to there are over. The worker drops them for as long as `cancellation` exists.
    fn cancel(&self, lease: Option<LeaseId>, up_to: Ticket) -> Result<()> {
        let mut cancellation = None;
        self.wait_until(&mut || {
            // The channel holds only a few cancellations at a time, so this tries until it has
            // room.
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
