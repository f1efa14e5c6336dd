//! What a device's faults lead to. `health/open.rs` opens the device.
//!
//! A fault counts against the device, and against its *suspects*: the programs that were in use.
//! After any fault, the device is *checked* before it is opened again, which means that a new
//! worker has it compute a known answer. If it fails that check, or faults too often in a row, it
//! *rests*: it gets no lease, and is checked again in the background at growing intervals.
//!
//! Each host keeps its own count of faults, so that one application's bad kernels do not take the
//! card from the others. The *history* is different: it is a list of faults in the cache, which all
//! of the user's applications share.

mod open;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuhost_plugin_api::{ActionKind, DeviceInfo, Error, ErrorKind, Result, phrase};
use gpuhost_system::sync::Mutex;

use super::Target;
use crate::cache::Key;
use crate::drivers::{Retry, store, verify};
use crate::history::Fault;
use crate::registry::unavoidable_flaw;
use crate::runtime::Runtime;

/// After this many faults in a row a device rests. Faults of the same programs count as one.
const FAULTS_TO_REST: usize = 3;
/// A success marks the device's faults in the shared history as resolved. Another application can
/// add one at any time, so that is repeated, but no more often than this.
const HISTORY_INTERVAL: Duration = Duration::from_secs(1);

/// One device's faults, as this host has seen them.
pub struct Health {
    runtime: Arc<Runtime>,
    target: Arc<Target>,
    record: Mutex<FaultRecord>,
    on_change: OnChange,
}

/// What the supervisor has to be told about a device.
pub enum Change {
    /// The device has begun to rest, or has come back.
    Rest,
    /// Its driver is no longer the one that was verified.
    OtherDriver,
}

pub type OnChange = Box<dyn Fn(Change) + Send + Sync>;

#[derive(Default)]
struct FaultRecord {
    /// For each fault since the last success, the programs that were in use.
    faults: Vec<Vec<Key>>,
    /// Whether there has been a fault since the device last passed a check.
    needs_check: bool,
    /// Why the device rests, if it does.
    resting: Option<Error>,
    /// When a resting device is checked next. This is kept until the next success, so that a device
    /// that comes back and fails again rests for longer.
    retry: Option<Retry>,
    is_being_retried: bool,
    /// When the device's faults in the shared history were last marked as resolved.
    history_updated_at: Option<Instant>,
}

impl FaultRecord {
    /// Whether the device rests, no check of it is under way, and the time for the next has come.
    fn is_retry_due(&self) -> bool {
        let is_waiting = self.resting.is_some() && !self.is_being_retried;
        is_waiting && self.retry.is_none_or(|retry| retry.is_due(SystemTime::now()))
    }

    /// Counts a fault during which the programs `suspects` were in use.
    ///
    /// If an earlier fault in this row had exactly the same suspects, the count stays as it is. So
    /// running one bad kernel again and again does not make the device rest.
    fn add_fault(&mut self, suspects: &[Key]) {
        self.needs_check = true;
        // The next success then marks this fault as resolved in the history, without a delay.
        self.history_updated_at = None;

        let is_repeat =
            !suspects.is_empty() && self.faults.iter().any(|earlier| earlier == suspects);
        if !is_repeat && self.faults.len() < FAULTS_TO_REST {
            self.faults.push(suspects.into());
        }
    }
}

/// Why a device has not passed its check.
struct FailedCheck {
    failure: Error,
    /// Whether the cause is a passing condition, which is no reason for the device to rest.
    is_transient: bool,
}

impl Health {
    pub fn new(runtime: Arc<Runtime>, target: Arc<Target>, on_change: OnChange) -> Self {
        Health { runtime, target, record: Mutex::default(), on_change }
    }

    /// Why the device is not lent for now. `None` if it is not resting.
    pub fn resting(&self) -> Option<Error> {
        self.record.lock().resting.clone()
    }

    pub fn is_retry_due(&self) -> bool {
        self.record.lock().is_retry_due()
    }

    /// Checks a resting device again on another thread, if it is time to. If the thread cannot be
    /// started, the check stays due, and a later call tries again.
    pub fn retry_if_due(self: &Arc<Self>) {
        let mut record = self.record.lock();
        if !record.is_retry_due() {
            return;
        }

        let health = self.clone();
        let thread = std::thread::Builder::new().name("gpuhost-retry".into());
        let started = thread.spawn(move || health.retry());
        record.is_being_retried = started.is_ok();
    }

    /// Checks a resting device, and either ends its rest or sets the time of the next check.
    fn retry(&self) {
        let has_passed = self.check().is_ok();

        let mut record = self.record.lock();
        record.is_being_retried = false;
        if has_passed {
            record.resting = None;
            record.needs_check = false;
            drop(record);
            (self.on_change)(Change::Rest);
        } else {
            record.retry = Some(Retry::after(record.retry, SystemTime::now()));
        }
    }

    /// Forgets the device's faults and ends its rest, as a rescan does.
    pub fn clear_faults(&self) {
        *self.record.lock() = FaultRecord::default();
    }

    /// Records that a lease's work has ended without a fault, which ends the device's row of
    /// faults.
    ///
    /// `programs` are those that the lease launched and that were suspects of earlier faults. They
    /// have now run well, so those faults no longer count towards a bar on them.
    pub fn note_success(&self, programs: &[Key]) {
        for &program in programs {
            self.runtime.bars.note_program_success(program, &self.target);
        }

        let mut record = self.record.lock();
        record.faults.clear();
        // A resting device still needs the time of its next check. For any other, the next rest
        // starts with the shortest interval again.
        if record.resting.is_none() {
            record.retry = None;
        }

        // The history is a shared file, so it is not updated for every lease.
        let is_history_due =
            record.history_updated_at.is_none_or(|time| time.elapsed() > HISTORY_INTERVAL);
        if is_history_due {
            record.history_updated_at = Some(Instant::now());
            drop(record);
            self.resolve_faults_in_history();
        }
    }

    /// Marks all of this device's faults in the history as resolved, since it has worked again.
    fn resolve_faults_in_history(&self) {
        self.runtime.history.update(|history| {
            for fault in history.faults.iter_mut() {
                if fault.device.as_ref() == Some(self.target.id()) {
                    fault.resolved = true;
                }
            }
        });
    }

    /// Logs a warning if the device gets something wrong that cannot be worked around.
    fn warn_of_flaw(&self) {
        let device = self.target.info();
        if let Some(flaw) = unavoidable_flaw(device) {
            tracing::warn!("{flaw:#}");
        }
    }

    /// Checks the device if it has had a fault since it last passed a check. That tells a bug in a
    /// kernel from a broken device. A device that fails begins to rest, unless the cause is a
    /// passing one, such as a lack of memory.
    fn check_after_fault(&self) -> Result<()> {
        if !self.record.lock().needs_check {
            return Ok(());
        }
        match self.check() {
            Ok(()) => {
                self.record.lock().needs_check = false;
                Ok(())
            }
            Err(FailedCheck { failure, is_transient }) => {
                if !is_transient {
                    self.begin_rest(failure.clone(), Retry::soon(SystemTime::now()));
                }
                Err(failure)
            }
        }
    }

    /// Has the device compute a known answer, by verifying its driver in a new worker. The driver's
    /// other devices are skipped. It also fails if the driver no longer lists the device.
    fn check(&self) -> Result<(), FailedCheck> {
        let Target { named, raw, .. } = &*self.target;
        let timeout = self.runtime.settings.latest().settings.verify_timeout;
        let reason_to_skip = |device: &DeviceInfo| {
            if device.is_same_as(raw) {
                None
            } else {
                Some(Error::new(ErrorKind::Denied, "it is another device"))
            }
        };
        let verdict = verify(&self.runtime.workers, named, timeout, reason_to_skip);

        let listed = verdict.devices.iter().find(|listed| listed.device.is_same_as(raw));
        // If the device is missing, the reason is the failure of the whole driver, if there was
        // one.
        let failure = match listed {
            Some(listed) => listed.failure.clone(),
            None => Some(verdict.failure.clone().unwrap_or_else(no_longer_listed)),
        };
        let Some(failure) = failure else { return Ok(()) };

        let introduction = phrase!("device.failed_recheck", "it failed its check after a fault");
        let failure = named.explain(failure).after(introduction);
        Err(FailedCheck { failure, is_transient: verdict.is_transient() })
    }

    /// Records a fault, both against the device and against the `suspects`, and begins a rest if
    /// the device has had too many in a row.
    ///
    /// `lost` is the error that the context's callers get. Its kind is always `DeviceLost`, so
    /// `cause` says what happened, such as a crash or a hang.
    fn note_fault(&self, cause: ErrorKind, lost: &Error, suspects: &[Key]) {
        tracing::warn!("{lost}");
        self.forget_verdict();
        self.add_fault_to_history(cause, lost);
        for &program in suspects {
            self.runtime.bars.note_program_fault(program, &self.target);
        }

        let mut record = self.record.lock();
        record.add_fault(suspects);
        let must_rest = record.faults.len() == FAULTS_TO_REST;
        drop(record);

        if must_rest {
            self.begin_rest(self.too_many_faults(lost), Retry::after(None, SystemTime::now()));
        }
    }

    /// Removes the driver's verdict from the cache, so that later processes verify it again.
    fn forget_verdict(&self) {
        let runtime = &self.runtime;
        store::forget(&runtime.cache, &self.target.named, &runtime.settings.latest().settings);
    }

    /// Adds a fault to the history. It has the message of `lost`, but the kind `cause`, since the
    /// kind of `lost` is always `DeviceLost` and would not tell a crash from a hang.
    fn add_fault_to_history(&self, cause: ErrorKind, lost: &Error) {
        let driver = &self.target.named.driver.name;
        let device = Some(self.target.id().clone());
        let mut fault = Fault::now(&self.runtime.application, driver, device, lost);
        fault.kind = cause;
        self.runtime.history.update(|history| history.add(fault.clone()));
    }

    /// The reason for a rest after [`FAULTS_TO_REST`] faults in a row.
    fn too_many_faults(&self, last_fault: &Error) -> Error {
        let message = phrase!(
            "device.rests",
            "it rests after {count} faults in a row; the last",
            count = FAULTS_TO_REST
        );
        Error::phrased(ErrorKind::DeviceLost, message)
            .because(last_fault)
            .advised([phrase!("fix.retried", "It is tried again by itself, ever more rarely.")])
            .with_action(ActionKind::Rescan)
            .with_action(ActionKind::DisableDriver.on(self.target.named.name()))
    }

    /// Makes the device rest, so that it gets no lease, and tells the supervisor. It does nothing
    /// if the device rests already.
    ///
    /// The device is checked again at `first_retry`. But if it has rested before, with no success
    /// since, the interval of that rest goes on growing instead.
    fn begin_rest(&self, reason: Error, first_retry: Retry) {
        let mut record = self.record.lock();
        if record.resting.is_some() {
            return;
        }
        record.resting = Some(reason);
        record.retry = match record.retry {
            Some(previous) => Some(Retry::after(Some(previous), SystemTime::now())),
            None => Some(first_retry),
        };
        drop(record);

        (self.on_change)(Change::Rest);
    }
}

fn no_longer_listed() -> Error {
    Error::phrased(ErrorKind::NoDevice, phrase!("device.gone", "its driver no longer lists it"))
}
