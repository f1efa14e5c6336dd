//! The host as the page's JSON. Keys may be added here, and never renamed or removed.
//!
//! A *sample* is a preset of a job's arguments. A *trial* runs one sample on one device, so that
//! the user can compare devices.

use std::collections::HashSet;

use base64::Engine;
use serde_json::{Value, json};

use super::trials::Trials;
use crate::device_json::with_shared_keys;
use crate::{
    Device, DeviceId, DeviceState, DriverStatus, Fault, Field, Host, Job, JobOutcome, LeaseStatus,
    PluginState, PluginStatus, Status, WorkOutlook,
};

/// Everything that the page shows. It waits for no driver and no plugin.
pub fn state(host: &Host, trials: &Trials) -> Value {
    let status = host.status();
    // A lease folder that cannot be used is among the problems, and should not hide the rest.
    let leases = host.leases().unwrap_or_default();
    let cache = host.kernel_cache();

    let devices: Value =
        status.devices.iter().map(|device| device_json(device, &status, &leases, trials)).collect();
    let plugins: Value = status.plugins.iter().map(|plugin| plugin_json(plugin, &status)).collect();
    json!({
        "application": status.application,
        "version": env!("CARGO_PKG_VERSION"),
        "settings_file": status.settings_file.to_string_lossy(),
        "settings_error": status.settings_error,
        "acceleration": status.acceleration,
        "learning": status.learning,
        "chosen": status.chosen.as_ref().map_or("auto", DeviceId::as_str),
        "fixed": status.fixed,
        "detecting": status.detecting,
        "drivers": status.drivers.iter().map(driver_json).collect::<Value>(),
        "devices": devices,
        "next_device": status.next_device,
        "no_device": status.no_device,
        "problems": status.problems,
        "plugins": plugins,
        "jobs": jobs_json(&status),
        "work": status.work.iter().map(work_json).collect::<Value>(),
        "timings": host.timings(),
        "barred_work": status.barred_work,
        "kernel_cache": {
            "entries": cache.entries,
            "bytes": cache.bytes,
            "limit_bytes": cache.limit_bytes,
        },
    })
}

/// What a trial gave back. Its picture, if it has one, is a PNG file in Base64.
pub fn outcome(outcome: &JobOutcome) -> Value {
    let report = &outcome.report;
    let picture = outcome.picture.as_ref().map(|png| base64::prelude::BASE64_STANDARD.encode(png));
    json!({
        "summary": report.summary,
        "ran_on": report.ran_on,
        "milliseconds": report.elapsed.as_secs_f64() * 1e3,
        "picture": picture,
    })
}

/// The checks as a text that the user can paste into a bug report.
///
/// It is wanted most when a driver hangs, and [`Host::diagnose`] would wait for that driver. So
/// during detection it has the checks so far, and names the drivers that have not answered.
pub fn diagnosis(host: &Host) -> String {
    let status = host.status();
    let (checks, conclusion) = if status.detecting {
        let mut conclusion = String::from("Detection is not over.");
        for driver in status.drivers.iter().filter(|driver| driver.checking) {
            conclusion += &format!("\nThe driver {} has not answered yet.", driver.name);
        }
        (status.checks, conclusion)
    } else {
        let diagnosis = host.diagnose();
        (diagnosis.checks, diagnosis.verdict)
    };

    let heading = format!(
        "gpuhost {} on {} {}, in {}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH,
        status.application,
    );
    let lines: String = checks.iter().map(|check| format!("{check}\n")).collect();
    format!("{heading}\n\n{lines}\n{conclusion}\n")
}

/// Where one named work's next job will go: the outlook's fields, and the same as a sentence.
fn work_json(outlook: &WorkOutlook) -> Value {
    let mut work = json!(outlook);
    work["sentence"] = outlook.to_string().into();
    work
}

fn driver_json(driver: &DriverStatus) -> Value {
    json!({
        "name": driver.name,
        "checking": driver.checking,
        "devices": driver.devices,
        "library": driver.library,
        "state": driver.state.word(),
        "enabled": driver.enabled,
        "reason": driver.reason,
        "last_fault": driver.last_fault.as_ref().map(fault_json),
    })
}

fn fault_json(fault: &Fault) -> Value {
    json!({
        "time": humantime::format_rfc3339_seconds(fault.time).to_string(),
        "application": fault.application,
        "kind": fault.kind,
        "message": fault.message,
    })
}

/// The device's latest fault, with the remedy for it, if the device is ready and has not worked
/// since. The page shows it with the device, whose state alone would say that all is well.
fn unresolved_fault(device: &Device, status: &Status) -> Option<Value> {
    if device.state != DeviceState::Ready {
        return None;
    }
    // The checks have decided that already: only such a fault makes a ready device a problem.
    let source = format!("device {}", device.id);
    let problem = status.problems.iter().find(|problem| problem.source == source)?;
    let latest = status.faults.iter().find(|fault| fault.device.as_ref() == Some(&device.id))?;

    let mut fault = fault_json(latest);
    fault["remedy"] = json!(problem.remedy);
    Some(fault)
}

/// A device, with who holds it, who waits for it, and the progress of any trial on it.
fn device_json(device: &Device, status: &Status, leases: &[LeaseStatus], trials: &Trials) -> Value {
    let (holders, waiters): (Vec<_>, Vec<_>) = leases
        .iter()
        .filter(|lease| lease.devices.contains(&device.id))
        .partition(|lease| lease.held);
    let own_keys = json!({
        "label": device.info.label(),
        "reason": device.state.reason(),
        "fault": unresolved_fault(device, status),
        "progress": trials.progress(device.id.as_str()),
        "holders": holders.into_iter().map(lease_json).collect::<Value>(),
        "waiters": waiters.into_iter().map(lease_json).collect::<Value>(),
    });
    with_shared_keys(device, own_keys)
}

fn lease_json(lease: &LeaseStatus) -> Value {
    json!({"application": lease.application, "program": lease.program, "pid": lease.pid})
}

/// A plugin, with each setting that it declares and the value that the user has given that.
fn plugin_json(plugin: &PluginStatus, status: &Status) -> Value {
    let manifest = &plugin.manifest;
    let values = status.plugin_settings.get(&manifest.id);
    let setting_json = |field: &Field| {
        json!({
            "name": field.name,
            "kind": field.kind,
            "help": field.help,
            "default": field.default,
            "choices": field.choices,
            "names_platform": field.names_platform,
            "value": values.and_then(|values| values.get(&field.name)),
        })
    };
    json!({
        "id": manifest.id,
        "name": manifest.name,
        "version": manifest.version,
        "description": manifest.description,
        "state": plugin.state.word(),
        "path": plugin.path.as_ref().map(|path| path.to_string_lossy()),
        "reason": plugin.state.reason(),
        "settings": manifest.settings.iter().map(setting_json).collect::<Value>(),
    })
}

/// The jobs that [`Host::jobs`] lists. That method would wait for a plugin that is slow to start,
/// so they are taken from the status instead.
fn jobs_json(status: &Status) -> Value {
    let mut names = HashSet::new();
    status
        .plugins
        .iter()
        .filter(|plugin| plugin.state == PluginState::Running)
        .flat_map(|plugin| &plugin.manifest.jobs)
        // If two jobs have the same name, only the first is listed.
        .filter(|job| names.insert(&job.name))
        .map(job_json)
        .collect()
}

/// A job with its samples' labels. `fp64_samples` repeats those that need double precision.
fn job_json(job: &Job) -> Value {
    let samples: Vec<_> = job.samples.iter().map(|sample| &sample.label).collect();
    let fp64_samples: Vec<_> =
        job.samples.iter().filter(|sample| sample.needs_fp64).map(|sample| &sample.label).collect();
    json!({"name": job.name, "about": job.about, "samples": samples, "fp64_samples": fp64_samples})
}
