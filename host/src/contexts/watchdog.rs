//! Whether a context is still there, and how long its device has made no progress.

use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Result};
use gpuhost_system::Deadline;
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::accounts::{Accounts, CallKind};
use super::ledger::Ledger;

/// How long the work of a stopped request has in which to end by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Told of the end of a context, once, on any thread.
pub trait Observer: Send + Sync {
    /// The device is at fault. No call has failed for it yet.
    fn faulted(&self, cause: ErrorKind, lost: &Error);
    /// Every call fails from now on.
    fn lost(&self, lost: &Error);
}

pub struct Watchdog {
    name: String,
    end: OnceLock<Error>,
    observer: Box<dyn Observer>,
    clock: Mutex<Clock>,
    accounts: Mutex<Accounts>,
    ledger: Mutex<Ledger>,
}

struct Clock {
    finished: Ticket,
    commands: Deadline,
    /// Commands go on beside a build, and their progress says nothing of the compiler.
    build: Deadline,
    builds_under_way: usize,
    /// The stopped lease that is still at work, and the time that it has left.
    stop: Option<(LeaseId, Deadline)>,
}

impl Watchdog {
    pub fn new(name: String, accounts: Accounts, observer: Box<dyn Observer>) -> Self {
        let clock = Clock {
            finished: 0,
            commands: unlimited(),
            build: unlimited(),
            builds_under_way: 0,
            stop: None,
        };
        Watchdog {
            name,
            end: OnceLock::new(),
            observer,
            clock: Mutex::new(clock),
            accounts: Mutex::new(accounts),
            ledger: Mutex::default(),
        }
    }

    /// The context's leases, whose terms are the ones that are enforced here.
    pub fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock()
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Fails if the context is lost.
    pub fn alive(&self) -> Result<()> {
        self.end.get().map_or(Ok(()), |end| Err(end.clone()))
    }

    /// Loses the context, unless it is lost already, and returns the error for calls from now on.
    pub fn fail(&self, cause: &Error) -> Error {
        let message = format!("device lost on {}: {}", self.name, cause.message());
        let lost = Error::new(ErrorKind::DeviceLost, message);
        let lost = match cause.advice() {
            Some(_) => lost.with_advice_of(cause),
            None => lost
                .with_advice("The next lease starts afresh. If it keeps happening, check the kernel's indices.")
                .with_action(ActionKind::Diagnose),
        };
        let mut is_first = false;
        let lost = self.end.get_or_init(|| {
            is_first = true;
            // These are this process's or the machine's troubles, or the caller's wish.
            if !matches!(cause.kind(), ErrorKind::Io | ErrorKind::Busy | ErrorKind::Cancelled) {
                self.observer.faulted(cause.kind(), &lost);
            }
            lost
        });
        if is_first {
            self.observer.lost(lost);
        }
        lost.clone()
    }

    /// Ends its use without a fault.
    pub fn close(&self) {
        let _ = self.end.set(Error::new(ErrorKind::DeviceLost, "the context is closed"));
    }

    /// Starts the commands' clock, when an idle device is given work.
    pub fn start(&self) {
        self.clock.lock().commands = unlimited();
    }

    /// Runs a wait for the compiler. Builds take turns, so the end of each is progress for the rest.
    pub fn during_build<T>(&self, wait: impl FnOnce() -> T) -> T {
        let mut clock = self.clock.lock();
        if clock.builds_under_way == 0 {
            clock.build = unlimited();
        }
        clock.builds_under_way += 1;
        drop(clock);
        let outcome = wait();
        let mut clock = self.clock.lock();
        clock.builds_under_way -= 1;
        clock.build = unlimited();
        outcome
    }

    /// How long a call may sleep at most while the device has not got past `finished`. Once it has
    /// had all its time, the context is lost.
    pub fn next_step(&self, kind: CallKind, finished: Ticket) -> Result<Duration> {
        self.alive()?;
        let accounts = self.accounts();
        let timeout = accounts.hang_timeout(kind, finished);
        let stopped = accounts.stopped_lease(finished);
        drop(accounts);

        let mut clock = self.clock.lock();
        if finished > clock.finished {
            clock.finished = finished;
            clock.commands = unlimited();
        }
        let hang = match kind {
            CallKind::Commands => &mut clock.commands,
            CallKind::Build => &mut clock.build,
        };
        hang.set_limit(timeout);
        let until_hung = hang.next_step();
        clock.stop.take_if(|(lease, _)| Some(*lease) != stopped);
        let until_stopped = match stopped {
            Some(lease) => {
                clock.stop.get_or_insert((lease, Deadline::after(STOP_TIMEOUT))).1.next_step()
            }
            None => Some(Duration::MAX),
        };
        drop(clock);
        let cause = match (until_hung, until_stopped) {
            (Some(hung), Some(stopped)) => return Ok(hung.min(stopped)),
            (_, None) => Error::new(ErrorKind::Cancelled, "its work was stopped"),
            (None, _) => {
                Error::new(ErrorKind::Hung, format!("it made no progress for {}", crate::text::time(timeout)))
                    .with_advice("If a kernel needs that long, split it, or raise `hang_timeout` in the settings or the request.")
            }
        };
        self.fail(&cause);
        Err(cause.about(&self.name))
    }
}

fn unlimited() -> Deadline {
    Deadline::after(Duration::MAX)
}
