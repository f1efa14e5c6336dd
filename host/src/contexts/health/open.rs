//! Makes a device's contexts, opens the device for them, and passes their faults on to [`Health`].
//!
//! A context's *link* is its way to the open device. Its [`Watchdog`] declares it lost after a
//! fault.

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

    /// What to tell the user about a lost context. A CPU device has one more likely cause: a kernel
    /// that overflows the stack.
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

    /// Sends the application a `ContextLost` event, unless nobody has a handle on the context.
    fn lost(&self, lost: &Error) {
        // The context itself holds one reference. Any other is a handle, whose owner should know.
        if self.users.strong_count() > 1 {
            let device = self.health.target.id().clone();
            self.health.runtime.events.emit(Event::ContextLost { device, reason: lost.clone() });
        }
    }
}

impl Health {
    /// Makes a context that opens the device at its first use, and reports its faults to this
    /// `Health`. `usual_hang_timeout` is for the commands that belong to no lease.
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

    /// Opens the device for a new context, after a check if it has had a fault.
    ///
    /// The verdict may be an old one from the cache. So the context's first command is the
    /// verdict's known answer, which confirms that the device still computes correctly.
    fn open(&self, watchdog: Arc<Watchdog>) -> Result<Box<dyn Link>> {
        let target = &self.target;
        let failed = |error| self.failure_to_open(&watchdog, error);

        self.check_after_fault().map_err(failed)?;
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
        // The watchdog has dealt with the cause, and there is nothing to add.
        if is_lost_already {
            return error;
        }

        let name = self.target.name();
        match error.kind() {
            // These are troubles of the machine, and the device is not to blame. Both become
            // `Busy`, the kind of error after which `run` tries another device.
            ErrorKind::Busy | ErrorKind::Io => {
                Error::new(ErrorKind::Busy, error.message()).with_advice_of(&error).about(name)
            }
            ErrorKind::OutOfMemory => error.about(name),
            // The rest are faults. For a wrong known answer, the back end's advice is added.
            ErrorKind::WrongAnswer => watchdog.fail(&self.target.named.explain(error)),
            _ => watchdog.fail(&error),
        }
    }

    /// Starts a worker that opens the device, unless the driver has changed since its verdict.
    ///
    /// A changed driver has not been verified, and the `deny` rules in the settings have not been
    /// applied to it. So the supervisor is told to verify it, and the caller gets `Busy` meanwhile.
    fn open_in_worker(&self, watchdog: Arc<Watchdog>) -> Result<Remote> {
        let verdict = &self.target.verdict;
        // The libraries are compared before the worker starts, so that it loads no changed driver.
        if verdict.has_same_libraries() {
            let opened = Remote::open(&self.runtime, &self.target, watchdog);
            // `Denied` is how a back end says that the device is no longer described as it was.
            let is_other_device =
                opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied);
            // They are compared again, in case a driver was installed while the worker started.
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
