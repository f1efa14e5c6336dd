//! A device that is open in the application's own process.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceKind, ErrorKind, Result};
use gpuhost_worker::channel::Spin;
use gpuhost_worker::queue::{Queue, patience};
use parking_lot::{Mutex, MutexGuard};

use super::Target;
use super::link::{Link, Pulse, Ticket};

/// Unfinished commands hold the driver's events, so finished ones are cleared this often.
const POLL_EVERY: u64 = 256;

pub struct InProcess {
    queue: Mutex<Queue>,
    pulse: Arc<Pulse>,
    spin: Spin,
}

impl InProcess {
    pub fn open(target: &Target, pulse: Arc<Pulse>) -> Result<Self> {
        let device = target.subject.plugin.backend()?.open(&target.raw)?;
        Ok(InProcess {
            queue: Mutex::new(Queue::new(device)),
            pulse,
            spin: Spin::suited(target.raw.kind == DeviceKind::Cpu),
        })
    }

    fn run(&self, command: &Command) -> Result<(Ticket, Reply)> {
        self.pulse.alive()?;
        let mut queue = self.queue.lock();
        let (was_idle, ticket) = (queue.running() == 0, queue.last() + 1);
        let mut reply = queue.submit(ticket, command);
        if was_idle {
            self.pulse.start();
        }
        if ticket.is_multiple_of(POLL_EVERY) {
            reply = queue.poll(Duration::ZERO).and(reply);
        }
        match reply {
            Err(fault) if fault.kind() == ErrorKind::DeviceLost => Err(self.pulse.fail(&fault)),
            reply => Ok((ticket, reply?)),
        }
    }

    fn poll(&self, ticket: Ticket, patience: Duration) -> Result<Ticket> {
        let mut queue = self.queue.lock();
        if queue.finished() < ticket {
            queue.poll(patience).map_err(|fault| self.pulse.fail(&fault))?;
        }
        let finished = queue.finished();
        if !patience.is_zero() {
            MutexGuard::unlock_fair(queue);
        }
        Ok(finished)
    }
}

impl Link for InProcess {
    fn submit(&self, command: &Command) -> Result<Ticket> {
        self.run(command).map(|(ticket, _)| ticket)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        self.run(command).map(|(_, reply)| reply)
    }

    fn attach(&self, id: ResourceId, _: &OwnedFd, memory: &SharedMemory) -> Result<()> {
        self.queue.lock().device.attach(id, memory.clone())
    }

    fn last(&self) -> Ticket {
        self.queue.lock().last()
    }

    fn wait(&self, ticket: Ticket, block: bool) -> Result<bool> {
        self.pulse.alive()?;
        let (start, mut finished) = (Instant::now(), Ok(0));
        self.spin.until(|| {
            finished = self.poll(ticket, Duration::ZERO);
            !block || !finished.as_ref().is_ok_and(|&finished| finished < ticket)
        });
        let mut finished = finished?;
        while finished < ticket {
            self.pulse.time_left(finished)?;
            if !block {
                return Ok(false);
            }
            finished = self.poll(ticket, patience(start.elapsed()))?;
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
