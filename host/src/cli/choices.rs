//! The commands that change the settings.

use std::process::ExitCode;

use gpuhost::{Host, Result};
use serde_json::json;

use crate::arguments::{Switch, is_auto};
use crate::output::Output;

/// The commands `enable` and `disable`. `text` is what the user calls the device.
pub fn switch_device(host: &Host, text: &str, state: Switch, out: Output) -> Result<ExitCode> {
    let enabled = state == Switch::On;
    let device = host.find_device(text)?;
    host.set_device_enabled(&device.id, enabled)?;

    let done = if enabled { "Enabled" } else { "Disabled" };
    out.report(
        || json!({"device": device.id, "enabled": enabled}),
        || format!("{done} {} ({}).", device.info.label(), device.id),
    )
}

/// The command `use`. `text` is what the user calls the device, or `auto`.
pub fn choose_device(host: &Host, text: &str, out: Output) -> Result<ExitCode> {
    let device = if is_auto(text) { None } else { Some(host.find_device(text)?) };
    host.choose_device(device.as_ref().map(|device| &device.id))?;

    out.report(
        || json!({"device": device.as_ref().map_or("auto", |device| device.id.as_str())}),
        || match &device {
            None => "Work goes to the best device.".into(),
            Some(device) if device.id.is_software() => "Work runs in software.".into(),
            Some(device) => format!("Work goes to {} ({}).", device.info.label(), device.id),
        },
    )
}

/// The command `acceleration`.
pub fn switch_acceleration(host: &Host, state: Switch, out: Output) -> Result<ExitCode> {
    let on = state == Switch::On;
    host.set_acceleration(on)?;
    out.report(
        || json!({"acceleration": on}),
        || format!("Acceleration is {}.", if on { "on" } else { "off" }),
    )
}
