//! The settings page in headless Chromium, its server, and changes that reach running hosts.

#![allow(clippy::unwrap_used)]
#![cfg_attr(windows, allow(unused, reason = "some helpers serve only tests that need Linux"))]

#[cfg(unix)]
mod browser;
#[cfg(unix)]
mod in_the_browser;
mod requests;
mod running_hosts;
#[cfg(unix)]
mod sample_runs;
#[cfg(unix)]
mod scene;
mod server;
#[cfg(unix)]
mod what_is_shown;
#[cfg(unix)]
mod when_things_go_wrong;
#[cfg(unix)]
mod where_work_goes;

use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Device, Scenario};

/// Alpha is the faster, so it is the one selected.
fn alpha_and_beta() -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha").compute_units(64), Device::gpu("Beta")])
}

fn two_gpus() -> Machine {
    let machine = Machine::default();
    machine.add_driver("acme", &alpha_and_beta());
    machine
}
