//! The one thread that changes a host's state: it starts and stops plugins, registers drivers'
//! verdicts and ends idle workers, and publishes a snapshot after each step.
//!
//! A start, a change of settings and a rescan all take the same path: compare what runs with what
//! should, and fix the difference.

mod drivers;
mod plugins;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpuhost_plugin_api::Error;

use self::drivers::Drivers;
use self::plugins::Plugins;
use crate::carried::Carried;
use crate::core::Core;
use crate::drivers::store;
use crate::registry::DeviceState;
use crate::state::{Message, Need, Snapshot};

/// How often the inputs are looked at for a subscriber.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How often they, and idle contexts, are looked at while there is any context.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// How much of what is known is believed.
#[derive(Clone, Copy, PartialEq)]
enum Scan {
    /// All of it.
    Usual,
    /// Only what the cache has, as after another process's rescan.
    FromCache,
    /// None of it.
    Afresh,
}

/// A back end's own failure, with its plugin's id.
type Outcome = Result<(), (String, Error)>;

struct Supervisor {
    core: Arc<Core>,
    state: Snapshot,
    plugins: Plugins,
    drivers: Drivers,
    is_rescanning: bool,
}

/// Ends the host's state for every reader, even if the supervisor panics.
struct Ending(Arc<Core>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.state.end();
        self.0.runtime.events.close();
    }
}

/// The body of the supervisor's thread.
pub fn run(core: Arc<Core>, carried: &[&'static Carried]) {
    let _ending = Ending(core.clone());
    let (plugins, drivers) =
        (Plugins::new(core.clone(), carried.into()), Drivers::new(core.clone()));
    let state = Snapshot::clone(&core.state.published());
    core.state.awaited(|| {
        Supervisor { core: core.clone(), state, plugins, drivers, is_rescanning: false }.serve()
    });
}

impl Supervisor {
    fn serve(mut self) {
        let mut interval = Duration::MAX;
        loop {
            match self.core.state.receive(interval) {
                Some(Message::Stop) => break,
                Some(message) => self.handle(message),
                None if self.is_behind() => self.handle(Message::Refresh),
                None => {}
            }
            interval = match (self.end_idle_contexts(), self.core.runtime.events.has_subscribers())
            {
                (_, true) => WATCH_INTERVAL,
                (true, _) => IDLE_INTERVAL.min(self.idle_timeout()).max(WATCH_INTERVAL),
                _ => Duration::MAX,
            };
        }
        self.state.registry.contexts().for_each(|it| _ = it.end_idle(Duration::ZERO));
        // Subscribers hear of no change that is only due to the end.
        self.core.runtime.events.close();
        (self.state.running, self.state.registry) = Default::default();
        self.core.state.publish(&mut self.state);
        self.plugins.stop_all();
    }

    fn is_behind(&self) -> bool {
        !self.core.state.inputs(Need::Nothing).is_same_as(&self.state.inputs)
            || self.state.has_retry_due()
            || self.state.has_upkeep_due()
    }

    fn handle(&mut self, message: Message) {
        let outcome = match message {
            Message::Verified(driver, scan, outcome) => {
                self.drivers.take(&mut self.state, &driver, scan, outcome)
            }
            Message::PluginFailed(id, error) => Err((id, error)),
            Message::Rescan => self.rescan(),
            Message::DriverChanged => self.follow_drivers(),
            _ => self.refresh(),
        };
        let mut outcome = outcome.and_then(|()| self.drivers.diagnose(&mut self.state));
        while let Err((id, error)) = outcome {
            self.plugins.mark_failed(&id, error);
            outcome =
                self.reconcile(Scan::Usual).and_then(|()| self.drivers.diagnose(&mut self.state));
        }
        self.state.is_starting = false;
        if self.is_rescanning && !self.state.is_detecting() {
            self.end_rescan();
        }
        self.core.state.publish(&mut self.state);
    }

    fn refresh(&mut self) -> Outcome {
        let old = std::mem::replace(&mut self.state.inputs, self.core.state.inputs(Need::Nothing));
        let is_retry = self.state.plugin_retry.is_some_and(|it| it.is_due(SystemTime::now()));
        if is_retry || self.state.inputs.is_after_rescan(&old) {
            self.reconcile(Scan::FromCache)?;
        } else if !self.state.inputs.starts_the_same_as(&old) {
            self.reconcile(Scan::Usual)?;
        } else if self.state.is_look_due() && self.drivers.have_changed(&mut self.state) {
            self.follow_drivers()?;
        }
        for contexts in self.state.registry.contexts() {
            contexts.health.retry_if_due();
        }
        self.drivers.retry_due(&mut self.state)
    }

    /// Names the drivers anew, and verifies those whose verdicts no longer hold.
    fn follow_drivers(&mut self) -> Outcome {
        let scan = if self.is_rescanning { Scan::Afresh } else { Scan::FromCache };
        self.drivers.reconcile(&mut self.state, scan)
    }

    fn rescan(&mut self) -> Outcome {
        (self.state.inputs, self.is_rescanning) = (self.core.state.inputs(Need::Devices), true);
        self.reconcile(Scan::Afresh)
    }

    /// Voids other applications' verdicts, and has those that are running follow.
    fn end_rescan(&mut self) {
        let (runtime, rescan) = (&self.core.runtime, Some(gpuhost_system::unique()));
        let drivers = self.state.drivers().iter().map(|it| &it.named);
        store::forget_others(&runtime.cache, drivers, &self.state.inputs.loaded.settings);
        runtime.history.update(|history| {
            history.rescan = rescan;
            history.faults.iter_mut().for_each(|fault| fault.resolved = true);
        });
        (self.state.inputs.history, self.is_rescanning) = (runtime.history.read(), false);
    }

    fn reconcile(&mut self, scan: Scan) -> Outcome {
        self.state.is_starting = true;
        self.plugins.reconcile(&mut self.state, scan);
        // Verdicts from before a rescan that is still under way are not to be believed.
        self.drivers
            .reconcile(&mut self.state, if self.is_rescanning { Scan::Afresh } else { scan })
    }

    /// Returns whether any context is left. A device that may not be used keeps no idle one.
    fn end_idle_contexts(&self) -> bool {
        let listing = &self.state.listing;
        let is_usable =
            |id| listing.device(id).is_some_and(|it| it.enabled && it.state == DeviceState::Ready);
        let timeout = |id| if is_usable(id) { self.idle_timeout() } else { Duration::ZERO };
        listing
            .contexts
            .iter()
            .fold(false, |any_left, (id, it)| it.end_idle(timeout(id)) | any_left)
    }

    fn idle_timeout(&self) -> Duration {
        self.state.inputs.loaded.settings.idle_timeout
    }
}
