//! The host's plugins, drivers and devices at one moment. Nobody changes one once it is published.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, phrase};
use gpuhost_settings::Loaded;

use crate::drivers::Retry;
use crate::events::Event;
use crate::history::History;
use crate::plugins::{PluginState, PluginStatus, Running};
use crate::registry::{Device, DriverEntry, Listing, Registry, Stage};
use crate::settings::switched_off;

/// How often a host that is in use looks whether a driver or a card has come, gone or changed.
const LOOK_INTERVAL: Duration = Duration::from_secs(4);

/// How much of a host has been asked for. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    Nothing,
    Plugins,
    /// The drivers' names, for which none is loaded.
    DriverNames,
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
    pub fn is_same_as(&self, other: &Inputs) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded)
            && Arc::ptr_eq(&self.history, &other.history)
            && self.need == other.need
    }

    /// Whether the same plugins run and the same drivers are verified under both.
    pub fn starts_the_same_as(&self, other: &Inputs) -> bool {
        let (a, b) = (&self.loaded.settings, &other.loaded.settings);
        (self.need, a.enabled, &a.deny, &a.plugins) == (other.need, b.enabled, &b.deny, &b.plugins)
            && !self.is_after_rescan(other)
    }

    /// A cache that has been deleted is no rescan.
    pub fn is_after_rescan(&self, earlier: &Inputs) -> bool {
        self.history.rescan.is_some() && self.history.rescan != earlier.history.rescan
    }
}

#[derive(Clone)]
pub struct Snapshot {
    /// Counts those that were published before it.
    pub number: u64,
    pub inputs: Inputs,
    /// Whether plugins or drivers have yet to be brought in line with the inputs.
    pub is_starting: bool,
    /// Why no plugin will ever start, as in a forked child.
    pub never_starts: Option<Error>,
    /// Whether there are plugins other than the carried ones. Their code may take any time.
    pub has_foreign_plugins: bool,
    pub plugins: Arc<[PluginStatus]>,
    /// In the order in which they started.
    pub running: Vec<Arc<Running>>,
    /// When plugins that could not be loaded are tried again.
    pub plugin_retry: Option<Retry>,
    pub registry: Arc<Registry>,
    pub listing: Arc<Listing>,
    /// What the back ends found when they last checked the machine.
    pub checks: Arc<[Check]>,
    /// Since when a working GPU has waited for other drivers' verdicts.
    pub first_gpu: Option<Instant>,
    /// When the machine's drivers were last looked at, if they have been.
    pub looked_at: Option<Instant>,
    pub(super) software: Device,
}

impl Snapshot {
    pub fn empty(inputs: Inputs) -> Self {
        let (registry, software) = (Arc::<Registry>::default(), Device::software());
        Snapshot {
            number: 0,
            listing: Arc::new(Listing::new(&registry, &inputs.loaded, &inputs.history, &software)),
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
            looked_at: None,
            software,
        }
    }

    /// Makes the listing anew.
    pub fn relist(&mut self) {
        let Inputs { loaded, history, .. } = &self.inputs;
        self.listing = Arc::new(Listing::new(&self.registry, loaded, history, &self.software));
    }

    /// Whether no device that is listed as ready has begun to rest since.
    pub fn is_healthy_as_listed(&self) -> bool {
        let mut ready = self.listing.devices.iter().filter(|it| it.state.reason().is_none());
        ready.all(|it| {
            self.listing.contexts.get(&it.id).is_none_or(|it| it.health.resting().is_none())
        })
    }

    pub fn software(&self) -> &Device {
        &self.software
    }

    pub fn drivers(&self) -> &[DriverEntry] {
        &self.registry.drivers
    }

    pub fn is_detecting(&self) -> bool {
        self.is_starting || self.drivers().iter().any(|it| it.stage == Stage::Verifying)
    }

    /// Whether no verdict is on its way that is worth waiting for.
    pub fn is_settled(&self) -> bool {
        !self.is_starting && !self.drivers().iter().any(DriverEntry::is_awaited)
    }

    pub fn has_retry_due(&self) -> bool {
        let retry =
            |it: &DriverEntry| if let Stage::Failed(retry) = it.stage { Some(retry) } else { None };
        let mut retries = self.drivers().iter().filter_map(retry).chain(self.plugin_retry);
        retries.any(|retry| retry.is_due(SystemTime::now()))
    }

    pub fn is_look_due(&self) -> bool {
        self.looked_at.is_some_and(|time| time.elapsed() > LOOK_INTERVAL)
    }

    /// Whether the supervisor has something to do that no request need wait for.
    pub fn has_upkeep_due(&self) -> bool {
        self.is_look_due() || self.registry.contexts().any(|it| it.health.is_retry_due())
    }

    /// Why no device at all can be lent.
    pub fn nothing_ready(&self) -> Error {
        let present =
            self.listing.devices.iter().filter(|it| self.listing.contexts.contains_key(&it.id));
        let of_devices =
            present.filter_map(|it| Some(it.state.reason()?.clone().about(it.info.label())));
        let of_drivers = self.drivers().iter().filter_map(DriverEntry::failure);
        // A driver for a card that the machine lacks explains least.
        let most_telling =
            of_devices.chain(of_drivers).min_by_key(|it| it.kind() == ErrorKind::NoDevice);
        switched_off(&self.inputs.loaded).or(most_telling).unwrap_or_else(|| self.no_back_end())
    }

    fn no_back_end(&self) -> Error {
        if let Some(reason) = &self.never_starts {
            return reason.clone();
        }
        if !gpuhost_system::IS_SUPPORTED {
            return Error::phrased(
                ErrorKind::NoDevice,
                phrase!(
                    "machine.unsupported",
                    "gpuhost drives GPUs only on Linux and Windows, and on Linux only with glibc"
                ),
            )
            .with_advice(gpuhost_system::CARRIED_ADVICE);
        }
        let message = phrase!("plugin.no_back_end", "no running plugin offers a device");
        let error = Error::phrased(ErrorKind::NoDevice, message);
        let cause = |message| Error::phrased(ErrorKind::Plugin, message);
        // A manifest does not say whether its plugin is a back end, but one with jobs seldom is.
        let stopped = self
            .plugins
            .iter()
            .filter(|it| matches!(it.state, PluginState::Disabled | PluginState::Failed(_)));
        let likeliest = stopped.min_by_key(|it| (!it.manifest.jobs.is_empty(), it.path.is_some()));
        match likeliest.map(|it| (&it.manifest.id, it.state.reason())) {
            Some((id, None)) => error
                .because(&cause(phrase!("plugin.named_off", "the plugin {id} is switched off", id)))
                .with_action(ActionKind::EnablePlugin.on(id)),
            Some((id, Some(reason))) => error
                .because(&cause(phrase!("plugin.failed", "{id} has failed", id)))
                .because(reason)
                .with_advice_of(reason),
            None => error.with_action(ActionKind::Diagnose),
        }
    }

    /// What subscribers are told when this follows `old`.
    pub fn events_since(&self, old: Option<&Snapshot>) -> Vec<Event> {
        let of_driver = |now: &DriverEntry| {
            let before = old.and_then(|old| old.drivers().iter().find(|it| it.is_for(&now.named)));
            let progress = |it: &DriverEntry| {
                (it.stage == Stage::Verifying, it.verdict.as_ref().map(Arc::as_ptr))
            };
            let driver = now.named.driver.name.clone();
            match progress(now) {
                same if before.map(progress) == Some(same) => None,
                (true, _) => Some(Event::DriverChecking { driver }),
                (false, verdict) => verdict.map(|_| Event::DriverChecked { driver }),
            }
        };
        let mut events = Vec::new();
        if let Some(old) = old {
            let states = |it: &Snapshot| {
                it.listing
                    .devices
                    .iter()
                    .map(|it| (it.id.clone(), it.state.clone()))
                    .collect::<Vec<_>>()
            };
            let has_other_faults = old.inputs.history.faults != self.inputs.history.faults;
            let changes = [
                (!Arc::ptr_eq(&old.inputs.loaded, &self.inputs.loaded), Event::SettingsChanged),
                (old.plugins != self.plugins, Event::PluginsChanged),
                (states(old) != states(self) || has_other_faults, Event::DevicesChanged),
            ];
            events.extend(
                changes.into_iter().filter_map(|(happened, event)| happened.then_some(event)),
            );
        }
        events.extend(self.drivers().iter().filter_map(of_driver));
        events
    }
}
