//! What a lease holds, and gives back when it is dropped.

use std::sync::Arc;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::wire::{Booking, LeaseApi, Needs, Resource};
use gpuhost_plugin_api::{DeviceId, Error, Lease, Result};

use crate::contexts::{Nesting, Visit, Workshop};
use crate::events::Event;
use crate::pool::Place;
use crate::registry::Device;

/// One lease. The visit is dropped first, so the queued work ends before the permit goes back.
pub struct Turn {
    pub visit: Visit,
    pub _permit: Permit,
    pub device: Device,
    pub booking: Booking,
    pub detour: Option<Error>,
}

impl Turn {
    pub fn lease(self: Arc<Self>) -> Lease {
        let context = self.visit.context();
        Lease::new(self, context)
    }

    /// The same turn, for a request that its thread makes while holding it.
    pub fn nested(self: &Arc<Self>, needs: &Needs) -> Lease {
        let nested = Nested { _nesting: self.visit.nest(needs.hang_timeout), turn: self.clone() };
        Lease::new(Arc::new(nested), self.visit.context())
    }
}

impl LeaseApi for Turn {
    fn detour(&self) -> Result<Option<Error>> {
        Ok(self.detour.clone())
    }
}

struct Nested {
    _nesting: Nesting,
    turn: Arc<Turn>,
}

impl LeaseApi for Nested {
    fn detour(&self) -> Result<Option<Error>> {
        self.turn.detour()
    }
}

/// One device's part of what a request was granted.
pub struct Permit {
    workshop: Arc<Workshop>,
    place: Option<Arc<Place>>,
    device: DeviceId,
}

impl Permit {
    pub fn new(workshop: Arc<Workshop>, place: Arc<Place>, device: DeviceId) -> Self {
        workshop.events.emit(Event::LeaseTaken { device: device.clone() });
        Permit { workshop, place: Some(place), device }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // The last of a request's leases gives up the whole place, by dropping it.
        if let Some(Err(shared)) = self.place.take().map(Arc::try_unwrap) {
            shared.give_back(self.device.as_str());
        }
        self.workshop.events.emit(Event::LeaseReleased { device: self.device.clone() });
    }
}

impl Resource for Place {
    fn id(&self) -> Result<ResourceId> {
        Ok(ResourceId(self.ticket()))
    }
}
