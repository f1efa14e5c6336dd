//! The command `leases`: who holds a device, and who waits for one.

use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use gpuhost::{Host, LeaseStatus, Result};
use serde_json::{Value, json};

use crate::output::{Output, table};

/// Lists the holders and the waiters in all of the user's processes.
pub fn list(host: &Host, out: Output) -> Result<ExitCode> {
    let leases = host.leases()?;
    let json = || json!({"leases": leases.iter().map(lease_json).collect::<Value>()});
    let text = || {
        if leases.is_empty() {
            return "Nobody holds or waits for a lease.".into();
        }
        let heading = ["STATE", "PROCESS", "APPLICATION", "DEVICE", "MEMORY", "FOR"];
        table(&heading, leases.iter().map(row))
    };
    out.report(json, text)
}

fn lease_json(lease: &LeaseStatus) -> Value {
    json!({
        "pid": lease.pid,
        "application": lease.application,
        "program": lease.program,
        "state": state(lease),
        "devices": lease.devices,
        "whole_card": lease.whole_card,
        "memory_bytes": lease.memory_bytes,
        "priority": lease.priority,
        "resources": lease.resources.iter().cloned().collect::<Value>(),
        "seconds": lease.duration.as_secs_f64(),
    })
}

/// One holder's or waiter's line in the listing.
fn row(lease: &LeaseStatus) -> Vec<String> {
    // Show the program that a lease was taken for, with the application that took it. Under
    // `gpuhost exec` that application is this command, so it is left out.
    let name = match &lease.program {
        Some(program) if lease.application != "gpuhost" => {
            format!("{program} ({})", lease.application)
        }
        _ => lease.name().into(),
    };

    // The column of devices also has the other resources that the request takes.
    let mut wanted: Vec<_> = lease.devices.iter().map(ToString::to_string).collect();
    for (resource, amount) in &lease.resources {
        wanted.push(format!("{amount} of {resource}"));
    }

    let memory = match lease.memory_bytes {
        Some(bytes) => ByteSize(bytes).to_string(),
        None if lease.whole_card => "whole card".into(),
        None => "shared".into(),
    };
    let whole_seconds = Duration::from_secs(lease.duration.as_secs());
    let time = humantime::format_duration(whole_seconds).to_string();

    vec![state(lease).into(), lease.pid.to_string(), name, wanted.join(", "), memory, time]
}

fn state(lease: &LeaseStatus) -> &'static str {
    if lease.held { "holding" } else { "waiting" }
}
