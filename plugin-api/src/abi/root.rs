//! The root module: the one symbol that a plugin's library exports.

use std::sync::Arc;

use abi_stable::library::{AbiHeaderRef, LibHeader, LibraryError, RootModule};
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

use super::{Object, Raw};
use crate::entry::Entry;
use crate::logging::LogSink;
use crate::{Error, ErrorKind, Result};

/// What [`export_plugin!`](crate::export_plugin) exports.
pub type RootHeader = LibHeader;

/// The name under which it is exported.
pub const ROOT_SYMBOL: &str = abi_stable::library::ROOT_MODULE_LOADER_NAME;

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    /// Makes a new instance of the plugin, an [`Entry`], given a [`LogSink`]. Any thread may call
    /// it, any number of times: each host and each worker has an instance of its own.
    #[sabi(last_prefix_field)]
    pub create: extern "C" fn(log: Object) -> Raw<'static>,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "gpuhost_plugin";
    const NAME: &'static str = "gpuhost_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// Checks a library's ABI and makes an instance of its plugin.
///
/// `RootModule::load_from_file` cannot do this job. It remembers the first library that it loads,
/// and would return that one for every later plugin.
///
/// # Safety
///
/// `header` is the address of [`ROOT_SYMBOL`] in a library that is never unloaded.
pub unsafe fn instantiate(header: *const (), log: &Arc<dyn LogSink>) -> Result<Arc<dyn Entry>> {
    // SAFETY: `AbiHeaderRef` is a transparent pointer to that symbol, and `upgrade` checks it.
    let header = unsafe { std::mem::transmute::<*const (), AbiHeaderRef>(header) };
    // These two steps check `abi_stable`'s own version, and then the root's version and layout.
    let root = header.upgrade().and_then(|header| header.init_root_module());
    let root: RootRef = root.map_err(refusal)?;

    let create_plugin = root.create();
    create_plugin(Object::new(log)).into_result()
}

/// Explains to the user why `abi_stable` has rejected a library.
fn refusal(error: LibraryError) -> Error {
    let message = match error {
        LibraryError::IncompatibleVersionNumber { expected_version, actual_version, .. } => {
            format!(
                "it was built for plugin ABI {actual_version}, and this host has {expected_version}"
            )
        }
        // The whole report runs to thousands of lines, so only its first error is shown.
        LibraryError::AbiInstability(report) => {
            let report = report.to_string();
            let cause = report.lines().find_map(|line| line.trim().strip_prefix("Error:"));
            format!("its ABI layout differs from this host's: {}", cause.unwrap_or("").trim())
        }
        other => format!("its ABI is not this host's: {}", other.to_string().trim()),
    };
    Error::new(ErrorKind::Plugin, message)
        .with_advice("Get a build of the plugin for gpuhost-plugin-api 1, or remove the file.")
}
