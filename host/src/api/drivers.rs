//! Seeing drivers, and switching them on and off.

use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_settings::{Change, DenyRule, Store};

use super::Host;
use crate::history::Fault;
use crate::registry::{DriverEntry, Stage, find_driver};
use crate::settings::switched_off;
use crate::state::{Need, Snapshot};
use crate::text::clean;

/// The most characters of a library's name that are shown.
const MAX_LIBRARY_LENGTH: usize = 300;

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
    /// Describes a driver for people, from its verdict and from the settings as they are now. The
    /// settings come first, since they may have changed after the verdict was made.
    pub(super) fn of(entry: &DriverEntry, snapshot: &Snapshot) -> Self {
        let name = entry.named.name();
        let loaded = &snapshot.inputs.loaded;
        // `None` asks for a rule against the whole driver, and not against one of its devices.
        let denial = entry.named.denial(&loaded.settings, None);
        let enabled = denial.is_none();
        let checking = entry.stage == Stage::Verifying;

        let failure = if let Some(denial) = denial {
            Some(denial.about(format_args!("the driver {name}")))
        } else if let Some(acceleration_off) = switched_off(loaded) {
            Some(acceleration_off)
        } else {
            // No rule denies the driver now, so a verdict of "denied" is out of date.
            entry.failure().filter(|failure| failure.kind() != ErrorKind::Denied)
        };
        let reason = failure.clone().or_else(|| failure_of_all_devices(entry, snapshot));

        // A driver with no devices and no failure may only be waiting to be verified.
        let awaits_verdict =
            entry.devices.is_empty() && (snapshot.is_starting || entry.verdict.is_none());
        let state = if !enabled || !loaded.settings.enabled {
            DriverState::Denied
        } else if checking {
            DriverState::Checking
        } else {
            match reason.as_ref().map(Error::kind) {
                None if awaits_verdict => DriverState::Checking,
                None => DriverState::Ready,
                Some(ErrorKind::NoDevice) => DriverState::Idle,
                Some(_) => DriverState::Failed,
            }
        };

        // The history has the latest fault first.
        let faults = &snapshot.inputs.history.faults;
        let last_fault = faults.iter().find(|fault| fault.driver == name).cloned();
        DriverStatus {
            name,
            library: clean(&entry.named.driver.library, MAX_LIBRARY_LENGTH),
            checking,
            devices: entry.devices.len(),
            failure,
            state,
            reason,
            enabled,
            last_fault,
        }
    }
}

/// If all of the driver's devices have failed, returns why the first has. Such a driver is shown as
/// failed, although it loads. A device that the settings deny has not failed.
fn failure_of_all_devices(entry: &DriverEntry, snapshot: &Snapshot) -> Option<Error> {
    let listing = &snapshot.listing;
    // The list also has devices that were seen before and are absent now. Those have no contexts,
    // and are left out.
    let own_devices = listing.devices.iter().filter(|device| {
        device.driver.as_ref() == Some(&entry.named.driver.name)
            && listing.contexts.contains_key(&device.id)
    });

    let mut first_failure = None;
    for device in own_devices {
        match device.state.reason() {
            Some(reason) if reason.kind() != ErrorKind::Denied => {
                first_failure.get_or_insert(reason);
            }
            // This device is ready, or is only denied.
            _ => return None,
        }
    }
    first_failure.cloned()
}

impl Host {
    /// The drivers, once each has its verdict.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for driver in host.drivers() {
    ///     match &driver.reason {
    ///         None => println!("{} lists {} devices", driver.name, driver.devices),
    ///         Some(reason) => println!("{} is not ready: {reason}", driver.name),
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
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
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let name = host.set_driver_enabled("pocl", false)?;
    /// println!("The driver {name} will not be loaded again.");
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn set_driver_enabled(&self, text: &str, enabled: bool) -> Result<String> {
        let snapshot = self.core().state.started(Need::DriverNames);
        if let Some(unreadable) = self.settings_error() {
            return Err(unreadable);
        }
        let entry = find_driver(snapshot.drivers(), text)?;
        // The rules that deny the whole driver. To switch it on, all of them are removed. To switch
        // it off, one is added unless there is one already.
        let rules = entry.named.rules(&snapshot.inputs.loaded.settings, None);

        let mut changes = Vec::new();
        if enabled {
            for rule in rules {
                changes.push(self.removal_of(rule, entry, &snapshot)?);
            }
        } else if rules.is_empty() {
            changes.push(Change::DenyDriver {
                name: entry.named.driver.name.clone(),
                library: entry.named.driver.library.clone(),
            });
        }

        if !changes.is_empty() {
            self.save(&changes)?;
        }
        Ok(entry.named.name())
    }

    /// The change that removes a rule which denies the driver `entry`. It is an error if the rule
    /// is the administrator's, or denies another driver too.
    fn removal_of(
        &self,
        rule: &DenyRule,
        entry: &DriverEntry,
        snapshot: &Snapshot,
    ) -> Result<Change> {
        let name = entry.named.name();
        let pattern = rule.driver_pattern().unwrap_or_default().to_owned();
        let refusal = |why: String| {
            let message =
                format!("cannot switch on the driver {name}: the rule for {pattern:?} {why}");
            Error::new(ErrorKind::Denied, message).with_advice("Edit that [[deny]] rule.")
        };

        // The host's settings do not say which file a rule came from. So load the administrator's
        // file alone, and look for the rule there.
        let machine_file = &self.core().folders.machine_settings_file;
        let machine_wide = Store {
            machine_file: machine_file.clone(),
            user_file: Default::default(),
            in_memory: None,
            variables: Vec::new(),
        };
        if machine_wide.load().settings.deny.contains(rule) {
            return Err(refusal(format!("is in {}", machine_file.display())));
        }

        let settings = &snapshot.inputs.loaded.settings;
        let also_denied = snapshot.drivers().iter().find(|other| {
            other.named.driver.library != entry.named.driver.library
                && other.named.rules(settings, None).contains(&rule)
        });
        if let Some(other) = also_denied {
            return Err(refusal(format!("also denies {}", other.named.name())));
        }
        Ok(Change::RemoveDriverRule { pattern })
    }
}
