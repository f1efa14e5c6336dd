//! How `verify` reports as it goes, so that a crash still leaves the host knowing where it was.
//!
//! A *stage* is a text that says what `verify` does next. The interface is frozen, so the reports
//! that later releases have added travel as stages too, with texts that the host recognises.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DeviceInfo, Error, Flaw, Result};

/// One device, and whether it can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Verdict {
    /// The device.
    pub device: DeviceInfo,
    /// Why it may not be lent. The kind [`Denied`](crate::ErrorKind::Denied) lists it as denied,
    /// any other as failed.
    pub failure: Option<Error>,
}

crate::__record!("record"; Verdict);

crate::interface! {
    name = "gpuhost.examiner", revision = 1;
    /// The worker's side of a [`Verification`]. On the thread of `verify`, while that runs.
    pub trait Examiner {
        /// See [`Verification::stage`].
        fn stage(&self, doing: &str) -> Result<()>;
        /// Takes the driver's devices, and returns the indices of those to check, in order.
        fn listed(&self, devices: Vec<DeviceInfo>) -> Result<Vec<usize>>;
        /// Takes the result of the next check.
        fn checked(&self, failure: Option<Error>) -> Result<()>;
    }
}

/// The stage that stands for [`Verification::exclusive`].
///
/// The interface is frozen, so later reports travel as stages. An older host takes them for
/// ordinary stages, and is not disturbed.
pub const EXCLUSIVE_STAGE: &str = "checking a device that admits one context";

/// The start of the stage that stands for [`Verification::found`]. The [`Findings`] follow it, as
/// JSON.
const FINDINGS_STAGE: &str = "ending a check that has found ";

/// What the check of a device has found, besides that it works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Findings {
    /// What it computes wrongly. The host takes away the features that these name.
    pub flaws: Vec<Flaw>,
    /// What to send as [`Command::KnownAnswer`](super::Command::KnownAnswer) whenever a context
    /// opens, such as a compiled program. With `None` that command is not sent.
    pub known_answer: Option<Vec<u8>>,
    /// Whether the device still passes, with these findings, if the driver crashes before the next
    /// findings are reported. That lets a check try something that the device can do without.
    pub survives_a_crash: bool,
}

impl Findings {
    /// The findings that `stage` carries, or `None` if it is an ordinary stage.
    #[doc(hidden)]
    pub fn in_stage(stage: &str) -> Option<Self> {
        let json = stage.strip_prefix(FINDINGS_STAGE)?;
        serde_json::from_str(json).ok()
    }
}

/// Where [`Plugin::verify`](crate::Plugin::verify) reports.
pub struct Verification(Arc<dyn Examiner>);

crate::__crosses_as!(
    [] Verification, "Verification",
    |verification| verification.0,
    |examiner| Ok(Verification(examiner))
);

opaque_debug!(Verification);

impl Verification {
    #[doc(hidden)]
    pub fn new(examiner: Arc<dyn Examiner>) -> Self {
        Verification(examiner)
    }

    /// Says what comes next, in words that can follow "while", such as "listing its devices".
    pub fn stage(&self, doing: &str) {
        let _ = self.0.stage(doing);
    }

    /// Says that the device being checked is [exclusive](DeviceInfo::exclusive).
    pub fn exclusive(&self) {
        self.stage(EXCLUSIVE_STAGE);
    }

    /// Says what the check of the current device has found, such as flaws, besides that it works.
    pub fn found(&self, findings: &Findings) {
        let findings = serde_json::to_string(findings).unwrap_or_default();
        self.stage(&format!("{FINDINGS_STAGE}{findings}"));
    }

    /// Reports the driver's devices to the host, then calls `check` with the index of each that the
    /// host wants checked. The host leaves out those that the user has denied, and those whose
    /// check crashed or hung an earlier worker.
    ///
    /// A check should compute a known answer. A [`Busy`](crate::ErrorKind::Busy) or
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) error may be temporary, so the host does
    /// not remember it.
    pub fn devices(
        &self,
        devices: &[DeviceInfo],
        mut check: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let wanted = self.0.listed(devices.to_vec())?;
        for index in wanted {
            let failure = check(index).err();
            self.0.checked(failure)?;
        }
        Ok(())
    }
}
