//! Seeing drivers, and switching them on and off.

use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_settings::{Change, DenyRule, Store};

use super::Host;
use crate::history::Fault;
use crate::registry::{DriverEntry, Stage, find_driver};
use crate::settings::switched_off;
use crate::state::{Need, Snapshot};
use crate::text::clean;

/// How a driver's verification has come out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriverState {
    /// It has no verdict yet, or is being verified again.
    Checking,
    /// It lists devices, and not all of them have failed.
    Ready,
    /// It works, and this machine has no device for it.
    Idle,
    /// It cannot be used, or none of its devices can.
    Failed,
    /// The settings keep it from being loaded.
    Denied,
}

impl DriverState {
    /// `checking`, `ready`, `idle`, `failed` or `denied`.
    pub fn word(self) -> &'static str {
        match self {
            DriverState::Checking => "checking",
            DriverState::Ready => "ready",
            DriverState::Idle => "idle",
            DriverState::Failed => "failed",
            DriverState::Denied => "denied",
        }
    }
}

/// A driver that a back end has named.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DriverStatus {
    /// The name by which it is switched, and by which a `[[deny]]` rule rules it out.
    pub name: String,
    /// Its library.
    pub library: String,
    /// Whether a worker is verifying it now.
    pub checking: bool,
    /// How many devices it lists.
    pub devices: usize,
    /// Why it lists none.
    pub failure: Option<Error>,
    /// How its verification has come out.
    pub state: DriverState,
    /// Why it is not ready, with advice: its `failure`, or that of its devices.
    pub reason: Option<Error>,
    /// Whether no rule in the settings keeps it from being loaded.
    pub enabled: bool,
    /// Its latest fault, in any of the user's applications.
    pub last_fault: Option<Fault>,
}

impl DriverStatus {
    pub(super) fn of(entry: &DriverEntry, snapshot: &Snapshot) -> Self {
        let (name, loaded) = (entry.named.name(), &snapshot.inputs.loaded);
        let denial = entry.named.denial(&loaded.settings, None);
        let enabled = denial.is_none();
        let failure = denial.map(|it| it.about(format_args!("the driver {name}")));
        let failure = failure.or_else(|| switched_off(loaded));
        // A verdict of "denied" may be from before the rule was removed.
        let failure =
            failure.or_else(|| entry.failure().filter(|it| it.kind() != ErrorKind::Denied));
        let own = snapshot.listing.devices.iter().filter(|it| {
            it.driver.as_ref() == Some(&entry.named.driver.name)
                && snapshot.listing.contexts.contains_key(&it.id)
        });
        let failures = own.map(|it| it.state.reason().filter(|it| it.kind() != ErrorKind::Denied));
        let of_devices =
            failures.collect::<Option<Vec<_>>>().and_then(|all| all.first().copied().cloned());
        let (reason, checking) = (failure.clone().or(of_devices), entry.stage == Stage::Verifying);
        let state = match reason.as_ref().map(Error::kind) {
            _ if !enabled || !loaded.settings.enabled => DriverState::Denied,
            _ if checking => DriverState::Checking,
            None if entry.devices.is_empty()
                && (snapshot.is_starting || entry.verdict.is_none()) =>
            {
                DriverState::Checking
            }
            None => DriverState::Ready,
            Some(ErrorKind::NoDevice) => DriverState::Idle,
            Some(_) => DriverState::Failed,
        };
        DriverStatus {
            last_fault: snapshot.inputs.history.faults.iter().find(|it| it.driver == name).cloned(),
            library: clean(&entry.named.driver.library, 300),
            devices: entry.devices.len(),
            name,
            checking,
            failure,
            state,
            reason,
            enabled,
        }
    }
}

impl Host {
    /// The drivers, once each has its verdict.
    pub fn drivers(&self) -> Vec<DriverStatus> {
        let snapshot = self.core().state.settled();
        snapshot.drivers().iter().map(|driver| DriverStatus::of(driver, &snapshot)).collect()
    }

    /// Switches a driver on or off, and returns its name. `text` is that name, or a part of it or
    /// of its library that no other has, in any letter case.
    ///
    /// This loads no driver. One that is off is not loaded again, though a context on it goes on.
    /// The choice is kept as a `[[deny]]` rule. A rule that denies other drivers too, or is the
    /// administrator's, is not removed, and that is an error.
    pub fn set_driver_enabled(&self, text: &str, enabled: bool) -> Result<String> {
        let snapshot = self.core().state.started(Need::DriverNames);
        self.settings_error().map_or(Ok(()), Err)?;
        let named = &find_driver(snapshot.drivers(), text)?.named;
        let (name, settings) = (named.name(), &snapshot.inputs.loaded.settings);
        let rules = named.rules(settings, None);
        let removal = |rule: &&DenyRule| {
            let mut others = snapshot
                .drivers()
                .iter()
                .filter(|it| it.named.driver.library != named.driver.library);
            let pattern = rule.driver_pattern().unwrap_or_default().to_owned();
            let refusal = |why: String| {
                let message =
                    format!("cannot switch on the driver {name}: the rule for {pattern:?} {why}");
                Err(Error::new(ErrorKind::Denied, message).with_advice("Edit that [[deny]] rule."))
            };
            let machine_file = &self.core().folders.machine_settings_file;
            let machine = Store {
                machine_file: machine_file.clone(),
                user_file: Default::default(),
                in_memory: None,
                variables: Vec::new(),
            };
            match others.find(|it| it.named.rules(settings, None).contains(rule)) {
                _ if machine.load().settings.deny.contains(rule) => {
                    refusal(format!("is in {}", machine_file.display()))
                }
                Some(other) => refusal(format!("also denies {}", other.named.name())),
                None => Ok(Change::RemoveDriverRule { pattern }),
            }
        };
        let changes = match (enabled, &rules[..]) {
            (true, _) => rules.iter().map(removal).collect::<Result<_>>()?,
            (false, []) => vec![Change::DenyDriver {
                name: named.driver.name.clone(),
                library: named.driver.library.clone(),
            }],
            (false, _) => Vec::new(),
        };
        if !changes.is_empty() {
            self.save(&changes)?;
        }
        Ok(name)
    }
}
