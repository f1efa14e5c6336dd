//! What verifying a driver found, and for how long that holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::Settings;
use gpuhost_system::files::Stamp;
use serde::{Deserialize, Serialize};

use super::NamedDriver;
use crate::cache::Key;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverVerdict {
    /// Why the driver listed no device.
    pub failure: Option<Error>,
    /// A device that was denied, and so not checked, has a failure of that kind.
    pub devices: Vec<Verdict>,
    /// Of the libraries that the driver had loaded when it listed its devices. Compiled kernels
    /// are keyed by it, since an update need not change the driver's version.
    pub fingerprint: Key,
    /// The files that it depends on, as they were.
    pub(super) inputs: BTreeMap<PathBuf, Option<Stamp>>,
}

impl DriverVerdict {
    pub fn failed(failure: Error) -> Self {
        DriverVerdict { failure: Some(failure), ..Self::default() }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.devices.iter().filter_map(|device| device.failure.as_ref()).chain(&self.failure)
    }

    /// Whether a failure says more about the moment than about the driver.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::*;
        self.failures().any(|failure| matches!(failure.kind(), Busy | OutOfMemory | Io | Cancelled))
    }

    /// Whether no input has changed, and every device that is allowed now was checked.
    pub fn holds(&self, driver: &NamedDriver, settings: &Settings) -> bool {
        let unchecked = |it: &&Verdict| {
            it.failure.as_ref().is_some_and(|failure| failure.kind() == ErrorKind::Denied)
        };
        self.devices
            .iter()
            .filter(unchecked)
            .all(|it| driver.denial(settings, Some(&it.device)).is_some())
            && self.inputs.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }

    pub(super) fn depend_on(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.inputs.entry(path).or_insert_with_key(|path| Stamp::of(path));
        }
    }
}
