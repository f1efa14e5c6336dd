//! What a host knows, as plain data: for a listing, or for a settings page of one's own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_settings::Choice;

use super::{Host, Problem, diagnosis};
use crate::plugins::PluginStatus;
use crate::registry::{self, Device, DeviceState};

/// Everything that a settings page shows, at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The application's name.
    pub application: String,
    /// The user's settings file, which need not exist yet.
    pub settings_file: PathBuf,
    /// The master switch.
    pub acceleration: bool,
    /// The device that the user chose, which may be software; `None` for automatic.
    pub chosen: Option<DeviceId>,
    /// The settings that the environment fixes, as dotted keys, each with its variable.
    pub fixed: BTreeMap<String, String>,
    /// Whether plugins are still starting or drivers are still being verified.
    pub detecting: bool,
    /// The drivers that back ends have named.
    pub drivers: Vec<DriverStatus>,
    /// The registry, the best first and software last.
    pub devices: Vec<Device>,
    /// Why no device is ready, if none is and detection is over.
    pub no_device: Option<Error>,
    /// The plugins, in the order in which they start.
    pub plugins: Vec<PluginStatus>,
    /// The values that the settings give each plugin's fields, by plugin and field.
    pub plugin_settings: BTreeMap<String, BTreeMap<String, String>>,
    /// Every check that can be made so far, passed or not.
    pub checks: Vec<Check>,
    /// What is wrong: the checks that failed.
    pub problems: Vec<Problem>,
}

/// A driver that a back end has named.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DriverStatus {
    /// The name by which a `[[deny]]` rule rules it out.
    pub name: String,
    /// Its library.
    pub library: String,
    /// Whether a worker is verifying it now.
    pub checking: bool,
    /// How many devices it lists.
    pub devices: usize,
    /// Why it lists none.
    pub failure: Option<Error>,
}

impl Host {
    /// The host as it is now. It waits for nothing, so it is usable while a driver hangs.
    pub fn status(&self) -> Status {
        let core = self.core();
        let (loaded, mut state) = (core.settings(), core.state.lock());
        core.want_devices(&mut state);
        if state.is_detecting() {
            core.wake();
        }
        let listing = core.listing(&mut state, &loaded);
        let driver = |driver: &registry::DriverEntry| DriverStatus {
            name: crate::text::clean(&driver.subject.driver.name, 64),
            library: crate::text::clean(&driver.subject.driver.library, 300),
            checking: driver.checking,
            devices: driver.devices.len(),
            failure: driver.failure(),
        };
        let is_ready = listing
            .devices
            .iter()
            .any(|device| device.state == DeviceState::Ready && !device.id.is_software());
        let mut status = Status {
            application: core.application.clone(),
            settings_file: core.folders.settings_file.clone(),
            acceleration: loaded.settings.enabled,
            chosen: (loaded.settings.device != Choice::Auto)
                .then(|| loaded.settings.device.as_str().into()),
            fixed: loaded.fixed.clone(),
            detecting: state.is_detecting(),
            drivers: state.registry.drivers().iter().map(driver).collect(),
            devices: listing.devices.clone(),
            no_device: (!is_ready && !state.is_detecting())
                .then(|| crate::leases::nothing_ready(&state, &loaded, &listing)),
            plugins: state.plugins.clone(),
            plugin_settings: loaded
                .settings
                .plugins
                .iter()
                .map(|(id, plugin)| (id.clone(), plugin.values.clone()))
                .collect(),
            checks: Vec::new(),
            problems: Vec::new(),
        };
        status.checks = diagnosis::checks(core, &loaded, &status, &state.checks);
        status.problems = diagnosis::problems(&status.checks);
        status
    }

    /// [`Host::status`], once every driver has its verdict.
    pub fn settled_status(&self) -> Status {
        self.core().settle();
        self.status()
    }

    /// The registry, the best first and software last, once every driver has its verdict.
    pub fn devices(&self) -> Vec<Device> {
        self.settled_status().devices
    }

    /// What is wrong, once every driver has its verdict.
    pub fn problems(&self) -> Vec<Problem> {
        self.settled_status().problems
    }

    /// The plugins, once they have started.
    pub fn plugins(&self) -> Vec<PluginStatus> {
        self.core().started().plugins.clone()
    }

    /// The device that a person means by an id, a unique start of one, a unique part of a name, or
    /// its driver's name, in any letter case. A whole id waits for no other driver's verdict.
    pub fn find_device(&self, text: &str) -> Result<Device> {
        let (core, id) = (self.core(), DeviceId::from(text.trim()));
        loop {
            let (loaded, mut state) = (core.settings(), core.state.lock());
            let listing = core.listing(&mut state, &loaded);
            if !id.is_software() && !listing.bays.contains_key(&id) {
                core.want_devices(&mut state);
                if state.is_detecting() {
                    core.await_change(&mut state, std::time::Duration::from_secs(1))?;
                    continue;
                }
            }
            return registry::find(&listing.devices, text).cloned();
        }
    }
}
