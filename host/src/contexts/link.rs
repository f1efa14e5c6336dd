//! The way to an open device, in a worker or in this process, and how its end is noticed.

use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// A place in a device's queue. Later commands have higher tickets.
pub type Ticket = u64;

/// An open device. Any error of `wait` and `cancel` means that it is lost.
pub trait Link: Send + Sync {
    /// Queues a command.
    fn submit(&self, command: &Command) -> Result<Ticket>;
    /// Sends a command and waits for its reply.
    fn call(&self, command: &Command) -> Result<Reply>;
    /// Gives the device shared memory: its `file`, or in this process the mapping `memory`.
    fn attach(&self, id: ResourceId, file: &OwnedFd, memory: &SharedMemory) -> Result<()>;
    /// The ticket of the latest command.
    fn last(&self) -> Ticket;
    /// Whether everything up to `ticket` has finished, after waiting for that if `block` is set.
    fn wait(&self, ticket: Ticket, block: bool) -> Result<bool>;
    /// Drops the launches that the driver does not have yet, and waits for the rest.
    fn cancel(&self) -> Result<()> {
        self.wait(self.last(), true).map(drop)
    }
    /// Ends its worker, and waits until the device is free of it.
    fn close(&self) {}
    /// How many launches have ever been dropped.
    fn dropped(&self) -> u64 {
        0
    }
    /// The failure of one of the finished commands `own`, or of an earlier one that nobody has
    /// been told of. Launches before them count if they were dropped after `dropped` was read.
    fn outcome(&self, _own: RangeInclusive<Ticket>, _dropped: u64) -> Result<()> {
        Ok(())
    }
}

/// Whether a device is still there, and how long it has made no progress.
pub struct Pulse {
    name: String,
    fault: OnceLock<Error>,
    on_fault: Box<dyn Fn(&Error) + Send + Sync>,
    watch: Mutex<Watch>,
    /// During a nested lease, the last ticket of the job around it. That job must still hear of its
    /// own failures after the nested one has.
    pub outer_work: AtomicU64,
}

struct Watch {
    finished: Ticket,
    since: Instant,
    hang_timeout: Duration,
}

impl Pulse {
    /// `on_fault` is called once, on any thread, at the first fault.
    pub fn new(name: &str, on_fault: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        let watch =
            Mutex::new(Watch { finished: 0, since: Instant::now(), hang_timeout: Duration::MAX });
        Pulse {
            name: name.into(),
            fault: OnceLock::new(),
            on_fault: Box::new(on_fault),
            watch,
            outer_work: 0.into(),
        }
    }

    pub fn set_hang_timeout(&self, timeout: Duration) {
        self.watch.lock().hang_timeout = timeout;
    }

    pub fn hang_timeout(&self) -> Duration {
        self.watch.lock().hang_timeout
    }

    /// Fails if there has been a fault.
    pub fn alive(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Records a fault, unless one came before, and returns the error for calls from now on.
    pub fn fail(&self, cause: &Error) -> Error {
        let advice = cause.advice().unwrap_or("The next lease starts afresh. If it keeps happening, check the kernel's indices, then run `gpuhost doctor`.");
        let lost = Error::new(
            ErrorKind::DeviceLost,
            format!("device lost on {}: {}", self.name, cause.message()),
        )
        .with_advice(advice);
        self.fault
            .get_or_init(|| {
                (self.on_fault)(&lost);
                lost
            })
            .clone()
    }

    /// Ends its use without a fault.
    pub fn close(&self) {
        let _ = self.fault.set(Error::new(ErrorKind::DeviceLost, "the context is closed"));
    }

    /// Starts the clock, when an idle device is given work.
    pub fn start(&self) {
        self.watch.lock().since = Instant::now();
    }

    /// How much longer a busy device has in which to get past `finished`. At zero it is hung.
    pub fn time_left(&self, finished: Ticket) -> Result<Duration> {
        self.alive()?;
        let mut watch = self.watch.lock();
        if finished > watch.finished {
            (watch.finished, watch.since) = (finished, Instant::now());
        }
        let (timeout, waited) = (watch.hang_timeout, watch.since.elapsed());
        drop(watch);
        timeout.checked_sub(waited).ok_or_else(|| {
            let hung = Error::new(ErrorKind::Hung, format!("it made no progress for {}", crate::text::time(timeout)))
                .with_advice("If a kernel needs that long, split it, or raise `hang_timeout` in the settings or the request.");
            self.fail(&hung);
            hung.about(&self.name)
        })
    }
}
