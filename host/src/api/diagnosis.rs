//! One line for each thing that can be wrong. A problem is a check that failed.

use std::path::Path;

use gpuhost_plugin_api::backend::{Check, Severity};
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::{Loaded, nearest};
use serde::Serialize;

use super::{Host, Status};
use crate::plugins::{PluginState, PluginStatus};
use crate::registry::{Device, DeviceState, switched_off};
use crate::state::Core;

/// Something that is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What it is about, such as `driver nvidia` or `settings`.
    pub source: String,
    /// Its sort, which is a stable word in JSON.
    pub kind: ErrorKind,
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub advice: String,
}

/// The result of [`Host::diagnose`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Every check, passed or not.
    pub checks: Vec<Check>,
    /// Whether a device other than software is ready.
    pub healthy: bool,
    /// The conclusion, in one line.
    pub verdict: String,
}

impl Host {
    /// Checks plugins, drivers, devices, the machine, the settings and the folders, once every
    /// driver has its verdict. Call [`Host::rescan`] first to trust no remembered verdict.
    pub fn diagnose(&self) -> Diagnosis {
        let core = self.core();
        core.workshop.cache.probe();
        let _ = core.pool.entries();
        let status = self.settled_status();
        let mut checks = status.checks;
        checks.extend(core.folders.named_plugins.iter().filter_map(|path| dead_end(path)));
        // A problem's message stands alone, but here each is shown after its subject.
        for check in &mut checks {
            if let Some(rest) = check.message.strip_prefix(&format!("the {}: ", check.subject)) {
                check.message = rest.into();
            }
        }
        let ready = status
            .devices
            .iter()
            .filter(|it| it.state == DeviceState::Ready && !it.id.is_software())
            .count();
        let selected = status
            .devices
            .iter()
            .find(|device| device.selected)
            .map_or(String::new(), |device| device.info.label());
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        let verdict = match (&status.no_device, status.problems.len()) {
            (Some(reason), _) => {
                format!("No device is ready, so work runs in software: {}.", reason.message())
            }
            (None, 0) => {
                format!("{} ready, no problems. Work goes to {selected}.", counted(ready, "device"))
            }
            (None, found) => format!(
                "{} ready, {}. Work goes to {selected}.",
                counted(ready, "device"),
                counted(found, "problem")
            ),
        };
        Diagnosis { checks, healthy: ready > 0, verdict }
    }
}

pub(super) fn problems(checks: &[Check]) -> Vec<Problem> {
    let mut seen = std::collections::HashSet::new();
    // Without the library, every driver fails for that one reason.
    let is_new = |check: &&Check| {
        check.kind != Some(ErrorKind::NoLibrary) || seen.insert(check.message.clone())
    };
    let problem = |check: &Check| Problem {
        source: check.subject.clone(),
        kind: check.kind.unwrap_or_default(),
        message: check.message.clone(),
        advice: check
            .advice
            .clone()
            .unwrap_or_else(|| "Run `gpuhost doctor`, and report what it says.".into()),
    };
    checks
        .iter()
        .filter(|check| check.severity == Severity::Failure)
        .filter(is_new)
        .map(problem)
        .collect()
}

pub(super) fn checks(
    core: &Core,
    loaded: &Loaded,
    status: &Status,
    of_backends: &[Check],
) -> Vec<Check> {
    let mut checks: Vec<_> = status.plugins.iter().map(plugin).collect();
    for driver in status.drivers.iter().filter(|driver| !driver.checking) {
        let subject = format!("driver {}", driver.name);
        checks.push(match &driver.failure {
            None => Check::ok(subject, &driver.library),
            Some(denial) if denial.kind() == ErrorKind::Denied => Check::note(subject, denial),
            // A driver for a card that the machine lacks is common, and harmless beside one that works.
            Some(idle) if idle.kind() == ErrorKind::NoDevice && status.no_device.is_none() => {
                Check::note(subject, idle)
            }
            Some(failure) => Check::failure(subject, failure),
        });
    }
    checks.extend(status.devices.iter().filter(|it| !it.id.is_software()).map(device));
    checks.extend_from_slice(of_backends);
    checks.extend(settings(loaded, status));
    checks.extend(
        core.workshop
            .preferences
            .trouble()
            .filter(|_| loaded.error.is_none())
            .map(|it| Check::failure("settings folder", it)),
    );
    let folders = [
        ("cache folder", core.workshop.cache.trouble(), &core.folders.cache),
        ("lease folder", core.pool.trouble(), &core.folders.leases),
    ];
    checks.extend(folders.map(|(subject, trouble, folder)| match trouble {
        Some(trouble) => Check::failure(subject, trouble),
        None => Check::ok(subject, folder.display().to_string()),
    }));
    checks
}

fn plugin(plugin: &PluginStatus) -> Check {
    let subject = format!("plugin {}", plugin.manifest.id);
    let place = plugin.path.as_ref().map_or("bundled".into(), |path| path.display().to_string());
    match &plugin.state {
        PluginState::Running => Check::ok(subject, format!("{}, {place}", plugin.manifest.version)),
        PluginState::Failed(reason) => Check::failure(subject, &reason.clone().about(place)),
        PluginState::Disabled => Check::note(
            subject,
            &Error::new(ErrorKind::Denied, "it is switched off in the settings"),
        ),
    }
}

/// Only a note: an application may name a folder that exists once there are plugins for it.
fn dead_end(path: &Path) -> Option<Check> {
    let finding = Error::io(format_args!("search {}", path.display()), path.metadata().err()?)
        .with_advice("If you expect plugins there, check the path's spelling and permissions.");
    Some(Check::note("plugin path", &finding))
}

fn device(device: &Device) -> Check {
    let (subject, name) = (format!("device {}", device.id), &device.info.label());
    match &device.state {
        DeviceState::Ready => {
            Check::ok(subject, format!("{name}{}", if device.enabled { "" } else { ", disabled" }))
        }
        DeviceState::Failed(reason) => Check::failure(subject, &reason.clone().about(name)),
        DeviceState::Denied(reason) | DeviceState::Absent(reason) => {
            Check::note(subject, &reason.clone().about(name))
        }
    }
}

fn settings(loaded: &Loaded, status: &Status) -> Vec<Check> {
    let failure = |message: String, advice: String| {
        Check::failure("settings", &Error::new(ErrorKind::Settings, message).with_advice(advice))
    };
    let mut checks = vec![match switched_off(loaded) {
        Some(unreadable) if loaded.error.is_some() => Check::failure("settings", &unreadable),
        Some(off) => Check::note("settings", &off),
        None => Check::ok("settings", status.settings_file.display().to_string()),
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
        let message = format!(
            "the chosen device {chosen} cannot be used now, so the choice is automatic until it can"
        );
        checks.push(failure(
            message,
            "Enable or mend it, or choose another with `gpuhost use`.".into(),
        ));
    }
    checks
}
