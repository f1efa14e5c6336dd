//! Starting a host.

use std::ffi::c_char;

use gpuhost::{Builder, Host, Result};

use crate::boundary::{Shown, free, get, give, optional_text, show, sized, text, unused};
use crate::error::{gpuhost_status, guard};

/// Loads plugins, knows the devices, and lends them out.
pub struct gpuhost_host(pub(crate) Host);

/// How a host starts.
#[repr(C)]
pub struct gpuhost_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// One folder for settings, plugins, the cache and leases, in place of the user's.
    pub home: *const c_char,
    /// A folder of your own plugins, or one plugin's file.
    pub plugin_folder: *const c_char,
    /// Look for plugins and drivers only when a call needs them. It suits a short program.
    pub on_demand: bool,
    /// Run drivers in this process, so that there are native handles. No fault is contained then,
    /// and all work must have finished before the process exits.
    pub in_process: bool,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 6],
}

unsafe fn builder(application: *const c_char, options: *const gpuhost_options) -> Result<Builder> {
    let (mut builder, options) =
        (Host::builder(text(application, "application")?), sized(options, "options")?);
    unused(&options.reserved, "options")?;
    builder = optional_text(options.home, "home")?.into_iter().fold(builder, Builder::home);
    builder = optional_text(options.plugin_folder, "plugin_folder")?
        .into_iter()
        .fold(builder, Builder::plugin_folder);
    builder = if options.on_demand { builder.on_demand() } else { builder };
    Ok(if options.in_process { builder.in_process() } else { builder })
}

/// The library's version, such as `1.1.0`. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpuhost_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Starts a host with the settings of this application, and returns at once. `options` may be NULL.
/// A machine without a driver is no error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_start(
    application: *const c_char,
    options: *const gpuhost_options,
    host: *mut *mut gpuhost_host,
) -> gpuhost_status {
    give(host, || builder(application, options)?.start().map(gpuhost_host))
}

/// Frees it. That stops its plugins, and saves what it has learned. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_host_free(it: *mut gpuhost_host) {
    free(it);
}

/// Checks the machine, and gives a report for a request for help. It waits for the drivers. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_diagnose(
    host: *const gpuhost_host,
    diagnosis: *mut *mut gpuhost_diagnosis,
) -> gpuhost_status {
    show(diagnosis, |arena| {
        let found = get(host, "host")?.0.diagnose();
        let checks = arena.texts(found.checks.iter().map(ToString::to_string));
        Ok(gpuhost_diagnosis {
            checks,
            verdict: arena.text(found.verdict),
            is_healthy: found.healthy,
        })
    })
}

/// What `gpuhost doctor` would say.
#[repr(C)]
pub struct gpuhost_diagnosis {
    /// The text of each check, with any advice.
    pub checks: *const *const c_char,
    /// What they come to.
    pub verdict: *const c_char,
    /// Whether a device is ready.
    pub is_healthy: bool,
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_diagnosis_free(it: *mut gpuhost_diagnosis) {
    free(it.cast::<Shown<gpuhost_diagnosis>>());
}

/// Writes the program and the library that a host would otherwise unpack on Windows into `folder`.
/// Copies beside `gpuhost.dll` are used as they are, so they can be signed. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_write_carried_files(folder: *const c_char) -> gpuhost_status {
    guard(|| Host::builder("gpuhost").write_carried_files(text(folder, "folder")?).map(drop))
}
