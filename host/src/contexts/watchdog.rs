//! Whether a context is still there, and how long its device has made no progress.

use std::sync::OnceLock;
use std::time::Duration;

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Request, Result};
use gpuhost_system::Deadline;
use gpuhost_worker::protocol::Ticket;
use parking_lot::Mutex;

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
    ledger: Mutex<Ledger>,
}

struct Clock {
    finished: Ticket,
    hang: Deadline,
    stop: Option<Deadline>,
}

impl Watchdog {
    pub fn new(name: String, ledger: Ledger, observer: Box<dyn Observer>) -> Self {
        let clock = Mutex::new(Clock { finished: 0, hang: unlimited(), stop: None });
        Watchdog { name, end: OnceLock::new(), observer, clock, ledger: Mutex::new(ledger) }
    }

    /// Reads or changes the context's ledger, whose terms are the ones that are enforced here.
    pub fn ledger<T>(&self, access: impl FnOnce(&mut Ledger) -> T) -> T {
        access(&mut self.ledger.lock())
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

    /// Starts the clock, when an idle device is given work.
    pub fn start(&self) {
        let mut clock = self.clock.lock();
        (clock.hang, clock.stop) = (unlimited(), None);
    }

    /// How long to sleep at most while the device has not got past `finished`. Once it has had all
    /// its time, the context is lost.
    pub fn next_step(&self, finished: Ticket) -> Result<Duration> {
        self.alive()?;
        let (timeout, request) = self.ledger(|ledger| {
            let request = ledger.at_work(finished).find_map(|terms| terms.stopped_by.clone());
            (ledger.hang_timeout(finished), request)
        });
        let is_stopped = request.as_ref().is_some_and(Request::is_cancelled);
        let mut clock = self.clock.lock();
        if finished > clock.finished {
            (clock.finished, clock.hang) = (finished, unlimited());
        }
        clock.hang.set_limit(timeout);
        let until_hung = clock.hang.next_step();
        let stop = is_stopped.then(|| clock.stop.get_or_insert(Deadline::after(STOP_TIMEOUT)));
        let until_stopped = stop.map_or(Some(Duration::MAX), Deadline::next_step);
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
