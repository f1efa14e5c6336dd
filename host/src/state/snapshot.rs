//! The host's plugins, drivers and devices at one moment.
//!
//! A published snapshot never changes, so a reader can use it without a lock.
//!
//! Its *registry* has the drivers, and the devices that back ends have registered. Its *listing*
//! has those devices as users see them, with the settings and their health applied.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::{ActionKind, DeviceId, Error, ErrorKind, phrase};
use gpuhost_settings::Loaded;

use crate::drivers::Retry;
use crate::events::Event;
use crate::history::History;
use crate::plugins::{PluginState, PluginStatus, Running};
use crate::registry::{Device, DeviceState, DriverEntry, Listing, Registry, Stage};
use crate::settings::switched_off;

/// How often a host that is in use polls for drivers and cards that have come, gone or changed.
const DRIVER_POLL_INTERVAL: Duration = Duration::from_secs(4);

/// How much of a host has been asked for. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    Nothing,
    /// Running plugins.
    Plugins,
    /// The drivers' names, for which none is loaded.
    DriverNames,
    /// Verified drivers, with their devices.
    Devices,
}

/// What a snapshot is made from.
#[derive(Clone)]
pub struct Inputs {
    pub loaded: Arc<Loaded>,
    pub history: Arc<History>,
    pub need: Need,
}

impl Inputs {
    /// Whether nothing has changed. Unchanged settings and an unchanged history keep their `Arc`s,
    /// so comparing pointers is enough.
    pub fn is_same_as(&self, other: &Inputs) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded)
            && Arc::ptr_eq(&self.history, &other.history)
            && self.need == other.need
    }

    /// Whether going from the inputs `other` to these leaves the plugins and drivers as they are,
    /// so that nothing needs to be started, stopped or verified.
    pub fn starts_the_same_as(&self, other: &Inputs) -> bool {
        let settings = &self.loaded.settings;
        let other_settings = &other.loaded.settings;
        self.need == other.need
            && settings.enabled == other_settings.enabled
            && settings.deny == other_settings.deny
            && settings.plugins == other_settings.plugins
            && !self.is_after_rescan(other)
    }

    /// Whether any process has finished a rescan since `earlier`. Deleting the cache clears the
    /// rescan's number, and that does not count.
    pub fn is_after_rescan(&self, earlier: &Inputs) -> bool {
        self.history.rescan.is_some() && self.history.rescan != earlier.history.rescan
    }
}

/// The host at one moment. Its large parts are shared, so a copy is cheap.
#[derive(Clone)]
pub struct Snapshot {
    /// How many snapshots were published before this one.
    pub number: u64,
    pub inputs: Inputs,
    /// Whether plugins or drivers have yet to be brought in line with the inputs.
    pub is_starting: bool,
    /// Why no plugin will ever start, as in a forked child.
    pub never_starts: Option<Error>,
    /// Whether there are plugins other than the carried ones. Their code may take any time.
    pub has_foreign_plugins: bool,
    /// Every plugin that was found, whether it runs or not.
    pub plugins: Arc<[PluginStatus]>,
    /// In the order in which they started.
    pub running: Vec<Arc<Running>>,
    /// When plugins that could not be loaded are tried again.
    pub plugin_retry: Option<Retry>,
    /// The drivers, and the devices that have been registered for them.
    pub registry: Arc<Registry>,
    /// The registry's devices, with the settings and their health applied.
    pub listing: Arc<Listing>,
    /// What the back ends found when they last checked the machine.
    pub checks: Arc<[Check]>,
    /// Since when a working GPU has waited for other drivers' verdicts.
    pub first_gpu: Option<Instant>,
    /// When the machine was last polled for changes of its drivers. `None` if it is not polled.
    pub drivers_polled_at: Option<Instant>,
    /// The entry that stands for software in every listing.
    pub(super) software: Device,
}

impl Snapshot {
    /// The snapshot of a host in which nothing has started.
    pub fn empty(inputs: Inputs) -> Self {
        let registry = Arc::<Registry>::default();
        let software = Device::software();
        let listing = Listing::new(&registry, &inputs.loaded, &inputs.history, &software);
        Snapshot {
            number: 0,
            listing: Arc::new(listing),
            inputs,
            is_starting: false,
            never_starts: None,
            has_foreign_plugins: false,
            plugins: Arc::default(),
            running: Vec::new(),
            plugin_retry: None,
            registry,
            checks: Arc::default(),
            first_gpu: None,
            drivers_polled_at: None,
            software,
        }
    }

    /// Makes the listing anew, from the registry, the inputs and the devices' present health.
    pub fn relist(&mut self) {
        let Inputs { loaded, history, .. } = &self.inputs;
        self.listing = Arc::new(Listing::new(&self.registry, loaded, history, &self.software));
    }

    /// Whether every device that is listed as ready still is. A fault since the listing was made
    /// may have sent one to rest.
    pub fn is_healthy_as_listed(&self) -> bool {
        self.listing
            .devices
            .iter()
            // Only a device that is not ready has a reason.
            .filter(|device| device.state.reason().is_none())
            .filter_map(|ready| self.listing.contexts.get(&ready.id))
            .all(|contexts| contexts.health.resting().is_none())
    }

    pub fn software(&self) -> &Device {
        &self.software
    }

    pub fn drivers(&self) -> &[DriverEntry] {
        &self.registry.drivers
    }

    /// Whether the list of devices may still grow.
    pub fn is_detecting(&self) -> bool {
        self.is_starting || self.is_verifying()
    }

    /// Whether any driver of the current scan still waits for its verdict. Retries do not count.
    pub fn is_verifying(&self) -> bool {
        self.drivers().iter().any(|entry| entry.stage == Stage::Verifying)
    }

    /// Whether no verdict is on its way that is worth waiting for.
    pub fn is_settled(&self) -> bool {
        !self.is_starting && !self.drivers().iter().any(DriverEntry::is_awaited)
    }

    /// Whether it is time to try a failed driver or plugin again.
    pub fn has_retry_due(&self) -> bool {
        let is_due = |retry: Retry| retry.is_due(SystemTime::now());
        let is_driver_due = self.drivers().iter().any(|entry| match entry.stage {
            Stage::Failed(retry) => is_due(retry),
            _ => false,
        });
        is_driver_due || self.plugin_retry.is_some_and(is_due)
    }

    pub fn is_driver_poll_due(&self) -> bool {
        self.drivers_polled_at.is_some_and(|time| time.elapsed() > DRIVER_POLL_INTERVAL)
    }

    /// Whether it is time to poll for changed drivers, or to retry a resting device. The supervisor
    /// does those, but no request need wait for them.
    pub fn has_upkeep_due(&self) -> bool {
        self.is_driver_poll_due()
            || self.registry.contexts().any(|contexts| contexts.health.is_retry_due())
    }

    /// Why no device at all can be lent: acceleration is off, or else a device or a driver has
    /// failed, or else no back end offers a device.
    pub fn nothing_ready(&self) -> Error {
        switched_off(&self.inputs.loaded)
            .or_else(|| self.most_telling_failure())
            .unwrap_or_else(|| self.no_back_end())
    }

    /// The failure of a device or a driver that best explains why no device is ready.
    fn most_telling_failure(&self) -> Option<Error> {
        let mut failures = Vec::new();
        for device in &self.listing.devices {
            // The listing also has devices that are only remembered. Those have no contexts.
            let is_present = self.listing.contexts.contains_key(&device.id);
            if is_present && let Some(reason) = device.state.reason() {
                failures.push(reason.clone().about(device.info.label()));
            }
        }
        failures.extend(self.drivers().iter().filter_map(DriverEntry::failure));

        // A driver for a card that the machine lacks explains least.
        let telling = failures.iter().find(|failure| failure.kind() != ErrorKind::NoDevice);
        telling.or(failures.first()).cloned()
    }

    /// Why there is no device, if no device or driver has failed. Either this host cannot run
    /// plugins at all, or no running plugin offers one. In that case the error names a stopped
    /// plugin that may be the missing back end.
    fn no_back_end(&self) -> Error {
        if let Some(reason) = &self.never_starts {
            return reason.clone();
        }
        if !gpuhost_system::IS_SUPPORTED {
            let message = phrase!(
                "machine.unsupported",
                "gpuhost drives GPUs only on Linux and Windows, and on Linux only with glibc"
            );
            return Error::phrased(ErrorKind::NoDevice, message)
                .with_advice(gpuhost_system::CARRIED_ADVICE);
        }

        let message = phrase!("plugin.no_back_end", "no running plugin offers a device");
        let error = Error::phrased(ErrorKind::NoDevice, message);
        let Some(plugin) = self.likeliest_stopped_back_end() else {
            return error.with_action(ActionKind::Diagnose);
        };

        let id = &plugin.manifest.id;
        match plugin.state.reason() {
            // Only a failed plugin has a reason, so this one is disabled.
            None => {
                let cause = phrase!("plugin.named_off", "the plugin {id} is switched off", id);
                error
                    .because(&Error::phrased(ErrorKind::Plugin, cause))
                    .with_action(ActionKind::EnablePlugin.on(id))
            }
            Some(reason) => {
                let cause = phrase!("plugin.failed", "{id} has failed", id);
                error
                    .because(&Error::phrased(ErrorKind::Plugin, cause))
                    .because(reason)
                    .with_advice_of(reason)
            }
        }
    }

    /// The disabled or failed plugin that is most likely to be a back end.
    ///
    /// A manifest does not say whether its plugin is one. But a plugin that offers jobs seldom is,
    /// so one without jobs is preferred. After that, a carried plugin is preferred to another.
    fn likeliest_stopped_back_end(&self) -> Option<&PluginStatus> {
        let stopped = self.plugins.iter().filter(|plugin| {
            matches!(plugin.state, PluginState::Disabled | PluginState::Failed(_))
        });
        stopped.min_by_key(|plugin| {
            let has_jobs = !plugin.manifest.jobs.is_empty();
            let is_foreign = plugin.path.is_some();
            // False sorts before true.
            (has_jobs, is_foreign)
        })
    }

    /// What subscribers are told when this snapshot follows `old`. With `None`, what a new
    /// subscriber is told first: how far each driver has got.
    pub fn events_since(&self, old: Option<&Snapshot>) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(old) = old {
            if !Arc::ptr_eq(&old.inputs.loaded, &self.inputs.loaded) {
                events.push(Event::SettingsChanged);
            }
            if old.plugins != self.plugins {
                events.push(Event::PluginsChanged);
            }
            let has_other_faults = old.inputs.history.faults != self.inputs.history.faults;
            if has_other_faults || !self.device_states().eq(old.device_states()) {
                events.push(Event::DevicesChanged);
            }
        }

        // Each driver whose verification has begun or ended has an event of its own.
        let old_drivers = old.map(Snapshot::drivers).unwrap_or_default();
        for entry in self.drivers() {
            let before = old_drivers.iter().find(|before| before.is_for(&entry.named));
            if before.is_some_and(|before| has_same_progress(before, entry)) {
                continue;
            }
            let driver = entry.named.driver.name.clone();
            if entry.stage == Stage::Verifying {
                events.push(Event::DriverChecking { driver });
            } else if entry.verdict.is_some() {
                events.push(Event::DriverChecked { driver });
            }
        }
        events
    }

    fn device_states(&self) -> impl Iterator<Item = (&DeviceId, &DeviceState)> {
        self.listing.devices.iter().map(|device| (&device.id, &device.state))
    }
}

/// Whether a driver's verification has neither begun nor ended between its entries in two
/// snapshots.
fn has_same_progress(before: &DriverEntry, now: &DriverEntry) -> bool {
    let is_verifying = |entry: &DriverEntry| entry.stage == Stage::Verifying;
    // A new verdict is news even if it equals the old one, so pointers are compared.
    let verdict = |entry: &DriverEntry| entry.verdict.as_ref().map(Arc::as_ptr);
    is_verifying(before) == is_verifying(now) && verdict(before) == verdict(now)
}
