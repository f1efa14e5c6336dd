//! Makes a device's contexts, opens the device for them, and passes their faults on to [`Health`].

use std::sync::{Arc, Weak};
use std::time::Duration;

use gpuhost_plugin_api::{DeviceKind, Error, ErrorKind, Phrase, Result, phrase};

use super::{Change, Health};
use crate::cache::Key;
use crate::contexts::accounts::Accounts;
use crate::contexts::connection::Connection;
use crate::contexts::context::DeviceContext;
use crate::contexts::in_process::InProcess;
use crate::contexts::link::Link;
use crate::contexts::remote::Remote;
use crate::contexts::watchdog::{Observer, Watchdog};
use crate::events::Event;

/// Tells the device's [`Health`] and the application of the loss of one context.
struct ContextObserver {
    health: Arc<Health>,
    /// See [`DeviceContext::users`].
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
                "The next lease starts afresh. If it keeps happening, check the kernel's indices, \
                 and its private memory: a CPU driver keeps that of a whole work-group on one \
                 thread's stack, so large private arrays need a smaller work-group."
            );
        }
        phrase!(
            "fix.lost",
            "The next lease starts afresh. If it keeps happening, check the kernel's indices."
        )
    }

    fn lost(&self, lost: &Error) {
        // The context itself holds one reference. Any other is a handle, whose owner should know.
        if self.users.strong_count() > 1 {
            let device = self.health.target.id().clone();
            self.health.runtime.events.emit(Event::ContextLost { device, reason: lost.clone() });
        }
    }
}

impl Health {
    /// A context that opens the device at its first use.
    pub fn new_context(self: &Arc<Self>, usual_hang_timeout: Duration) -> DeviceContext {
        let users = Arc::new(());
        let observer = ContextObserver { health: self.clone(), users: Arc::downgrade(&users) };
        let accounts = Accounts::new(self.target.raw.memory_bytes, usual_hang_timeout);
        let build_timeout = self.runtime.settings.latest().settings.build_timeout;
        let watchdog =
            Watchdog::new(self.target.name(), accounts, build_timeout, Box::new(observer));

        let health = self.clone();
        let connection = Connection::new(watchdog, Box::new(move |watchdog| health.open(watchdog)));
        DeviceContext::new(&self.runtime, self.target.clone(), connection, users)
    }

    /// Opens the device, and confirms that it still computes the known answer from its verdict.
    fn open(&self, watchdog: Arc<Watchdog>) -> Result<Box<dyn Link>> {
        let target = &self.target;
        let failed = |error| self.failure_to_open(&watchdog, error);

        self.check_if_suspect().map_err(failed)?;
        let link: Box<dyn Link> = if self.runtime.in_process {
            Box::new(InProcess::open(target, watchdog.clone()).map_err(failed)?)
        } else {
            Box::new(self.open_in_worker(watchdog.clone()).map_err(failed)?)
        };

        if let Some(known_answer) = target.verdict.known_answer(&target.raw) {
            link.call(&known_answer).map_err(failed)?;
        }
        self.warn_of_flaw();
        Ok(link)
    }

    /// The error to return for a device that did not open. If the device is to blame, this also
    /// has the watchdog report a fault.
    fn failure_to_open(&self, watchdog: &Watchdog, error: Error) -> Error {
        let is_lost_already = watchdog.alive().is_err();
        if is_lost_already {
            return error;
        }

        let name = self.target.name();
        match error.kind() {
            // `Busy` is the kind for which `run` goes on elsewhere, and the device is not blamed.
            ErrorKind::Busy | ErrorKind::Io => {
                Error::new(ErrorKind::Busy, error.message()).with_advice_of(&error).about(name)
            }
            ErrorKind::OutOfMemory => error.about(name),
            ErrorKind::WrongAnswer => watchdog.fail(&self.target.named.explain(error)),
            _ => watchdog.fail(&error),
        }
    }

    /// Starts a worker, and confirms that its driver is the one that the verdict and the `deny`
    /// rules are about.
    fn open_in_worker(&self, watchdog: Arc<Watchdog>) -> Result<Remote> {
        let verdict = &self.target.verdict;
        // This first comparison keeps a new driver from being loaded.
        if verdict.has_same_libraries() {
            let opened = Remote::open(&self.runtime, &self.target, watchdog);
            // `Denied` is how a back end says that the device is no longer described as it was.
            let is_other_device =
                opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied);
            // The second notices a driver that was installed while the worker started.
            if !is_other_device && verdict.has_same_libraries() {
                return opened;
            }
            self.forget_verdict();
        }

        (self.on_change)(Change::OtherDriver);
        let message =
            phrase!("device.driver_changed", "its driver has changed, and is being verified again");
        let advice = phrase!("fix.try_again", "Try again shortly.");
        Err(Error::phrased(ErrorKind::Busy, message).advised([advice]))
    }
}
