//! Opening the OpenCL library, and in a worker its one driver.

use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};
use gpuhost_system::process::open_driver;

use crate::discovery::LOADER;
use crate::machine::{Machine, trusted_variable, variable};

/// How Windows reports that it caught a crash in a library's start-up code.
const WINDOWS_CRASHED_WHILE_LOADING: &str = "(os error 998)";
/// How Windows reports a file that is not a library for this architecture.
const WINDOWS_BAD_FORMAT: &str = "(os error 193)";

/// In a worker, opens the loader and the driver that the worker's variables name.
///
/// A loader silently skips a driver that it cannot open. So the driver is opened here as well,
/// which gives the reason for a failure.
pub fn load(driver: Option<&str>) -> Result<()> {
    #[cfg(windows)]
    if let Some(driver) = driver {
        let library = open(driver)?;
        return super::one_driver::show_only(library)
            .map_err(|cause| Error::io("find the back end's own file", cause));
    }

    load_loader()?;
    if let Some(driver) = driver {
        open(driver)?;
    }
    Ok(())
}

/// Opens the library that finds drivers and passes calls to them.
pub fn load_loader() -> Result<()> {
    // Windows would also search the working folder for a library that is asked for by its bare
    // name. So there, the loader is opened only if it is installed or the user has chosen one.
    let is_chosen = || variable("OPENCL_DYLIB_PATH").is_some();
    let is_installed = || Machine::current().find_library(LOADER).is_some();
    let may_be_opened = !cfg!(windows) || is_installed() || is_chosen();

    if !may_be_opened || !cl3::is_opencl_runtime_available() {
        let message = phrase!(
            "machine.no_library",
            "the OpenCL library ({library}) is not installed",
            library = LOADER
        );
        return Err(Error::phrased(ErrorKind::NoLibrary, message));
    }
    Ok(())
}

/// Fails in an elevated process that has `OPENCL_DYLIB_PATH` set.
///
/// `cl3` loads whatever that variable names. A worker is started without it, but the library must not
/// change the application's own environment.
pub fn refuse_untrusted_loader() -> Result<()> {
    let name = "OPENCL_DYLIB_PATH";
    if variable(name).is_some() && trusted_variable(name).is_none() {
        let message = format!("an elevated process does not load the library that {name} names");
        return Err(Error::new(ErrorKind::NoLibrary, message).with_advice("Unset the variable."));
    }
    Ok(())
}

/// Opens a driver's library for the rest of the process's life.
fn open(driver: &str) -> Result<&'static libloading::Library> {
    // SAFETY: this is a worker, which exists to run the library's code; it is never unloaded.
    let library = unsafe { open_driver(driver) }.map_err(|error| load_failure(&error))?;
    Ok(Box::leak(Box::new(library)))
}

/// Turns the system's reason for not opening a driver into an error with advice.
fn load_failure(error: &dyn std::error::Error) -> Error {
    let cause = error.source().unwrap_or(error).to_string();
    if cause.contains(WINDOWS_CRASHED_WHILE_LOADING) {
        let detail = "crashed with 0xC0000005 (STATUS_ACCESS_VIOLATION) while loading";
        let message = phrase!("driver.crashed", "it {detail}", detail);
        return Error::phrased(ErrorKind::Crashed, message);
    }

    let hint = if cause.contains("ELFCLASS32") {
        " (it is a 32-bit library)"
    } else if cause.contains(WINDOWS_BAD_FORMAT) {
        " (it is a 32-bit library, or damaged)"
    } else {
        ""
    };
    let detail = cause + hint;
    let message = phrase!("driver.not_loadable", "its library cannot be loaded: {detail}", detail);

    let advice = if cfg!(windows) {
        phrase!(
            "fix.stale_registry_value",
            "Reinstall the driver, or remove the registry value that a removed driver left behind."
        )
    } else {
        phrase!(
            "fix.stale_icd_file",
            "Reinstall the driver, or remove the .icd file that a removed driver left behind."
        )
    };
    Error::phrased(ErrorKind::NoDriver, message).advised([advice])
}
