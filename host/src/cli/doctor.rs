//! The command `doctor`.

use std::process::ExitCode;

use gpuhost::{Check, Device, DeviceKind, DeviceState, DriverState, Host, Result, Status};
use serde_json::json;

use crate::output::Output;
use crate::{drivers, listings};

/// Verifies every driver afresh, and prints each check and a conclusion. It exits with 1 if no
/// device is ready, or with `--strict` if there is a [`strict_objection`].
pub fn doctor(host: &Host, is_strict: bool, out: Output) -> Result<ExitCode> {
    host.rescan();
    let mut diagnosis = host.diagnose();
    let status = host.settled_status();
    if is_strict
        && diagnosis.healthy
        && let Some(objection) = strict_objection(&status)
    {
        diagnosis.healthy = false;
        // A diagnosis's `verdict` is its conclusion, the last line that is printed.
        diagnosis.verdict = objection;
    }

    let json = || {
        let mut report = listings::overview_json(&status);
        report["drivers"] = drivers::all_json(&status);
        report["faults"] = status.faults.iter().map(drivers::fault_json).collect();
        report["system"] = json!({
            "gpuhost": env!("CARGO_PKG_VERSION"),
            "kernel": gpuhost_system::identity::kernel_release(),
            "architecture": std::env::consts::ARCH,
        });
        report["checks"] = json!(diagnosis.checks);
        report["healthy"] = json!(diagnosis.healthy);
        report["verdict"] = json!(diagnosis.verdict);
        report
    };
    let text = || {
        let checks: Vec<_> = diagnosis.checks.iter().map(Check::to_string).collect();
        format!("{}\n\n{}", checks.join("\n"), diagnosis.verdict)
    };
    out.report_pass_or_fail(diagnosis.healthy, json, text)
}

/// Why `--strict` fails a machine that has a ready device, if it does. That flag is for a cluster's
/// health check, where every card must work, and a driver on the CPU is not enough.
fn strict_objection(status: &Status) -> Option<String> {
    for device in status.devices.iter().filter(|device| device.enabled) {
        if let DeviceState::Failed(reason) = &device.state {
            return Some(format!("The device {} has failed: {}.", device.id, reason.message()));
        }
    }

    // A driver that has failed lists no devices, so the loop above saw none of its cards.
    for driver in status.drivers.iter().filter(|driver| driver.state == DriverState::Failed) {
        if let Some(failure) = &driver.failure {
            return Some(format!("A driver has failed: {}.", failure.message()));
        }
    }

    let is_a_ready_card = |device: &Device| {
        device.state == DeviceState::Ready
            && matches!(device.info.kind, DeviceKind::Gpu | DeviceKind::Accelerator)
    };
    if !status.devices.iter().any(is_a_ready_card) {
        return Some("No card is ready, only a driver on the CPU.".into());
    }
    None
}
