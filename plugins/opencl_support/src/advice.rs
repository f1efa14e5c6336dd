//! What to do about each way in which a driver can fail.

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind};

use crate::discovery::{Survey, stem};
use crate::machine::{Machine, NVIDIA_UVM, PciGpu, Vendor, adapters, variable};

/// Adds advice for this machine to a failure that has none.
pub fn explain(failure: Error, survey: impl Fn() -> Survey) -> Error {
    if failure.advice().is_some() {
        return failure;
    }
    let advice = match failure.kind() {
        ErrorKind::NoLibrary if cfg!(windows) => get_a_driver(&survey()),
        ErrorKind::NoDevice if cfg!(windows) => {
            "If this machine has a card for that driver, check \
            in Device Manager that it is enabled and shows no error, and that no variable hides it."
                .into()
        }
        ErrorKind::NoLibrary => {
            let survey = survey();
            let loader = survey.machine.distribution().loader();
            match survey.machine.sandbox() {
                Some(_) => get_a_driver(&survey),
                None => format!("Install the library with {loader}. {}", get_a_driver(&survey)),
            }
        }
        ErrorKind::NoDriver => get_a_driver(&survey()),
        ErrorKind::NoDevice => {
            "If this machine has a card for that driver, check that its kernel module is \
            loaded, that this user may open its device node, and that no variable hides it."
                .into()
        }
        ErrorKind::Crashed => {
            // PoCL aborts with these words when it may not load the kernel that it has compiled.
            let is_from_loading = failure.message().contains("dlopen");
            let folder = is_from_loading.then(|| survey().machine.folder_advice("pocl")).flatten();
            folder.unwrap_or("Update or reinstall the driver.".into())
        }
        ErrorKind::Hung => "If the machine was not just busy, update the driver or restart the \
            machine. A slow driver needs a longer `verify_timeout`."
            .into(),
        ErrorKind::WrongAnswer => {
            "Its results cannot be trusted. Update the driver, and undo any overclocking.".into()
        }
        ErrorKind::Busy | ErrorKind::OutOfMemory => {
            "Another program may be using all of it. It is tried again shortly.".into()
        }
        _ => "Restart the machine if the driver was just updated; otherwise reinstall the driver."
            .into(),
    };
    failure.with_advice(advice.trim_end())
}

/// Names the folder that a failed driver compiles in, if it cannot use that.
pub fn blame_folder(driver: &Driver, failure: Error) -> Error {
    match Machine::current().folder_advice(&stem(&driver.library)) {
        Some(advice) => failure.with_advice(advice),
        None => failure,
    }
}

/// How to get the drivers that the machine lacks.
fn get_a_driver(survey: &Survey) -> String {
    let machine = &survey.machine;
    if let Some(sandbox) = machine.sandbox() {
        return sandbox.advice(machine.gpu_vendors().first().copied());
    }
    if machine.is_wsl() {
        return for_wsl(survey);
    }
    if machine.gpu_vendors().is_empty() && survey.registered.is_empty() {
        let cpu = match cfg!(windows) {
            true => "Intel's CPU Runtime for OpenCL".into(),
            false => machine.distribution().cpu_driver(),
        };
        return format!(
            "No GPU was seen. Install your GPU's OpenCL driver, or one for the CPU with {cpu}."
        );
    }
    let lacking = machine.gpu_vendors().into_iter().filter(|&it| !survey.has_driver_of(it));
    let each = lacking.map(|vendor| {
        let card = machine.pci_gpus().iter().find(|card| card.vendor == vendor);
        let advice = for_card(survey, vendor, card);
        format!("For this machine's {} GPU: {advice}", vendor.name())
    });
    each.collect::<Vec<_>>().join(" ")
}

/// What to do about a card that no driver offers.
pub fn for_card(survey: &Survey, vendor: Vendor, card: Option<&PciGpu>) -> String {
    if cfg!(windows) {
        let has_basic_driver = card.is_some_and(|card| card.has_basic_driver);
        return adapters::advice(vendor, has_basic_driver, survey.has_driver_of(vendor));
    }
    if let Some(sandbox) = survey.machine.sandbox() {
        return sandbox.advice(Some(vendor));
    }
    let (distribution, model) = (survey.machine.distribution(), card.and_then(|card| card.model));
    if !survey.has_driver_of(vendor) {
        let is_unset = variable("RUSTICL_ENABLE").is_none();
        distribution.without_driver(vendor, model, is_unset && survey.has_library("RusticlOpenCL"))
    } else if vendor == Vendor::Nvidia && lacks_uvm(survey) {
        LOAD_UVM.into()
    } else {
        distribution.despite_driver(vendor, model)
    }
}

pub fn for_wsl(survey: &Survey) -> String {
    let intel = match survey.has_driver_of(Vendor::Intel) {
        true => "Its driver is installed here, so update the graphics driver in Windows.".into(),
        false => survey.machine.distribution().intel_driver() + ".",
    };
    format!(
        "Under WSL the GPU is /dev/dxg, and only Intel's OpenCL driver supports that. For an Intel \
         GPU: {intel} For another, run the program in Windows itself."
    )
}

pub const LOAD_UVM: &str = "Load its kernel module with `sudo nvidia-modprobe -u -c=0`, or give the \
    container that device too.";

/// Whether NVIDIA's kernel driver is there without the node that computing needs.
pub fn lacks_uvm(survey: &Survey) -> bool {
    survey.machine.path("/dev/nvidiactl").exists() && !survey.machine.path(NVIDIA_UVM).exists()
}
