//! Knows whether a context is lost, and declares it lost when its device makes no progress.
//!
//! The watchdog has no thread. The threads that wait for the device check its deadlines. A context
//! is lost only once: the first cause is kept, and every later call fails with it.
//!
//! It times three things:
//! - *Commands* have hung if none finishes within the hang timeout.
//! - A *build* has hung if the compiler uses no CPU time for that long. The worker counts that time
//!   in *ticks*. A compiler that is busy gets until the build timeout.
//! - A lease is *stopped* when the application cancels a request that was made with
//!   `Request::stopped_by`. Its work then has [`STOP_TIMEOUT`] to end.

use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Phrase, Result, phrase};
use gpuhost_system::Deadline;
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::accounts::{Accounts, CallKind};
use super::ledger::Ledger;
use crate::cache::Key;

/// How long the work of a stopped request may take to end by itself, before its context is ended.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Is told of the loss of a context, once, on any thread.
pub trait Observer: Send + Sync {
    /// Called if the device or one of the `suspects`, the programs in use, is at fault. It is
    /// called before any call on the context fails.
    fn faulted(&self, cause: ErrorKind, lost: &Error, suspects: &[Key]);

    /// What to do about a loss whose cause has no advice.
    fn advice(&self) -> Phrase;

    /// Called for every loss, once calls on the context fail.
    fn lost(&self, lost: &Error);
}

pub struct Watchdog {
    device_name: String,
    /// The error of every call, once the context is lost or closed.
    end: OnceLock<Error>,
    observer: Box<dyn Observer>,
    clocks: Mutex<Clocks>,
    accounts: Mutex<Accounts>,
    ledger: Mutex<Ledger>,
}

/// A context's deadlines, and the progress at which they were last restarted.
struct Clocks {
    /// The highest ticket that has been seen finished.
    finished: Ticket,
    /// The time since a command last finished.
    commands: Deadline,
    /// The time since the compiler last made progress. It has a clock of its own because commands
    /// go on beside a build, and their progress says nothing of the compiler.
    compiler: Deadline,
    /// A compiler that uses the CPU counts as making progress, but only until this runs out.
    whole_build: Deadline,
    compiler_ticks: u64,
    builds_under_way: usize,
    /// The ticket of the latest build. A worker that is full takes it only as commands finish.
    latest_build: Ticket,
    /// The stopped lease that is still at work, and the time that it has left.
    stop: Option<(LeaseId, Deadline)>,
}

/// Which deadline has passed.
enum Expired {
    Stop,
    Commands,
    Compiler,
    WholeBuild { limit: Duration },
}

impl Clocks {
    /// Gives the next build its full time, both without progress and in all.
    fn restart_build(&mut self) {
        self.compiler = new_hang_clock();
        self.whole_build = Deadline::after(self.whole_build.limit());
    }

    /// Restarts the commands' hang clock if the device has got further than it was last seen.
    ///
    /// A full worker takes a build only as earlier commands finish. So progress restarts the
    /// compiler's clock too, unless everything up to the latest build had finished already.
    fn note_finished(&mut self, finished: Ticket) {
        if finished <= self.finished {
            return;
        }
        if self.finished < self.latest_build {
            self.compiler = new_hang_clock();
        }
        self.finished = finished;
        self.commands = new_hang_clock();
    }

    /// Returns how long a waiting call of this `kind` may sleep before it asks again, or else which
    /// deadline has passed. `stopped_lease` is a stopped lease that is still at work, if any.
    fn next_step(
        &mut self,
        kind: CallKind,
        hang_timeout: Duration,
        stopped_lease: Option<LeaseId>,
    ) -> Result<Duration, Expired> {
        // A `Deadline` leaves out long gaps between its `next_step` calls, since it takes them for
        // times when the process was suspended. So each is asked here, before any early return.
        let hang_clock = match kind {
            CallKind::Commands => &mut self.commands,
            CallKind::Build => &mut self.compiler,
        };
        hang_clock.set_limit(hang_timeout);
        let hang_step = hang_clock.next_step();
        let stop_step = self.next_step_of_stop(stopped_lease);
        let is_build_overlong = kind == CallKind::Build && self.whole_build.next_step().is_none();

        let Some(stop_step) = stop_step else { return Err(Expired::Stop) };
        if let Some(hang_step) = hang_step {
            return Ok(hang_step.min(stop_step));
        }
        // The hang clock has run out. Past the build timeout, a busy compiler no longer restarts
        // that clock, so an overlong build ends here too.
        Err(match kind {
            CallKind::Commands => Expired::Commands,
            CallKind::Build if is_build_overlong => {
                Expired::WholeBuild { limit: self.whole_build.limit() }
            }
            CallKind::Build => Expired::Compiler,
        })
    }

    /// Times a stopped lease that is still at work. Returns how long a call may sleep before it
    /// asks again, or `None` once the lease's [`STOP_TIMEOUT`] is up. Without such a lease, there
    /// is no limit. The time starts when a lease is first passed here.
    fn next_step_of_stop(&mut self, stopped_lease: Option<LeaseId>) -> Option<Duration> {
        let Some(lease) = stopped_lease else {
            self.stop = None;
            return Some(Duration::MAX);
        };
        if self.stop.is_some_and(|(timed_lease, _)| timed_lease != lease) {
            self.stop = None;
        }
        let (_, deadline) = self.stop.get_or_insert((lease, Deadline::after(STOP_TIMEOUT)));
        deadline.next_step()
    }
}

impl Watchdog {
    /// A watchdog for a new context. `build_timeout` limits a whole build. The hang timeouts come
    /// from the leases in `accounts`.
    pub fn new(
        device_name: String,
        accounts: Accounts,
        build_timeout: Duration,
        observer: Box<dyn Observer>,
    ) -> Self {
        let clocks = Clocks {
            finished: 0,
            commands: new_hang_clock(),
            compiler: new_hang_clock(),
            whole_build: Deadline::after(build_timeout),
            compiler_ticks: 0,
            builds_under_way: 0,
            latest_build: 0,
            stop: None,
        };
        Watchdog {
            device_name,
            end: OnceLock::new(),
            observer,
            clocks: Mutex::new(clocks),
            accounts: Mutex::new(accounts),
            ledger: Mutex::default(),
        }
    }

    /// Locks the accounts of the context's leases, whose terms the watchdog enforces.
    pub fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock()
    }

    /// Locks the context's ledger.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Fails if the context is lost or closed.
    pub fn alive(&self) -> Result<()> {
        match self.end.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Marks the context as lost because of `cause`, and returns the error that all later calls
    /// get. Only the first loss counts, and only that is passed to the observer.
    pub fn fail(&self, cause: &Error) -> Error {
        let lost = self.device_lost(cause);
        // The device is not to blame for a trouble of this process or machine (`Io`, `Busy`), or
        // for work that the caller has stopped (`Cancelled`).
        let is_fault =
            !matches!(cause.kind(), ErrorKind::Io | ErrorKind::Busy | ErrorKind::Cancelled);

        // The fault is recorded before `end` is set. Otherwise a caller could see the loss and open
        // the device again, without the check that must follow a fault.
        let mut is_first = false;
        let lost = self.end.get_or_init(|| {
            is_first = true;
            if is_fault {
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

    /// The error for a context that is lost because of `cause`. It has the cause's own advice or,
    /// if there is none, the observer's general advice.
    fn device_lost(&self, cause: &Error) -> Error {
        let message = phrase!("device.lost", "device lost on {device}", device = self.device_name);
        let lost = Error::phrased(ErrorKind::DeviceLost, message).because(cause);
        if cause.advice().is_some() {
            lost.with_advice_of(cause)
        } else {
            lost.advised([self.observer.advice()]).with_action(ActionKind::Diagnose)
        }
    }

    /// Ends the context's use without a fault.
    pub fn close(&self) {
        let _ = self.end.set(Error::new(ErrorKind::DeviceLost, "the context is closed"));
    }

    /// Call this when an idle device is given work, so that the idle time does not count as a hang.
    pub fn restart_command_clock(&self) {
        self.clocks.lock().commands = new_hang_clock();
    }

    /// Runs `wait`, which waits for the build `ticket`, and restarts the deadlines around it.
    ///
    /// The worker runs one build at a time. So the deadlines restart when a build begins while no
    /// other is under way. They also restart when one ends, since the next then has its turn.
    pub fn during_build<T>(&self, ticket: Ticket, wait: impl FnOnce() -> T) -> T {
        let mut clocks = self.clocks.lock();
        if clocks.builds_under_way == 0 {
            clocks.restart_build();
        }
        clocks.builds_under_way += 1;
        clocks.latest_build = clocks.latest_build.max(ticket);
        drop(clocks);

        let outcome = wait();

        let mut clocks = self.clocks.lock();
        clocks.builds_under_way -= 1;
        clocks.restart_build();
        outcome
    }

    /// Takes the worker's count of the compiler's CPU time. If that has changed, the compiler has
    /// not hung, and its hang clock restarts. That ends at the build timeout, so that a compiler in
    /// an endless loop is caught too.
    pub fn note_compiler_ticks(&self, ticks: u64) {
        let mut clocks = self.clocks.lock();
        let has_changed = ticks != clocks.compiler_ticks;
        clocks.compiler_ticks = ticks;
        if has_changed && clocks.whole_build.next_step().is_some() {
            clocks.compiler = new_hang_clock();
        }
    }

    /// Returns how long a waiting call may sleep before it checks again, given that the device has
    /// finished everything up to the ticket `finished`.
    ///
    /// If a deadline has passed, this marks the context as lost. This caller then gets the cause
    /// itself, such as `Hung`, while later callers get `DeviceLost`.
    pub fn check_deadlines(&self, kind: CallKind, finished: Ticket) -> Result<Duration> {
        self.alive()?;

        let accounts = self.accounts();
        let hang_timeout = accounts.hang_timeout(kind, finished);
        let stopped_lease = accounts.stopped_lease(finished);
        drop(accounts);

        let mut clocks = self.clocks.lock();
        clocks.note_finished(finished);
        let step = clocks.next_step(kind, hang_timeout, stopped_lease);
        drop(clocks);

        let cause = match step {
            Ok(sleep_time) => return Ok(sleep_time),
            Err(Expired::Stop) => stopped_work(),
            Err(Expired::Commands) => hung_device(hang_timeout),
            Err(Expired::Compiler) => hung_compiler(hang_timeout),
            Err(Expired::WholeBuild { limit }) => overlong_build(limit),
        };
        self.fail(&cause);
        Err(cause.about(&self.device_name))
    }
}

/// A clock that starts now. Its limit depends on the leases at work, and is set at each check.
fn new_hang_clock() -> Deadline {
    Deadline::after(Duration::MAX)
}

pub fn stopped_work() -> Error {
    Error::phrased(ErrorKind::Cancelled, phrase!("device.stopped", "its work was stopped"))
}

fn hung_device(limit: Duration) -> Error {
    let time = crate::text::time(limit);
    let message = phrase!("device.hung", "it made no progress for {time}", time = time);
    let advice = phrase!(
        "fix.long_kernel",
        "If a kernel needs that long, split it, or raise `hang_timeout` in the settings or the \
         request."
    );
    Error::phrased(ErrorKind::Hung, message).advised([advice])
}

fn hung_compiler(limit: Duration) -> Error {
    let time = crate::text::time(limit);
    let message = phrase!("compiler.hung", "its compiler made no progress for {time}", time = time);
    let advice = phrase!(
        "fix.hung_compiler",
        "Update the driver. If it was only slow, raise `hang_timeout`."
    );
    Error::phrased(ErrorKind::Hung, message).advised([advice])
}

fn overlong_build(limit: Duration) -> Error {
    let time = crate::text::time(limit);
    let message =
        phrase!("compiler.overlong", "its compiler was still at work after {time}", time = time);
    let advice = phrase!(
        "fix.long_build",
        "If the program needs that long, raise `build_timeout` in the settings."
    );
    Error::phrased(ErrorKind::Hung, message).advised([advice])
}
