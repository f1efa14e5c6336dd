//! The checks that explain why a card is missing, from files and variables alone.

use gpuhost_plugin_api::backend::{Check, Driver};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, phrase};
use gpuhost_system::files::{group_with_access, may_open};

use crate::advice;
use crate::discovery::{self, LOADER, Survey};
use crate::machine::{Machine, NVIDIA_UVM, Vendor, adapters, trusted_variable, variable};

/// The variables that hide cards from OpenCL, and whose cards each hides.
const MASKS: [(&str, Vendor); 4] = [
    ("CUDA_VISIBLE_DEVICES", Vendor::Nvidia),
    ("ROCR_VISIBLE_DEVICES", Vendor::Amd),
    ("GPU_DEVICE_ORDINAL", Vendor::Amd),
    ("ZE_AFFINITY_MASK", Vendor::Intel),
];

pub fn checks(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    let machine = &survey.machine;
    let mut checks = vec![loader(machine)];
    checks.extend(if cfg!(windows) { vec![watchdog(devices)] } else { nodes(machine) });
    checks.extend(missing_nodes(survey, devices));
    checks.extend(machine.adapters_that_await_a_restart().map(restart));
    checks.extend(cards(survey, devices));
    checks.extend(registrations(survey, devices));
    checks.extend(rusticl(survey));
    checks.extend(variables());
    checks
}

pub fn unknown_platform(wanted: &str, devices: &[DeviceInfo]) -> Check {
    let mut names: Vec<_> =
        devices.iter().map(|device| format!("{:?}", device.platform.trim())).collect();
    names.sort();
    names.dedup();
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    let message = phrase!(
        "settings.no_such_platform",
        "there is no platform {wanted} with a device; this machine has {names}",
        names,
        wanted = format!("{wanted:?}")
    );
    Check::failure(
        "platform setting",
        &Error::phrased(ErrorKind::Settings, message).with_action(crate::every_platform()),
    )
}

/// Only a note when it is not found: the drivers' verdicts say for certain whether it loads.
fn loader(machine: &Machine) -> Check {
    let chosen = trusted_variable("OPENCL_DYLIB_PATH").unwrap_or_default();
    let missing =
        |message| Check::note("OpenCL loader", &Error::new(ErrorKind::NoLibrary, message));
    match (discovery::chosen_loader(machine), machine.find_library(LOADER)) {
        (None, _) if !chosen.is_empty() => {
            missing(format!("OPENCL_DYLIB_PATH names no file, so {LOADER} is used"))
        }
        (Some(path), _) | (None, Some(path)) => {
            Check::ok("OpenCL loader", path.display().to_string())
        }
        (None, None) => missing(format!("{LOADER} is in none of the usual folders")),
    }
}

fn restart(adapter: &str) -> Check {
    let message = phrase!(
        "machine.awaits_restart",
        "the driver of {adapter} has changed, and is not in use yet",
        adapter
    );
    let finding = Error::phrased(ErrorKind::NoDriver, message)
        .advised([phrase!("fix.restart", "Restart the computer.")]);
    Check::failure("display adapter", &finding)
}

fn watchdog(devices: &[DeviceInfo]) -> Check {
    let has_gpu = devices.iter().any(|device| device.kind == DeviceKind::Gpu);
    let Some(seconds) = adapters::watchdog_seconds().filter(|_| has_gpu) else {
        return Check::ok("watchdog", "no kernel is stopped for running long");
    };
    let message = format!("Windows resets a GPU whose kernel keeps it for over {seconds} s");
    let advice = "Split long kernels into shorter launches, or raise `TdrDelay` in the registry key \
        `HKLM\\SYSTEM\\CurrentControlSet\\Control\\GraphicsDrivers` and restart.";
    Check::note("watchdog", &Error::new(ErrorKind::DeviceLost, message).with_advice(advice))
}

fn nodes(machine: &Machine) -> Vec<Check> {
    let nodes = machine.device_nodes();
    let closed = nodes.iter().filter(|node| !may_open(node));
    let failures: Vec<_> = closed
        .map(|node| {
            let advice = match group_with_access(node) {
                Some(group) => phrase!(
                    "fix.join_group",
                    "Join the group {group} with `sudo usermod -aG {group} $USER`, then log in again.",
                    group = machine.group_name(group)
                ),
                None => phrase!(
                    "fix.ask_for_access",
                    "Ask the administrator for access, or give the container or job this device."
                ),
            };
            let message = phrase!("machine.node_closed", "this user may not open {path}", path = node.display());
            Check::failure("device node", &Error::phrased(ErrorKind::NoDevice, message).advised([advice]))
        })
        .collect();
    match (failures.is_empty(), nodes.len()) {
        (false, _) => failures,
        (true, 0) => vec![Check::ok("device nodes", "no GPU has one")],
        (true, count) => vec![Check::ok("device nodes", format!("all {count} are accessible"))],
    }
}

/// NVIDIA's driver makes the node itself where it may, so its absence counts only without a device.
fn missing_nodes(survey: &Survey, devices: &[DeviceInfo]) -> Option<Check> {
    let is_unserved = !devices.iter().any(|device| Vendor::Nvidia.made(device));
    let message = phrase!(
        "machine.uvm_missing",
        "{path} is missing, and NVIDIA's driver computes nothing without it",
        path = NVIDIA_UVM
    );
    let missing = Error::phrased(ErrorKind::NoDevice, message).advised([advice::load_uvm()]);
    (is_unserved && advice::lacks_uvm(survey)).then(|| Check::failure("device node", &missing))
}

fn cards(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    let gpus = survey.machine.pci_gpus();
    if survey.machine.is_wsl() {
        let unserved = Error::phrased(
            ErrorKind::NoDriver,
            phrase!("machine.wsl_gpu_unserved", "no driver offers the GPU at /dev/dxg"),
        );
        return vec![match devices.iter().any(|device| device.kind != DeviceKind::Cpu) {
            true => Check::ok("WSL", "the GPU at /dev/dxg has a driver"),
            false => Check::failure("WSL", &unserved.advised(advice::for_wsl(survey))),
        }];
    } else if gpus.is_empty() {
        return vec![Check::ok("PCI bus", "no NVIDIA, AMD or Intel GPU")];
    }
    let check = |gpu: &crate::machine::PciGpu| {
        let card = format!("the {} GPU at {}", gpu.vendor.name(), gpu.address);
        let mut siblings = devices.iter().filter(|device| gpu.vendor.made(device)).peekable();
        let has_driver = siblings.peek().is_some();
        if siblings.any(|device| device.pci_address.as_ref().is_none_or(|at| *at == gpu.address)) {
            return Check::ok("PCI bus", format!("{card} has a driver"));
        }
        let unserved = Error::phrased(
            ErrorKind::NoDriver,
            phrase!(
                "machine.gpu_unserved",
                "no driver offers the {vendor} GPU at {address}",
                vendor = gpu.vendor.name(),
                address = gpu.address
            ),
        );
        let masked = survey.has_driver_of(gpu.vendor)
            && MASKS.iter().any(|&(name, of)| of == gpu.vendor && std::env::var_os(name).is_some());
        if has_driver || masked || discovery::is_narrowed() {
            let advice = "A variable, a container or a scheduler probably hides it.";
            return Check::note("PCI bus", &unserved.with_advice(advice));
        }
        let advice = advice::for_card(survey, gpu.vendor, Some(gpu));
        Check::failure("PCI bus", &unserved.advised(advice))
    };
    gpus.iter().map(check).collect()
}

/// Drivers that gpuhost uses and that other programs may not find.
fn registrations(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    if devices.is_empty() {
        return Vec::new();
    }
    let is_unusual = |it: &&Driver| {
        it.environment.contains_key("OCL_ICD_VENDORS")
            && !survey.registered.contains(&it.library)
            && (it.unregistered || cfg!(unix))
    };
    let note = |driver: &Driver| {
        let (name, library) = (&driver.name, &driver.library);
        let message = if driver.unregistered {
            format!(
                "{library} is installed but not registered: gpuhost uses it, and other programs will not find it"
            )
        } else {
            format!(
                "{library} is named only in OCL_ICD_FILENAMES, which programs that use the ocl-icd loader ignore"
            )
        };
        let advice = match cfg!(windows) {
            true => format!(
                "Register it with `reg add HKLM\\{} /v \"{library}\" /t REG_DWORD /d 0`.",
                adapters::VENDORS_KEY
            ),
            false => format!(
                "Register it with `echo {library} | sudo tee /etc/OpenCL/vendors/{name}.icd`."
            ),
        };
        Check::note("registration", &Error::new(ErrorKind::NoDriver, message).with_advice(advice))
    };
    survey.drivers.iter().filter(is_unusual).map(note).collect()
}

fn rusticl(survey: &Survey) -> Option<Check> {
    let idle =
        Error::new(ErrorKind::NoDevice, "RUSTICL_ENABLE is unset, so it may offer no device")
            .with_advice(
                "To use it, set that to radeonsi for an AMD card, or to iris for Intel's.",
            );
    let is_idle = survey.has_library("RusticlOpenCL") && variable("RUSTICL_ENABLE").is_none();
    is_idle.then(|| Check::note("rusticl", &idle))
}

fn variables() -> Vec<Check> {
    let names =
        MASKS.iter().map(|(name, _)| *name).chain(["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"]);
    let note = |name| {
        let message = format!("{name}={:?} limits what is seen", std::env::var_os(name)?);
        let advice =
            "Unset it to see everything, unless a scheduler set it. gpuhost never widens it.";
        Some(Check::note(
            "variables",
            &Error::new(ErrorKind::NoDevice, message).with_advice(advice),
        ))
    };
    let notes: Vec<_> = names.filter_map(note).collect();
    if notes.is_empty() {
        vec![Check::ok("variables", "none hides a card or a driver")]
    } else {
        notes
    }
}
