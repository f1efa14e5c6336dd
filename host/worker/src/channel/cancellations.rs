//! Tells the worker which leases' launches to drop.
//!
//! Commands reach the worker in order, through a pipe. A cancellation sent that way would arrive
//! after the launches that it is meant to drop. So the host writes it to one of a few *slots* in
//! shared memory, which the worker checks before each launch.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::protocol::{LeaseId, Ticket};

/// How many calls of `cancel` can be under way on one context. A further call waits for a slot.
const SLOTS: usize = 15;
const FREE: u64 = 0;
const EVERY_LEASE: u64 = u64::MAX;

/// The cancellations that are under way.
#[repr(C)]
pub struct Cancellations {
    /// No launch after this ticket is cancelled, so most launches need no search of the slots.
    latest: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    /// The id of the lease whose launches are dropped, or [`EVERY_LEASE`], or [`FREE`].
    lease: AtomicU64,
    /// The last ticket that is dropped.
    up_to: AtomicU64,
}

/// A cancellation, which stays in force until this value is dropped.
pub struct Cancellation<'a>(&'a Slot);

impl Cancellations {
    /// Cancels the launches of `lease` up to a ticket, until the result is dropped. Without a
    /// lease, it cancels those of every lease. Returns `None`, and cancels nothing, if no slot is
    /// free.
    pub fn begin(&self, lease: Option<LeaseId>, up_to: Ticket) -> Option<Cancellation<'_>> {
        let lease = lease.map_or(EVERY_LEASE, |lease| lease.0.get());
        for slot in &self.slots {
            let is_claimed = slot.lease.compare_exchange(FREE, lease, SeqCst, SeqCst).is_ok();
            if is_claimed {
                slot.up_to.store(up_to, SeqCst);
                self.latest.fetch_max(up_to, SeqCst);
                return Some(Cancellation(slot));
            }
        }
        None
    }

    /// Whether a cancellation covers the launch with this lease and ticket.
    pub fn cover(&self, lease: Option<LeaseId>, ticket: Ticket) -> bool {
        // Most launches come after every cancellation so far, and need no search of the slots.
        if ticket > self.latest.load(SeqCst) {
            return false;
        }
        self.slots.iter().any(|slot| slot.covers(lease, ticket))
    }
}

impl Slot {
    /// Whether this slot cancels the launch with this lease and ticket. A free slot cancels
    /// nothing.
    fn covers(&self, lease: Option<LeaseId>, ticket: Ticket) -> bool {
        let up_to = self.up_to.load(SeqCst);
        let cancelled_lease = self.lease.load(SeqCst);
        let covers_lease = cancelled_lease == EVERY_LEASE
            || lease.is_some_and(|lease| lease.0.get() == cancelled_lease);
        covers_lease && ticket <= up_to
    }
}

impl Drop for Cancellation<'_> {
    /// Frees the slot. The ticket is cleared first, so that it never applies to the slot's next
    /// lease.
    fn drop(&mut self) {
        let slot = self.0;
        slot.up_to.store(0, SeqCst);
        slot.lease.store(FREE, SeqCst);
    }
}
