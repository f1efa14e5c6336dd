//! How much longer a request may wait, for detection and for a busy device.

use std::time::Duration;

use gpuhost_plugin_api::Wait;
use gpuhost_system::Deadline;

use crate::contexts::Activity;

/// How often a waiter wakes, to see whether it is cancelled or the settings have changed.
const TICK: Duration = Duration::from_millis(50);
const USUAL_WAIT: Duration = Duration::from_secs(2);
/// The same while a command is under way, which may be a compilation.
const USUAL_WAIT_AT_WORK: Duration = Duration::from_secs(10);
/// What plugins get to start in, however little a request waits. It is ample for one that is well.
const PLUGIN_GRACE: Duration = Duration::from_millis(200);

pub struct WaitLimit {
    is_usual: bool,
    deadline: Deadline,
    plugin_grace: Deadline,
    /// What the wanted devices had done at the last look, and how long one lease may keep them.
    seen: Option<(Activity, Deadline)>,
}

impl WaitLimit {
    pub fn new(wait: Wait) -> Self {
        let limit = match wait {
            Wait::Never => Duration::ZERO,
            Wait::For(limit) => limit,
            _ => Duration::MAX,
        };
        let (deadline, plugin_grace) = (Deadline::after(limit), Deadline::after(PLUGIN_GRACE));
        WaitLimit { is_usual: wait == Wait::Usual, deadline, plugin_grace, seen: None }
    }

    /// How long to sleep while drivers are verified, or `None` to give up. The usual wait has no
    /// limit of its own for that, since every verification has one.
    pub fn for_detection(&mut self) -> Option<Duration> {
        let is_unlimited = self.is_usual && self.seen.is_none();
        if is_unlimited { Some(TICK) } else { self.deadline.next_step().map(|step| step.min(TICK)) }
    }

    /// The same while plugins start. The host's own work takes moments, and is always waited for.
    pub fn for_plugins(&mut self, are_foreign: bool) -> Option<Duration> {
        if are_foreign {
            self.for_detection().or_else(|| self.plugin_grace.next_step())
        } else {
            Some(TICK)
        }
    }

    /// The same in the queue. The usual wait starts over when the wanted devices make progress for
    /// this host, unless one lease has kept them for `hang_timeout`.
    pub fn for_queue(
        &mut self,
        activity: impl FnOnce() -> (Activity, Duration),
    ) -> Option<Duration> {
        if self.is_usual {
            let (now, hang_timeout) = activity();
            let before = self.seen.filter(|(before, _)| before.leases_ended == now.leases_ended);
            let mut one_lease = before.map_or_else(|| Deadline::after(hang_timeout), |(_, it)| it);
            let may_go_on = one_lease.next_step().is_some();
            if before.is_none_or(|(before, _)| may_go_on && before != now) {
                self.deadline = Deadline::after(USUAL_WAIT);
            }
            self.deadline.set_limit(if may_go_on && now.is_working {
                USUAL_WAIT_AT_WORK
            } else {
                USUAL_WAIT
            });
            self.seen = Some((now, one_lease));
        }
        self.deadline.next_step().map(|step| step.min(TICK))
    }
}
