//! What all of a user's applications have seen of the drivers: their devices, their recent faults,
//! and the last rescan. It is one record of the cache, which running hosts follow.
//!
//! Here a wrong answer counts as a fault too.

use std::collections::BTreeMap;
use std::time::SystemTime;

use gpuhost_plugin_api::{DeviceId, Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::shared_record::SharedRecord;
use crate::text::{NAME_LIMIT, clean};

const KEPT_FAULTS: usize = 16;
/// The most characters that are kept of a fault's message.
const MESSAGE_LIMIT: usize = 600;
/// Applications built from different releases share the record, so its name holds its format.
const FORMAT: &str = "history 1";

/// A crash, hang or wrong answer of a driver, in any of the user's applications.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// When it happened.
    pub time: SystemTime,
    /// The application that met it.
    pub application: String,
    /// The driver's name.
    pub driver: String,
    /// The device that was at work. `None` if the driver was being verified.
    pub device: Option<DeviceId>,
    /// The kind of error.
    pub kind: ErrorKind,
    /// What happened, with any signal and the driver's last output.
    pub message: String,
    /// Whether the device has worked since, or there has been a rescan.
    pub resolved: bool,
}

impl Fault {
    /// A fault that is happening now.
    pub(crate) fn now(
        application: &str,
        driver: &str,
        device: Option<DeviceId>,
        error: &Error,
    ) -> Self {
        Fault {
            time: SystemTime::now(),
            application: application.into(),
            driver: clean(driver, NAME_LIMIT),
            device,
            kind: error.kind(),
            message: clean(error.message(), MESSAGE_LIMIT),
            resolved: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// A number that identifies the last rescan. Running hosts follow a rescan when it changes.
    pub rescan: Option<u64>,
    /// The name of each device's driver. It is kept here, because a driver that is switched off
    /// cannot be asked for its devices.
    pub drivers: BTreeMap<DeviceId, String>,
    /// The latest first.
    pub faults: Vec<Fault>,
}

impl History {
    /// Adds a fault, and forgets the oldest if there are too many. It replaces an earlier one with
    /// the same driver and message, so that a fault that repeats does not push the others out.
    pub fn add(&mut self, fault: Fault) {
        self.faults.retain(|old| old.driver != fault.driver || old.message != fault.message);
        self.faults.insert(0, fault);
        self.faults.truncate(KEPT_FAULTS);
    }

    /// The device's latest fault, unless it has worked since.
    pub fn unresolved(&self, device: &DeviceId) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.device.as_ref() == Some(device) && !fault.resolved)
    }
}

pub type HistoryFile = SharedRecord<History>;

/// The history in this cache.
pub fn file(cache: Cache) -> HistoryFile {
    SharedRecord::new(cache, FORMAT)
}
