//! How much longer a request may wait, for detection and for a busy device.

use std::time::Duration;

use gpuhost_plugin_api::Wait;
use gpuhost_system::Deadline;

use super::plan::Plan;
use crate::caller::current_task;
use crate::contexts::Activity;

/// How often a waiter wakes, to see whether it is cancelled or the settings have changed.
pub const TICK: Duration = Duration::from_millis(50);
/// How long [`Wait::Usual`] waits for a busy device that makes no progress.
const USUAL_WAIT: Duration = Duration::from_secs(2);
/// How long it waits while the device has a command under way, which may be a compilation.
const USUAL_WAIT_AT_WORK: Duration = Duration::from_secs(10);
/// The time that plugins get to start in, however little a request waits. It is ample for a healthy
/// plugin.
const PLUGIN_GRACE: Duration = Duration::from_millis(200);

/// What the devices that a request waits for have done for this host, taken together.
pub struct Progress {
    pub activity: Activity,
    /// How long ago the activity of any of the devices last changed.
    pub unchanged_for: Duration,
    /// The `hang_timeout` of the settings.
    usual_hang_timeout: Duration,
}

impl Progress {
    /// Adds up the activity of the plan's devices.
    pub fn of(plan: &Plan) -> Self {
        let mut total = Activity::default();
        let mut unchanged_for = Duration::MAX;
        for device in &plan.devices {
            let Some(contexts) = plan.snapshot.listing.contexts.get(&device.id) else { continue };
            let (activity, device_unchanged_for) = contexts.activity();
            total.leases_ended += activity.leases_ended;
            total.commands += activity.commands;
            total.is_working |= activity.is_working;
            unchanged_for = unchanged_for.min(device_unchanged_for);
        }

        let usual_hang_timeout = plan.snapshot.inputs.loaded.settings.hang_timeout;
        Progress { activity: total, unchanged_for, usual_hang_timeout }
    }
}

/// The time that one request has left to wait.
///
/// Each `for_` method returns how long to sleep before asking again, or `None` to give up.
pub struct WaitLimit {
    /// Whether the wait is [`Wait::Usual`], whose deadline follows the devices' progress.
    is_usual: bool,
    deadline: Deadline,
    plugin_grace: Deadline,
    /// `None` until a usual wait has reached the pool's queue.
    last_look: Option<Look>,
}

/// What a usual wait saw when it last looked at the devices that it waits for.
#[derive(Clone, Copy)]
struct Look {
    activity: Activity,
    /// Passes once no lease on the devices has ended for `hang_timeout`.
    lease_deadline: Deadline,
}

impl WaitLimit {
    pub fn new(wait: Wait) -> Self {
        let limit = match wait {
            Wait::Never => Duration::ZERO,
            Wait::For(limit) => limit,
            _ => Duration::MAX,
        };
        WaitLimit {
            is_usual: wait == Wait::Usual,
            deadline: Deadline::after(limit),
            plugin_grace: Deadline::after(PLUGIN_GRACE),
            last_look: None,
        }
    }

    /// How long to sleep while drivers are verified, or `None` to give up.
    ///
    /// Every verification has a timeout, so the usual wait needs no limit of its own here.
    pub fn for_detection(&mut self) -> Option<Duration> {
        if self.is_usual && self.last_look.is_none() {
            return Some(TICK);
        }
        self.next_step()
    }

    /// How long to sleep while plugins start, or `None` to give up.
    ///
    /// The host's own plugins start in moments, so without foreign ones a request never gives up.
    pub fn for_plugins(&mut self, has_foreign_plugins: bool) -> Option<Duration> {
        if !has_foreign_plugins {
            return Some(TICK);
        }
        self.for_detection().or_else(|| self.plugin_grace.next_step())
    }

    /// How long to sleep in the pool's queue, or `None` to give up.
    pub fn for_queue(&mut self, progress: &Progress) -> Option<Duration> {
        if self.is_usual {
            self.follow(progress);
        }
        self.next_step()
    }

    /// Moves the deadline of a usual wait. It starts over whenever the wanted devices make progress
    /// for this host, unless one lease has kept them for `hang_timeout`.
    fn follow(&mut self, progress: &Progress) {
        let activity = progress.activity;
        // The last look counts only if no lease has ended since, so the holders are still the same.
        let same_holders =
            self.last_look.filter(|last| last.activity.leases_ended == activity.leases_ended);
        let mut lease_deadline = match same_holders {
            Some(last) => last.lease_deadline,
            None => Deadline::after(progress.usual_hang_timeout),
        };
        let lease_has_time_left = lease_deadline.next_step().is_some();

        let starts_over = match same_holders {
            Some(last) => lease_has_time_left && last.activity != activity,
            None => true,
        };
        if starts_over {
            self.deadline = Deadline::after(USUAL_WAIT);
        }

        // An async request has already waited in the host's own queue, and that time counts.
        if self.last_look.is_none()
            && let Some(task) = current_task()
        {
            let time_without_progress = task.take_time_in_queue().min(progress.unchanged_for);
            self.deadline.spend(time_without_progress);
        }

        let is_at_work = lease_has_time_left && activity.is_working;
        self.deadline.set_limit(if is_at_work { USUAL_WAIT_AT_WORK } else { USUAL_WAIT });
        self.last_look = Some(Look { activity, lease_deadline });
    }

    /// How long to sleep under the deadline, or `None` once it has passed.
    fn next_step(&mut self) -> Option<Duration> {
        let step = self.deadline.next_step()?;
        Some(step.min(TICK))
    }
}
