//! The command `drivers`.

use std::process::ExitCode;

use gpuhost::{Device, DriverState, DriverStatus, Error, Fault, Host, Result, Status};
use serde_json::{Value, json};

use crate::arguments::Switch;
use crate::output::{Output, table, with_advice};

/// Lists the drivers, once each has its verdict.
pub fn list(host: &Host, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    out.report(|| json!({"drivers": all_json(&status)}), || all_text(&status))
}

/// `drivers enable` and `drivers disable`. `text` is what the user calls the driver.
pub fn switch(host: &Host, text: &str, state: Switch, out: Output) -> Result<ExitCode> {
    let enabled = state == Switch::On;
    let name = host.set_driver_enabled(text, enabled)?;

    let done = if enabled { "Enabled" } else { "Disabled" };
    out.report(
        || json!({"driver": name, "enabled": enabled}),
        || format!("{done} the driver {name}."),
    )
}

/// A table of the drivers, with remarks on them below it.
fn all_text(status: &Status) -> String {
    // With no driver to list, say why there is none.
    if status.drivers.is_empty()
        && let Some(reason) = &status.no_device
    {
        return with_advice(&format!("No driver: {reason}."), reason.advice());
    }

    let rows = status.drivers.iter().map(|driver| row(driver, status));
    let table = table(&["DRIVER", "STATE", "DEVICES", "LIBRARY"], rows);

    let mut remarks: Vec<_> = status.drivers.iter().flat_map(remarks).collect();
    // One cause, such as acceleration being off, can give every driver the same remark.
    remarks.dedup();
    format!("{table}\n\n{}", remarks.join("\n"))
}

/// One driver's line in the table. A driver that a rule switches off is called "disabled" there, as
/// the command `drivers disable` has it.
fn row(driver: &DriverStatus, status: &Status) -> Vec<String> {
    let names: Vec<_> = devices_of(driver, status).map(|device| device.info.label()).collect();
    let state = if driver.enabled { driver.state.word() } else { "disabled" };
    vec![driver.name.clone(), state.into(), names.join(", "), driver.library.clone()]
}

/// The lines about a driver below the table: why it is not ready, and its last fault.
fn remarks(driver: &DriverStatus) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(reason) = &driver.reason {
        let heading = if driver.state == DriverState::Failed { "problem" } else { "note" };
        remarks.push(with_advice(&format!("{heading}: {reason}"), reason.advice()));
    }
    if let Some(fault) = &driver.last_fault {
        let time = time_of(fault);
        remarks.push(format!("last fault of {}, at {time}: {}", driver.name, fault.message));
    }
    remarks
}

pub fn all_json(status: &Status) -> Value {
    status.drivers.iter().map(|driver| driver_json(driver, status)).collect()
}

fn driver_json(driver: &DriverStatus, status: &Status) -> Value {
    let reason = driver.reason.as_ref();
    let devices: Value = devices_of(driver, status).map(|device| device.id.as_str()).collect();
    json!({
        "name": driver.name,
        "library": driver.library,
        "state": driver.state.word(),
        "enabled": driver.enabled,
        "reason": reason.map(Error::message),
        "advice": reason.and_then(Error::advice),
        "devices": devices,
        "last_fault": driver.last_fault.as_ref().map(fault_json),
    })
}

pub fn fault_json(fault: &Fault) -> Value {
    json!({
        "time": time_of(fault),
        "application": fault.application,
        "driver": fault.driver,
        "device": fault.device,
        "kind": fault.kind,
        "message": fault.message,
        "resolved": fault.resolved,
    })
}

fn devices_of<'a>(driver: &DriverStatus, status: &'a Status) -> impl Iterator<Item = &'a Device> {
    status.devices.iter().filter(|device| device.driver.as_ref() == Some(&driver.name))
}

fn time_of(fault: &Fault) -> String {
    humantime::format_rfc3339_seconds(fault.time).to_string()
}
