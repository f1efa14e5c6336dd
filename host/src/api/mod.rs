//! The public face of a host, one topic a file.

mod builder;
mod builds;
mod choices;
mod diagnosis;
mod jobs;
mod kernel_cache;
mod sharing;
mod status;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Result, Services};

pub use self::builder::Builder;
pub use self::builds::{BuildReport, Builds};
pub use self::diagnosis::{Diagnosis, Problem};
pub use self::jobs::{JobOutcome, JobRun};
pub use self::kernel_cache::CacheUsage;
pub use self::sharing::LeaseStatus;
pub use self::status::{DriverStatus, Status};
use crate::events::Event;
use crate::leases::Lender;
use crate::services::Desk;
use crate::state::{Core, Order};

/// How long dropping a host waits for its plugins to stop.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// Loads plugins, keeps the registry of devices, and lends them out.
///
/// It dereferences to the [`Services`] that plugins get too: [`run`](Services::run),
/// [`lease`](Services::lease), [`lookup`](Services::lookup) and the rest. Clones share one host,
/// which stops its plugins, in reverse order, when the last is dropped.
#[derive(Clone)]
pub struct Host(Arc<Owner>);

struct Owner {
    lender: Arc<Lender>,
    desk: Arc<Desk>,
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
        let (core, state) = (self.core(), self.core().state.lock());
        let so_far = state.registry.drivers().iter().map(|driver| {
            match (driver.checking, driver.subject.driver.name.clone()) {
                (true, driver) => Event::DriverChecking { driver },
                (false, driver) => Event::DriverChecked { driver },
            }
        });
        let events = core.workshop.events.subscribe(so_far);
        core.wake();
        events
    }

    /// Looks for plugins and drivers again, verifies every driver afresh, forgets past faults, and
    /// waits for the result. Leases and contexts on devices that are unchanged go on.
    pub fn rescan(&self) {
        let core = self.core();
        core.settings();
        // The first look, which may trust the cache, must not begin after this order.
        drop(core.started());
        core.state.lock().wants_devices = true;
        core.order(Order::Rescan);
        core.settle();
    }

    fn core(&self) -> &Arc<Core> {
        &self.0.lender.core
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
        f.debug_tuple("Host").field(&self.core().application).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let core = &self.lender.core;
        core.workshop.workers.close();
        core.leave_order(&mut core.state.lock(), Order::Stop);
        // Another author's plugin may never finish stopping, so that is left to a thread.
        if core.state.lock().running.iter().all(|plugin| plugin.file.is_carried()) {
            core.post.stand_in();
        }
        let (start, mut state) = (Instant::now(), core.state.lock());
        while let Some(left) = SHUTDOWN_PATIENCE.checked_sub(start.elapsed())
            && core.await_change(&mut state, left).is_ok()
        {}
        drop(state);
        self.desk.close(core);
        core.workshop.workers.linger();
    }
}
