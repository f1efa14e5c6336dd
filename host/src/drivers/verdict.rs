//! What verifying a driver found, and for how long that holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::{Command, Findings, Verdict};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind};
use gpuhost_settings::Settings;
use serde::{Deserialize, Serialize};

use super::NamedDriver;
use super::files::FileState;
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
    /// Those libraries, as they were.
    pub(super) libraries: Vec<(PathBuf, FileState)>,
    /// What each device that has one is sent when a context opens, by its place in `devices`.
    pub(super) known_answers: BTreeMap<usize, Vec<u8>>,
    /// The files that it depends on, as they were.
    pub(super) inputs: BTreeMap<PathBuf, FileState>,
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
            && self.has_same_inputs()
    }

    pub fn has_same_inputs(&self) -> bool {
        self.inputs.iter().all(|(path, state)| FileState::of(path) == *state)
    }

    /// Whether the driver's libraries are still the ones that were verified.
    pub fn has_same_libraries(&self) -> bool {
        self.libraries.iter().all(|(path, state)| FileState::of(path) == *state)
    }

    /// The first command of each context on a device, if its back end has one.
    pub fn known_answer(&self, device: &DeviceInfo) -> Option<Command> {
        let index = self.devices.iter().position(|listed| listed.device.is_same_as(device))?;
        self.known_answers.get(&index).cloned().map(Command::KnownAnswer)
    }

    /// Notes what the check of a device has found, and takes its flawed features away.
    pub(super) fn take_findings(&mut self, index: usize, findings: Findings) {
        let device = &mut self.devices[index].device;
        for feature in findings.flaws.iter().filter_map(|flaw| flaw.feature.as_ref()) {
            device.fp64 &= feature != "fp64";
            // An extension that gives a feature ends with the feature's name.
            device.extensions.retain(|extension| !extension.ends_with(feature));
        }
        device.flaws = findings.flaws;
        self.known_answers.extend(findings.known_answer.map(|program| (index, program)));
    }

    /// Takes what another verdict, of the same listing, says of some of the devices.
    pub(super) fn adopt(&mut self, mut other: DriverVerdict, devices: &[usize]) {
        for &index in devices {
            self.devices[index] = other.devices[index].clone();
            self.known_answers.extend(other.known_answers.remove_entry(&index));
        }
        for (path, state) in other.inputs {
            self.inputs.entry(path).or_insert(state);
        }
    }

    pub(super) fn depend_on(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.inputs.entry(path).or_insert_with_key(|path| FileState::of(path));
        }
    }
}
