//! Starting and freeing a host, and diagnosing the machine.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::Arc;

use gpuhost::{Host, Result};

use crate::arena::Arena;
use crate::boundary::{borrow, copy_extended_struct, optional_text, require_zeroed, required_text};
use crate::callback::Callback;
use crate::error::{gpuhost_status, return_status};
use crate::results::{free_handle, free_struct, return_handle, return_struct};

/// Loads plugins, knows the devices, and lends them out.
pub struct gpuhost_host {
    pub(crate) inner: Host,
    output: Arc<OutputCallback>,
}

/// Receives each line that a kernel's `printf` or an open device's driver prints, whole and
/// unchanged. It runs on any thread, one call at a time, and must not call gpuhost. It is not
/// called once the host is freed.
pub type gpuhost_output_fn = Option<unsafe extern "C" fn(line: *const c_char, user: *mut c_void)>;

/// The caller's [`gpuhost_output_fn`], until the host is freed.
type OutputCallback = Callback<unsafe extern "C" fn(*const c_char, *mut c_void)>;

impl Drop for gpuhost_host {
    fn drop(&mut self) {
        // Leases can outlive the host and still print, but the caller's callback may be gone.
        self.output.clear();
    }
}

/// How a host starts.
#[repr(C)]
pub struct gpuhost_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// One folder to use for settings, plugins, the cache and leases, in place of the user's
    /// folders.
    pub home: *const c_char,
    /// A folder of your own plugins, or one plugin's file.
    pub plugin_folder: *const c_char,
    /// Look for plugins and drivers only when a call needs them. This suits a short-lived program.
    pub on_demand: bool,
    /// Run drivers in this process, which makes native handles available. No fault is contained
    /// then, and all work must have finished before the process exits.
    pub in_process: bool,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 6],
    /// If this is not NULL, the host keeps the user's choices in memory, and touches none of the
    /// user's settings files. Pass the `own_settings` that you saved from a `gpuhost_state`, or an
    /// empty string.
    pub own_settings: *const c_char,
    /// Receives what kernels and drivers print, or is NULL. The log has only the first 64 KiB of
    /// that output.
    pub output: gpuhost_output_fn,
    /// Passed to `output`.
    pub user: *mut c_void,
}

/// Does the work of `gpuhost_start`: passes each of C's options to a builder, and starts the host.
///
/// `options` may be null, which means that every option has its default.
unsafe fn start(
    application: *const c_char,
    options: *const gpuhost_options,
) -> Result<gpuhost_host> {
    let mut builder = Host::builder(required_text(application, "application")?);

    // In the first release the struct ended before `own_settings`. A program that was compiled then
    // passes that shorter struct, and the fields that it lacks are zero in this copy.
    let first_release_size = offset_of!(gpuhost_options, own_settings);
    let options = copy_extended_struct(options, first_release_size, "options")?;
    // A later release may give the reserved bytes a meaning that this one would silently ignore.
    require_zeroed(&options.reserved, "options")?;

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

    // The handle shares the callback with the closure below, so that freeing the handle can clear
    // it. The closure itself can outlive the handle.
    let output = Arc::new(Callback::none());
    if options.output.is_some() {
        output.set(options.output, options.user);
        let output = output.clone();
        builder = builder.on_device_output(move |line| forward_output(&output, line));
    }

    Ok(gpuhost_host { inner: builder.start()?, output })
}

/// Passes a line that a kernel or a driver has printed to the caller's output callback, unless the
/// host has been freed.
unsafe fn forward_output(output: &OutputCallback, line: &str) {
    // The arena owns the line's C string until the callback has returned.
    let mut arena = Arena::default();
    output.call(|callback, user| callback(arena.text(line), user));
}

/// Returns the library's version, such as `1.1.0`. Any thread.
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
    return_handle(host, || start(application, options))
}

/// Frees a host. This stops its plugins, and saves what it has learned. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_host_free(it: *mut gpuhost_host) {
    free_handle(it);
}

/// Checks the machine, and makes a report that the user can attach to a request for help. It waits
/// for the drivers. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_diagnose(
    host: *const gpuhost_host,
    diagnosis: *mut *mut gpuhost_diagnosis,
) -> gpuhost_status {
    return_struct(diagnosis, |arena| {
        let report = borrow(host, "host")?.inner.diagnose();
        Ok(gpuhost_diagnosis {
            checks: arena.text_list(report.checks.iter().map(ToString::to_string)),
            verdict: arena.text(report.verdict),
            is_healthy: report.healthy,
        })
    })
}

/// What `gpuhost doctor` would say.
#[repr(C)]
pub struct gpuhost_diagnosis {
    /// The text of each check, with any advice.
    pub checks: *const *const c_char,
    /// The conclusion from all of the checks.
    pub verdict: *const c_char,
    /// Whether a device is ready.
    pub is_healthy: bool,
}

/// Frees a diagnosis. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_diagnosis_free(it: *mut gpuhost_diagnosis) {
    free_struct(it);
}

/// Writes the worker program and the plugin that are embedded in this library to `folder`. On
/// Windows a host has to unpack them, unless it finds copies beside `gpuhost.dll`. It uses such
/// copies as they are, so you can sign them and ship them. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_write_carried_files(folder: *const c_char) -> gpuhost_status {
    return_status(|| {
        // No host is started, so the application's name does not matter.
        let builder = Host::builder("gpuhost");
        builder.write_carried_files(required_text(folder, "folder")?)?;
        Ok(())
    })
}
