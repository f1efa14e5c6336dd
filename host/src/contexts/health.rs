//! Opening a device, and what its faults lead to.
//!
//! A fault is held against the programs that were in use, and then against the device. That count is
//! the host's own: one application's bad kernels must not take the card from the others. A device
//! that rests is checked again in the background, at growing intervals.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use gpuhost_plugin_api::{ActionKind, DeviceKind, Error, ErrorKind, Phrase, Result, phrase};
use gpuhost_system::sync::Mutex;

use super::Target;
use super::accounts::Accounts;
use super::connection::Connection;
use super::context::DeviceContext;
use super::in_process::InProcess;
use super::link::Link;
use super::remote::Remote;
use super::watchdog::{Observer, Watchdog};
use crate::cache::Key;
use crate::drivers::{Retry, store, verify};
use crate::events::Event;
use crate::history::Fault;
use crate::registry::unavoidable_flaw;
use crate::runtime::Runtime;

/// After this many faults in a row a device rests. Those of the same programs count as one.
const FAULTS_TO_REST: usize = 3;
/// How often a success looks for another application's fault to resolve.
const HISTORY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Health {
    runtime: Arc<Runtime>,
    target: Arc<Target>,
    record: Mutex<Record>,
    on_change: OnChange,
}

/// What the supervisor has to hear of a device.
pub enum Change {
    /// It has begun to rest, or has come back.
    Rest,
    /// Its driver is no longer the one that was verified.
    OtherDriver,
}

pub type OnChange = Box<dyn Fn(Change) + Send + Sync>;

#[derive(Default)]
struct Record {
    /// The suspects of each fault since the last success.
    faults: Vec<Vec<Key>>,
    /// Whether there has been a fault since the device was last checked.
    suspect: bool,
    resting: Option<Error>,
    /// When a resting device is checked next. It outlasts the rest, so that the next is longer.
    retry: Option<Retry>,
    is_being_retried: bool,
    history_seen_at: Option<Instant>,
}

impl Record {
    fn is_retry_due(&self) -> bool {
        let is_waiting = self.resting.is_some() && !self.is_being_retried;
        is_waiting && self.retry.is_none_or(|retry| retry.is_due(SystemTime::now()))
    }
}

/// Why a device has not passed its check.
struct FailedCheck {
    failure: Error,
    /// Whether that says more of the moment than of the device.
    is_transient: bool,
}

struct ContextObserver {
    health: Arc<Health>,
    users: Weak<()>,
}

impl Observer for ContextObserver {
    fn faulted(&self, cause: ErrorKind, lost: &Error, suspects: &[Key]) {
        self.health.note_fault(cause, lost, suspects);
    }

    fn advice(&self) -> Phrase {
        if self.health.target.raw.kind == DeviceKind::Cpu {
            return phrase!(
                "fix.lost_cpu",
                "The next lease starts afresh. If it keeps happening, check the kernel's indices, and \
                 its private memory: a CPU driver keeps that of a whole work-group on one thread's \
                 stack, so large private arrays need a smaller work-group."
            );
        }
        phrase!(
            "fix.lost",
            "The next lease starts afresh. If it keeps happening, check the kernel's indices."
        )
    }

    fn lost(&self, lost: &Error) {
        // The context itself is the first user.
        if self.users.strong_count() > 1 {
            let (device, reason) = (self.health.target.id().clone(), lost.clone());
            self.health.runtime.events.emit(Event::ContextLost { device, reason });
        }
    }
}

impl Health {
    pub fn new(runtime: Arc<Runtime>, target: Arc<Target>, on_change: OnChange) -> Self {
        Health { runtime, target, record: Mutex::default(), on_change }
    }

    /// Why the device is not lent for now.
    pub fn resting(&self) -> Option<Error> {
        self.record.lock().resting.clone()
    }

    pub fn is_retry_due(&self) -> bool {
        self.record.lock().is_retry_due()
    }

    /// Checks a resting device again on another thread, if it is time to.
    pub fn retry_if_due(self: &Arc<Self>) {
        let mut record = self.record.lock();
        if !record.is_retry_due() {
            return;
        }
        let (health, thread) = (self.clone(), std::thread::Builder::new());
        let started = thread.name("gpuhost-retry".into()).spawn(move || health.retry());
        record.is_being_retried = started.is_ok();
    }

    fn retry(&self) {
        let has_passed = self.check().is_ok();
        let mut record = self.record.lock();
        record.is_being_retried = false;
        if has_passed {
            record.resting = None;
            record.suspect = false;
            drop(record);
            (self.on_change)(Change::Rest);
        } else {
            record.retry = Some(Retry::after(record.retry, SystemTime::now()));
        }
    }

    pub fn clear_faults(&self) {
        *self.record.lock() = Record::default();
    }

    /// A lease's work has ended without a fault. It has launched these programs, which had some.
    pub fn note_success(&self, programs: &[Key]) {
        for &program in programs {
            self.runtime.bars.note_program_success(program, &self.target);
        }
        let mut record = self.record.lock();
        record.faults.clear();
        if record.resting.is_none() {
            record.retry = None;
        }
        if record.history_seen_at.is_none_or(|it| it.elapsed() > HISTORY_INTERVAL) {
            record.history_seen_at = Some(Instant::now());
            drop(record);
            let device = Some(self.target.id());
            self.runtime.history.update(|history| {
                let own = history.faults.iter_mut().filter(|it| it.device.as_ref() == device);
                own.for_each(|fault| fault.resolved = true);
            });
        }
    }

    /// A context that opens the device at its first use.
    pub fn new_context(self: &Arc<Self>, usual_hang_timeout: Duration) -> DeviceContext {
        let (users, opener) = (Arc::new(()), self.clone());
        let observer = ContextObserver { health: self.clone(), users: Arc::downgrade(&users) };
        let accounts = Accounts::new(self.target.raw.memory_bytes, usual_hang_timeout);
        let build_timeout = self.runtime.settings.latest().settings.build_timeout;
        let watchdog =
            Watchdog::new(self.target.name(), accounts, build_timeout, Box::new(observer));
        let connection = Connection::new(watchdog, Box::new(move |it| opener.open(it)));
        DeviceContext::new(&self.runtime, self.target.clone(), connection, users)
    }

    fn open(&self, watchdog: Arc<Watchdog>) -> Result<Box<dyn Link>> {
        let Health { runtime, target, .. } = self;
        let opened: Result<Box<dyn Link>> =
            self.recheck().and_then(|()| match runtime.in_process {
                true => InProcess::open(target, watchdog.clone()).map(|it| Box::new(it) as _),
                false => self.open_worker(watchdog.clone()).map(|it| Box::new(it) as _),
            });
        let link = opened.map_err(|error| self.failure_to_open(&watchdog, error))?;
        if let Some(known_answer) = target.verdict.known_answer(&target.raw) {
            link.call(&known_answer).map_err(|error| self.failure_to_open(&watchdog, error))?;
        }
        if let Some(flaw) = unavoidable_flaw(&target.shown.1) {
            tracing::warn!("{flaw:#}");
        }
        Ok(link)
    }

    fn failure_to_open(&self, watchdog: &Watchdog, error: Error) -> Error {
        let name = self.target.name();
        match error.kind() {
            _ if watchdog.alive().is_err() => error,
            // `Busy` is the kind for which `run` goes on elsewhere, and the device is not blamed.
            ErrorKind::Busy | ErrorKind::Io => {
                Error::new(ErrorKind::Busy, error.message()).with_advice_of(&error).about(name)
            }
            ErrorKind::OutOfMemory => error.about(name),
            ErrorKind::WrongAnswer => watchdog.fail(&self.target.named.explain(error)),
            _ => watchdog.fail(&error),
        }
    }

    /// Starts a worker, and confirms that its driver is the one that the verdict and the `deny` rules
    /// are about. The look before keeps a new driver from being loaded, and the look after notices
    /// one that was installed meanwhile.
    fn open_worker(&self, watchdog: Arc<Watchdog>) -> Result<Remote> {
        let Health { runtime, target, .. } = self;
        if target.verdict.has_same_libraries() {
            let opened = Remote::open(runtime, target, watchdog);
            // That is how a back end says that the device is no longer described as it was.
            let is_another = opened.as_ref().is_err_and(|it| it.kind() == ErrorKind::Denied);
            if !is_another && target.verdict.has_same_libraries() {
                return opened;
            }
            store::forget(&runtime.cache, &target.named, &runtime.settings.latest().settings);
        }
        (self.on_change)(Change::OtherDriver);
        Err(Error::phrased(
            ErrorKind::Busy,
            phrase!("device.driver_changed", "its driver has changed, and is being verified again"),
        )
        .advised([phrase!("fix.try_again", "Try again shortly.")]))
    }

    /// After a fault, the known-answer check tells a kernel's own bug from a device that is broken.
    fn recheck(&self) -> Result<()> {
        if !self.record.lock().suspect {
            return Ok(());
        }
        let Err(FailedCheck { failure, is_transient }) = self.check() else {
            self.record.lock().suspect = false;
            return Ok(());
        };
        if !is_transient {
            self.rest(failure.clone(), Retry::soon(SystemTime::now()));
        }
        Err(failure)
    }

    fn check(&self) -> Result<(), FailedCheck> {
        let Target { named, raw, .. } = &*self.target;
        let timeout = self.runtime.settings.latest().settings.verify_timeout;
        let other = || Error::new(ErrorKind::Denied, "it is another device");
        let verdict =
            verify(&self.runtime.workers, named, timeout, |it| (!it.is_same_as(raw)).then(other));
        let gone = Error::phrased(
            ErrorKind::NoDevice,
            phrase!("device.gone", "its driver no longer lists it"),
        );
        let failure = match verdict.devices.iter().find(|it| it.device.is_same_as(raw)) {
            Some(listed) => listed.failure.clone(),
            None => verdict.failure.clone().or(Some(gone)),
        };
        let Some(failure) = failure else { return Ok(()) };
        let failure = named
            .explain(failure)
            .after(phrase!("device.failed_recheck", "it failed its check after a fault"));
        Err(FailedCheck { failure, is_transient: verdict.is_transient() })
    }

    fn note_fault(&self, cause: ErrorKind, lost: &Error, suspects: &[Key]) {
        let Health { runtime, target, .. } = self;
        tracing::warn!("{lost}");
        store::forget(&runtime.cache, &target.named, &runtime.settings.latest().settings);
        let (driver, device) = (&target.named.driver.name, Some(target.id().clone()));
        let fault = Fault { kind: cause, ..Fault::now(&runtime.application, driver, device, lost) };
        runtime.history.update(|history| history.add(fault.clone()));
        for &program in suspects {
            runtime.bars.note_program_fault(program, target);
        }

        let mut record = self.record.lock();
        record.suspect = true;
        record.history_seen_at = None;
        let is_repeat = !suspects.is_empty() && record.faults.iter().any(|it| it == suspects);
        if !is_repeat && record.faults.len() < FAULTS_TO_REST {
            record.faults.push(suspects.into());
        }
        if record.faults.len() == FAULTS_TO_REST {
            drop(record);
            let message = phrase!(
                "device.rests",
                "it rests after {count} faults in a row; the last",
                count = FAULTS_TO_REST
            );
            let reason = Error::phrased(ErrorKind::DeviceLost, message)
                .because(lost)
                .advised([phrase!("fix.retried", "It is tried again by itself, ever more rarely.")])
                .with_action(ActionKind::Rescan)
                .with_action(ActionKind::DisableDriver.on(target.named.name()));
            self.rest(reason, Retry::after(None, SystemTime::now()));
        }
    }

    /// `first` is its retry, unless it has rested before with no success since.
    fn rest(&self, reason: Error, first: Retry) {
        let mut record = self.record.lock();
        if record.resting.is_some() {
            return;
        }
        record.resting = Some(reason);
        let later = |previous| Retry::after(Some(previous), SystemTime::now());
        record.retry = Some(record.retry.map_or(first, later));
        drop(record);
        (self.on_change)(Change::Rest);
    }
}
