//! Tests a plugin as its users will run it: built as a library, and loaded by a real host.
//!
//! Give the plugin's package `crate-type = ["cdylib", "rlib"]`. Without the `rlib`, `cargo test`
//! does not build the library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ops::Deref;
use std::path::PathBuf;

pub use gpuhost::{self, JobRun, Request};
use gpuhost::{Error, Host, PluginState, Result};
use tempfile::TempDir;

/// A [`Host`] that runs the plugin under test on the machine's own drivers.
///
/// Its settings, cache and leases are in a temporary folder, so the user's are untouched.
#[derive(Debug)]
pub struct TestHost {
    host: Host,
    /// Field order matters: the host must be dropped before its folder is deleted.
    _home: TempDir,
}

impl TestHost {
    /// Loads the library of the package with this name, which cargo has built beside the test.
    ///
    /// If the plugin does not start, the error is the one that a user would see.
    pub fn start(package: &str) -> Result<Self> {
        Self::with_settings(package, "")
    }

    /// As [`TestHost::start`], with `settings` as the text of `settings.toml`.
    pub fn with_settings(package: &str, settings: &str) -> Result<Self> {
        // Cargo names a library after its package, with underscores for hyphens.
        let file_name = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", package.replace('-', "_"));
        let library = beside_the_running_test(&file_name)?;
        let home = temporary_home(settings)
            .map_err(|cause| Error::io("make a temporary folder", cause))?;

        // `plugin_folder` also takes the file of a single plugin.
        let builder = Host::builder("gpuhost").home(home.path()).plugin_folder(&library);
        let host = builder.on_demand().start()?;

        // Starting a host succeeds even if a plugin is missing or fails, so look at its state.
        let plugin =
            host.plugins().into_iter().find(|plugin| plugin.path.as_ref() == Some(&library));
        let Some(plugin) = plugin else {
            let message = format!("cargo has not built {}", library.display());
            let advice = r#"Check the name, and set crate-type = ["cdylib", "rlib"] under [lib]."#;
            return Err(Error::invalid(message).with_advice(advice));
        };
        if let PluginState::Failed(reason) = plugin.state {
            return Err(reason.about(file_name));
        }
        Ok(TestHost { host, _home: home })
    }
}

impl Deref for TestHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// The path of a file in the test executable's folder, where cargo also puts the plugin's library.
fn beside_the_running_test(file_name: &str) -> Result<PathBuf> {
    let test =
        std::env::current_exe().map_err(|cause| Error::io("find the running test", cause))?;
    Ok(test.with_file_name(file_name))
}

/// Makes a temporary folder whose `settings.toml` holds `settings`.
fn temporary_home(settings: &str) -> std::io::Result<TempDir> {
    let home = TempDir::new()?;
    std::fs::write(home.path().join("settings.toml"), settings)?;
    Ok(home)
}
