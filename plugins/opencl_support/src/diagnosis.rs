//! The checks that explain why a card is missing, from files and variables alone.
//!
//! - A check passes, fails, or is a *note*: something worth knowing that need not be a problem.
//! - A *survey* is one look at the machine: its cards, and the drivers that are installed.
//! - A driver *offers* a card if it lists a device for it.
//! - A *mask* is an environment variable that hides cards, such as `CUDA_VISIBLE_DEVICES`.
//! - A *node* is a device file in `/dev`, through which a driver reaches a card.
//! - The *loader* is the OpenCL library. A driver is *registered* if an `.icd` file or a registry
//!   value names it for the loader.

use std::path::Path;

use gpuhost_plugin_api::backend::{Check, Driver};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, phrase};
use gpuhost_system::files::{group_with_access, may_open};

use crate::advice;
use crate::discovery::Survey;
use crate::machine::{Machine, NVIDIA_UVM, PciGpu, Vendor, adapters, trusted_variable};
use crate::registration::{self, LOADER};

/// The variables that hide cards from OpenCL, and whose cards each hides.
const MASKS: [(&str, Vendor); 4] = [
    ("CUDA_VISIBLE_DEVICES", Vendor::Nvidia),
    ("ROCR_VISIBLE_DEVICES", Vendor::Amd),
    ("GPU_DEVICE_ORDINAL", Vendor::Amd),
    ("ZE_AFFINITY_MASK", Vendor::Intel),
];

/// Every check of the machine. `devices` are those that the drivers have listed.
pub fn checks(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    let machine = &survey.machine;
    let mut checks = vec![check_loader(machine)];
    if cfg!(windows) {
        checks.push(check_watchdog(devices));
    } else {
        checks.extend(check_node_access(machine));
    }
    checks.extend(check_uvm_node(survey, devices));
    checks.extend(machine.adapters_that_await_a_restart().map(awaits_restart));
    checks.extend(check_cards(survey, devices));
    checks.extend(check_registrations(survey, devices));
    checks.extend(check_rusticl(survey));
    checks.extend(check_variables());
    checks
}

/// The failed check for a `platform` setting that none of the devices is on.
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
    let finding =
        Error::phrased(ErrorKind::Settings, message).with_action(crate::allow_every_platform());
    Check::failure("platform setting", &finding)
}

/// Says which OpenCL library is used. One that is not found gets only a note, because the drivers'
/// verdicts say for certain whether it loads.
fn check_loader(machine: &Machine) -> Check {
    let found = |path: &Path| Check::ok("OpenCL loader", path.display().to_string());
    let missing =
        |message| Check::note("OpenCL loader", &Error::new(ErrorKind::NoLibrary, message));

    if let Some(path) = registration::chosen_loader(machine) {
        found(&path)
    } else if trusted_variable("OPENCL_DYLIB_PATH").is_some() {
        missing(format!("OPENCL_DYLIB_PATH names no file, so {LOADER} is used"))
    } else if let Some(path) = machine.find_library(LOADER) {
        found(&path)
    } else {
        missing(format!("{LOADER} is in none of the usual folders"))
    }
}

/// The failed check for a display adapter that Windows cannot use until it has restarted.
fn awaits_restart(adapter: &str) -> Check {
    let message = phrase!(
        "machine.awaits_restart",
        "the driver of {adapter} has changed, and is not in use yet",
        adapter
    );
    let finding = Error::phrased(ErrorKind::NoDriver, message)
        .advised([phrase!("fix.restart", "Restart the computer.")]);
    Check::failure("display adapter", &finding)
}

/// Notes Windows's limit on how long a kernel may run, if there is a GPU that it applies to.
fn check_watchdog(devices: &[DeviceInfo]) -> Check {
    let has_gpu = devices.iter().any(|device| device.kind == DeviceKind::Gpu);
    let seconds = match adapters::watchdog_seconds() {
        Some(seconds) if has_gpu => seconds,
        _ => return Check::ok("watchdog", "no kernel is stopped for running long"),
    };

    let message = format!("Windows resets a GPU whose kernel keeps it for over {seconds} s");
    let advice = "Split long kernels into shorter launches, or raise `TdrDelay` in the registry \
        key `HKLM\\SYSTEM\\CurrentControlSet\\Control\\GraphicsDrivers` and restart.";
    Check::note("watchdog", &Error::new(ErrorKind::DeviceLost, message).with_advice(advice))
}

/// Checks that this user may open every GPU's device node.
fn check_node_access(machine: &Machine) -> Vec<Check> {
    let nodes = machine.device_nodes();
    if nodes.is_empty() {
        return vec![Check::ok("device nodes", "no GPU has one")];
    }

    let closed = nodes.iter().filter(|node| !may_open(node));
    let failures: Vec<_> = closed.map(|node| closed_node(machine, node)).collect();
    if failures.is_empty() {
        return vec![Check::ok("device nodes", format!("all {} are accessible", nodes.len()))];
    }
    failures
}

/// The failed check for a device node that this user may not open.
fn closed_node(machine: &Machine, node: &Path) -> Check {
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
    let message =
        phrase!("machine.node_closed", "this user may not open {path}", path = node.display());
    let finding = Error::phrased(ErrorKind::NoDevice, message).advised([advice]);
    Check::failure("device node", &finding)
}

/// Reports that NVIDIA's node for computing is missing. The driver makes that node itself where it
/// is allowed to, so its absence matters only if no NVIDIA device was found.
fn check_uvm_node(survey: &Survey, devices: &[DeviceInfo]) -> Option<Check> {
    let has_nvidia_device = devices.iter().any(|device| Vendor::Nvidia.made(device));
    if has_nvidia_device || !advice::lacks_uvm(survey) {
        return None;
    }

    let message = phrase!(
        "machine.uvm_missing",
        "{path} is missing, and NVIDIA's driver computes nothing without it",
        path = NVIDIA_UVM
    );
    let finding = Error::phrased(ErrorKind::NoDevice, message).advised([advice::load_uvm()]);
    Some(Check::failure("device node", &finding))
}

/// Checks that some driver offers each of the machine's cards.
fn check_cards(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    if survey.machine.is_wsl() {
        return vec![check_wsl_gpu(survey, devices)];
    }
    let gpus = survey.machine.pci_gpus();
    if gpus.is_empty() {
        return vec![Check::ok("PCI bus", "no NVIDIA, AMD or Intel GPU")];
    }
    gpus.iter().map(|gpu| check_card(survey, devices, gpu)).collect()
}

/// Checks that some driver offers the GPU under WSL, which is Linux under Windows. WSL shows no
/// cards on the PCI bus to compare with, so any device that is not a CPU counts as its GPU.
fn check_wsl_gpu(survey: &Survey, devices: &[DeviceInfo]) -> Check {
    if devices.iter().any(|device| device.kind != DeviceKind::Cpu) {
        return Check::ok("WSL", "the GPU at /dev/dxg has a driver");
    }
    let message = phrase!("machine.wsl_gpu_unserved", "no driver offers the GPU at /dev/dxg");
    let finding = Error::phrased(ErrorKind::NoDriver, message).advised(advice::for_wsl(survey));
    Check::failure("WSL", &finding)
}

/// Checks that some driver offers `gpu`, which means that it is among the `devices`. A missing card
/// is a failure, unless it seems to be hidden on purpose. It then gets only a note.
fn check_card(survey: &Survey, devices: &[DeviceInfo], gpu: &PciGpu) -> Check {
    let vendor = gpu.vendor.name();
    let address = &gpu.address;
    let vendors_devices: Vec<_> = devices.iter().filter(|device| gpu.vendor.made(device)).collect();

    // A device that does not tell its address may be any of its vendor's cards.
    let is_offered = vendors_devices
        .iter()
        .any(|device| device.pci_address.as_ref().is_none_or(|listed| listed == address));
    if is_offered {
        return Check::ok("PCI bus", format!("the {vendor} GPU at {address} has a driver"));
    }

    let message = phrase!(
        "machine.gpu_unserved",
        "no driver offers the {vendor} GPU at {address}",
        vendor,
        address
    );
    let finding = Error::phrased(ErrorKind::NoDriver, message);

    // It seems hidden on purpose if the vendor's other cards are offered, if a mask is set, or if
    // the user has chosen which drivers are used.
    let driver_offers_others = !vendors_devices.is_empty();
    let is_masked = survey.has_driver_of(gpu.vendor) && is_a_mask_set(gpu.vendor);
    if driver_offers_others || is_masked || registration::has_user_chosen_drivers() {
        let advice = "A variable, a container or a scheduler probably hides it.";
        return Check::note("PCI bus", &finding.with_advice(advice));
    }
    let advice = advice::for_card(survey, gpu.vendor, Some(gpu));
    Check::failure("PCI bus", &finding.advised(advice))
}

/// Whether a variable that hides this vendor's cards is set, even to nothing.
fn is_a_mask_set(vendor: Vendor) -> bool {
    MASKS.iter().any(|&(name, masked)| masked == vendor && std::env::var_os(name).is_some())
}

/// Notes each driver that gpuhost has found although it is not registered, since other programs may
/// not find it. If there is no device, no driver is in use, and there is nothing to note.
fn check_registrations(survey: &Survey, devices: &[DeviceInfo]) -> Vec<Check> {
    if devices.is_empty() {
        return Vec::new();
    }

    let mut notes = Vec::new();
    for driver in &survey.drivers {
        // Two entries of the list need no registration: the loader itself, and the Oclgrind
        // simulator when it is preloaded. Only those have no `OCL_ICD_VENDORS` in their
        // environment.
        let is_ordinary_driver = driver.environment.contains_key("OCL_ICD_VENDORS");
        if !is_ordinary_driver || survey.registered.contains(&driver.library) {
            continue;
        }
        // The driver was either found by its usual file name (`unregistered`), or is named in
        // `OCL_ICD_FILENAMES`. Windows's loader reads that variable, but Linux's ocl-icd does not.
        if driver.unregistered || cfg!(unix) {
            notes.push(missing_registration(driver));
        }
    }
    notes
}

/// The note for a driver that is not registered, with the command that registers it. gpuhost found
/// it either by its usual file name (`unregistered`), or in `OCL_ICD_FILENAMES`.
fn missing_registration(driver: &Driver) -> Check {
    let Driver { name, library, .. } = driver;
    let message = if driver.unregistered {
        format!(
            "{library} is installed but not registered: gpuhost uses it, and other programs will \
             not find it"
        )
    } else {
        format!(
            "{library} is named only in OCL_ICD_FILENAMES, which programs that use the ocl-icd \
             loader ignore"
        )
    };
    let advice = if cfg!(windows) {
        let key = adapters::VENDORS_KEY;
        format!("Register it with `reg add HKLM\\{key} /v \"{library}\" /t REG_DWORD /d 0`.")
    } else {
        format!("Register it with `echo {library} | sudo tee /etc/OpenCL/vendors/{name}.icd`.")
    };
    Check::note("registration", &Error::new(ErrorKind::NoDriver, message).with_advice(advice))
}

/// Notes that rusticl, Mesa's OpenCL driver, is installed but not enabled.
fn check_rusticl(survey: &Survey) -> Option<Check> {
    if !survey.has_idle_rusticl() {
        return None;
    }
    let message = "RUSTICL_ENABLE is unset, so it may offer no device";
    let advice = "To use it, set that to radeonsi for an AMD card, or to iris for Intel's.";
    Some(Check::note("rusticl", &Error::new(ErrorKind::NoDevice, message).with_advice(advice)))
}

/// Notes each variable that is set and hides cards or drivers.
fn check_variables() -> Vec<Check> {
    let names =
        MASKS.iter().map(|(name, _)| *name).chain(["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"]);
    let advice = "Unset it to see everything, unless a scheduler set it. gpuhost never widens it.";

    let mut checks = Vec::new();
    for name in names {
        let Some(value) = std::env::var_os(name) else { continue };
        let message = format!("{name}={value:?} limits what is seen");
        let finding = Error::new(ErrorKind::NoDevice, message).with_advice(advice);
        checks.push(Check::note("variables", &finding));
    }

    if checks.is_empty() {
        checks.push(Check::ok("variables", "none hides a card or a driver"));
    }
    checks
}
