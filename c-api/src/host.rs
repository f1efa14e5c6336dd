//! Starting a host.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::{Arc, Mutex, PoisonError};

use gpuhost::{Host, Result};

use crate::boundary::{
    Arena, Shown, User, free, get, give, grown, optional_text, show, text, unused,
};
use crate::error::{gpuhost_status, guard};

/// Loads plugins, knows the devices, and lends them out.
pub struct gpuhost_host(pub(crate) Host, OutputCallback);

/// Takes a line that a kernel's `printf` or an open device's driver prints, whole and as it is. It runs on
/// any thread, one call at a time, and must not call gpuhost. It is not called once the host is freed.
pub type gpuhost_output_fn = Option<unsafe extern "C" fn(line: *const c_char, user: *mut c_void)>;

type OutputCallback = Arc<Mutex<gpuhost_output_fn>>;

impl Drop for gpuhost_host {
    fn drop(&mut self) {
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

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
    /// Keeps the user's choices in memory, and touches no settings file of theirs. It is the
    /// `own_settings` of a `gpuhost_state` that you have saved, or empty.
    pub own_settings: *const c_char,
    /// What hears of kernels' and drivers' output. The log has only the first 64 KiB of that.
    pub output: gpuhost_output_fn,
    /// What that is given.
    pub user: *mut c_void,
}

unsafe fn start(
    application: *const c_char,
    options: *const gpuhost_options,
) -> Result<gpuhost_host> {
    let mut builder = Host::builder(text(application, "application")?);
    let options = grown(options, offset_of!(gpuhost_options, own_settings), "options")?;
    unused(&options.reserved, "options")?;
    if let Some(home) = optional_text(options.home, "home")? {
        builder = builder.home(home);
    }
    if let Some(folder) = optional_text(options.plugin_folder, "plugin_folder")? {
        builder = builder.plugin_folder(folder);
    }
    if let Some(saved) = optional_text(options.own_settings, "own_settings")? {
        builder = builder.own_settings(saved);
    }
    if options.on_demand {
        builder = builder.on_demand();
    }
    if options.in_process {
        builder = builder.in_process();
    }
    let output = OutputCallback::new(options.output.into());
    if options.output.is_some() {
        let (output, user) = (output.clone(), User::new(options.user));
        builder = builder.on_device_output(move |line| {
            let output = output.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(output) = *output {
                output(Arena::default().text(line), user.pointer());
            }
        });
    }
    Ok(gpuhost_host(builder.start()?, output))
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
    give(host, || start(application, options))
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
