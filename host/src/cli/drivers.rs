//! The command `drivers`.

use std::process::ExitCode;

use gpuhost::{DriverState, DriverStatus, Error, Fault, Host, Result, Status};
use serde_json::{Value, json};

use crate::output::{Output, table, with_advice};

pub fn list(host: &Host, out: Output) -> Result<ExitCode> {
    let status = host.settled_status();
    let row = |driver: &DriverStatus| {
        let names = devices(&status, driver).map(|it| it.info.label()).collect::<Vec<_>>();
        let state = if driver.enabled { driver.state.word() } else { "disabled" };
        vec![driver.name.clone(), state.into(), names.join(", "), driver.library.clone()]
    };
    let remarks = |driver: &DriverStatus| {
        let reason = driver.reason.iter().map(|it| {
            let heading = if driver.state == DriverState::Failed { "problem" } else { "note" };
            with_advice(&format!("{heading}: {it}"), it.advice())
        });
        let fault = driver
            .last_fault
            .iter()
            .map(|it| format!("last fault of {}, at {}: {}", driver.name, time(it), it.message));
        reason.chain(fault).collect::<Vec<_>>()
    };
    out.report(
        || json!({"drivers": all_json(&status)}),
        || {
            let mut remarks: Vec<_> = status.drivers.iter().flat_map(remarks).collect();
            remarks.dedup();
            match &status.no_device {
                Some(reason) if status.drivers.is_empty() => {
                    with_advice(&format!("No driver: {reason}."), reason.advice())
                }
                _ => {
                    let rows = table(
                        &["DRIVER", "STATE", "DEVICES", "LIBRARY"],
                        status.drivers.iter().map(row),
                    );
                    format!("{rows}\n\n{}", remarks.join("\n"))
                }
            }
        },
    )
}

pub fn switch(host: &Host, text: &str, enabled: bool, out: Output) -> Result<ExitCode> {
    let name = host.set_driver_enabled(text, enabled)?;
    out.report(
        || json!({"driver": name, "enabled": enabled}),
        || format!("{} the driver {name}.", if enabled { "Enabled" } else { "Disabled" }),
    )
}

pub fn all_json(status: &Status) -> Value {
    let json = |driver: &DriverStatus| {
        let reason = driver.reason.as_ref();
        json!({
            "name": driver.name, "library": driver.library, "state": driver.state.word(),
            "enabled": driver.enabled, "reason": reason.map(Error::message), "advice": reason.and_then(Error::advice),
            "devices": devices(status, driver).map(|it| it.id.as_str()).collect::<Value>(),
            "last_fault": driver.last_fault.as_ref().map(fault_json),
        })
    };
    status.drivers.iter().map(json).collect()
}

pub fn fault_json(fault: &Fault) -> Value {
    json!({
        "time": time(fault), "application": fault.application, "driver": fault.driver,
        "device": fault.device, "kind": fault.kind, "message": fault.message, "resolved": fault.resolved,
    })
}

fn devices<'a>(
    status: &'a Status,
    driver: &DriverStatus,
) -> impl Iterator<Item = &'a gpuhost::Device> {
    status.devices.iter().filter(|it| it.driver.as_ref() == Some(&driver.name))
}

fn time(fault: &Fault) -> String {
    humantime::format_rfc3339_seconds(fault.time).to_string()
}
