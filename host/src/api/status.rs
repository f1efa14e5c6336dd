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
    /// Adds `--app` to each `gpuhost` command that the advice suggests. Without it, a user who
    /// pasted the command would change another application's settings.
    fn name_application_in_advice(&mut self) {
        let application = &self.application;
        let add_flag = |error: Option<&mut Error>| {
            if let Some(error) = error {
                *error = error.clone().in_application(application);
            }
        };
        for device in &mut self.devices {
            add_flag(device.state.reason_mut());
        }
        for driver in &mut self.drivers {
            add_flag(driver.failure.as_mut());
            add_flag(driver.reason.as_mut());
        }
        add_flag(self.no_device.as_mut());

        for advice in self.checks.iter_mut().filter_map(|check| check.advice.as_mut()) {
            *advice = advice_in_application(advice, application);
        }
        for problem in &mut self.problems {
            problem.advice = advice_in_application(&problem.advice, application);
        }
    }
}

impl Host {
    /// The host as it is now. It waits for nothing, so it is usable while a driver hangs.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let status = host.status();
    /// if status.detecting {
    ///     println!("Looking for devices");
    /// } else if let Some(reason) = &status.no_device {
    ///     println!("Work runs in software: {reason}");
    /// } else {
    ///     println!("Work goes to {}", status.next_device);
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn status(&self) -> Status {
        self.status_of(&self.core().state.snapshot(Need::Devices))
    }

    /// [`Host::status`], once every driver has its verdict.
    pub fn settled_status(&self) -> Status {
        self.status_of(&self.core().state.settled())
    }

    /// Gathers what a settings page shows from this snapshot, and runs the checks on it.
    fn status_of(&self, snapshot: &Snapshot) -> Status {
        let core = self.core();
        let loaded = &snapshot.inputs.loaded;
        let settings = &loaded.settings;
        let devices = &snapshot.listing.devices;
        let detecting = snapshot.is_detecting();
        let bars = core.runtime.bars.in_force(&snapshot.listing);

        let chosen = if settings.device == Choice::Auto {
            None
        } else {
            Some(settings.device.as_str().into())
        };
        let has_ready_device = devices
            .iter()
            .any(|device| device.state == DeviceState::Ready && !device.id.is_software());
        let no_device =
            if has_ready_device || detecting { None } else { Some(snapshot.nothing_ready()) };
        let drivers = snapshot.drivers().iter().map(|entry| DriverStatus::of(entry, snapshot));
        let plugin_settings =
            settings.plugins.iter().map(|(id, table)| (id.clone(), table.values.clone()));

        let mut status = Status {
            application: core.runtime.application.clone(),
            settings_file: core.folders.settings_file.clone(),
            settings_error: unreadable(loaded),
            acceleration: settings.enabled,
            chosen,
            fixed: loaded.fixed.clone(),
            detecting,
            drivers: drivers.collect(),
            devices: devices.clone(),
            next_device: core.leases.next_device(snapshot, &Needs::of_a_job()),
            work: core.placement.outlooks(snapshot, &bars),
            learning: settings.learn_timings,
            faults: snapshot.inputs.history.faults.clone(),
            barred_work: bars.into_iter().map(BarredWork::of).collect(),
            no_device,
            plugins: snapshot.plugins.to_vec(),
            plugin_settings: plugin_settings.collect(),
            checks: Vec::new(),
            problems: Vec::new(),
        };

        // The checks are made from the rest of the status, and the problems from the checks.
        status.checks = checks::all(core, snapshot, &status);
        status.problems = diagnosis::problems(&status.checks);
        status.name_application_in_advice();
        status
    }

    /// The registry, the best first and software last, once every driver has its verdict.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for device in host.devices() {
    ///     println!("{}: {} is {}", device.id, device.info.label(), device.state.word());
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn devices(&self) -> Vec<Device> {
        self.core().state.settled().listing.devices.clone()
    }

    /// What is wrong, once every driver has its verdict.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// for problem in host.problems() {
    ///     eprintln!("{}: {}", problem.source, problem.message);
    ///     eprintln!("  help: {}", problem.advice);
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn problems(&self) -> Vec<Problem> {
        self.settled_status().problems
    }

    /// The plugins, once they have started.
    pub fn plugins(&self) -> Vec<PluginStatus> {
        self.core().state.started(Need::Plugins).plugins.to_vec()
    }

    /// The device that a person means by an id, a unique start of one, a unique part of a name, or
    /// its driver's name, in any letter case. A whole id waits for no other driver's verdict.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// // The text may come straight from the application's command line.
    /// let device = host.find_device("radeon")?;
    /// let gpu = host.lease(gpuhost::Request::device(device.id))?;
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn find_device(&self, text: &str) -> Result<Device> {
        let id = DeviceId::from(text.trim());
        // Software is always listed, so asking for it verifies no driver.
        let need = if id.is_software() { Need::Nothing } else { Need::Devices };
        // A part of an id or of a name may be ambiguous until every driver has listed its devices.
        let can_answer = |snapshot: &Snapshot| {
            let is_id_of_present_device = snapshot.listing.contexts.contains_key(&id);
            id.is_software() || is_id_of_present_device || snapshot.is_settled()
        };
        let snapshot = self.core().state.wait_until(need, can_answer);

        match registry::find_device(&snapshot.listing.devices, text) {
            Ok(device) => Ok(device.clone()),
            // A broken settings file may be why the device is not listed.
            Err(unknown) => Err(self.settings_error().unwrap_or(unknown)),
        }
    }
}
