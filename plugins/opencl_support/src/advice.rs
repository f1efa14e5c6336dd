//! What to do about each way in which a driver can fail.
//!
//! - A *survey* is one look at the machine: its cards, and the drivers that are installed.
//! - A *sandbox* is a Flatpak or a Snap, which cannot use the system's packages.
//! - A *node* is a device file in `/dev`. NVIDIA's driver computes through `/dev/nvidia-uvm`.
//! - *WSL* is Linux under Windows.

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind, Phrase, phrase};

use crate::discovery::Survey;
use crate::machine::{Machine, NVIDIA_CONTROL, NVIDIA_UVM, PciGpu, Vendor, adapters};
use crate::registration::stem;

/// Adds advice for this machine to a failure that has none. `survey` is called only if the advice
/// depends on the machine.
pub fn explain(failure: Error, survey: impl Fn() -> Survey) -> Error {
    if failure.advice().is_some() {
        return failure;
    }
    let advice = match failure.kind() {
        ErrorKind::NoLibrary => get_the_library(&survey()),
        ErrorKind::NoDriver => get_a_driver(&survey()),
        ErrorKind::Crashed if failure.message().contains("dlopen") => {
            // PoCL compiles each kernel into a library in its cache folder. If it cannot load the
            // library from there, it aborts with a message that mentions `dlopen`.
            let folder_advice = survey().machine.folder_advice("pocl");
            vec![folder_advice.unwrap_or_else(|| on_any_machine(ErrorKind::Crashed))]
        }
        kind => vec![on_any_machine(kind)],
    };
    failure.advised(advice)
}

/// The advice for a kind of failure that needs no look at the machine.
fn on_any_machine(kind: ErrorKind) -> Phrase {
    match kind {
        ErrorKind::NoDevice if cfg!(windows) => phrase!(
            "fix.check_device_manager",
            "If this machine has a card for that driver, check in Device Manager that it is \
             enabled and shows no error, and that no variable hides it."
        ),
        ErrorKind::NoDevice => phrase!(
            "fix.check_kernel_module",
            "If this machine has a card for that driver, check that its kernel module is loaded, \
             that this user may open its device node, and that no variable hides it."
        ),
        ErrorKind::Crashed => phrase!("fix.update_driver", "Update or reinstall the driver."),
        ErrorKind::Hung => phrase!(
            "fix.hung_driver",
            "If the machine was not just busy, update the driver or restart the machine. A slow \
             driver needs a longer `verify_timeout`."
        ),
        ErrorKind::WrongAnswer => phrase!(
            "fix.wrong_answer",
            "Its results cannot be trusted. Update the driver, and undo any overclocking."
        ),
        ErrorKind::Busy | ErrorKind::OutOfMemory => phrase!(
            "fix.device_is_full",
            "Another program may be using all of it. It is tried again shortly."
        ),
        _ => phrase!(
            "fix.restart_or_reinstall",
            "Restart the machine if the driver was just updated; otherwise reinstall the driver."
        ),
    }
}

/// Adds advice to a driver's failure if the driver cannot use the folder that it compiles in. That
/// is then the likely cause, and the driver's own error does not say so.
pub fn add_folder_advice(driver: &Driver, failure: Error) -> Error {
    match Machine::current().folder_advice(&stem(&driver.library)) {
        Some(advice) => failure.advised([advice]),
        None => failure,
    }
}

/// The advice for a machine without the OpenCL library: how to install that, and then a driver.
fn get_the_library(survey: &Survey) -> Vec<Phrase> {
    let mut advice = Vec::new();
    // On Windows and in a sandbox, the library comes with the driver.
    if !cfg!(windows) && survey.machine.sandbox().is_none() {
        let command = survey.machine.distribution().loader();
        advice.push(phrase!("fix.install_library", "Install the library with {command}.", command));
    }
    advice.extend(get_a_driver(survey));
    advice
}

/// The advice for a machine that lacks a driver: how to install one for each vendor that has a card
/// here and no driver. A machine with no card and no registered driver is pointed to one for the
/// CPU.
fn get_a_driver(survey: &Survey) -> Vec<Phrase> {
    let machine = &survey.machine;
    if let Some(sandbox) = machine.sandbox() {
        return sandbox.advice(machine.gpu_vendors().first().copied());
    }
    if machine.is_wsl() {
        return for_wsl(survey);
    }

    let vendors = machine.gpu_vendors();
    if vendors.is_empty() && survey.registered.is_empty() {
        let command = if cfg!(windows) {
            "Intel's CPU Runtime for OpenCL".into()
        } else {
            machine.distribution().cpu_driver()
        };
        return vec![phrase!(
            "fix.no_gpu_seen",
            "No GPU was seen. Install your GPU's OpenCL driver, or one for the CPU with {command}.",
            command
        )];
    }

    let mut advice = Vec::new();
    for vendor in vendors {
        if survey.has_driver_of(vendor) {
            continue;
        }
        let card = machine.pci_gpus().iter().find(|card| card.vendor == vendor);
        advice.push(phrase!(
            "fix.for_gpu",
            "For this machine's {vendor} GPU:",
            vendor = vendor.name()
        ));
        advice.extend(for_card(survey, vendor, card));
    }
    advice
}

/// The advice for a card that no driver lists. It depends on the system, and on whether the
/// vendor's driver is missing or is installed and does not work. `card` is `None` if the card is
/// not visible on the PCI bus, as in some containers.
pub fn for_card(survey: &Survey, vendor: Vendor, card: Option<&PciGpu>) -> Vec<Phrase> {
    if cfg!(windows) {
        let has_basic_driver = card.is_some_and(|card| card.has_basic_driver);
        return adapters::advice(vendor, has_basic_driver, survey.has_driver_of(vendor));
    }
    if let Some(sandbox) = survey.machine.sandbox() {
        return sandbox.advice(Some(vendor));
    }

    let distribution = survey.machine.distribution();
    let model = card.and_then(|card| card.model);
    if !survey.has_driver_of(vendor) {
        distribution.without_driver(vendor, model, survey.has_idle_rusticl())
    } else if vendor == Vendor::Nvidia && lacks_uvm(survey) {
        vec![load_uvm()]
    } else {
        vec![distribution.despite_driver(vendor, model)]
    }
}

/// The advice for a GPU that no driver lists under WSL. Only Intel's driver works there, and WSL
/// does not say whose GPU it has. So the advice covers both an Intel GPU and any other.
pub fn for_wsl(survey: &Survey) -> Vec<Phrase> {
    let for_intel = if survey.has_driver_of(Vendor::Intel) {
        phrase!(
            "fix.wsl_update_windows",
            "Its driver is installed here, so update the graphics driver in Windows."
        )
    } else {
        survey.machine.distribution().intel_driver()
    };
    vec![
        phrase!(
            "fix.wsl",
            "Under WSL the GPU is /dev/dxg, and only Intel's OpenCL driver supports that. For an \
             Intel GPU:"
        ),
        for_intel,
        phrase!("fix.wsl_other_gpu", "For another, run the program in Windows itself."),
    ]
}

/// How to get the node that NVIDIA's driver needs for computing.
pub fn load_uvm() -> Phrase {
    phrase!(
        "fix.load_uvm",
        "Load its kernel module with `sudo nvidia-modprobe -u -c=0`, or give the container that \
         device too."
    )
}

/// Whether NVIDIA's kernel driver is there without the node that computing needs.
pub fn lacks_uvm(survey: &Survey) -> bool {
    survey.machine.path(NVIDIA_CONTROL).exists() && !survey.machine.path(NVIDIA_UVM).exists()
}
