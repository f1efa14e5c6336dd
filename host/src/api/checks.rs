//! One line for each thing that can be wrong.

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

/// A fault that is older, and is no problem any more, is left out.
const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn all(core: &Core, snapshot: &Snapshot, status: &Status) -> Vec<Check> {
    let loaded = &snapshot.inputs.loaded;
    let mut checks: Vec<_> = status.plugins.iter().map(plugin).collect();
    if status.acceleration {
        checks.extend(status.drivers.iter().filter_map(|it| driver(it, status)));
    }
    checks.extend(status.devices.iter().filter(|it| !it.id.is_software()).map(device));
    checks.extend(status.devices.iter().flat_map(flaws));
    for barred in &status.barred_work {
        checks.push(Check::failure(format!("work {}", barred.work), &barred.reason));
    }
    checks.extend(status.faults.iter().filter_map(|it| fault(it, snapshot)));
    checks.extend_from_slice(&snapshot.checks);
    checks.extend(settings(loaded, status));
    let unsaved = core.runtime.settings.trouble().filter(|_| loaded.error.is_none());
    checks.extend(unsaved.map(|it| Check::failure("settings folder", it)));
    let folders = [
        ("cache folder", core.runtime.cache.trouble(), &core.folders.cache),
        ("lease folder", core.leases.pool.trouble(), &core.folders.leases),
    ];
    checks.extend(folders.map(|(subject, trouble, folder)| match trouble {
        Some(trouble) => Check::failure(subject, trouble),
        None => Check::ok(subject, folder.display().to_string()),
    }));
    checks
}

/// `None` while it has no verdict.
fn driver(driver: &DriverStatus, status: &Status) -> Option<Check> {
    let subject = format!("driver {}", driver.name);
    let mut own = status.devices.iter().filter(|it| it.driver.as_ref() == Some(&driver.name));
    let failed = own.find(|device| matches!(device.state, DeviceState::Failed(_)));
    Some(match (&driver.failure, driver.state, failed) {
        (_, DriverState::Checking, _) => return None,
        (None, _, None) => Check::ok(subject, &driver.library),
        // The device's own check is the failure.
        (None, _, Some(device)) => {
            let finding = format!("{}: {} does not work", driver.library, device.info.label());
            Check::note(subject, &Error::invalid(finding))
        }
        (Some(denial), DriverState::Denied, _) => Check::note(subject, denial),
        // A driver for a card that the machine lacks is common, and harmless beside one that works.
        (Some(idle), DriverState::Idle, _) if status.no_device.is_none() => {
            Check::note(subject, idle)
        }
        (Some(failure), ..) => Check::failure(subject, failure),
    })
}

fn plugin(plugin: &PluginStatus) -> Check {
    let subject = format!("plugin {}", plugin.manifest.id);
    let place = plugin.path.as_ref().map_or("bundled".into(), |path| path.display().to_string());
    match &plugin.state {
        PluginState::Running => Check::ok(subject, format!("{}, {place}", plugin.manifest.version)),
        PluginState::Failed(reason) => Check::failure(subject, &reason.clone().about(place)),
        PluginState::Shadowed(reason) => Check::note(subject, &reason.clone().about(place)),
        PluginState::Disabled => {
            let off = Error::phrased(
                ErrorKind::Denied,
                phrase!("plugin.off", "it is switched off in the settings"),
            );
            Check::note(subject, &off.with_action(ActionKind::EnablePlugin.on(&plugin.manifest.id)))
        }
    }
}

/// A problem while its device is lent and has not worked since, and otherwise a note.
fn fault(fault: &Fault, snapshot: &Snapshot) -> Option<Check> {
    let Fault { application, driver, message, .. } = fault;
    let time = humantime::format_rfc3339_seconds(fault.time);
    let finding = phrase!(
        "driver.fault",
        "at {time}, in {application}, with the driver {driver}: {detail}",
        time,
        application,
        driver,
        detail = message
    );
    let finding = Error::phrased(fault.kind, finding);
    let device = fault.device.as_ref().and_then(|id| snapshot.listing.device(id));
    let is_latest = |it: &Device| snapshot.inputs.history.unresolved(&it.id) == Some(fault);
    match device.filter(|it| it.enabled && it.state == DeviceState::Ready && is_latest(it)) {
        Some(device) => {
            let advice = [phrase!(
                "fix.after_fault",
                "The device is tried again with the next job. If it keeps happening, update its driver, or report it to the application's author."
            )];
            let finding = finding.advised(advice).with_action(ActionKind::DisableDriver.on(driver));
            Some(Check::failure(format!("device {}", device.id), &finding))
        }
        None => (fault.time.elapsed().unwrap_or_default() < RECENT)
            .then(|| Check::note("recent fault", &finding)),
    }
}

fn device(device: &Device) -> Check {
    let (subject, name) = (format!("device {}", device.id), &device.info.label());
    match &device.state {
        DeviceState::Ready => {
            Check::ok(subject, format!("{name}{}", if device.enabled { "" } else { ", disabled" }))
        }
        DeviceState::Failed(reason) if device.enabled => {
            Check::failure(subject, &reason.clone().about(name))
        }
        DeviceState::Failed(reason) | DeviceState::Denied(reason) | DeviceState::Absent(reason) => {
            Check::note(subject, &reason.clone().about(name))
        }
    }
}

/// A flaw that has only cost a feature is a note, and so is any flaw of a device that is not used.
fn flaws(device: &Device) -> impl Iterator<Item = Check> {
    let is_used = device.enabled && device.state == DeviceState::Ready;
    device.info.flaws.iter().map(move |flaw| {
        let (subject, finding) =
            (format!("flaw of {}", device.id), explain_flaw(&device.info, flaw));
        if is_used && flaw.feature.is_none() {
            Check::failure(subject, &finding)
        } else {
            Check::note(subject, &finding)
        }
    })
}

fn settings(loaded: &Loaded, status: &Status) -> Vec<Check> {
    let failure = |message: String, advice: String| {
        let finding = Error::phrased(
            ErrorKind::Settings,
            phrase!("settings.ignored", "{detail}", detail = message),
        );
        Check::failure(
            "settings",
            &finding.advised([phrase!("fix.settings", "{detail}", detail = advice)]),
        )
    };
    let mut checks = vec![match (unreadable(loaded), switched_off(loaded)) {
        (Some(unreadable), _) => Check::failure("settings", &unreadable),
        (_, Some(off)) => Check::note("settings", &off),
        _ if status.settings_file.as_os_str().is_empty() => {
            Check::ok("settings", "kept by the application")
        }
        _ => Check::ok("settings", status.settings_file.display().to_string()),
    }];
    checks.extend(
        loaded
            .warnings
            .iter()
            .map(|warning| failure(warning.message.clone(), warning.advice.clone())),
    );
    for (id, table) in loaded.settings.plugins.iter().filter(|_| !status.plugins.is_empty()) {
        let Some(plugin) = status.plugins.iter().find(|plugin| plugin.manifest.id == *id) else {
            let meant =
                nearest(id, status.plugins.iter().map(|plugin| plugin.manifest.id.as_str()))
                    .unwrap_or_default();
            checks.push(failure(
                format!("[plugins.{id}] names no installed plugin"),
                format!("Did you mean `{meant}`? Otherwise the table can go."),
            ));
            continue;
        };
        let known =
            || plugin.manifest.settings.iter().map(|field| field.name.as_str()).chain(["enabled"]);
        for key in table
            .values
            .keys()
            .filter(|key| !plugin.manifest.version.is_empty() && known().all(|known| known != *key))
        {
            let meant = nearest(key, known()).unwrap_or_default();
            checks.push(failure(
                format!("`{key}` is not a setting of the plugin {id}, and is ignored"),
                format!("Did you mean `{meant}`?"),
            ));
        }
    }
    let is_in_use = |id: &gpuhost_plugin_api::DeviceId| {
        status.devices.iter().any(|device| device.selected && device.id == *id)
    };
    if let Some(chosen) = status
        .chosen
        .as_ref()
        .filter(|id| status.acceleration && !status.detecting && !is_in_use(id))
    {
        let message = phrase!(
            "choice.replaced",
            "the chosen device {device} cannot be used now, so the choice is automatic until it can",
            device = chosen
        );
        let finding = Error::phrased(ErrorKind::Settings, message)
            .advised([phrase!("fix.enable_choice", "Enable or fix it.")]);
        checks.push(Check::failure(
            "settings",
            &finding.with_action(ActionKind::ChooseAutomatically),
        ));
    }
    checks
}
