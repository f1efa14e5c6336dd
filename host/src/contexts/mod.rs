//! The host's side of a context: its worker, its leases, its programs and its transfers.
//!
//! From the outside in:
//!
//! - `DeviceContexts` has all the contexts of one device, and its `Health`. It gives out leases.
//! - A `ContextHandle` takes the application's calls on a `DeviceContext`.
//! - The context's `Connection` opens a `Link` to the device at first use. That is a `Remote`,
//!   which talks to a worker, or else an `InProcess`.
//! - The `Watchdog` ends waits that take too long. It also holds the `Accounts` of the leases, and
//!   the `Ledger` of which commands have failed.

mod accounts;
mod background;
mod connection;
mod context;
mod device_contexts;
mod formats;
mod handle;
mod health;
mod in_order_queue;
mod in_process;
mod ledger;
mod link;
mod programs;
mod remote;
mod suspects;
mod tasks;
mod transfer;
mod watchdog;

use std::sync::Arc;

use gpuhost_plugin_api::{DeviceId, DeviceInfo};

pub use self::accounts::{MemoryBooking, Terms};
pub use self::connection::Opening;
pub use self::device_contexts::{Activity, ContextLease, DeviceContexts, Holder, Wanted};
pub use self::health::Change;
use crate::cache::Key;
use crate::drivers::{DriverVerdict, NamedDriver};

/// A device, with everything that is needed to open it.
pub struct Target {
    /// The driver that lists the device.
    pub named: NamedDriver,
    /// What verifying that driver found.
    pub verdict: Arc<DriverVerdict>,
    /// The device as its driver describes it.
    pub raw: DeviceInfo,
    /// The device's id, and its description as the application and the user see it.
    pub shown: Arc<(DeviceId, DeviceInfo)>,
}

impl Target {
    pub fn id(&self) -> &DeviceId {
        &self.shown.0
    }

    /// The device's description as the application and the user see it.
    pub fn info(&self) -> &DeviceInfo {
        &self.shown.1
    }

    pub fn name(&self) -> String {
        self.info().label()
    }

    /// A key that changes when the device's driver does, as after an update.
    pub fn driver_key(&self) -> Key {
        Key::of(&(self.verdict.fingerprint, &self.raw.driver_version))
    }

    /// Whether a worker that was started for this target can serve the newer target `other` as
    /// well. If so, the device keeps its contexts when the drivers are scanned again.
    pub fn can_serve(&self, other: &Target) -> bool {
        // A context runs its target's known answer when it opens the device. So a target without
        // one must give way to a target that has one.
        let lacks_others_known_answer = || !self.has_known_answer() && other.has_known_answer();

        Arc::ptr_eq(&self.named.plugin, &other.named.plugin)
            && self.id() == other.id()
            && self.named.driver.environment == other.named.driver.environment
            && self.driver_key() == other.driver_key()
            && self.raw.is_same_as(&other.raw)
            && self.raw.flaws == other.raw.flaws
            && !lacks_others_known_answer()
    }

    /// Whether the verdict has a known answer for the device. It has none if, for example, the
    /// device's check failed.
    fn has_known_answer(&self) -> bool {
        self.verdict.known_answer(&self.raw).is_some()
    }
}
