//! The commands that list what the host has found: the overview, `devices` and `plugins`.
//!
//! Work goes to the status's *next device*. The exception is *named work*: work that an application
//! has given a name, such as "blur", is timed, and goes to the device that has proved fastest for
//! it.

use std::process::ExitCode;

use bytesize::ByteSize;
use gpuhost::{Device, DeviceState, Error, Host, LeaseStatus, PluginStatus, Result, Status};
use serde_json::{Value, json};

use crate::arguments::Filter;
use crate::device_json::with_shared_keys;
use crate::output::{Output, table, with_advice};

/// How many of a device's extensions are shown on one line.
const EXTENSIONS_PER_LINE: usize = 3;

/// What `gpuhost` prints when it is given no command: the plugins, the devices and any problem.
pub fn overview(host: &Host, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    let text = || {
        sections([
            plugin_table(&status.plugins),
            device_table(&status, &status.devices),
            remarks(host, &status, &status.devices),
        ])
    };
    out.report(|| overview_json(&status), text)
}

pub fn overview_json(status: &Status) -> Value {
    json!({
        "plugins": status.plugins.iter().map(plugin_json).collect::<Value>(),
        "devices": status.devices.iter().map(device_json).collect::<Value>(),
        "next_device": status.next_device,
        "work": status.work,
        "problems": status.problems,
    })
}

/// The command `devices`: lists those that match the filter, then where work goes and any problem.
pub fn devices(host: &Host, filter: &Filter, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    let devices: Vec<_> =
        status.devices.iter().filter(|device| matches_filter(device, filter)).cloned().collect();

    let json = || {
        json!({
            "devices": devices.iter().map(device_json).collect::<Value>(),
            "next_device": status.next_device,
            "problems": status.problems,
        })
    };
    let text = || {
        let listing = if devices.is_empty() {
            "No device matches.".into()
        } else if filter.verbose {
            sections(devices.iter().map(device_details))
        } else {
            device_table(&status, &devices)
        };
        sections([listing, remarks(host, &status, &devices)])
    };
    out.report(json, text)
}

/// Whether the device is one that `--type` and `--platform` ask for.
fn matches_filter(device: &Device, filter: &Filter) -> bool {
    if let Some(kind) = &filter.kind
        && !kind.eq_ignore_ascii_case(&device.info.kind.to_string())
    {
        return false;
    }
    match &filter.platform {
        Some(text) => device.info.platform.to_lowercase().contains(&text.to_lowercase()),
        None => true,
    }
}

pub fn plugins(host: &Host, out: Output) -> Result<ExitCode> {
    let plugins = host.plugins();
    let json = || json!({"plugins": plugins.iter().map(plugin_json).collect::<Value>()});
    let text = || {
        let reasons: Vec<_> = plugins.iter().filter_map(why_not_running).collect();
        sections([plugin_table(&plugins), reasons.join("\n")])
    };
    out.report(json, text)
}

/// Joins the parts that are not empty, with a blank line between them.
fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// The lines below a list of devices: where work goes, then notes, then the problems.
fn remarks(host: &Host, status: &Status, devices: &[Device]) -> String {
    let mut lines = where_work_goes(host, status);
    // While acceleration is off, that is the reason for every device, and it has just been said.
    if status.acceleration {
        lines.extend(notes(status, devices));
    }
    for problem in &status.problems {
        lines.push(with_advice(&format!("problem: {}", problem.message), Some(&problem.advice)));
    }
    lines.join("\n")
}

/// Lines that say why devices are unavailable. An enabled device that has failed gets none, since
/// it is listed among the problems.
fn notes(status: &Status, devices: &[Device]) -> Vec<String> {
    let mut notes = Vec::new();
    // With no driver at all, there is no device or problem that could carry the reason.
    if status.drivers.is_empty()
        && let Some(cause) = &status.no_device
    {
        notes.push(with_advice(&format!("note: {cause}"), cause.advice()));
    }
    for device in devices {
        let is_a_problem = device.enabled && matches!(device.state, DeviceState::Failed(_));
        if !is_a_problem && let Some(reason) = device.state.reason() {
            notes.push(with_advice(&format!("note: {}: {reason}", device.id), reason.advice()));
        }
    }
    notes
}

/// Lines that say where work goes, and why. Each named work that does not go to the next device
/// gets its own line, and the last line is for all other work.
pub fn where_work_goes(host: &Host, status: &Status) -> Vec<String> {
    let elsewhere = status.work.iter().filter(|work| work.device != status.next_device);
    let mut lines: Vec<_> = elsewhere.map(|work| format!("{}: {work}", work.title)).collect();

    let subject = if lines.is_empty() { "Work" } else { "Other work" };
    let next_device = status.devices.iter().find(|device| device.id == status.next_device);
    let name = next_device.map(|device| device.info.label()).unwrap_or_default();
    let why = why_the_next_device(host, status);
    lines.push(format!("* {subject} goes to {name} ({why})."));
    lines
}

/// A few words on why the next job goes where it does.
fn why_the_next_device(host: &Host, status: &Status) -> String {
    if !status.acceleration {
        return match status.settings_error {
            Some(_) => "the settings cannot be read".into(),
            None => "acceleration is off".into(),
        };
    }

    // The selected device is the one that the settings pick. Work goes to another only while some
    // program has taken that one, so name the program.
    if let Some(selected) = status.devices.iter().find(|device| device.selected)
        && selected.id != status.next_device
    {
        let leases = host.leases().unwrap_or_default();
        let lease = leases.iter().find(|lease| lease.devices.contains(&selected.id));
        let holder = lease.map_or("another program", LeaseStatus::name);
        return format!("{} is taken by {holder}", selected.info.label());
    }

    let is_chosen = status.chosen.as_ref() == Some(&status.next_device);
    if is_chosen { "your choice".into() } else { "automatic".into() }
}

/// A line for each device. A `*` marks the one to which the next job goes.
fn device_table(status: &Status, devices: &[Device]) -> String {
    let row = |device: &Device| {
        let mark = if device.id == status.next_device { '*' } else { ' ' };
        let mut state = device.state.word().to_owned();
        if device.unavoidable_flaw().is_some() {
            state += ", flawed";
        }
        if !device.enabled {
            state += ", disabled";
        }
        vec![
            format!("{mark} {}", device.id),
            device.info.label(),
            device.info.kind.to_string(),
            size_if_known(device.info.memory_bytes),
            state,
        ]
    };
    table(&["  DEVICE", "NAME", "KIND", "MEMORY", "STATE"], devices.iter().map(row))
}

/// The device's id, and below it all that is known of the device.
fn device_details(device: &Device) -> String {
    let info = &device.info;
    let kind = if info.integrated {
        format!("{}, shares the CPU's memory", info.kind)
    } else {
        info.kind.to_string()
    };
    let work_item_sizes: Vec<_> =
        info.max_work_item_sizes.iter().map(ToString::to_string).collect();
    let largest_image = match info.max_image_size {
        Some([width, height]) => format!("{width} x {height}"),
        None => String::new(),
    };
    let flaws: Vec<_> = info.flaws.iter().map(|flaw| flaw.message.as_str()).collect();
    let extension_lines: Vec<_> =
        info.extensions.chunks(EXTENSIONS_PER_LINE).map(|line| line.join(" ")).collect();

    let facts = [
        ("name", info.label()),
        ("vendor", info.vendor.clone()),
        ("platform", info.platform.clone()),
        ("kind", kind),
        ("state", device.state.word().into()),
        ("enabled", yes_or_no(device.enabled)),
        ("selected", yes_or_no(device.selected)),
        ("driver", device.driver.clone().unwrap_or_default()),
        ("driver version", info.driver_version.clone()),
        ("device version", info.device_version.clone()),
        ("language", info.language_version.clone()),
        ("memory", size_if_known(info.memory_bytes)),
        ("largest buffer", size_if_known(info.max_buffer_bytes)),
        ("local memory", size_if_known(info.local_memory_bytes)),
        ("compute units", info.compute_units.to_string()),
        ("clock", format!("{} MHz", info.clock_mhz)),
        ("work-group size", info.max_work_group_size.to_string()),
        ("work-item sizes", work_item_sizes.join(" x ")),
        ("largest image", largest_image),
        ("fp64", yes_or_no(info.fp64)),
        ("flaws", flaws.join("\n")),
        ("UUID", info.uuid.clone().unwrap_or_default()),
        ("PCI address", info.pci_address.clone().unwrap_or_default()),
        ("extensions", extension_lines.join("\n")),
    ];

    // What is not known of a device is empty or zero.
    let is_known = |value: &str| !["", "0", "0 MHz"].contains(&value);
    let rows = facts
        .into_iter()
        .filter(|(_, value)| is_known(value))
        .map(|(name, value)| vec![format!("  {name}"), value]);
    format!("{}\n{}", device.id, table(&[], rows))
}

/// A size as people write it. Zero means that it is not known, and gives an empty text.
fn size_if_known(bytes: u64) -> String {
    if bytes > 0 { ByteSize(bytes).to_string() } else { String::new() }
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes".into() } else { "no".into() }
}

/// A device as JSON: the keys that the settings page has too, and those that only the command has.
fn device_json(device: &Device) -> Value {
    let info = &device.info;
    let reason = device.state.reason();
    let own_keys = json!({
        "product_name": info.product_name,
        "reason": reason.map(Error::message),
        "advice": reason.and_then(Error::advice),
        "device_version": info.device_version,
        "languages": info.languages,
        "language_version": info.language_version,
        "local_memory_bytes": info.local_memory_bytes,
        "max_buffer_bytes": info.max_buffer_bytes,
        "max_work_group_size": info.max_work_group_size,
        "max_work_item_sizes": info.max_work_item_sizes,
        "max_image_size": info.max_image_size,
        "extensions": info.extensions,
        "uuid": info.uuid,
        "pci_address": info.pci_address,
        "slots": device.slots,
        "exclusive": info.exclusive,
    });
    with_shared_keys(device, own_keys)
}

/// A line for each plugin. A carried plugin has no file, and is shown as "bundled".
fn plugin_table(plugins: &[PluginStatus]) -> String {
    let row = |plugin: &PluginStatus| {
        let file = match &plugin.path {
            Some(path) => path.display().to_string(),
            None => "bundled".into(),
        };
        vec![
            format!("  {}", plugin.manifest.id),
            plugin.manifest.version.clone(),
            plugin.state.word().into(),
            file,
        ]
    };
    table(&["  PLUGIN", "VERSION", "STATE", "FILE"], plugins.iter().map(row))
}

/// A line with the plugin's id, why it is not running, and any advice. `None` if there is no reason
/// to give.
fn why_not_running(plugin: &PluginStatus) -> Option<String> {
    let reason = plugin.state.reason()?;
    Some(with_advice(&format!("{}: {reason}", plugin.manifest.id), reason.advice()))
}

fn plugin_json(plugin: &PluginStatus) -> Value {
    let manifest = &plugin.manifest;
    let reason = plugin.state.reason();
    json!({
        "id": manifest.id,
        "name": manifest.name,
        "version": manifest.version,
        "description": manifest.description,
        "path": plugin.path.as_ref().map(|path| path.to_string_lossy()),
        "state": plugin.state.word(),
        "reason": reason.map(Error::message),
        "advice": reason.and_then(Error::advice),
    })
}
