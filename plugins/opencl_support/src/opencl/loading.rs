//! Opening the OpenCL library, and in a worker its one driver.

use gpuhost_plugin_api::{Error, ErrorKind, Result};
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
        let message = format!("the OpenCL library ({LOADER}) is not installed");
        return Err(Error::new(ErrorKind::NoLibrary, message));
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
            let message = "it crashed with 0xC0000005 (STATUS_ACCESS_VIOLATION) while loading";
            return Error::new(ErrorKind::Crashed, message);
        }
        let bits = match cause.as_str() {
            it if it.contains("ELFCLASS32") => " (it is a 32-bit library)",
            it if it.contains("(os error 193)") => " (it is a 32-bit library, or damaged)",
            _ => "",
        };
        let trace = if cfg!(windows) { "registry value" } else { ".icd file" };
        Error::new(ErrorKind::NoDriver, format!("its library cannot be loaded: {cause}{bits}"))
            .with_advice(format!(
                "Reinstall the driver, or remove the {trace} that a removed driver left behind."
            ))
    })?;
    Ok(Box::leak(Box::new(library)))
}
