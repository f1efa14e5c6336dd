//! Tests a plugin as its users will run it: built as a library, and loaded by a real host.
//!
//! Give the plugin's package `crate-type = ["cdylib", "rlib"]`. Without the `rlib`, `cargo test`
//! does not build the library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ops::Deref;

pub use gpuhost::{self, JobRun, Request};
use gpuhost::{Error, Host, PluginState, Result};
use tempfile::TempDir;

/// A [`Host`] that runs the plugin under test on the machine's own drivers.
///
/// Its settings, cache and leases are in a temporary folder, so the user's are untouched.
#[derive(Debug)]
pub struct TestHost {
    host: Host,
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
        let name = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", package.replace('-', "_"));
        let library = std::env::current_exe()
            .map(|test| test.with_file_name(&name))
            .map_err(|cause| Error::io("find the running test", cause))?;
        let home = TempDir::new()
            .and_then(|home| {
                std::fs::write(home.path().join("settings.toml"), settings).map(|()| home)
            })
            .map_err(|cause| Error::io("make a temporary folder", cause))?;
        let host = Host::builder("gpuhost").home(home.path()).plugin_folder(&library);
        let host = host.on_demand().start()?;
        let plugin = host.plugins().into_iter().find(|it| it.path.as_ref() == Some(&library));
        match plugin.map(|plugin| plugin.state) {
            Some(PluginState::Failed(reason)) => Err(reason.about(name)),
            Some(_) => Ok(TestHost { host, _home: home }),
            None => Err(Error::invalid(format!("cargo has not built {}", library.display()))
                .with_advice(
                    r#"Check the name, and set crate-type = ["cdylib", "rlib"] under [lib]."#,
                )),
        }
    }
}

impl Deref for TestHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
