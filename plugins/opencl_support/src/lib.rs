//! The OpenCL back end: finds the machine's drivers, verifies their devices and runs commands.
//!
//! Only `opencl/` calls OpenCL, and only in a worker or after an application has opted in. The
//! rest runs in the host and works from files, so the plugin loads where OpenCL is not installed.
//!
//! The *loader* is the OpenCL library, which passes calls to the drivers. A *platform* is OpenCL's
//! word for a driver's group of devices.

#![cfg(feature = "plugin")]

mod advice;
mod diagnosis;
mod discovery;
mod machine;
mod opencl;
mod registration;
mod source;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpuhost_plugin_api::backend::{
    Backend, Check, Compilation, Device, Driver, Queues, Registrar, Verdict, Verification,
};
use gpuhost_plugin_api::{
    Action, ActionKind, DeviceInfo, Error, ErrorKind, Field, FieldKind, Manifest, Plugin, Result,
    Services, Source, export_plugin, phrase,
};

use crate::discovery::Survey;

#[derive(Default)]
struct OpenClSupport;

export_plugin!(OpenClSupport);

impl Plugin for OpenClSupport {
    fn manifest(&self) -> Manifest {
        let help = "Use this OpenCL platform only. Unless it is set, all are used.";
        Manifest::new("opencl_support", env!("CARGO_PKG_VERSION"))
            .described("OpenCL support", "Finds, checks and drives GPUs through OpenCL.")
            .setting(Field::new("platform", FieldKind::Text, help).platform())
    }

    fn backend(&self) -> Option<Arc<dyn Backend>> {
        Some(Arc::new(OpenCl::default()))
    }

    fn queues(&self) -> Option<Arc<dyn Queues>> {
        Some(Arc::new(OpenCl::default()))
    }

    /// In a worker, loads one driver, lists its devices, and tests each with known answers.
    fn verify(&self, driver: &Driver, report: &Verification) -> Result<()> {
        report.stage("loading");
        // The loader can itself be listed as a driver. There is then no second library to open.
        let library =
            if discovery::is_the_loader(driver) { None } else { Some(driver.library.as_str()) };
        opencl::load(library)?;

        report.stage("listing its devices");
        // A driver that cannot use the folder that it compiles in fails without saying so.
        let explain = |failure| advice::add_folder_advice(driver, failure);
        let found = opencl::list(|| discovery::nothing_found(driver)).map_err(explain)?;

        let devices: Vec<_> = found.iter().map(|device| device.info.clone()).collect();
        report.devices(&devices, |index| {
            opencl::verify_device(&found[index], report).map_err(explain)
        })
    }

    fn failure_message(&self, failure: Error) -> Error {
        advice::explain(failure, Survey::take)
    }
}

/// The back end.
#[derive(Default)]
struct OpenCl {
    /// What `drivers` saw of the machine. It is kept so that `diagnose` need not look again.
    survey: Mutex<Option<Survey>>,
}

impl OpenCl {
    fn survey(&self) -> MutexGuard<'_, Option<Survey>> {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for OpenCl {
    fn drivers(&self) -> Result<Vec<Driver>> {
        Ok(self.survey().insert(Survey::take()).drivers.clone())
    }

    /// Gives the host the devices of a verified driver, enables them as the user last chose, and
    /// logs each. If the `platform` setting is set, the devices of other platforms are listed as
    /// denied.
    fn register(&self, host: &Registrar, driver: &Driver, mut devices: Vec<Verdict>) -> Result<()> {
        if let Some(wanted) = wanted_platform(host)? {
            deny_other_platforms(&mut devices, &wanted);
        }

        let ids = host.register_devices(driver, &devices)?;
        let enabled = host.restore_enabled(&ids)?;

        for ((id, enabled), verdict) in ids.iter().zip(enabled).zip(&devices) {
            let Verdict { device, failure, .. } = verdict;
            tracing::info!(
                %id,
                enabled,
                usable = failure.is_none(),
                name = ?device.name,
                vendor = ?device.vendor,
                kind = %device.kind,
                version = ?device.device_version,
                driver = ?device.driver_version,
                memory = device.memory_bytes,
                compute_units = device.compute_units,
                clock_mhz = device.clock_mhz,
                "registered a device"
            );
        }
        Ok(())
    }

    /// Checks the machine for the reasons why a card may be missing. If the `platform` setting
    /// matches no device, that comes first, since it makes every device unusable.
    fn diagnose(&self, host: &Services, devices: Vec<DeviceInfo>) -> Result<Vec<Check>> {
        let survey = self.survey().take().unwrap_or_else(Survey::take);
        let mut checks = diagnosis::checks(&survey, &devices);
        if let Some(wanted) = wanted_platform(host)?
            && !devices.iter().any(|device| is_on_platform(device, &wanted))
        {
            checks.insert(0, diagnosis::unknown_platform(&wanted, &devices));
        }
        Ok(checks)
    }

    fn prepare(&self, source: &Source) -> Result<Compilation> {
        source::prepare(source)
    }

    /// Opens a device, with one queue, in the application's own process. Only in-process mode calls
    /// this.
    fn open(&self, device: &DeviceInfo) -> Result<Arc<dyn Device>> {
        opencl::refuse_untrusted_loader()?;
        opencl::load_loader()?;
        let found = opencl::find(device)?;
        let mut queues = opencl::open(&found, 1)?;
        Ok(queues.remove(0))
    }
}

impl Queues for OpenCl {
    /// In a worker, opens a device with up to `count` queues. It refuses if the driver has changed
    /// since it was verified, because the verdict then says nothing about it.
    fn open_queues(&self, device: &DeviceInfo, count: usize) -> Result<Vec<Arc<dyn Device>>> {
        // The worker's environment names its one driver. On Windows the worker must load that
        // itself. Elsewhere the loader reads the variables, and loads it.
        let library = if cfg!(windows) { machine::variable("OCL_ICD_FILENAMES") } else { None };
        opencl::load(library.as_deref())?;

        let found = opencl::find(device)?;
        if found.info.driver_version != device.driver_version || found.info.vendor != device.vendor
        {
            let message = "the driver is not the one that was verified";
            return Err(Error::new(ErrorKind::Denied, message));
        }
        opencl::open(&found, count.max(1))
    }
}

/// Applies the `platform` setting: each device that is not on the `wanted` platform is marked as
/// denied. Its error offers the user to clear the setting.
fn deny_other_platforms(verdicts: &mut [Verdict], wanted: &str) {
    for verdict in verdicts {
        if is_on_platform(&verdict.device, wanted) {
            continue;
        }
        let message = phrase!(
            "device.other_platform",
            "the settings allow the platform {platform} only",
            platform = format!("{wanted:?}")
        );
        let failure = Error::phrased(ErrorKind::Denied, message);
        verdict.failure = Some(failure.with_action(allow_every_platform()));
    }
}

/// The action that clears the `platform` setting.
fn allow_every_platform() -> Action {
    ActionKind::ClearSetting.on("opencl_support.platform")
}

/// The `platform` setting, unless it is unset or blank.
fn wanted_platform(host: &Services) -> Result<Option<String>> {
    let Some(setting) = host.setting("platform")? else { return Ok(None) };
    let name = setting.trim();
    Ok(if name.is_empty() { None } else { Some(name.to_owned()) })
}

fn is_on_platform(device: &DeviceInfo, platform: &str) -> bool {
    device.platform.trim().eq_ignore_ascii_case(platform)
}
