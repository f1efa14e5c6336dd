//! What a host knows, as plain data: for a listing, or for a settings page of one's own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::wire::{Needs, advice_in_application};
use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_settings::Choice;

use super::{BarredWork, DriverStatus, Host, Problem, checks, diagnosis};
use crate::history::Fault;
use crate::placement::WorkOutlook;
use crate::plugins::PluginStatus;
use crate::registry::{self, Device, DeviceState};
use crate::settings::unreadable;
use crate::state::{Need, Snapshot};

/// Everything that a settings page shows, at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The application's name.
    pub application: String,
    /// The user's settings file, which need not exist yet.
    /// It is empty if the application [keeps them itself](crate::Builder::own_settings).
    pub settings_file: PathBuf,
    /// Why a settings file cannot be read, as [`Host::settings_error`] gives it.
    pub settings_error: Option<Error>,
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
    /// Where the next job of work without a name would go now. Unlike [`Device::selected`], it
    /// allows for the cards that other programs have taken.
    pub next_device: DeviceId,
    /// Where each named work's next job will go, which need not be `next_device`.
    pub work: Vec<WorkOutlook>,
    /// Whether named work is timed, and goes where it has proved fastest.
    pub learning: bool,
    /// The recent faults of drivers, the latest first, in any of the user's applications.
    pub faults: Vec<Fault>,
    /// The application's checked work that stays off a device.
    pub barred_work: Vec<BarredWork>,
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

impl Status {
    /// Without `--app`, a command that is pasted would change another application's settings.
    fn name_application_in_advice(&mut self) {
        let application = &self.application;
        let of_devices = self.devices.iter_mut().filter_map(|device| device.state.reason_mut());
        let of_drivers = self.drivers.iter_mut().flat_map(|it| [&mut it.failure, &mut it.reason]);
        for error in of_devices.chain(of_drivers.flatten()).chain(&mut self.no_device) {
            *error = error.clone().in_application(application);
        }
        let of_checks = self.checks.iter_mut().filter_map(|check| check.advice.as_mut());
        let of_problems = self.problems.iter_mut().map(|problem| &mut problem.advice);
        for advice in of_checks.chain(of_problems) {
            *advice = advice_in_application(advice, application);
        }
    }
}

impl Host {
    /// The host as it is now. It waits for nothing, so it is usable while a driver hangs.
    pub fn status(&self) -> Status {
        self.status_of(&self.core().state.snapshot(Need::Devices))
    }

    /// [`Host::status`], once every driver has its verdict.
    pub fn settled_status(&self) -> Status {
        self.status_of(&self.core().state.settled())
    }

    fn status_of(&self, snapshot: &Snapshot) -> Status {
        let core = self.core();
        let loaded = &snapshot.inputs.loaded;
        let settings = &loaded.settings;
        let devices = &snapshot.listing.devices;
        let is_ready =
            devices.iter().any(|it| it.state == DeviceState::Ready && !it.id.is_software());
        let bars = core.runtime.bars.in_force(&snapshot.listing);
        let mut status = Status {
            application: core.runtime.application.clone(),
            settings_file: core.folders.settings_file.clone(),
            settings_error: unreadable(loaded),
            acceleration: settings.enabled,
            chosen: (settings.device != Choice::Auto).then(|| settings.device.as_str().into()),
            fixed: loaded.fixed.clone(),
            detecting: snapshot.is_detecting(),
            drivers: snapshot.drivers().iter().map(|it| DriverStatus::of(it, snapshot)).collect(),
            devices: devices.clone(),
            next_device: core.leases.next_device(snapshot, &Needs::of_a_job()),
            work: core.placement.outlooks(snapshot, &bars),
            learning: settings.learn_timings,
            faults: snapshot.inputs.history.faults.clone(),
            barred_work: bars.into_iter().map(BarredWork::of).collect(),
            no_device: (!is_ready && !snapshot.is_detecting()).then(|| snapshot.nothing_ready()),
            plugins: snapshot.plugins.to_vec(),
            plugin_settings: settings
                .plugins
                .iter()
                .map(|(id, it)| (id.clone(), it.values.clone()))
                .collect(),
            checks: Vec::new(),
            problems: Vec::new(),
        };
        status.checks = checks::all(core, snapshot, &status);
        status.problems = diagnosis::problems(&status.checks);
        status.name_application_in_advice();
        status
    }

    /// The registry, the best first and software last, once every driver has its verdict.
    pub fn devices(&self) -> Vec<Device> {
        self.core().state.settled().listing.devices.clone()
    }

    /// What is wrong, once every driver has its verdict.
    pub fn problems(&self) -> Vec<Problem> {
        self.settled_status().problems
    }

    /// The plugins, once they have started.
    pub fn plugins(&self) -> Vec<PluginStatus> {
        self.core().state.started(Need::Plugins).plugins.to_vec()
    }

    /// The device that a person means by an id, a unique start of one, a unique part of a name, or
    /// its driver's name, in any letter case. A whole id waits for no other driver's verdict.
    pub fn find_device(&self, text: &str) -> Result<Device> {
        let id = DeviceId::from(text.trim());
        let is_known = |it: &Snapshot| {
            id.is_software() || it.is_settled() || it.listing.contexts.contains_key(&id)
        };
        let need = if id.is_software() { Need::Nothing } else { Need::Devices };
        let snapshot = self.core().state.wait_until(need, is_known);
        let found = registry::find_device(&snapshot.listing.devices, text);
        found.cloned().map_err(|unknown| self.settings_error().unwrap_or(unknown))
    }
}
