//! Which leases' launches a worker is to drop. This overtakes the instructions in the pipe.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::protocol::{LeaseId, Ticket};

/// How many calls of `cancel` can be under way on one context. Another waits for one of them.
const SLOTS: usize = 15;
const FREE: u64 = 0;
const EVERY_LEASE: u64 = u64::MAX;

/// The cancellations that are under way.
#[repr(C)]
pub struct Cancellations {
    /// No launch after this ticket is cancelled, which spares most launches the search.
    latest: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    lease: AtomicU64,
    up_to: AtomicU64,
}

/// A cancellation, which holds until this is dropped.
pub struct Cancellation<'a>(&'a Slot);

impl Cancellations {
    /// Cancels the launches of `lease`, or with `None` all, up to a ticket, if a slot is free.
    pub fn begin(&self, lease: Option<LeaseId>, up_to: Ticket) -> Option<Cancellation<'_>> {
        let lease = lease.map_or(EVERY_LEASE, |lease| lease.0.get());
        let claim = |slot: &&Slot| slot.lease.compare_exchange(FREE, lease, SeqCst, SeqCst).is_ok();
        let slot = self.slots.iter().find(claim)?;
        slot.up_to.store(up_to, SeqCst);
        self.latest.fetch_max(up_to, SeqCst);
        Some(Cancellation(slot))
    }

    /// Whether a cancellation covers this launch.
    pub fn cover(&self, lease: Option<LeaseId>, ticket: Ticket) -> bool {
        let covers = |slot: &Slot| {
            let (up_to, whose) = (slot.up_to.load(SeqCst), slot.lease.load(SeqCst));
            let is_its = whose == EVERY_LEASE || lease.is_some_and(|it| it.0.get() == whose);
            is_its && ticket <= up_to
        };
        ticket <= self.latest.load(SeqCst) && self.slots.iter().any(covers)
    }
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        self.0.up_to.store(0, SeqCst);
        self.0.lease.store(FREE, SeqCst);
    }
}
