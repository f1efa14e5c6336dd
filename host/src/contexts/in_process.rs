//! A device that is open in the application's own process.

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
use super::in_order_queue::Queue;
use super::ledger::Owner;
use super::link::Link;
use super::watchdog::Watchdog;

/// Unfinished commands hold the driver's events, so finished ones are cleared this often.
const POLL_EVERY: u64 = 256;

pub struct InProcess {
    queue: Mutex<Queue>,
    /// Taken on the way to `queue`. A waiter sleeps in the device, holding `queue`, and would
    /// otherwise take it again before anyone else has woken.
    turn: Mutex<()>,
    watchdog: Arc<Watchdog>,
    spin: Spin,
}

impl InProcess {
    pub fn open(target: &Target, watchdog: Arc<Watchdog>) -> Result<Self> {
        // Process-wide, like the drivers themselves.
        static LOADED_IN: OnceLock<Origin> = OnceLock::new();
        if !LOADED_IN.get_or_init(Origin::here).is_here() {
            let message = "this process was forked after its parent had loaded the drivers";
            return Err(Error::new(ErrorKind::Busy, message).with_advice(
                "Drivers do not survive a fork. Start this host without `in_process`.",
            ));
        }
        let device = target.named.plugin.backend()?.open(&target.raw)?;
        Ok(InProcess {
            queue: Mutex::new(Queue::new(device)),
            turn: Mutex::default(),
            watchdog,
            spin: Spin::suited(target.raw.kind == DeviceKind::Cpu),
        })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        let _turn = self.turn.lock();
        self.queue.lock()
    }

    /// A command that the driver refuses is the caller's error at once, so it spoils nothing.
    fn run(&self, owner: Option<Owner>, command: &Command) -> Result<(Ticket, Reply)> {
        self.watchdog.alive()?;
        let mut queue = self.queue();
        let (was_idle, ticket) = (queue.running() == 0, queue.last() + 1);
        let mut reply = queue.submit(ticket, command);
        if was_idle {
            self.watchdog.start();
        }
        if ticket.is_multiple_of(POLL_EVERY) {
            reply = queue.poll(Duration::ZERO).and(reply);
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

    /// Asks the device what has finished, and sleeps for up to `timeout` if nothing has.
    fn look(&self, timeout: Duration) -> Result<()> {
        self.queue().poll(timeout).map_err(|fault| self.watchdog.fail(&fault))
    }
}

impl Link for InProcess {
    fn submit(&self, owner: Owner, command: &Command) -> Result<Ticket> {
        self.run(Some(owner), command).map(|(ticket, _)| ticket)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        self.run(None, command).map(|(_, reply)| reply)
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

    fn wait_until(&self, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.watchdog.alive()?;
        let start = Instant::now();
        let mut is_over = self.spin.until(|| ready() || self.look(Duration::ZERO).is_err());
        while !is_over {
            self.watchdog.next_step(CallKind::Commands, self.finished())?;
            self.look(poll_interval(start.elapsed()))?;
            is_over = ready();
        }
        self.watchdog.alive()
    }

    fn poll(&self, ticket: Ticket) -> Result<bool> {
        self.watchdog.alive()?;
        self.look(Duration::ZERO)?;
        let finished = self.finished();
        if finished >= ticket {
            return Ok(true);
        }
        self.watchdog.next_step(CallKind::Commands, finished).map(|_| false)
    }
}

impl Drop for InProcess {
    /// Closing a device waits for its queue, which after a fault may never end.
    fn drop(&mut self) {
        if self.wait_all(self.last()).is_err() {
            std::mem::forget(self.queue().device.clone());
        }
    }
}
