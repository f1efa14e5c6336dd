//! How much longer a request may wait: for plugins to start, for drivers to be verified
//! (*detection*), and for a busy device.
//!
//! Most waits have a fixed limit, or none. The *usual* wait is that of `run`, which has software to
//! turn to. It gives up on a busy device after a short time, unless the device is making progress
//! for this same host, in which case the request's turn will come.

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
    /// Adds up what the devices that the request waits for have done for this host. Comparing two
    /// such sums shows whether any of them has made progress.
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
    /// Starts the clock for a request that waits as `wait` says.
    pub fn new(wait: Wait) -> Self {
        let limit = match wait {
            Wait::Never => Duration::ZERO,
            Wait::For(limit) => limit,
            // A usual wait gets its limit later, once it has to wait for a busy device.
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
    /// A usual wait has no limit here, since every verification has its own timeout. But once it
    /// has begun to wait for a busy device, that deadline holds here too.
    pub fn for_detection(&mut self) -> Option<Duration> {
        if self.is_usual && self.last_look.is_none() {
            return Some(TICK);
        }
        self.next_step()
    }

    /// How long to sleep while plugins start, or `None` to give up.
    ///
    /// The host's own plugins start in moments, so a request always waits for those. *Foreign*
    /// plugins, which the application or the user has added, may take any time. They get the
    /// request's own limit, and at least [`PLUGIN_GRACE`].
    pub fn for_plugins(&mut self, has_foreign_plugins: bool) -> Option<Duration> {
        if !has_foreign_plugins {
            return Some(TICK);
        }
        self.for_detection().or_else(|| self.plugin_grace.next_step())
    }

    /// How long to sleep while the devices are busy, or `None` to give up. A usual wait first
    /// adjusts its deadline to their `progress`.
    pub fn for_queue(&mut self, progress: &Progress) -> Option<Duration> {
        if self.is_usual {
            self.adjust_usual_deadline(progress);
        }
        self.next_step()
    }

    /// Adjusts the deadline of a usual wait to what the busy devices have done since the last look.
    ///
    /// - The wait starts over when a lease on them ends, or when they make other progress.
    /// - It is longer while they have a command under way.
    /// - One lease must not keep the request waiting for ever by staying busy. So if no lease has
    ///   ended for `hang_timeout`, progress and commands no longer extend the wait.
    fn adjust_usual_deadline(&mut self, progress: &Progress) {
        let activity = progress.activity;
        // This is the last look, provided that no lease has ended since.
        let look_at_same_leases =
            self.last_look.filter(|last| last.activity.leases_ended == activity.leases_ended);
        let mut lease_deadline = match look_at_same_leases {
            Some(last) => last.lease_deadline,
            None => Deadline::after(progress.usual_hang_timeout),
        };
        let lease_has_time_left = lease_deadline.next_step().is_some();

        let starts_over = match look_at_same_leases {
            Some(last) => lease_has_time_left && last.activity != activity,
            // This is the first look, or a lease has ended.
            None => true,
        };
        if starts_over {
            self.deadline = Deadline::after(USUAL_WAIT);
        }

        // An async request has already waited in the host's own queue. At the first look, charge
        // the part of that time in which the devices made no progress.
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
