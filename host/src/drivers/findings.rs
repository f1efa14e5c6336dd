//! What verifying a driver found, and for how long that holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::Settings;
use gpuhost_settings::files::Stamp;
use serde::{Deserialize, Serialize};

use super::Subject;
use crate::account;
use crate::cache::Key;
use crate::workers::PluginFile;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// Why the driver listed no device.
    pub failure: Option<Error>,
    /// A device that was denied, and so not checked, has a failure of that kind.
    pub devices: Vec<Verdict>,
    /// Of the libraries that the driver had loaded when it listed its devices. Compiled kernels
    /// are keyed by it, since an update need not change the driver's version.
    pub fingerprint: Key,
    /// The files that the findings depend on, as they were.
    pub(super) inputs: BTreeMap<PathBuf, Option<Stamp>>,
}

impl Findings {
    pub fn failed(failure: Error) -> Self {
        Findings { failure: Some(failure), ..Self::default() }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.devices.iter().filter_map(|device| device.failure.as_ref()).chain(&self.failure)
    }

    /// Whether a failure says more about the moment than about the driver.
    pub fn is_fleeting(&self) -> bool {
        use ErrorKind::*;
        self.failures().any(|failure| matches!(failure.kind(), Busy | OutOfMemory | Io | Cancelled))
    }

    /// Whether no input has changed, and every device that is allowed now was checked.
    pub fn hold(&self, subject: &Subject, settings: &Settings) -> bool {
        let unchecked = |it: &&Verdict| {
            it.failure.as_ref().is_some_and(|failure| failure.kind() == ErrorKind::Denied)
        };
        self.devices
            .iter()
            .filter(unchecked)
            .all(|it| subject.denial(settings, Some(&it.device)).is_some())
            && self.inputs.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }

    pub(super) fn depend_on(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.inputs.entry(path).or_insert_with_key(|path| Stamp::of(path));
        }
    }
}

/// What findings depend on besides files: the plugin, the driver's variables, the user's groups
/// and the boot.
pub(super) fn key(plugin: &PluginFile, driver: &Driver) -> Key {
    let variables = super::environment::key(driver, true);
    Key::of(&(plugin.key(), driver, variables, account::groups(), account::boot_id()))
}

/// The libraries that a process has mapped. Kernels that a driver has compiled and loaded come and
/// go with its own cache, and are not named like libraries.
pub(super) fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let library = |line: &str| {
        let path = &line[line.find('/')?..];
        let name = path.rsplit('/').next()?;
        (name.starts_with("lib") && name.contains(".so") && !name.ends_with("(deleted)"))
            .then(|| path.into())
    };
    String::from_utf8_lossy(&maps).lines().filter_map(library).collect()
}
