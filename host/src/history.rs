//! What all of a user's applications have seen of the drivers: their devices, their recent faults,
//! and the last rescan. It is one record of the cache, which running hosts follow.

use std::collections::BTreeMap;
use std::time::SystemTime;

use gpuhost_plugin_api::{DeviceId, Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::shared_record::SharedRecord;
use crate::text::clean;

const KEPT_FAULTS: usize = 16;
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
    /// Its sort.
    pub kind: ErrorKind,
    /// What happened, with any signal and the driver's last output.
    pub message: String,
    /// Whether the device has worked since, or there has been a rescan.
    pub resolved: bool,
}

impl Fault {
    pub(crate) fn now(
        application: &str,
        driver: &str,
        device: Option<DeviceId>,
        of: &Error,
    ) -> Self {
        Fault {
            time: SystemTime::now(),
            application: application.into(),
            driver: clean(driver, 64),
            device,
            kind: of.kind(),
            message: clean(of.message(), 600),
            resolved: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Differs after each rescan.
    pub rescan: Option<u64>,
    /// The name of each device's driver, which a driver that is switched off cannot be asked for.
    pub drivers: BTreeMap<DeviceId, String>,
    /// The latest first.
    pub faults: Vec<Fault>,
}

impl History {
    /// Adds a fault, in the place of an earlier one that is like it.
    pub fn add(&mut self, fault: Fault) {
        self.faults.retain(|it| (&it.driver, &it.message) != (&fault.driver, &fault.message));
        self.faults.insert(0, fault);
        self.faults.truncate(KEPT_FAULTS);
    }

    /// The device's latest fault, unless it has worked since.
    pub fn unresolved(&self, device: &DeviceId) -> Option<&Fault> {
        self.faults.iter().find(|it| it.device.as_ref() == Some(device) && !it.resolved)
    }
}

pub type HistoryFile = SharedRecord<History>;

pub fn file(cache: Cache) -> HistoryFile {
    SharedRecord::new(cache, FORMAT)
}
