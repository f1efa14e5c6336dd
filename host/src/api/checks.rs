//! The checks that `doctor` prints: one line for each thing that can be wrong.
//!
//! A check passes, is a note, or fails. Each one that fails becomes a [`Problem`](super::Problem),
//! so what needs no action from the user is only a note.

use std::path::Path;
use std::time::Duration;

use gpuhost_plugin_api::backend::Check;
use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, phrase};
use gpuhost_settings::{Loaded, nearest};

use super::{DriverState, DriverStatus, Status};
use crate::core::Core;
use crate::history::Fault;
use crate::plugins::{PluginState, PluginStatus};
use crate::registry::{Device, DeviceState, explain_flaw};
use crate::settings::{switched_off, unreadable};
use crate::state::Snapshot;

/// For how long a fault that is no longer a problem is still noted.
const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Every check, in the order in which they are shown.
pub(super) fn all(core: &Core, snapshot: &Snapshot, status: &Status) -> Vec<Check> {
    let mut checks: Vec<_> = status.plugins.iter().map(check_plugin).collect();
    // While acceleration is off no driver is loaded, and the settings' own check says so.
    if status.acceleration {
        checks.extend(status.drivers.iter().filter_map(|driver| check_driver(driver, status)));
    }

    let real_devices = status.devices.iter().filter(|device| !device.id.is_software());
    checks.extend(real_devices.map(check_device));
    checks.extend(status.devices.iter().flat_map(check_flaws));
    for barred in &status.barred_work {
        checks.push(Check::failure(format!("work {}", barred.work), &barred.reason));
    }
    checks.extend(status.faults.iter().filter_map(|fault| check_fault(fault, snapshot)));
    // These are the back ends' own checks of the machine.
    checks.extend_from_slice(&snapshot.checks);

    let loaded = &snapshot.inputs.loaded;
    checks.push(check_settings_file(loaded, status));
    for warning in &loaded.warnings {
        checks.push(ignored_setting(warning.message.clone(), warning.advice.clone()));
    }
    checks.extend(check_plugin_settings(loaded, &status.plugins));
    checks.extend(check_chosen_device(status));

    // The host has failed to save the settings. If their file cannot even be read, that has been
    // reported above, and is not repeated.
    if let Some(trouble) = core.runtime.settings.trouble()
        && loaded.error.is_none()
    {
        checks.push(Check::failure("settings folder", trouble));
    }
    checks.push(check_folder("cache folder", &core.folders.cache, core.runtime.cache.trouble()));
    checks.push(check_folder("lease folder", &core.folders.leases, core.leases.pool.trouble()));
    checks
}

/// A plugin that has failed is a failure. One that is switched off, or shadowed by another with the
/// same id, is only a note.
fn check_plugin(plugin: &PluginStatus) -> Check {
    let subject = format!("plugin {}", plugin.manifest.id);
    let file = match &plugin.path {
        Some(path) => path.display().to_string(),
        None => "bundled".into(),
    };
    match &plugin.state {
        PluginState::Running => Check::ok(subject, format!("{}, {file}", plugin.manifest.version)),
        PluginState::Failed(reason) => Check::failure(subject, &reason.clone().about(file)),
        PluginState::Shadowed(reason) => Check::note(subject, &reason.clone().about(file)),
        PluginState::Disabled => {
            let message = phrase!("plugin.off", "it is switched off in the settings");
            let finding = Error::phrased(ErrorKind::Denied, message)
                .with_action(ActionKind::EnablePlugin.on(&plugin.manifest.id));
            Check::note(subject, &finding)
        }
    }
}

/// Checks that a driver loads, and that its devices work. It returns `None` while the driver has no
/// verdict. A driver that the settings deny is only a note, since somebody has chosen that.
fn check_driver(driver: &DriverStatus, status: &Status) -> Option<Check> {
    if driver.state == DriverState::Checking {
        return None;
    }
    let subject = format!("driver {}", driver.name);

    if let Some(failure) = &driver.failure {
        return Some(match driver.state {
            DriverState::Denied => Check::note(subject, failure),
            // An idle driver works, but finds no card of its own. That is common, and harmless as
            // long as some other device is ready.
            DriverState::Idle if status.no_device.is_none() => Check::note(subject, failure),
            _ => Check::failure(subject, failure),
        });
    }

    let failed_device = status.devices.iter().find(|device| {
        device.driver.as_ref() == Some(&driver.name)
            && matches!(device.state, DeviceState::Failed(_))
    });
    Some(match failed_device {
        None => Check::ok(subject, &driver.library),
        // The device has a check of its own, which reports the failure.
        Some(device) => {
            let finding = format!("{}: {} does not work", driver.library, device.info.label());
            Check::note(subject, &Error::invalid(finding))
        }
    })
}

/// A device's check fails only if the device is enabled and has failed. A device that is disabled,
/// denied or absent needs no action, so the reason why it is unusable is only a note.
fn check_device(device: &Device) -> Check {
    let subject = format!("device {}", device.id);
    let name = device.info.label();
    match &device.state {
        DeviceState::Ready if device.enabled => Check::ok(subject, name),
        DeviceState::Ready => Check::ok(subject, format!("{name}, disabled")),
        DeviceState::Failed(reason) if device.enabled => {
            Check::failure(subject, &reason.clone().about(name))
        }
        DeviceState::Failed(reason) | DeviceState::Denied(reason) | DeviceState::Absent(reason) => {
            Check::note(subject, &reason.clone().about(name))
        }
    }
}

/// A check for each of the device's flaws. It fails only if any kernel may meet the flaw, and the
/// device may get work. A flaw in one feature, such as `fp64`, is a note, because the host simply
/// uses the device without that feature.
fn check_flaws(device: &Device) -> impl Iterator<Item = Check> {
    let may_get_work = may_get_work(device);
    device.info.flaws.iter().map(move |flaw| {
        let subject = format!("flaw of {}", device.id);
        let finding = explain_flaw(&device.info, flaw);
        if may_get_work && flaw.feature.is_none() {
            Check::failure(subject, &finding)
        } else {
            Check::note(subject, &finding)
        }
    })
}

/// The check for one fault in the history.
///
/// It fails while the fault's device still gets work and has not worked since. Any other fault is a
/// note for as long as it is [recent](RECENT), and after that this returns `None`.
fn check_fault(fault: &Fault, snapshot: &Snapshot) -> Option<Check> {
    let Fault { application, driver, message, .. } = fault;
    let time = humantime::format_rfc3339_seconds(fault.time);
    let description = phrase!(
        "driver.fault",
        "at {time}, in {application}, with the driver {driver}: {detail}",
        time,
        application,
        driver,
        detail = message
    );
    let finding = Error::phrased(fault.kind, description);

    if let Some(id) = &fault.device
        && let Some(device) = snapshot.listing.device(id)
        && may_get_work(device)
        && snapshot.inputs.history.unresolved(&device.id) == Some(fault)
    {
        let advice = phrase!(
            "fix.after_fault",
            "The device is tried again with the next job. If it keeps happening, update its \
             driver, or report it to the application's author."
        );
        let finding = finding.advised([advice]).with_action(ActionKind::DisableDriver.on(driver));
        return Some(Check::failure(format!("device {}", device.id), &finding));
    }

    let age = fault.time.elapsed().unwrap_or_default();
    if age >= RECENT {
        return None;
    }
    Some(Check::note("recent fault", &finding))
}

/// Whether the host may give the device work.
fn may_get_work(device: &Device) -> bool {
    device.enabled && device.state == DeviceState::Ready
}

/// Fails if the settings cannot be read, and is a note if they switch acceleration off. Otherwise
/// it says where they are kept.
fn check_settings_file(loaded: &Loaded, status: &Status) -> Check {
    if let Some(reason) = unreadable(loaded) {
        Check::failure("settings", &reason)
    } else if let Some(reason) = switched_off(loaded) {
        Check::note("settings", &reason)
    } else if status.settings_file.as_os_str().is_empty() {
        Check::ok("settings", "kept by the application")
    } else {
        Check::ok("settings", status.settings_file.display().to_string())
    }
}

/// Finds likely typos in the settings file: each `[plugins.ID]` section that names no plugin, and
/// each key that its plugin does not declare. The advice suggests the nearest name.
fn check_plugin_settings(loaded: &Loaded, plugins: &[PluginStatus]) -> Vec<Check> {
    let mut checks = Vec::new();
    // Before any plugin has been found, every section would seem to be a mistake.
    if plugins.is_empty() {
        return checks;
    }

    for (id, section) in &loaded.settings.plugins {
        let Some(plugin) = plugins.iter().find(|plugin| plugin.manifest.id == *id) else {
            let installed = plugins.iter().map(|plugin| plugin.manifest.id.as_str());
            let meant = nearest(id, installed).unwrap_or_default();
            checks.push(ignored_setting(
                format!("[plugins.{id}] names no installed plugin"),
                format!("Did you mean `{meant}`? Otherwise the table can go."),
            ));
            continue;
        };
        // A plugin that could not be opened has no version, and its settings are not known.
        if plugin.manifest.version.is_empty() {
            continue;
        }

        // Every plugin has the key `enabled`, without declaring it.
        let declared = plugin.manifest.settings.iter().map(|field| field.name.as_str());
        let known_keys: Vec<_> = declared.chain(["enabled"]).collect();
        for key in section.values.keys() {
            if !known_keys.contains(&key.as_str()) {
                let meant = nearest(key, known_keys.iter().copied()).unwrap_or_default();
                checks.push(ignored_setting(
                    format!("`{key}` is not a setting of the plugin {id}, and is ignored"),
                    format!("Did you mean `{meant}`?"),
                ));
            }
        }
    }
    checks
}

/// The failed check for something in the settings that has no effect. The texts are not fixed
/// sentences, so each goes whole into a general phrase, which gives it a key for translators.
fn ignored_setting(message: String, advice: String) -> Check {
    let message = phrase!("settings.ignored", "{detail}", detail = message);
    let advice = phrase!("fix.settings", "{detail}", detail = advice);
    Check::failure("settings", &Error::phrased(ErrorKind::Settings, message).advised([advice]))
}

/// Returns a failure if the user has chosen a device, and work does not go to it.
fn check_chosen_device(status: &Status) -> Option<Check> {
    let chosen = status.chosen.as_ref()?;
    let is_selected = status.devices.iter().any(|device| device.selected && device.id == *chosen);
    // With acceleration off, or before detection is over, nothing is wrong with the choice.
    if is_selected || !status.acceleration || status.detecting {
        return None;
    }

    let message = phrase!(
        "choice.replaced",
        "the chosen device {device} cannot be used now, so the choice is automatic until it can",
        device = chosen
    );
    let finding = Error::phrased(ErrorKind::Settings, message)
        .advised([phrase!("fix.enable_choice", "Enable or fix it.")])
        .with_action(ActionKind::ChooseAutomatically);
    Some(Check::failure("settings", &finding))
}

fn check_folder(subject: &str, folder: &Path, trouble: Option<&Error>) -> Check {
    match trouble {
        Some(trouble) => Check::failure(subject, trouble),
        None => Check::ok(subject, folder.display().to_string()),
    }
}
