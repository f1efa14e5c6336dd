//! The commands that only report: the overview, `devices`, `plugins`, `doctor` and `leases`.

use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use gpuhost::{Device, DeviceState, Error, Host, LeaseStatus, PluginStatus, Result, Status};
use serde_json::{Value, json};

use crate::arguments::Filter;
use crate::output::{Output, table, with_advice};

pub fn overview(host: &Host, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    out.report(
        || overview_json(&status),
        || {
            sections([
                plugin_table(&status.plugins),
                device_table(&status, &status.devices),
                remarks(host, &status, &status.devices),
            ])
        },
    )
}

pub fn devices(host: &Host, filter: &Filter, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    let is_wanted = |device: &&Device| {
        filter
            .kind
            .as_ref()
            .is_none_or(|kind| kind.eq_ignore_ascii_case(&device.info.kind.to_string()))
            && filter.platform.as_ref().is_none_or(|text| {
                device.info.platform.to_lowercase().contains(&text.to_lowercase())
            })
    };
    let devices: Vec<_> = status.devices.iter().filter(is_wanted).cloned().collect();
    let text = || match (devices.is_empty(), filter.verbose) {
        (true, _) => "No device matches.".into(),
        (_, true) => sections(devices.iter().map(device_details)),
        (_, false) => device_table(&status, &devices),
    };
    out.report(
        || json!({"devices": devices.iter().map(device_json).collect::<Value>(), "next_device": status.next_device, "problems": status.problems}),
        || sections([text(), remarks(host, &status, &devices)]),
    )
}

pub fn plugins(host: &Host, out: Output) -> Result<ExitCode> {
    let plugins = host.plugins();
    let reason = |plugin: &PluginStatus| {
        plugin
            .state
            .reason()
            .map(|it| with_advice(&format!("{}: {it}", plugin.manifest.id), it.advice()))
    };
    out.report(
        || json!({"plugins": plugins.iter().map(plugin_json).collect::<Value>()}),
        || {
            sections([
                plugin_table(&plugins),
                plugins.iter().filter_map(reason).collect::<Vec<_>>().join("\n"),
            ])
        },
    )
}

pub fn leases(host: &Host, out: Output) -> Result<ExitCode> {
    let leases = host.leases()?;
    let state = |lease: &LeaseStatus| if lease.held { "holding" } else { "waiting" };
    let json = |lease: &LeaseStatus| {
        json!({
            "pid": lease.pid, "application": lease.application, "program": lease.program, "state": state(lease), "devices": lease.devices,
            "whole_card": lease.whole_card, "memory_bytes": lease.memory_bytes, "priority": lease.priority,
            "resources": lease.resources.iter().cloned().collect::<Value>(), "seconds": lease.duration.as_secs_f64(),
        })
    };
    let row = |lease: &LeaseStatus| {
        let devices = lease.devices.iter().map(ToString::to_string);
        let wanted: Vec<_> = devices
            .chain(lease.resources.iter().map(|(name, amount)| format!("{amount} of {name}")))
            .collect();
        let share = if lease.whole_card { "whole card" } else { "shared" };
        let time = humantime::format_duration(Duration::from_secs(lease.duration.as_secs()));
        let memory = lease.memory_bytes.map_or(share.into(), |bytes| ByteSize(bytes).to_string());
        vec![
            state(lease).into(),
            lease.pid.to_string(),
            match &lease.program {
                Some(program) if lease.application != "gpuhost" => {
                    format!("{program} ({})", lease.application)
                }
                _ => lease.name().into(),
            },
            wanted.join(", "),
            memory,
            time.to_string(),
        ]
    };
    out.report(
        || json!({"leases": leases.iter().map(json).collect::<Value>()}),
        || match leases.is_empty() {
            true => "Nobody holds or waits for a lease.".into(),
            false => table(
                &["STATE", "PROCESS", "APPLICATION", "DEVICE", "MEMORY", "FOR"],
                leases.iter().map(row),
            ),
        },
    )
}

fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub fn overview_json(status: &Status) -> Value {
    let (plugins, devices) =
        (status.plugins.iter().map(plugin_json), status.devices.iter().map(device_json));
    json!({"plugins": plugins.collect::<Value>(), "devices": devices.collect::<Value>(), "next_device": status.next_device, "work": status.work, "problems": status.problems})
}

/// Where work goes, why the devices that are no problem are unavailable, and the problems.
fn remarks(host: &Host, status: &Status, devices: &[Device]) -> String {
    let mut lines = where_work_goes(host, status);
    if status.acceleration {
        // With no driver at all, no device and no problem says why.
        if let Some(cause) = status.no_device.as_ref().filter(|_| status.drivers.is_empty()) {
            lines.push(with_advice(&format!("note: {cause}"), cause.advice()));
        }
        for device in devices {
            let is_a_problem = device.enabled && matches!(device.state, DeviceState::Failed(_));
            if let Some(reason) = device.state.reason().filter(|_| !is_a_problem) {
                lines.push(with_advice(&format!("note: {}: {reason}", device.id), reason.advice()));
            }
        }
    }
    for problem in &status.problems {
        lines.push(with_advice(&format!("problem: {}", problem.message), Some(&problem.advice)));
    }
    lines.join("\n")
}

/// A line for work in general, and one for each named work that goes elsewhere.
pub fn where_work_goes(host: &Host, status: &Status) -> Vec<String> {
    let next = status.devices.iter().find(|device| device.id == status.next_device);
    let next = next.map(|device| device.info.label()).unwrap_or_default();
    let why = why_the_next_device(host, status);
    let elsewhere = status.work.iter().filter(|work| work.device != status.next_device);
    let mut lines: Vec<_> = elsewhere.map(|work| format!("{}: {work}", work.title)).collect();
    let subject = if lines.is_empty() { "Work" } else { "Other work" };
    lines.push(format!("* {subject} goes to {next} ({why})."));
    lines
}

fn why_the_next_device(host: &Host, status: &Status) -> String {
    if !status.acceleration {
        let is_broken = status.settings_error.is_some();
        return if is_broken { "the settings cannot be read" } else { "acceleration is off" }
            .into();
    }
    let selected = status.devices.iter().find(|device| device.selected);
    if let Some(taken) = selected.filter(|device| device.id != status.next_device) {
        let leases = host.leases().unwrap_or_default();
        let holder = leases.iter().find(|lease| lease.devices.contains(&taken.id));
        let holder = holder.map_or("another program", LeaseStatus::name);
        return format!("{} is taken by {holder}", taken.info.label());
    }
    let is_chosen = status.chosen.as_ref() == Some(&status.next_device);
    if is_chosen { "your choice" } else { "automatic" }.into()
}

fn device_table(status: &Status, devices: &[Device]) -> String {
    let row = |device: &Device| {
        let mut state = device.state.word().to_owned();
        if device.unavoidable_flaw().is_some() {
            state += ", flawed";
        }
        if !device.enabled {
            state += ", disabled";
        }
        let memory = if device.info.memory_bytes > 0 {
            ByteSize(device.info.memory_bytes).to_string()
        } else {
            String::new()
        };
        let id =
            format!("{} {}", if device.id == status.next_device { '*' } else { ' ' }, device.id);
        vec![id, device.info.label(), device.info.kind.to_string(), memory, state]
    };
    table(&["  DEVICE", "NAME", "KIND", "MEMORY", "STATE"], devices.iter().map(row))
}

fn device_details(device: &Device) -> String {
    let (info, size) =
        (&device.info, |bytes| if bytes > 0 { ByteSize(bytes).to_string() } else { String::new() });
    let yes = |yes| if yes { "yes" } else { "no" }.to_owned();
    let flaws: Vec<_> = info.flaws.iter().map(|flaw| flaw.message.as_str()).collect();
    let rows = [
        ("name", info.label()),
        ("vendor", info.vendor.clone()),
        ("platform", info.platform.clone()),
        (
            "kind",
            format!(
                "{}{}",
                info.kind,
                if info.integrated { ", shares the CPU's memory" } else { "" }
            ),
        ),
        ("state", device.state.word().into()),
        ("enabled", yes(device.enabled)),
        ("selected", yes(device.selected)),
        ("driver", device.driver.clone().unwrap_or_default()),
        ("driver version", info.driver_version.clone()),
        ("device version", info.device_version.clone()),
        ("language", info.language_version.clone()),
        ("memory", size(info.memory_bytes)),
        ("largest buffer", size(info.max_buffer_bytes)),
        ("local memory", size(info.local_memory_bytes)),
        ("compute units", info.compute_units.to_string()),
        ("clock", format!("{} MHz", info.clock_mhz)),
        ("work-group size", info.max_work_group_size.to_string()),
        (
            "work-item sizes",
            info.max_work_item_sizes
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(" x "),
        ),
        (
            "largest image",
            info.max_image_size
                .map(|[width, height]| format!("{width} x {height}"))
                .unwrap_or_default(),
        ),
        ("fp64", yes(info.fp64)),
        ("flaws", flaws.join("\n")),
        ("UUID", info.uuid.clone().unwrap_or_default()),
        ("PCI address", info.pci_address.clone().unwrap_or_default()),
        (
            "extensions",
            info.extensions.chunks(3).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n"),
        ),
    ];
    let known = rows.into_iter().filter(|(_, value)| !["", "0", "0 MHz"].contains(&value.as_str()));
    format!(
        "{}\n{}",
        device.id,
        table(&[], known.map(|(name, value)| vec![format!("  {name}"), value]))
    )
}

fn device_json(device: &Device) -> Value {
    let (info, reason) = (&device.info, device.state.reason());
    json!({
        "id": device.id, "name": info.name, "product_name": info.product_name, "vendor": info.vendor, "platform": info.platform, "kind": info.kind,
        "state": device.state.word(), "enabled": device.enabled, "selected": device.selected,
        "reason": reason.map(Error::message), "advice": reason.and_then(Error::advice),
        "driver": device.driver, "driver_version": info.driver_version, "device_version": info.device_version,
        "languages": info.languages, "language_version": info.language_version, "integrated": info.integrated,
        "memory_bytes": info.memory_bytes, "local_memory_bytes": info.local_memory_bytes, "max_buffer_bytes": info.max_buffer_bytes,
        "compute_units": info.compute_units, "clock_mhz": info.clock_mhz, "max_work_group_size": info.max_work_group_size,
        "max_work_item_sizes": info.max_work_item_sizes, "max_image_size": info.max_image_size, "fp64": info.fp64,
        "extensions": info.extensions, "uuid": info.uuid, "pci_address": info.pci_address, "slots": device.slots, "exclusive": info.exclusive,
        "flaws": info.flaws,
    })
}

fn place(plugin: &PluginStatus) -> String {
    plugin.path.as_ref().map_or("bundled".into(), |path| path.display().to_string())
}

fn plugin_table(plugins: &[PluginStatus]) -> String {
    let row = |it: &PluginStatus| {
        vec![
            format!("  {}", it.manifest.id),
            it.manifest.version.clone(),
            it.state.word().into(),
            place(it),
        ]
    };
    table(&["  PLUGIN", "VERSION", "STATE", "FILE"], plugins.iter().map(row))
}

fn plugin_json(plugin: &PluginStatus) -> Value {
    let (manifest, reason) = (&plugin.manifest, plugin.state.reason());
    json!({
        "id": manifest.id, "name": manifest.name, "version": manifest.version, "description": manifest.description,
        "path": plugin.path.as_ref().map(|path| path.to_string_lossy()), "state": plugin.state.word(), "reason": reason.map(Error::message), "advice": reason.and_then(Error::advice),
    })
}
