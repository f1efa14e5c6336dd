//! The way from a plugin's file to a picture, through the command and the library.

#![allow(clippy::unwrap_used)]
#![cfg_attr(windows, allow(unused, reason = "some helpers serve only tests that need Linux"))]

mod choosing;
mod loading;
mod rendering;

use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Device, Scenario};

/// A machine with two devices that have one name and no UUID.
fn twins() -> Machine {
    let mut machine = Machine::default();
    if cfg!(windows) {
        machine.add_driver("acme", &Scenario::with_devices(["pthread"; 2].map(Device::gpu)));
    } else {
        machine.add_real_driver("pocl");
        machine.set("POCL_DEVICES", "pthread pthread");
    }
    machine
}

/// One key of each listed device, as text.
fn column(machine: &Machine, key: &str) -> Vec<String> {
    machine
        .devices()
        .iter()
        .map(|device| device[key].to_string().trim_matches('"').into())
        .collect()
}
