//! Requests that would wait for ever, because the lease in their way is waiting for them.
//!
//! Such a request is nested in that lease, as if its own thread held the lease. There are two
//! cases:
//!
//! - The request is async, and the lease's holder awaits it. The host is told who awaits a request.
//! - The request comes from a thread pool. Its thread may have stolen a piece of the holder's work
//!   before it made the request. The host cannot see that, so it assumes a deadlock once the holder
//!   has been idle for long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;

use super::Leases;
use super::active::ActiveLease;
use super::limit::Progress;
use super::nesting::Held;
use super::plan::Plan;
use crate::caller::current_task;

/// How long a holder must be idle before a request from a thread pool shares its grant.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// Replaces [`FIRST_PATIENCE`] after the first such stall, since more of them will follow.
const LATER_PATIENCE: Duration = Duration::from_millis(20);
/// How long a holder must be idle before a request that cannot share its grant is refused.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

impl Leases {
    /// The leases that a request which has not been served should be nested in, if any.
    pub(super) fn holders_in_the_way(
        &self,
        needs: &Needs,
        plan: &Plan,
        progress: &Progress,
    ) -> Option<Held> {
        if needs.separate {
            return None;
        }

        // The caller that awaits an async request cannot release its leases until the request ends.
        if let Some(awaiter) = current_task().and_then(|task| *task.awaiter.lock()) {
            return self.on_planned_cards(self.holdings.leases_of(awaiter), needs, plan);
        }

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

    /// Those of `leases` that are on a card of the plan. `None` if there is no such lease.
    fn on_planned_cards(
        &self,
        mut leases: Vec<Arc<ActiveLease>>,
        needs: &Needs,
        plan: &Plan,
    ) -> Option<Held> {
        leases.retain(|lease| {
            plan.devices.iter().any(|device| device.card == lease.grant.device.card)
        });
        if leases.is_empty() {
            return None;
        }
        Some(self.held(needs, leases))
    }
}
