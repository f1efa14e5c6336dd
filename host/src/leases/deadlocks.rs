//! Finds requests that would wait for ever, because the holder of a lease in their way is waiting
//! for them.
//!
//! Such a request is then *nested* in that lease: it shares the lease's grant if it can, as if its
//! own thread held the lease, and is refused otherwise. There are two cases:
//!
//! - The request is async, and the lease's holder awaits it. The host is told who awaits a request.
//! - The request comes from a rayon thread. That thread may be in the middle of a parallel loop of
//!   the holder's, which then cannot end. The host cannot see that, so it assumes a deadlock once
//!   the holder has been idle for long.
//!
//! A *plan* lists the devices that would do for a request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;

use super::Leases;
use super::active::ActiveLease;
use super::limit::Progress;
use super::nesting::HeldLeases;
use super::plan::Plan;
use crate::caller::current_task;

/// How long a holder must be idle before a request from a thread pool shares its grant.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// Replaces [`FIRST_PATIENCE`] after the first such stall, since more of them will follow.
const LATER_PATIENCE: Duration = Duration::from_millis(20);
/// How long a holder must be idle before a request that cannot share its grant is refused.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

impl Leases {
    /// Checks a waiting request for a deadlock. Returns the leases that will never end while it
    /// waits, or `None` if it should go on waiting.
    pub(super) fn holders_in_the_way(
        &self,
        needs: &Needs,
        plan: &Plan,
        progress: &Progress,
    ) -> Option<HeldLeases> {
        // The request has asked for a grant of its own, so it is never nested.
        if needs.separate {
            return None;
        }

        // The caller that awaits an async request cannot release its leases until the request ends.
        if let Some(awaiter) = current_task().and_then(|task| *task.awaiter.lock()) {
            return self.on_planned_cards(self.holdings.leases_of(awaiter), needs, plan);
        }

        // A request from a rayon thread is taken to be deadlocked once the devices have been idle
        // for a while. After one such deadlock more are likely, so later requests wait less.
        let has_stalled_before = self.thread_pool_has_stalled.load(Relaxed);
        let patience = if has_stalled_before { LATER_PATIENCE } else { FIRST_PATIENCE };
        let holders_are_idle = !progress.activity.is_working && progress.unchanged_for >= patience;
        if !needs.is_from_thread_pool() || !holders_are_idle {
            return None;
        }

        let held = self.on_planned_cards(self.holdings.all_leases(), needs, plan)?;
        // With no grant to share, nesting ends in a refusal, so the holders get more time first.
        if held.shareable.is_empty() && progress.unchanged_for < LAST_PATIENCE {
            return None;
        }
        self.thread_pool_has_stalled.store(true, Relaxed);
        Some(held)
    }

    /// Picks those of `leases` that are on a card which the request waits for, and works out which
    /// of them it can share. `None` if none is on such a card.
    fn on_planned_cards(
        &self,
        mut leases: Vec<Arc<ActiveLease>>,
        needs: &Needs,
        plan: &Plan,
    ) -> Option<HeldLeases> {
        leases.retain(|lease| {
            plan.devices.iter().any(|device| device.card == lease.grant.device.card)
        });
        if leases.is_empty() {
            return None;
        }
        Some(self.find_shareable(needs, leases))
    }
}
