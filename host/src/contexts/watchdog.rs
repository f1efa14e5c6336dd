//! Whether a context is still there, and how long its device has made no progress.

use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Phrase, Result, phrase};
use gpuhost_system::Deadline;
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::accounts::{Accounts, CallKind};
use super::ledger::Ledger;
use crate::cache::Key;

/// How long the work of a stopped request has in which to end by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Told of the end of a context, once, on any thread.
pub trait Observer: Send + Sync {
    /// The device or one of the `suspects`, the programs in use, is at fault. No call has failed yet.
    fn faulted(&self, cause: ErrorKind, lost: &Error, suspects: &[Key]);
    /// What to do about a loss whose cause has no advice.
    fn advice(&self) -> Phrase;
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
    /// A compiler that is at work makes progress, but only until this runs out.
    whole_build: Deadline,
    compiler_ticks: u64,
    builds_under_way: usize,
    /// The stopped lease that is still at work, and the time that it has left.
    stop: Option<(LeaseId, Deadline)>,
}

impl Clock {
    fn restart_build(&mut self) {
        self.build = unlimited();
        self.whole_build = Deadline::after(self.whole_build.limit());
    }
}

impl Watchdog {
    pub fn new(
        name: String,
        accounts: Accounts,
        build_timeout: Duration,
        observer: Box<dyn Observer>,
    ) -> Self {
        let clock = Clock {
            finished: 0,
            commands: unlimited(),
            build: unlimited(),
            whole_build: Deadline::after(build_timeout),
            compiler_ticks: 0,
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
        let message = phrase!("device.lost", "device lost on {device}", device = self.name);
        let lost = Error::phrased(ErrorKind::DeviceLost, message).because(cause);
        let lost = match cause.advice() {
            Some(_) => lost.with_advice_of(cause),
            None => lost.advised([self.observer.advice()]).with_action(ActionKind::Diagnose),
        };
        let mut is_first = false;
        let lost = self.end.get_or_init(|| {
            is_first = true;
            // These are this process's or the machine's troubles, or the caller's wish.
            if !matches!(cause.kind(), ErrorKind::Io | ErrorKind::Busy | ErrorKind::Cancelled) {
                let suspects = self.accounts().programs.suspects();
                self.observer.faulted(cause.kind(), &lost, &suspects);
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
            clock.restart_build();
        }
        clock.builds_under_way += 1;
        drop(clock);
        let outcome = wait();
        let mut clock = self.clock.lock();
        clock.builds_under_way -= 1;
        clock.restart_build();
        outcome
    }

    /// Takes a count that grows while the compiler has a CPU.
    pub fn note_compiler_ticks(&self, ticks: u64) {
        let mut clock = self.clock.lock();
        let has_grown = std::mem::replace(&mut clock.compiler_ticks, ticks) != ticks;
        if has_grown && clock.whole_build.next_step().is_some() {
            clock.build = unlimited();
        }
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
        let build_timeout = clock.whole_build.limit();
        let is_overlong = kind == CallKind::Build && clock.whole_build.next_step().is_none();
        drop(clock);
        let cause = match (until_hung, until_stopped) {
            (Some(hung), Some(stopped)) => return Ok(hung.min(stopped)),
            (_, None) => stopped_work(),
            (None, _) if is_overlong => overlong_build(build_timeout),
            (None, _) if kind == CallKind::Build => stalled_build(timeout),
            (None, _) => {
                Error::phrased(ErrorKind::Hung, phrase!("device.hung", "it made no progress for {time}", time = crate::text::time(timeout)))
                    .advised([phrase!("fix.long_kernel", "If a kernel needs that long, split it, or raise `hang_timeout` in the settings or the request.")])
            }
        };
        self.fail(&cause);
        Err(cause.about(&self.name))
    }
}

pub fn stopped_work() -> Error {
    Error::phrased(ErrorKind::Cancelled, phrase!("device.stopped", "its work was stopped"))
}

fn overlong_build(limit: Duration) -> Error {
    let message = phrase!(
        "compiler.overlong",
        "its compiler was still at work after {time}",
        time = crate::text::time(limit)
    );
    Error::phrased(ErrorKind::Hung, message).advised([phrase!(
        "fix.long_build",
        "If the program needs that long, raise `build_timeout` in the settings."
    )])
}

fn stalled_build(limit: Duration) -> Error {
    let message = phrase!(
        "compiler.hung",
        "its compiler made no progress for {time}",
        time = crate::text::time(limit)
    );
    Error::phrased(ErrorKind::Hung, message).advised([phrase!(
        "fix.hung_compiler",
        "Update the driver. If it was only slow, raise `hang_timeout`."
    )])
}

fn unlimited() -> Deadline {
    Deadline::after(Duration::MAX)
}
