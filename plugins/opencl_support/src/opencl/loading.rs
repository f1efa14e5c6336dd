//! Opening the OpenCL library, and in a worker its one driver.

use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};
use gpuhost_system::process::open_driver;

use crate::discovery::LOADER;

/// In a worker, opens what its variables name. The driver is opened here, because a loader skips a
/// bad one without a word.
pub fn load(driver: Option<&str>) -> Result<()> {
    #[cfg(windows)]
    if let Some(driver) = driver {
        let shown = super::one_driver::show_only(open(driver)?);
        return shown.map_err(|cause| Error::io("find the back end's own file", cause));
    }
    load_loader()?;
    driver.map_or(Ok(()), |driver| open(driver).map(drop))
}

/// Opens the library that finds drivers and passes calls to them.
pub fn load_loader() -> Result<()> {
    // Asked for by its bare name, Windows would also look for it in the working folder.
    let is_chosen = || crate::machine::variable("OPENCL_DYLIB_PATH").is_some();
    let is_installed = || crate::machine::Machine::current().find_library(LOADER).is_some();
    if (cfg!(windows) && !is_installed() && !is_chosen()) || !cl3::is_opencl_runtime_available() {
        let message = phrase!(
            "machine.no_library",
            "the OpenCL library ({library}) is not installed",
            library = LOADER
        );
        return Err(Error::phrased(ErrorKind::NoLibrary, message));
    }
    Ok(())
}

fn open(driver: &str) -> Result<&'static libloading::Library> {
    // SAFETY: this is a worker, which exists to run the library's code; it is never unloaded.
    let library = unsafe { open_driver(driver) }.map_err(|error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        // Windows catches a crash in a library's start-up code, and reports it as this error.
        if cause.contains("(os error 998)") {
            let message = phrase!("driver.crashed", "it {detail}", detail = "crashed with 0xC0000005 (STATUS_ACCESS_VIOLATION) while loading");
            return Error::phrased(ErrorKind::Crashed, message);
        }
        let bits = match cause.as_str() {
            it if it.contains("ELFCLASS32") => " (it is a 32-bit library)",
            it if it.contains("(os error 193)") => " (it is a 32-bit library, or damaged)",
            _ => "",
        };
        let advice = if cfg!(windows) {
            phrase!("fix.stale_registry_value", "Reinstall the driver, or remove the registry value that a removed driver left behind.")
        } else {
            phrase!("fix.stale_icd_file", "Reinstall the driver, or remove the .icd file that a removed driver left behind.")
        };
        Error::phrased(ErrorKind::NoDriver, phrase!("driver.not_loadable", "its library cannot be loaded: {detail}", detail = cause + bits))
            .advised([advice])
    })?;
    Ok(Box::leak(Box::new(library)))
}
