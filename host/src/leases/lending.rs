//! The last step of a request: joins a grant to one of its device's contexts, which makes a lease.
//!
//! A lease is *nested* if its caller holds an *outer* lease already, and shares that lease's grant.
//! A *plan* lists the devices that would do for a request. A process that `gpuhost exec` has
//! started runs under an *inherited* lease.

use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::wire::{Booking, Cards};
use gpuhost_plugin_api::{Lease, Request};
use gpuhost_system::fork::ProcessLocal;

use super::Leases;
use super::active::{ActiveLease, DeviceGrant, LeaseHandle};
use super::nesting::HeldLeases;
use super::plan::Plan;
use crate::contexts::{DeviceContexts, MemoryBooking, Terms, Wanted};
use crate::events::Event;
use crate::pool::PoolRequest;
use crate::state::Message;

impl Leases {
    /// Makes nested leases: one under each of the caller's grants that the request can share, up to
    /// the number of `cards`. The pool is not asked for anything.
    pub(super) fn lend_nested(
        &self,
        request: &Request,
        cards: Cards,
        held: &HeldLeases,
    ) -> Vec<Lease> {
        let most = cards.exactly().unwrap_or(usize::MAX);
        let mut leases = Vec::new();
        for outer in held.shareable.iter().take(most) {
            let contexts = outer.context.device();
            let grant = outer.grant.clone();
            leases.push(self.lend(request, contexts, grant, Some(outer), held.usual_hang_timeout));
        }
        leases
    }

    /// Makes a lease on each of the plan's devices, which the pool has just granted.
    pub(super) fn lend_granted(
        &self,
        request: &Request,
        granted: PoolRequest,
        plan: Plan,
    ) -> Vec<Lease> {
        let granted = Arc::new(granted);
        let booking = request.needs.booking;
        let memory_limit = self.memory_limit(booking);
        let usual_hang_timeout = plan.snapshot.inputs.loaded.settings.hang_timeout;

        let mut leases = Vec::new();
        for device in &plan.devices {
            let Some(contexts) = plan.snapshot.listing.contexts.get(&device.id) else { continue };
            self.runtime.events.emit(Event::LeaseTaken { device: device.id.clone() });
            let grant = Arc::new(DeviceGrant {
                runtime: self.runtime.clone(),
                request: Some(granted.clone()),
                device: device.clone(),
                booking,
                memory: memory_limit.map(|bytes| MemoryBooking { id: granted.ticket(), bytes }),
                detour: plan.detour.clone(),
            });
            leases.push(self.lend(request, contexts, grant, None, usual_hang_timeout));
        }
        leases
    }

    /// How many bytes a lease may allocate: what it has booked, or else what the lease that this
    /// process inherited has booked. `None` if neither has booked memory.
    fn memory_limit(&self, booking: Booking) -> Option<u64> {
        if let Booking::Memory(bytes) = booking {
            return Some(bytes);
        }
        match self.inherited()?.booking {
            Booking::Memory(bytes) => Some(bytes),
            Booking::Shared | Booking::Whole => None,
        }
    }

    /// Makes one lease under `grant`: picks a context for it, gives it the request's terms, and
    /// records it as the caller's.
    ///
    /// For a nested lease, `outer` is the lease whose grant it shares. `usual_hang_timeout` is the
    /// one in the settings.
    fn lend(
        &self,
        request: &Request,
        contexts: &Arc<DeviceContexts>,
        grant: Arc<DeviceGrant>,
        outer: Option<&ActiveLease>,
        usual_hang_timeout: Duration,
    ) -> Lease {
        let needs = &request.needs;
        // Unless the request sets a timeout, a nested lease gets at least as long as its outer one.
        let hang_timeout = match (needs.hang_timeout, outer) {
            (Some(requested), _) => requested,
            (None, Some(outer)) => outer.hang_timeout.max(usual_hang_timeout),
            (None, None) => usual_hang_timeout,
        };
        let is_stoppable = needs.is_stoppable();
        let terms = Terms {
            hang_timeout,
            booking: grant.memory,
            is_scoped: needs.is_scoped(),
            stopped_by: if is_stoppable { Some(request.clone()) } else { None },
        };

        // Stopping a running kernel loses its whole context. So a request that can be stopped
        // avoids contexts that hold other leases' data. Any other request goes where its data is
        // likely to be: to the context that it prefers, or else to that of the outer lease.
        let wanted = if is_stoppable {
            Wanted::PreferredOrEmpty(needs.context)
        } else {
            let outer_context = outer.map(|outer| outer.context.serial());
            Wanted::Preferring { preferred: needs.context, outer: outer_context }
        };
        let context = contexts.lease(wanted, terms, usual_hang_timeout);
        // The supervisor ends contexts that have been idle for long, so it must learn of a new one.
        if context.is_new {
            self.state.send(Message::Refresh);
        }

        let lease = Arc::new(ActiveLease { context, grant, hang_timeout });
        self.holdings.add_lease(&lease);
        let context = lease.context.context();
        Lease::new(Arc::new(LeaseHandle(ProcessLocal::new(lease))), context)
    }
}
