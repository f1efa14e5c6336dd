//! The host as the page's JSON. Keys may be added here, and never renamed or removed.

use std::collections::HashSet;

use base64::Engine;
use serde_json::{Value, json};

use super::trials::Trials;
use crate::{
    Check, Device, DeviceId, DeviceState, DriverStatus, Fault, Field, Host, JobOutcome,
    LeaseStatus, PluginState, PluginStatus, Status, WorkOutlook,
};

/// Everything that the page shows. It waits for no driver and no plugin.
pub fn state(host: &Host, trials: &Trials) -> Value {
    // A lease folder that cannot be used is among the problems, and should not hide the rest.
    let (status, leases, cache) =
        (host.status(), host.leases().unwrap_or_default(), host.kernel_cache());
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
        "drivers": status.drivers.iter().map(driver).collect::<Value>(),
        "devices": status.devices.iter().map(|it| device(it, &status, &leases, trials)).collect::<Value>(),
        "next_device": status.next_device,
        "no_device": status.no_device,
        "problems": status.problems,
        "plugins": status.plugins.iter().map(|it| plugin(it, &status)).collect::<Value>(),
        "jobs": jobs(&status),
        "work": status.work.iter().map(work).collect::<Value>(),
        "timings": host.timings(),
        "barred_work": status.barred_work,
        "kernel_cache":
            {"entries": cache.entries, "bytes": cache.bytes, "limit_bytes": cache.limit_bytes},
    })
}

pub fn outcome(outcome: &JobOutcome) -> Value {
    let report = &outcome.report;
    json!({
        "summary": report.summary,
        "ran_on": report.ran_on,
        "milliseconds": report.elapsed.as_secs_f64() * 1e3,
        "picture": outcome.picture.as_ref().map(|png| base64::prelude::BASE64_STANDARD.encode(png)),
    })
}

/// A report to paste into a message. A hung driver is when it is wanted most, so it waits for none.
pub fn diagnosis(host: &Host) -> String {
    let status = host.status();
    let (checks, verdict) = if status.detecting {
        let pending = status.drivers.iter().filter(|driver| driver.checking);
        let pending = pending.map(|it| format!("\nThe driver {} has not answered yet.", it.name));
        (status.checks, format!("Detection is not over.{}", pending.collect::<String>()))
    } else {
        let diagnosis = host.diagnose();
        (diagnosis.checks, diagnosis.verdict)
    };
    let line = |check: &Check| format!("{check}\n");
    format!(
        "gpuhost {} on {} {}, in {}\n\n{}\n{verdict}\n",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH,
        status.application,
        checks.iter().map(line).collect::<String>()
    )
}

fn work(outlook: &WorkOutlook) -> Value {
    let mut work = json!(outlook);
    work["sentence"] = outlook.to_string().into();
    work
}

fn driver(driver: &DriverStatus) -> Value {
    json!({
        "name": driver.name, "checking": driver.checking, "devices": driver.devices,
        "library": driver.library, "state": driver.state.word(), "enabled": driver.enabled,
        "reason": driver.reason, "last_fault": driver.last_fault.as_ref().map(fault),
    })
}

fn fault(fault: &Fault) -> Value {
    let time = humantime::format_rfc3339_seconds(fault.time).to_string();
    json!({"time": time, "application": fault.application, "kind": fault.kind, "message": fault.message})
}

/// The fault that makes a ready device a problem, with that problem's remedy.
fn unresolved_fault(device: &Device, status: &Status) -> Option<Value> {
    let source = format!("device {}", device.id);
    let problem = status
        .problems
        .iter()
        .find(|it| it.source == source && device.state == DeviceState::Ready)?;
    let mut latest = fault(status.faults.iter().find(|it| it.device.as_ref() == Some(&device.id))?);
    latest["remedy"] = json!(problem.remedy);
    Some(latest)
}

fn device(device: &Device, status: &Status, leases: &[LeaseStatus], trials: &Trials) -> Value {
    let users = |held: bool| {
        let own = leases.iter().filter(|it| it.held == held && it.devices.contains(&device.id));
        own.map(|it| json!({"application": it.application, "program": it.program, "pid": it.pid}))
            .collect::<Value>()
    };
    let info = &device.info;
    json!({
        "id": device.id, "name": info.name, "label": info.label(), "vendor": info.vendor, "platform": info.platform,
        "driver_version": info.driver_version, "kind": info.kind, "integrated": info.integrated,
        "memory_bytes": info.memory_bytes, "compute_units": info.compute_units,
        "clock_mhz": info.clock_mhz, "state": device.state.word(), "enabled": device.enabled,
        "selected": device.selected, "reason": device.state.reason(),
        "driver": device.driver, "fp64": info.fp64, "fault": unresolved_fault(device, status),
        "flaws": info.flaws,
        "progress": trials.progress(device.id.as_str()),
        "holders": users(true), "waiters": users(false),
    })
}

fn plugin(plugin: &PluginStatus, status: &Status) -> Value {
    let (manifest, values) = (&plugin.manifest, status.plugin_settings.get(&plugin.manifest.id));
    let field = |field: &Field| {
        json!({
            "name": field.name, "kind": field.kind, "help": field.help, "default": field.default,
            "choices": field.choices, "names_platform": field.names_platform,
            "value": values.and_then(|values| values.get(&field.name)),
        })
    };
    json!({
        "id": manifest.id, "name": manifest.name, "version": manifest.version,
        "description": manifest.description, "state": plugin.state.word(),
        "path": plugin.path.as_ref().map(|path| path.to_string_lossy()),
        "reason": plugin.state.reason(),
        "settings": manifest.settings.iter().map(field).collect::<Value>(),
    })
}

/// As [`Host::jobs`], which would wait for a plugin that is slow to start.
fn jobs(status: &Status) -> Value {
    let mut names = HashSet::new();
    let running = status.plugins.iter().filter(|plugin| plugin.state == PluginState::Running);
    let jobs = running.flat_map(|plugin| &plugin.manifest.jobs).filter(|it| names.insert(&it.name));
    jobs.map(|job| {
        let samples: Vec<_> = job.samples.iter().map(|sample| &sample.label).collect();
        let fp64: Vec<_> =
            job.samples.iter().filter(|it| it.needs_fp64).map(|it| &it.label).collect();
        json!({"name": job.name, "about": job.about, "samples": samples, "fp64_samples": fp64})
    })
    .collect()
}
