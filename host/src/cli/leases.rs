//! The command `leases`: who holds a device, and who waits for one.

use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use gpuhost::{Host, LeaseStatus, Result};
use serde_json::{Value, json};

use crate::output::{Output, table};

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

fn row(lease: &LeaseStatus) -> Vec<String> {
    // Under `gpuhost exec` the application is this command, which tells the user nothing.
    let name = match &lease.program {
        Some(program) if lease.application != "gpuhost" => {
            format!("{program} ({})", lease.application)
        }
        _ => lease.name().into(),
    };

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
