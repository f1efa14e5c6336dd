//! What a lease holds, and gives back when it is dropped.
//!
//! A lease that a caller takes while it holds another is *nested*, and shares the outer lease's
//! grant. A *booking* is what a grant keeps from other processes: nothing, some of the card's
//! memory, or the whole card.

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
    /// Why the lease is not on the user's chosen device, or on the best one. `None` if it is, and
    /// also in the child of a fork.
    fn detour(&self) -> Result<Option<Error>> {
        Ok(self.0.get().and_then(|lease| lease.grant.detour.clone()))
    }
}

/// One device's part of what the pool granted to a request. Nested leases share it.
pub struct DeviceGrant {
    pub runtime: Arc<Runtime>,
    /// The pool's grant, which the request's other devices share. `None` only during the drop.
    pub request: Option<Arc<PoolRequest>>,
    pub device: Device,
    pub booking: Booking,
    /// The limit on its leases' memory: the request's booking, or that of an inherited lease.
    pub memory: Option<MemoryBooking>,
    /// Why the user's chosen device, or a better one with a flaw, was passed over.
    pub detour: Option<Error>,
}

impl DeviceGrant {
    /// Whether this grant has booked at least as much of the card as is `wanted`.
    pub fn covers(&self, wanted: Booking) -> bool {
        match (self.booking, wanted) {
            (_, Booking::Shared) | (Booking::Whole, _) => true,
            (Booking::Memory(held), Booking::Memory(wanted)) => held >= wanted,
            _ => false,
        }
    }
}

impl Drop for DeviceGrant {
    /// Gives the device back to the pool, and tells subscribers that it is released.
    fn drop(&mut self) {
        // A request for several cards has one entry in the pool, which their grants share. While
        // others remain, only this device is removed from it. The last grant succeeds in unwrapping
        // the request, and dropping that removes the whole entry.
        if let Some(request) = self.request.take()
            && let Err(still_shared) = Arc::try_unwrap(request)
        {
            still_shared.give_back(self.device.id.as_str());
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
