//! The public face of a host, one topic a file.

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
/// How long it waits for a verdict that nothing has waited for. Otherwise a program that is always
/// done sooner would never get one.
const VERDICT_TIMEOUT: Duration = Duration::from_millis(1500);

/// Loads plugins, keeps the registry of devices, and lends them out.
///
/// It dereferences to the [`Services`] that plugins get too: [`run`](Services::run),
/// [`lease`](Services::lease), [`lookup`](Services::lookup) and the rest. Clones share one host,
/// which stops its plugins, in reverse order, when the last is dropped.
///
/// In a forked child it has no device: `run` works in software, and says why. Start a new host there.
#[derive(Clone)]
pub struct Host(Arc<Owner>);

struct Owner {
    core: CoreOfProcess,
    setup: Setup,
    own: Arc<PluginServices>,
    services: Services,
}

impl Host {
    /// Starts a host with the settings of the application `name`, and returns at once.
    ///
    /// Only a name that is unfit for a folder, or a system that cannot start a thread, is an
    /// error. Whatever else is wrong is listed by [`Host::problems`], and work goes on in software.
    pub fn start(name: &str) -> Result<Host> {
        Host::builder(name).start()
    }

    /// A host with more choices than [`Host::start`] offers.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name)
    }

    /// Subscribes to what happens from now on, after an event for each driver known so far.
    ///
    /// A receiver that falls 1,024 events behind misses the next ones.
    pub fn events(&self) -> Receiver<Event> {
        self.events_waking(|| ())
    }

    /// As [`Host::events`], and calls `wake` after each, so that a main loop need not poll.
    ///
    /// `wake` runs on whichever thread makes the event, while the host is locked. It must only post a
    /// message, and never call the host.
    pub fn events_waking(&self, wake: impl Fn() + Send + 'static) -> Receiver<Event> {
        let Core { runtime, state, .. } = &**self.core();
        let events =
            runtime.events.subscribe(Box::new(wake), || state.published().events_since(None));
        state.snapshot(Need::Plugins);
        state.send(Message::Refresh);
        if self.0.core.original().is_none() {
            runtime.events.close();
        }
        events
    }

    /// Looks for plugins and drivers again, verifies every driver afresh, forgets past faults, and
    /// waits for the result. Leases and contexts on devices that are unchanged go on. The user's
    /// other running applications follow.
    pub fn rescan(&self) {
        self.start_rescan();
        let state = &self.core().state;
        // Asking for devices any sooner would verify the drivers twice.
        state.started(Need::Plugins);
        state.settled();
    }

    /// As [`Host::rescan`], without waiting. [Events](Host::events) tell how it goes.
    pub fn start_rescan(&self) {
        let state = &self.core().state;
        state.send(Message::Rescan);
        state.snapshot(Need::Plugins);
    }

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

fn wait_while(state: &State, timeout: Duration, goes_on: impl Fn(&Snapshot) -> bool) {
    let mut deadline = Deadline::after(timeout);
    while let (snapshot, Some(step)) = (state.published(), deadline.next_step())
        && goes_on(&snapshot)
        && state.wait(&snapshot, step).is_ok()
    {}
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(core) = self.core.original() else { return };
        let Core { runtime, state, leases, placement, .. } = &**core;
        placement.learner.save();
        let is_wanted = |stage| {
            stage == Stage::Retrying || (stage == Stage::Verifying && leases.has_given_up())
        };
        wait_while(state, VERDICT_TIMEOUT, |it| {
            it.drivers().iter().any(|driver| is_wanted(driver.stage))
        });
        runtime.workers.close();
        state.send(Message::Stop);
        wait_while(state, SHUTDOWN_TIMEOUT, |_| true);
        self.own.close();
        runtime.workers.linger();
    }
}
