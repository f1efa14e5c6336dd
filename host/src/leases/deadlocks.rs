//! Requests that would wait for ever, because the lease in their way is waiting for them.
//!
//! Such a request is nested in that lease, as if its own thread held it. That happens in two ways.
//! The holder may be waiting for the request's task, which the host is told. Or the request comes
//! from a thread pool, whose thread may have stolen a piece of the holder's work before it made the
//! request. Nothing tells of that, so it is assumed once the holder has long been idle.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;

use super::active::ActiveLease;
use super::limit::Progress;
use super::plan::Plan;
use super::{Held, Leases};
use crate::caller::current_task;

/// How long a holder is idle before a pool's request shares its permit.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// The same once that has happened, since it will then happen again and again.
const LATER_PATIENCE: Duration = Duration::from_millis(20);
/// How long it is idle before a request that cannot share its permit is refused.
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
        let in_the_way = |mut leases: Vec<Arc<ActiveLease>>| {
            leases.retain(|lease| plan.devices.iter().any(|it| it.card == lease.grant.device.card));
            Some(self.held(needs, leases)).filter(|held| !held.all.is_empty())
        };
        if let Some(awaiter) = current_task().and_then(|task| *task.awaiter.lock()) {
            return in_the_way(self.holdings.leases_of(awaiter));
        }

        let patience =
            if self.pool_has_stalled.load(Relaxed) { LATER_PATIENCE } else { FIRST_PATIENCE };
        let is_idle = !progress.activity.is_working && progress.unchanged_for >= patience;
        if !needs.is_from_thread_pool() || !is_idle {
            return None;
        }
        let held = in_the_way(self.holdings.all_leases())?;
        if held.shared.is_empty() && progress.unchanged_for < LAST_PATIENCE {
            return None;
        }
        self.pool_has_stalled.store(true, Relaxed);
        Some(held)
    }
}
