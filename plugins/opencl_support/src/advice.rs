//! What to do about each way in which a driver can fail.

use gpuhost_plugin_api::{Error, ErrorKind};

use crate::machine::Machine;

/// Adds advice for this machine to a failure that has none.
pub fn explain(failure: Error, machine: &Machine) -> Error {
    if failure.advice().is_some() {
        return failure;
    }
    let rule_out = "To keep it from being tried, add a [[deny]] rule to the settings.";
    let advice = match failure.kind() {
        ErrorKind::NoLibrary => {
            format!(
                "Install the library with {}. {}",
                machine.distribution().loader(),
                get_a_driver(machine)
            )
        }
        ErrorKind::NoDriver => get_a_driver(machine),
        ErrorKind::NoDevice => {
            "If this machine has a card for that driver, check that its kernel module is \
            loaded, that this user may open its device node, and that no variable hides it."
                .into()
        }
        ErrorKind::Crashed => {
            format!("Update or reinstall the driver, then run `gpuhost rescan`. {rule_out}")
        }
        ErrorKind::Hung => format!(
            "If the machine was only busy, run `gpuhost rescan`, or raise `verify_timeout`. \
             Otherwise update the driver or restart the machine. {rule_out}"
        ),
        ErrorKind::WrongAnswer => "Its results cannot be trusted. Update the driver, undo any \
            overclocking, then run `gpuhost rescan`."
            .into(),
        ErrorKind::Busy | ErrorKind::OutOfMemory => {
            "Another program may be using all of it. It is tried again at the next start or rescan."
                .into()
        }
        _ => "Restart the machine if the driver was just updated; otherwise reinstall the driver. \
            Then run `gpuhost rescan`."
            .into(),
    };
    failure.with_advice(advice)
}

fn get_a_driver(machine: &Machine) -> String {
    let (distribution, vendors) = (machine.distribution(), machine.gpu_vendors());
    if vendors.is_empty() {
        let cpu = distribution.driver(None);
        return format!(
            "No GPU was seen. Install your GPU's OpenCL driver, or one for the CPU with {cpu}."
        );
    }
    let each = vendors.iter().map(|&vendor| {
        format!(
            "Install the driver for this machine's {} GPU with {}.",
            vendor.name(),
            distribution.driver(Some(vendor))
        )
    });
    each.collect::<Vec<_>>().join(" ")
}
