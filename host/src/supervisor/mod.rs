//! The one thread that changes a host's state: it starts and stops plugins, registers drivers'
//! verdicts and ends idle workers, and publishes a snapshot after each step.
//!
//! A start, a change of settings and a rescan all take the same path: compare what runs with what
//! should, and fix the difference.
//!
//! That path is *reconciling*. What should run follows from the *inputs*: the settings, the history
//! that all of the user's processes share, and how much of the host its callers need. A *refresh*
//! looks whether anything has changed. A *rescan* inspects every plugin and verifies every driver
//! again, whatever the cache says.

mod drivers;
mod plugins;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuhost_plugin_api::Error;

use self::drivers::Drivers;
use self::plugins::Plugins;
use crate::carried::Carried;
use crate::core::Core;
use crate::drivers::store;
use crate::plugins::Running;
use crate::registry::DeviceState;
use crate::state::{Message, Need, Snapshot};

/// How often the supervisor looks for changes while the host has a subscriber.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How often it looks for changes, and for idle contexts, while the host has any context.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// How much earlier knowledge of plugins and drivers a reconciliation may use.
#[derive(Clone, Copy, PartialEq)]
enum Scan {
    /// What this host remembers, and what the cache has.
    Usual,
    /// Only what the cache has, as after another process's rescan.
    FromCache,
    /// Nothing: every file is inspected and every driver is verified.
    Afresh,
}

/// A failure of a plugin itself, as opposed to one of its drivers. The plugin is stopped for it.
struct PluginFailure {
    id: String,
    error: Error,
}

impl PluginFailure {
    fn new(plugin: &Running, error: Error) -> Self {
        PluginFailure { id: plugin.id().into(), error }
    }
}

struct Supervisor {
    core: Arc<Core>,
    /// The next snapshot. Other threads see only the copies that are published.
    state: Snapshot,
    plugins: Plugins,
    drivers: Drivers,
    /// Whether this host's own rescan still waits for verdicts.
    is_rescanning: bool,
}

/// Releases all waiters and subscribers when the supervisor ends, even if it panics.
struct EndGuard(Arc<Core>);

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.0.state.end();
        self.0.runtime.events.close();
    }
}

/// The body of the supervisor's thread. It returns once the host has been dropped.
pub fn run(core: Arc<Core>, carried: &[&'static Carried]) {
    let _end_guard = EndGuard(core.clone());
    let supervisor = Supervisor {
        core: core.clone(),
        state: Snapshot::clone(&core.state.published()),
        plugins: Plugins::new(core.clone(), carried.into()),
        drivers: Drivers::new(core.clone()),
        is_rescanning: false,
    };
    // Plugins' code runs on this thread too. If it waited for the supervisor, it would wait for
    // itself, so this makes such a wait an error.
    core.state.while_supervisor_waits(|| supervisor.serve());
}

impl Supervisor {
    /// Handles messages until the host is dropped.
    fn serve(mut self) {
        let mut interval = Duration::MAX;
        loop {
            match self.core.state.receive(interval) {
                Some(Message::Stop) => break,
                Some(message) => self.handle(message),
                // No message came in time. Changes of files send none, so look for them.
                None if self.is_behind() => self.handle(Message::Refresh),
                None => {}
            }
            let has_contexts = self.end_idle_contexts();
            interval = self.wake_interval(has_contexts);
        }
        self.shut_down();
    }

    /// How long the supervisor may sleep if no message comes. It wakes by itself only to tell
    /// subscribers of changes, and to end idle contexts.
    fn wake_interval(&self, has_contexts: bool) -> Duration {
        if self.core.runtime.events.has_subscribers() {
            WATCH_INTERVAL
        } else if has_contexts {
            self.idle_timeout().clamp(WATCH_INTERVAL, IDLE_INTERVAL)
        } else {
            Duration::MAX
        }
    }

    /// Ends the idle contexts, publishes a snapshot without plugins or devices, and stops the
    /// plugins. A context that is still in use outlives the host.
    fn shut_down(&mut self) {
        for contexts in self.state.registry.contexts() {
            contexts.end_idle(Duration::ZERO);
        }
        // Subscribers are not told of the changes that are only due to the shutdown.
        self.core.runtime.events.close();

        self.state.running = Vec::new();
        self.state.registry = Arc::default();
        self.core.state.publish(&mut self.state);
        self.plugins.stop_all();
    }

    /// Whether a refresh has anything to do: the inputs have changed, or a retry or a poll of the
    /// drivers is due.
    fn is_behind(&self) -> bool {
        // `Need::Nothing` leaves the host's need as it is.
        let inputs = self.core.state.inputs(Need::Nothing);
        !inputs.is_same_as(&self.state.inputs)
            || self.state.has_retry_due()
            || self.state.has_upkeep_due()
    }

    /// Acts on a message, and publishes the result.
    fn handle(&mut self, message: Message) {
        let mut result = match message {
            Message::Verified { driver, scan_number, outcome } => {
                self.drivers.take_verdict(&mut self.state, &driver, scan_number, outcome)
            }
            Message::PluginFailed(id, error) => Err(PluginFailure { id, error }),
            Message::Rescan => self.rescan(),
            Message::DriverChanged => self.follow_drivers(),
            // `serve` has dealt with `Stop`.
            Message::Refresh | Message::Stop => self.refresh(),
        };

        // Finish with the back ends' checks of the machine. If a plugin has failed, before or in
        // those, reconcile to stop it. That calls the other back ends, which can fail in turn. So
        // repeat until none does.
        loop {
            if result.is_ok() {
                result = self.drivers.diagnose(&mut self.state);
            }
            let Err(failure) = result else { break };
            self.plugins.mark_failed(&failure.id, failure.error);
            result = self.reconcile(Scan::Usual);
        }

        self.state.is_starting = false;
        // A rescan ends with its last verdict.
        if self.is_rescanning && !self.state.is_detecting() {
            self.end_rescan();
        }
        self.core.state.publish(&mut self.state);
    }

    /// Follows any change of the inputs or of the machine's drivers, and starts the retries that
    /// are due.
    fn refresh(&mut self) -> Result<(), PluginFailure> {
        // `Need::Nothing` leaves the host's need as it is.
        let new_inputs = self.core.state.inputs(Need::Nothing);
        let old_inputs = std::mem::replace(&mut self.state.inputs, new_inputs);
        let is_plugin_retry_due =
            self.state.plugin_retry.is_some_and(|retry| retry.is_due(SystemTime::now()));

        if is_plugin_retry_due || self.state.inputs.is_after_rescan(&old_inputs) {
            // Failed plugins get another try, and the verdicts are read from the cache again.
            self.reconcile(Scan::FromCache)?;
        } else if !self.state.inputs.starts_the_same_as(&old_inputs) {
            // The new inputs call for other plugins or drivers.
            self.reconcile(Scan::Usual)?;
        } else if self.state.is_driver_poll_due() {
            self.state.drivers_polled_at = Some(Instant::now());
            if self.drivers.have_changed(&self.state) {
                self.follow_drivers()?;
            }
        }

        // Retry the resting devices, and then the drivers that have failed.
        for contexts in self.state.registry.contexts() {
            contexts.health.retry_if_due();
        }
        self.drivers.start_due_retries(&mut self.state)
    }

    /// Asks the back ends for their drivers again, and verifies those without a valid verdict.
    fn follow_drivers(&mut self) -> Result<(), PluginFailure> {
        self.reconcile_drivers(Scan::FromCache)
    }

    /// Begins a rescan. It lasts until the last verdict has arrived.
    fn rescan(&mut self) -> Result<(), PluginFailure> {
        self.state.inputs = self.core.state.inputs(Need::Devices);
        self.is_rescanning = true;
        self.reconcile(Scan::Afresh)
    }

    /// Finishes a rescan. It removes the cached verdicts that the rescan has not renewed, and marks
    /// all earlier faults as resolved. It also gives the history a new rescan id, from which other
    /// running hosts know to read the new verdicts.
    fn end_rescan(&mut self) {
        let runtime = &self.core.runtime;
        let drivers = self.state.drivers().iter().map(|entry| &entry.named);
        store::forget_others(&runtime.cache, drivers, &self.state.inputs.loaded.settings);

        let rescan_id = gpuhost_system::unique();
        runtime.history.update(|history| {
            history.rescan = Some(rescan_id);
            for fault in &mut history.faults {
                fault.resolved = true;
            }
        });

        // Take the new id into the inputs. Otherwise the next refresh would see it change, and take
        // this rescan for another process's.
        self.state.inputs.history = runtime.history.read();
        self.is_rescanning = false;
    }

    /// Brings the plugins, and then their drivers, in line with the inputs.
    fn reconcile(&mut self, scan: Scan) -> Result<(), PluginFailure> {
        self.state.is_starting = true;
        self.plugins.reconcile(&mut self.state, scan);
        self.reconcile_drivers(scan)
    }

    /// Brings the drivers in line with the inputs and the running plugins.
    fn reconcile_drivers(&mut self, scan: Scan) -> Result<(), PluginFailure> {
        // While a rescan is under way, the cache may still hold verdicts from before it. Those must
        // not be used.
        let scan = if self.is_rescanning { Scan::Afresh } else { scan };
        self.drivers.reconcile(&mut self.state, scan)
    }

    /// Ends the contexts that have been idle for too long. Returns whether any context is left.
    fn end_idle_contexts(&self) -> bool {
        let listing = &self.state.listing;
        let mut is_any_left = false;
        for (id, contexts) in &listing.contexts {
            let is_usable = listing
                .device(id)
                .is_some_and(|device| device.enabled && device.state == DeviceState::Ready);
            // An idle context is of no use on a device that may not be lent.
            let timeout = if is_usable { self.idle_timeout() } else { Duration::ZERO };
            if contexts.end_idle(timeout) {
                is_any_left = true;
            }
        }
        is_any_left
    }

    fn idle_timeout(&self) -> Duration {
        self.state.inputs.loaded.settings.idle_timeout
    }
}
