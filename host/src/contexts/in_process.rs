//! A device that is open in the application's own process.
//!
//! It has one queue, which runs commands in order. The watchdog still times waits, but cannot end
//! a driver that hangs or crashes.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceKind, Error, ErrorKind, Result};
use gpuhost_system::Handle;
use gpuhost_system::fork::Origin;
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::channel::{Spin, poll_interval};
use gpuhost_worker::protocol::Ticket;

use super::Target;
use super::accounts::CallKind;
use super::in_order_queue::InOrderQueue;
use super::ledger::Owner;
use super::link::Link;
use super::watchdog::Watchdog;

/// Unfinished commands hold the driver's events, so the device is polled after this many commands,
/// even if nobody waits.
const POLL_EVERY: u64 = 256;

pub struct InProcess {
    queue: Mutex<InOrderQueue>,
    /// Makes the lock on `queue` fair, and is held only while a thread waits for that lock. A
    /// thread that sleeps in the device holds `queue`, and would otherwise take it again before any
    /// other thread has woken.
    turn: Mutex<()>,
    watchdog: Arc<Watchdog>,
    spin: Spin,
}

impl InProcess {
    /// Opens the device through its back end, in this process. It fails in a child that was forked
    /// after its parent had opened a device, because drivers do not survive a fork.
    pub fn open(target: &Target, watchdog: Arc<Watchdog>) -> Result<Self> {
        // The process that first opened a device. This is process-wide, like the drivers
        // themselves.
        static LOADED_IN: OnceLock<Origin> = OnceLock::new();
        if !LOADED_IN.get_or_init(Origin::here).is_here() {
            let message = "this process was forked after its parent had loaded the drivers";
            let advice = "Drivers do not survive a fork. Start this host without `in_process`.";
            return Err(Error::new(ErrorKind::Busy, message).with_advice(advice));
        }

        let device = target.named.plugin.backend()?.open(&target.raw)?;
        Ok(InProcess {
            queue: Mutex::new(InOrderQueue::new(device)),
            turn: Mutex::default(),
            watchdog,
            spin: Spin::suited(target.raw.kind == DeviceKind::Cpu),
        })
    }

    /// Locks the queue. The threads take `turn` first, so that one that polls in a loop cannot
    /// starve the others.
    fn queue(&self) -> MutexGuard<'_, InOrderQueue> {
        let _turn = self.turn.lock();
        self.queue.lock()
    }

    /// Gives the device a command, and returns its ticket and the driver's reply. A queued command
    /// has an `owner`, and is entered in the ledger.
    ///
    /// If the driver refuses the command, the caller gets that error at once. So, unlike in a
    /// worker, the ledger is not told of it, and no memory is spoiled.
    fn run(&self, owner: Option<Owner>, command: &Command) -> Result<(Ticket, Reply)> {
        self.watchdog.alive()?;
        let mut queue = self.queue();
        let was_idle = queue.running() == 0;
        let ticket = queue.last() + 1;
        let mut reply = queue.submit(ticket, command);
        // The time for which the device had nothing to do must not count as a hang.
        if was_idle {
            self.watchdog.restart_command_clock();
        }

        // A poll frees the driver's events of finished commands, which pile up if nobody waits.
        if ticket.is_multiple_of(POLL_EVERY)
            && let Err(error) = queue.poll(Duration::ZERO)
        {
            reply = Err(error);
        }
        if let Some(owner) = owner {
            let mut ledger = self.watchdog.ledger();
            ledger.add(ticket, owner, command);
            ledger.settle_up_to(queue.finished());
        }

        match reply {
            Err(fault) if fault.kind() == ErrorKind::DeviceLost => Err(self.watchdog.fail(&fault)),
            reply => Ok((ticket, reply?)),
        }
    }

    /// Asks the device what has finished, and sleeps for up to `timeout` if nothing has. If the
    /// device cannot be asked, the context is lost.
    fn poll_device(&self, timeout: Duration) -> Result<()> {
        self.queue().poll(timeout).map_err(|fault| self.watchdog.fail(&fault))
    }
}

impl Link for InProcess {
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket> {
        let (ticket, _) = self.run(Some(owner), command)?;
        Ok(ticket)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        let (_, reply) = self.run(None, command)?;
        Ok(reply)
    }

    fn attach(&self, id: ResourceId, _: &Handle, memory: &SharedMemory) -> Result<()> {
        self.queue().device.attach(id, memory.clone())
    }

    fn last(&self) -> Ticket {
        self.queue().last()
    }

    fn finished(&self) -> Ticket {
        self.queue().finished()
    }

    /// Polls the device until `ready` holds. It spins at first, since waking from a sleep takes
    /// longer than a small kernel runs. After that it sleeps between polls, and watches for a hang.
    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.watchdog.alive()?;
        let start = Instant::now();

        // A failed poll marks the context as lost, so the last line returns its error.
        let mut is_over = self.spin.until(|| ready() || self.poll_device(Duration::ZERO).is_err());
        while !is_over {
            self.watchdog.check_deadlines(CallKind::Commands, self.finished())?;
            self.poll_device(poll_interval(start.elapsed()))?;
            is_over = ready();
        }
        self.watchdog.alive()
    }

    /// Asks the device, without waiting, whether a command has finished. It fails if the device has
    /// hung, so that a caller that only ever polls learns of that too.
    fn poll(&self, ticket: Ticket) -> Result<bool> {
        self.watchdog.alive()?;
        self.poll_device(Duration::ZERO)?;
        let finished = self.finished();
        if finished >= ticket {
            return Ok(true);
        }
        self.watchdog.check_deadlines(CallKind::Commands, finished)?;
        Ok(false)
    }
}

impl Drop for InProcess {
    /// Waits for the device's work before the device is closed. A lost device is leaked instead,
    /// because closing it would wait for its queue, which may never end.
    fn drop(&mut self) {
        if self.wait_all(self.last()).is_err() {
            std::mem::forget(self.queue().device.clone());
        }
    }
}
