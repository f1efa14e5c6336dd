//! How much longer a request may wait, for detection and for a busy device.

use std::time::Duration;

use gpuhost_plugin_api::Wait;
use gpuhost_system::Deadline;

use super::plan::Plan;
use crate::caller::current_task;
use crate::contexts::Activity;

/// How often a waiter wakes, to see whether it is cancelled or the settings have changed.
pub const TICK: Duration = Duration::from_millis(50);
const USUAL_WAIT: Duration = Duration::from_secs(2);
/// The same while a command is under way, which may be a compilation.
const USUAL_WAIT_AT_WORK: Duration = Duration::from_secs(10);
/// What plugins get to start in, however little a request waits. It is ample for one that is well.
const PLUGIN_GRACE: Duration = Duration::from_millis(200);

/// What the devices that a request waits for have done for this host, together.
pub struct Progress {
    pub activity: Activity,
    pub unchanged_for: Duration,
    usual_hang_timeout: Duration,
}

impl Progress {
    pub fn of(Plan { snapshot, devices, .. }: &Plan) -> Self {
        let (mut sum, mut unchanged_for) = (Activity::default(), Duration::MAX);
        for contexts in devices.iter().filter_map(|it| snapshot.listing.contexts.get(&it.id)) {
            let (activity, since) = contexts.activity();
            sum.leases_ended += activity.leases_ended;
            sum.commands += activity.commands;
            sum.is_working |= activity.is_working;
            unchanged_for = unchanged_for.min(since);
        }
        let usual_hang_timeout = snapshot.inputs.loaded.settings.hang_timeout;
        Progress { activity: sum, unchanged_for, usual_hang_timeout }
    }
}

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
    pub fn for_queue(&mut self, progress: &Progress) -> Option<Duration> {
        if self.is_usual {
            let (now, hang_timeout) = (progress.activity, progress.usual_hang_timeout);
            let before = self.seen.filter(|(before, _)| before.leases_ended == now.leases_ended);
            let mut one_lease = before.map_or_else(|| Deadline::after(hang_timeout), |(_, it)| it);
            let may_go_on = one_lease.next_step().is_some();
            if before.is_none_or(|(before, _)| may_go_on && before != now) {
                self.deadline = Deadline::after(USUAL_WAIT);
            }
            if let Some(task) = current_task().filter(|_| self.seen.is_none()) {
                // It has already waited in the host's own queue.
                self.deadline.spend(task.take_time_in_queue().min(progress.unchanged_for));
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
