//! What a lease holds, and gives back when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::wire::{Booking, LeaseApi, Resource};
use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::fork::ProcessLocal;

use crate::contexts::{ContextLease, MemoryBooking};
use crate::events::Event;
use crate::pool::PoolRequest;
use crate::registry::Device;
use crate::runtime::Runtime;

/// One lease. Field order matters: queued work must finish before the grant is released.
pub struct ActiveLease {
    pub context: ContextLease,
    pub grant: Arc<DeviceGrant>,
    pub hang_timeout: Duration,
}

/// A lease as the application or a plugin holds it.
pub struct LeaseHandle(pub ProcessLocal<Arc<ActiveLease>>);

impl LeaseApi for LeaseHandle {
    fn detour(&self) -> Result<Option<Error>> {
        Ok(self.0.get().and_then(|lease| lease.grant.detour.clone()))
    }
}

/// One device's part of what the pool granted to a request. Nested leases share it.
pub struct DeviceGrant {
    pub runtime: Arc<Runtime>,
    /// `None` only while it is dropped.
    pub request: Option<Arc<PoolRequest>>,
    pub device: Device,
    pub booking: Booking,
    /// The limit on its memory: its own booking, or that of an inherited lease.
    pub memory: Option<MemoryBooking>,
    pub detour: Option<Error>,
}

impl DeviceGrant {
    pub fn covers(&self, wanted: Booking) -> bool {
        match (self.booking, wanted) {
            (_, Booking::Shared) | (Booking::Whole, _) => true,
            (Booking::Memory(held), Booking::Memory(wanted)) => held >= wanted,
            _ => false,
        }
    }
}

impl Drop for DeviceGrant {
    fn drop(&mut self) {
        // The last of a request's grants gives up all of it, by dropping it.
        if let Some(Err(shared)) = self.request.take().map(Arc::try_unwrap) {
            shared.give_back(self.device.id.as_str());
        }
        self.runtime.events.emit(Event::LeaseReleased { device: self.device.id.clone() });
    }
}

/// Permits of registered resources, as the application or a plugin holds them.
pub struct PermitHandle(pub ProcessLocal<Arc<PoolRequest>>);

impl Resource for PermitHandle {
    fn id(&self) -> Result<ResourceId> {
        let request = self.0.get().ok_or_else(|| Error::inherited("permit"))?;
        Ok(ResourceId(request.ticket()))
    }
}
