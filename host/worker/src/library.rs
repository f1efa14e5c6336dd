//! Opening a plugin's library, in a worker or in the host.
//!
//! Every plugin exports a *root symbol*, from which its ABI is checked and its instance is made.

#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use gpuhost_plugin_api::wire::{Entry, LogSink, ROOT_SYMBOL, instantiate};
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::process::open_library;

/// Opens a library, checks its ABI and makes an instance of its plugin.
///
/// This runs the library's code, which may crash. So the host calls it only for a file that a
/// worker has opened without harm.
///
/// The library is never unloaded, since its threads and function pointers may outlive the plugin.
pub fn load(path: &Path, log: &Arc<dyn LogSink>) -> Result<Arc<dyn Entry>> {
    // SAFETY: a plugin is trusted code.
    let library = unsafe { open_library(path) }.map_err(|error| not_loadable(path, &error))?;
    let library = std::mem::ManuallyDrop::new(library);

    // SAFETY: only the symbol's address is taken.
    let header = unsafe { library.get::<*const ()>(ROOT_SYMBOL) }
        .map_err(|_| refused("it is a library, but not a gpuhost plugin".into()))?;

    // SAFETY: that is the root symbol's address, and the library stays loaded.
    unsafe { instantiate(*header, log) }
}

/// The error for a file that the system's loader rejects. It gives the loader's own reason, without
/// the path that the loader puts in front.
fn not_loadable(path: &Path, error: &dyn std::error::Error) -> Error {
    let reason = error.source().unwrap_or(error).to_string();
    let reason = reason.trim_start_matches(&format!("{}: ", path.display()));
    refused(format!("it is not a library that this machine can load: {reason}"))
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Plugin, message).with_advice("Install it again, or remove the file.")
}
