//! A device that is open in the application's own process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceKind, ErrorKind, Result};
use gpuhost_system::Handle;
use gpuhost_worker::channel::{Spin, poll_interval};
use gpuhost_worker::protocol::{Owner, Ticket};
use parking_lot::{Mutex, MutexGuard};

use super::Target;
use super::in_order_queue::Queue;
use super::link::Link;
use super::watchdog::Watchdog;

/// Unfinished commands hold the driver's events, so finished ones are cleared this often.
const POLL_EVERY: u64 = 256;

pub struct InProcess {
    queue: Mutex<Queue>,
    watchdog: Arc<Watchdog>,
    spin: Spin,
}

impl InProcess {
    pub fn open(target: &Target, watchdog: Arc<Watchdog>) -> Result<Self> {
        let device = target.named.plugin.backend()?.open(&target.raw)?;
        Ok(InProcess {
            queue: Mutex::new(Queue::new(device)),
            watchdog,
            spin: Spin::suited(target.raw.kind == DeviceKind::Cpu),
        })
    }

    fn run(&self, command: &Command) -> Result<(Ticket, Reply)> {
        self.watchdog.alive()?;
        let mut queue = self.queue.lock();
        let (was_idle, ticket) = (queue.running() == 0, queue.last() + 1);
        let mut reply = queue.submit(ticket, command);
        if was_idle {
            self.watchdog.start();
        }
        if ticket.is_multiple_of(POLL_EVERY) {
            reply = queue.poll(Duration::ZERO).and(reply);
        }
        match reply {
            Err(fault) if fault.kind() == ErrorKind::DeviceLost => Err(self.watchdog.fail(&fault)),
            reply => Ok((ticket, reply?)),
        }
    }

    fn poll(&self, ticket: Ticket, timeout: Duration) -> Result<Ticket> {
        let mut queue = self.queue.lock();
        if queue.finished() < ticket {
            queue.poll(timeout).map_err(|fault| self.watchdog.fail(&fault))?;
        }
        let finished = queue.finished();
        if !timeout.is_zero() {
            MutexGuard::unlock_fair(queue);
        }
        Ok(finished)
    }
}

impl Link for InProcess {
    fn submit(&self, _: Owner, command: &Command) -> Result<Ticket> {
        self.run(command).map(|(ticket, _)| ticket)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        self.run(command).map(|(_, reply)| reply)
    }

    fn attach(&self, id: ResourceId, _: &Handle, memory: &SharedMemory) -> Result<()> {
        self.queue.lock().device.attach(id, memory.clone())
    }

    fn last(&self) -> Ticket {
        self.queue.lock().last()
    }

    fn finished(&self) -> Ticket {
        self.queue.lock().finished()
    }

    fn wait(&self, ticket: Ticket, block: bool) -> Result<bool> {
        self.watchdog.alive()?;
        let (start, mut finished) = (Instant::now(), Ok(0));
        self.spin.until(|| {
            finished = self.poll(ticket, Duration::ZERO);
            !block || !finished.as_ref().is_ok_and(|&finished| finished < ticket)
        });
        let mut finished = finished?;
        while finished < ticket {
            self.watchdog.next_step(finished)?;
            if !block {
                return Ok(false);
            }
            finished = self.poll(ticket, poll_interval(start.elapsed()))?;
        }
        Ok(true)
    }
}

impl Drop for InProcess {
    /// Closing a device waits for its queue, which after a fault may never end.
    fn drop(&mut self) {
        if self.wait(self.last(), true).is_err() {
            std::mem::forget(self.queue.get_mut().device.clone());
        }
    }
}
