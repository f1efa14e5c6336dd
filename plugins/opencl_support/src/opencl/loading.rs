//! Opening the OpenCL library, and in a worker its one driver.
//!
//! The OpenCL library is the *loader*: it finds the drivers, and passes each call to the right one.
//! `cl3`, the crate through which OpenCL is called, opens the library that `OPENCL_DYLIB_PATH`
//! names, or else the system's loader.

use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};
use gpuhost_system::process::open_driver;

use crate::machine::{Machine, trusted_variable, variable};
use crate::registration::LOADER;

/// How Windows reports that it caught a crash in a library's start-up code.
const WINDOWS_CRASHED_WHILE_LOADING: &str = "(os error 998)";
/// How Windows reports a file that is not a library for this architecture.
const WINDOWS_BAD_FORMAT: &str = "(os error 193)";

/// Makes OpenCL ready for use in a worker. `driver` is the library of the one driver that the
/// worker is to use. With `None`, only the loader is opened, and it finds the drivers itself.
pub fn load(driver: Option<&str>) -> Result<()> {
    // Windows's loader would load every registered driver. So there it is not opened at all: this
    // plugin's own DLL stands in for it, and passes each call to the one driver.
    #[cfg(windows)]
    if let Some(driver) = driver {
        let library = open(driver)?;
        return super::one_driver::stand_in_for_loader(library)
            .map_err(|cause| Error::io("find the back end's own file", cause));
    }

    // The worker's environment variables make the loader show only the worker's driver.
    load_loader()?;

    // The loader silently skips a driver that it cannot open. Opening the driver here as well gives
    // the reason for such a failure.
    if let Some(driver) = driver {
        open(driver)?;
    }
    Ok(())
}

/// Opens the loader, or fails with an error that says it is not installed.
pub fn load_loader() -> Result<()> {
    // Asked for a bare `OpenCL.dll` that is not installed, Windows would load any file of that name
    // in the working folder. So there, the loader is opened only if it is installed or the user
    // has chosen one.
    let is_chosen = || variable("OPENCL_DYLIB_PATH").is_some();
    let is_installed = || Machine::current().find_library(LOADER).is_some();
    let may_be_opened = !cfg!(windows) || is_installed() || is_chosen();

    // Asking `cl3` whether the loader is available is what opens it.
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

/// Fails if this process is elevated and has `OPENCL_DYLIB_PATH` set. It guards in-process mode.
///
/// A less privileged program may have set that variable, and `cl3` would run the library that it
/// names. A worker is simply started without the variable. In the application's own process,
/// gpuhost must not change the environment, so all it can do is refuse.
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
