//! The host's side of a context: its worker, its memory, its programs and its transfers.

mod bay;
mod connection;
mod context;
mod in_process;
mod link;
mod programs;
mod remote;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use gpuhost_plugin_api::{DeviceId, DeviceInfo};

pub use self::bay::{Bay, Nesting, Visit};
use crate::cache::{Cache, Key};
use crate::drivers::Subject;
use crate::events::Events;
use crate::preferences::Preferences;
use crate::workers::Workers;

/// The parts of a host that contexts need, and keep when they outlive it.
pub struct Workshop {
    pub workers: Workers,
    pub cache: Cache,
    pub preferences: Preferences,
    pub events: Events,
    /// Whether the application has opted to run drivers in its own process.
    pub in_process: bool,
    /// Counts the times that a device began or ceased to rest.
    pub health_changes: AtomicU64,
}

/// A device, with all that opening it takes.
pub struct Target {
    pub subject: Subject,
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
        Arc::ptr_eq(&self.subject.plugin, &other.subject.plugin)
            && (&self.subject.driver.environment, self.fingerprint)
                == (&other.subject.driver.environment, other.fingerprint)
            && self.raw.is_same_as(&other.raw)
    }
}
