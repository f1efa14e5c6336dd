//! What verifying a driver found, and for how long that holds.
//!
//! A verdict's *inputs* are the files that it depends on: the driver's libraries, and the files
//! that its back end watches.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::{Command, Findings, Verdict};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind};
use gpuhost_settings::Settings;
use serde::{Deserialize, Serialize};

use super::NamedDriver;
use super::files::FileState;
use crate::cache::Key;

/// What verifying one driver found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverVerdict {
    /// Why the driver listed no device.
    pub failure: Option<Error>,
    /// Each device that it listed. A device that the settings denied was not checked, and has a
    /// failure of the kind `Denied`.
    pub devices: Vec<Verdict>,
    /// A hash of the libraries that the driver had loaded when it listed its devices. Compiled
    /// kernels are keyed by it, since an update need not change the driver's version.
    pub fingerprint: Key,
    /// The libraries behind `fingerprint`, each with its state at that time.
    pub(super) libraries: Vec<(PathBuf, FileState)>,
    /// The known-answer test that each new context on a device runs, by the device's index in
    /// `devices`. Not every device has one.
    pub(super) known_answers: BTreeMap<usize, Vec<u8>>,
    /// The files that this verdict depends on, each with its state at the time.
    pub(super) inputs: BTreeMap<PathBuf, FileState>,
}

impl DriverVerdict {
    /// The verdict on a driver that listed no device.
    pub fn failed(failure: Error) -> Self {
        DriverVerdict { failure: Some(failure), ..Self::default() }
    }

    /// The failures of the devices, and then that of the driver.
    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.devices.iter().filter_map(|device| device.failure.as_ref()).chain(&self.failure)
    }

    /// Whether any failure says more about the moment than about the driver, as when a card is busy
    /// or memory is short.
    pub fn is_transient(&self) -> bool {
        self.failures().any(|failure| {
            matches!(
                failure.kind(),
                ErrorKind::Busy | ErrorKind::OutOfMemory | ErrorKind::Io | ErrorKind::Cancelled
            )
        })
    }

    /// Whether this verdict can still be used. It cannot if one of its files has changed. Nor can
    /// it if the settings now allow a device that they denied then, because that device was never
    /// checked.
    pub fn holds(&self, driver: &NamedDriver, settings: &Settings) -> bool {
        for listed in &self.devices {
            let was_denied = listed.failure.as_ref().map(Error::kind) == Some(ErrorKind::Denied);
            if was_denied && driver.denial(settings, Some(&listed.device)).is_none() {
                return false;
            }
        }
        self.has_same_inputs()
    }

    /// Whether every file that this verdict depends on is unchanged.
    pub fn has_same_inputs(&self) -> bool {
        self.inputs.iter().all(|(path, state)| FileState::of(path) == *state)
    }

    /// Whether the driver's libraries are still the ones that were verified.
    pub fn has_same_libraries(&self) -> bool {
        self.libraries.iter().all(|(path, state)| FileState::of(path) == *state)
    }

    /// The command with which each new context on `device` runs its known answer, if the back end
    /// has given one.
    pub fn known_answer(&self, device: &DeviceInfo) -> Option<Command> {
        let index = self.devices.iter().position(|listed| listed.device.is_same_as(device))?;
        self.known_answers.get(&index).cloned().map(Command::KnownAnswer)
    }

    /// Notes what the check of the device at `index` has found: its flaws, and its known answer. A
    /// feature that has a flaw is removed from the device's description, so that no request relies
    /// on it.
    pub(super) fn take_findings(&mut self, index: usize, findings: Findings) {
        let device = &mut self.devices[index].device;
        for feature in findings.flaws.iter().filter_map(|flaw| flaw.feature.as_ref()) {
            if feature == "fp64" {
                device.fp64 = false;
            }
            // An extension that gives a feature ends with the feature's name, as `cl_khr_fp64`
            // does.
            device.extensions.retain(|extension| !extension.ends_with(feature));
        }
        device.flaws = findings.flaws;
        if let Some(known_answer) = findings.known_answer {
            self.known_answers.insert(index, known_answer);
        }
    }

    /// Copies the results for the devices at `indices` from `other`, a copy of this verdict in
    /// which another worker has checked them. The files that `other` depends on are added too.
    pub(super) fn adopt(&mut self, mut other: DriverVerdict, indices: &[usize]) {
        debug_assert_eq!(self.devices.len(), other.devices.len());
        for &index in indices {
            self.devices[index] = other.devices[index].clone();
            if let Some(known_answer) = other.known_answers.remove(&index) {
                self.known_answers.insert(index, known_answer);
            }
        }
        for (path, state) in other.inputs {
            self.inputs.entry(path).or_insert(state);
        }
    }

    /// Adds files to the inputs. A file that is there already keeps its earlier state, so that a
    /// change during the verification makes the verdict invalid.
    pub(super) fn depend_on(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.inputs.entry(path).or_insert_with_key(|path| FileState::of(path));
        }
    }
}
