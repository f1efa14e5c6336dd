//! The host's side of a context: its worker, its leases, its programs and its transfers.

mod accounts;
mod background;
mod connection;
mod context;
mod device_contexts;
mod handle;
mod health;
mod in_order_queue;
mod in_process;
mod ledger;
mod link;
mod programs;
mod remote;
mod tasks;
mod transfer;
mod watchdog;

use std::sync::Arc;

use gpuhost_plugin_api::{DeviceId, DeviceInfo};

pub use self::accounts::{MemoryBooking, Terms};
pub use self::connection::Opening;
pub use self::device_contexts::{Activity, ContextLease, DeviceContexts, Holder, Wanted};
use crate::cache::Key;
use crate::drivers::NamedDriver;

/// A device, with all that opening it takes.
pub struct Target {
    pub named: NamedDriver,
    /// Of its driver's libraries.
    pub fingerprint: Key,
    /// As its driver describes it.
    pub raw: DeviceInfo,
    /// As people see it.
    pub shown: Arc<(DeviceId, DeviceInfo)>,
}

impl Target {
    pub fn id(&self) -> &DeviceId {
        &self.shown.0
    }

    pub fn name(&self) -> String {
        self.shown.1.label()
    }

    /// Whether a worker that was started for one serves the other as well.
    pub fn is_same_as(&self, other: &Target) -> bool {
        Arc::ptr_eq(&self.named.plugin, &other.named.plugin)
            && (self.id(), &self.named.driver.environment, self.fingerprint)
                == (other.id(), &other.named.driver.environment, other.fingerprint)
            && self.raw.is_same_as(&other.raw)
    }
}
