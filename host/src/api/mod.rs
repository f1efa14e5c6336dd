//! The public methods of [`Host`], with one file for each topic.
//!
//! This file has the type itself, its events and rescans, and what happens when it is dropped.
//!
//! A host's *core* holds all of its parts. Asking the core's `state` for a snapshot also says how
//! much is needed (a [`Need`]), and the supervisor starts plugins and verifies drivers only that
//! far.

mod builder;
mod builds;
mod checks;
mod choices;
mod diagnosis;
mod drivers;
mod forked;
mod jobs;
mod kernel_cache;
mod sharing;
mod status;
mod timings;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use gpuhost_plugin_api::{Result, Services};
use gpuhost_system::Deadline;

pub use self::builder::Builder;
pub use self::builds::{BuildReport, Builds};
pub use self::diagnosis::{Diagnosis, Problem};
pub use self::drivers::{DriverState, DriverStatus};
use self::forked::CoreOfProcess;
pub use self::jobs::{JobOutcome, JobRun};
pub use self::kernel_cache::CacheUsage;
pub use self::sharing::LeaseStatus;
pub use self::status::Status;
pub use self::timings::{BarredWork, DeviceTimings, WorkTimings};
use crate::core::{Core, Setup};
use crate::events::Event;
use crate::registry::Stage;
use crate::services::PluginServices;
use crate::state::{Message, Need, Snapshot, State};

/// How long dropping a host waits for its plugins to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long dropping a host waits for a driver's verdict that no request has waited for. Without
/// this wait, a program that always ends before its driver is verified would never get a verdict.
const VERDICT_TIMEOUT: Duration = Duration::from_millis(1500);

/// Loads plugins, keeps the registry of devices, and lends them out.
///
/// A host dereferences to the [`Services`] that plugins get too: [`run`](Services::run),
/// [`lease`](Services::lease), [`lookup`](Services::lookup) and the rest. Clones share one host.
/// When the last clone is dropped, the host stops its plugins in reverse order.
///
/// # Running work
///
/// [`run`](Services::run) takes the work twice: once for a device, and once in plain Rust. The
/// second version runs when no device can do the work, so there is a result on every machine.
///
/// ```no_run
/// use gpuhost::{Host, Request};
///
/// const DOUBLE: &str = "__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }";
/// let numbers = vec![1.0f32, 2.0, 3.0];
///
/// let host = Host::start("photo-lab")?;
/// let done = host.run(
///     Request::any(),
///     |gpu| {
///         let buffer = gpu.upload(&numbers)?;
///         gpu.build(DOUBLE)?.kernel("twice")?.launch(numbers.len(), (&buffer,))?;
///         buffer.download()
///     },
///     || numbers.iter().map(|number| number * 2.0).collect(),
/// )?;
///
/// assert_eq!(done.value, [2.0, 4.0, 6.0]);
/// if let Some(reason) = &done.fell_back {
///     println!("It ran on {}, because {reason}", done.device);
/// }
/// # Ok::<(), gpuhost::Error>(())
/// ```
///
/// # Holding a device
///
/// [`lease`](Services::lease) lends a device until the lease is dropped. Nothing falls back to
/// software here: if there is no device, the call returns an error.
///
/// ```no_run
/// # use gpuhost::{Host, Request};
/// # const DOUBLE: &str = "__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }";
/// # let host = Host::start("photo-lab")?;
/// let gpu = host.lease(Request::any())?;
/// let twice = gpu.build(DOUBLE)?.kernel("twice")?;
///
/// // The data stays on the device from one launch to the next.
/// let numbers = vec![1.0f32, 2.0, 3.0];
/// let buffer = gpu.upload(&numbers)?;
/// for _ in 0..3 {
///     twice.launch(numbers.len(), (&buffer,))?;
/// }
/// assert_eq!(buffer.download()?, [8.0, 16.0, 24.0]);
/// # Ok::<(), gpuhost::Error>(())
/// ```
///
/// # After a fork
///
/// In a forked child, the parent's host has no device: `run` works in software, and says why.
/// Start a new host in the child.
#[derive(Clone)]
pub struct Host(Arc<Owner>);

/// What the clones of a [`Host`] share. Dropping it shuts the host down.
struct Owner {
    core: CoreOfProcess,
    /// What the core was made from. A forked child makes its own core from this.
    setup: Setup,
    /// Answers the application's calls of [`Services`], as each plugin's own instance does for it.
    application_services: Arc<PluginServices>,
    /// The public handle to `application_services`, to which a host dereferences.
    services: Services,
}

impl Host {
    /// Starts a host with the settings of the application `name`, and returns at once.
    ///
    /// This fails only if the name is unfit for a folder, or the system cannot start a thread.
    /// [`Host::problems`] lists anything else that is wrong, and work goes on in software.
    ///
    /// ```no_run
    /// let host = gpuhost::Host::start("photo-lab")?;
    ///
    /// // A clone is cheap, and is the same host.
    /// let for_export = host.clone();
    /// std::thread::spawn(move || println!("{} devices", for_export.devices().len()));
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn start(name: &str) -> Result<Host> {
        Host::builder(name).start()
    }

    /// Returns a [`Builder`], which offers more choices than [`Host::start`] does.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name)
    }

    /// Subscribes to what happens from now on, after an event for each driver known so far.
    ///
    /// A receiver that falls 1,024 events behind misses the next ones.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// use gpuhost::Event;
    ///
    /// // Iterating waits for each event, so do it on a thread of its own.
    /// let events = host.events();
    /// std::thread::spawn(move || {
    ///     for event in events {
    ///         match event {
    ///             Event::DriverChecked { driver, .. } => println!("{driver} has been checked"),
    ///             Event::ContextLost { device, reason, .. } => println!("{device}: {reason}"),
    ///             _ => {}
    ///         }
    ///     }
    /// });
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn events(&self) -> Receiver<Event> {
        self.events_waking(|| ())
    }

    /// As [`Host::events`], and calls `wake` after each, so that a main loop need not poll.
    ///
    /// `wake` runs on whichever thread makes the event, while the host is locked. It must only post
    /// a message, and never call the host.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let main_thread = std::thread::current();
    /// let events = host.events_waking(move || main_thread.unpark());
    ///
    /// while host.status().detecting {
    ///     std::thread::park_timeout(std::time::Duration::from_secs(1));
    ///     for event in events.try_iter() {
    ///         println!("{event:?}");
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn events_waking(&self, wake: impl Fn() + Send + 'static) -> Receiver<Event> {
        let Core { runtime, state, .. } = &**self.core();
        let events_so_far = || state.published().events_since(None);
        let events = runtime.events.subscribe(Box::new(wake), events_so_far);

        // Asking for a snapshot starts the plugins of a host that starts them on demand.
        state.snapshot(Need::Plugins);
        // The supervisor looks for changes more often while there is a subscriber, so wake it.
        state.send(Message::Refresh);

        // Nothing will happen in a forked child, so its receiver must not wait for ever.
        let is_forked_child = self.0.core.original().is_none();
        if is_forked_child {
            runtime.events.close();
        }
        events
    }

    /// Looks for plugins and drivers again, verifies every driver afresh, forgets past faults, and
    /// waits for the result. Leases and contexts on devices that are unchanged go on. The user's
    /// other running applications follow.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// // The user has just installed a driver.
    /// host.rescan();
    /// println!("Work now goes to {}", host.status().next_device);
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn rescan(&self) {
        self.start_rescan();
        let state = &self.core().state;
        // First wait until the supervisor has taken up the rescan, and only then for the verdicts.
        // Waiting for verdicts at once could start a verification that the rescan would repeat.
        state.started(Need::Plugins);
        state.settled();
    }

    /// As [`Host::rescan`], without waiting. [Events](Host::events) tell how it goes.
    pub fn start_rescan(&self) {
        let state = &self.core().state;
        state.send(Message::Rescan);
        // A host that starts on demand has no supervisor yet. Asking for a snapshot starts it.
        state.snapshot(Need::Plugins);
    }

    /// The core for this process: the one that was started, or its stand-in in a forked child.
    fn core(&self) -> &Arc<Core> {
        self.0.core.get(&self.0.setup)
    }
}

impl Deref for Host {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0.services
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Host").field(&self.core().runtime.application).finish()
    }
}

impl Drop for Owner {
    /// Shuts the host down: saves the timings that it has learned, lets verdicts arrive, and stops
    /// the plugins and the workers. Each wait has a timeout, so a hung driver cannot block this.
    fn drop(&mut self) {
        // A forked child has none of the host's threads or workers, so it has nothing to stop.
        let Some(core) = self.core.original() else { return };
        let Core { runtime, state, leases, placement, .. } = &**core;
        placement.learner.save();

        // Some verifications run with no request waiting for them: a retry, and one on which a
        // request has given up. A short program would always end before them, and the next run
        // would have to start again. So they get a moment to finish.
        let is_worth_waiting_for = |stage| {
            stage == Stage::Retrying || (stage == Stage::Verifying && leases.has_given_up())
        };
        wait_while(state, VERDICT_TIMEOUT, |snapshot| {
            snapshot.drivers().iter().any(|driver| is_worth_waiting_for(driver.stage))
        });

        // End the verifications that are still running, and have the supervisor stop the plugins.
        runtime.workers.close();
        state.send(Message::Stop);
        // With no condition, the wait lasts until the supervisor has ended.
        wait_while(state, SHUTDOWN_TIMEOUT, |_| true);

        self.application_services.close();
        // Give the workers a moment to exit.
        runtime.workers.linger();
    }
}

/// Waits while `condition` holds of the latest snapshot. The wait also ends after `timeout`, and
/// when the supervisor has ended or cannot be waited for.
fn wait_while(state: &State, timeout: Duration, condition: impl Fn(&Snapshot) -> bool) {
    let mut deadline = Deadline::after(timeout);
    loop {
        let snapshot = state.published();
        let Some(step) = deadline.next_step() else { return };
        if !condition(&snapshot) {
            return;
        }
        if state.wait(&snapshot, step).is_err() {
            return;
        }
    }
}
