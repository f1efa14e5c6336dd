//! Building a program on every device ahead of its use.

use std::sync::mpsc::{Receiver, TryRecvError, channel};

use gpuhost_plugin_api::wire::Cards;
use gpuhost_plugin_api::{DeviceId, Error, Result, Source, Wait};
use gpuhost_system::fork::ProcessLocal;
use gpuhost_system::sync::Mutex;

use super::Host;
use crate::contexts::{Terms, Wanted};
use crate::core::Core;
use crate::leases::WaitLimit;
use crate::registry::{Device, DeviceState};
use crate::state::Message;

/// How a build on one device went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BuildReport {
    /// The device.
    pub device: DeviceId,
    /// Why the device cannot run the program, if it cannot.
    pub failure: Option<Error>,
    /// Whether nothing had to be compiled.
    pub cached: bool,
    /// The compiler's output, or the failure's message if there is none.
    pub log: String,
    /// How many devices the program is being built on, for showing progress.
    pub total: usize,
}

/// Builds that go on in the background. Iterating waits for each report as it comes, and dropping
/// this lets them finish unwatched.
#[derive(Debug)]
pub struct Builds {
    /// In a forked child, none will come.
    reports: ProcessLocal<Receiver<BuildReport>>,
    finished: bool,
}

impl Builds {
    /// The reports that have come since the last look. Never blocks.
    pub fn ready(&mut self) -> impl Iterator<Item = BuildReport> + '_ {
        std::iter::from_fn(|| {
            let report =
                self.reports.get().map_or(Err(TryRecvError::Disconnected), Receiver::try_recv);
            self.finished = matches!(report, Err(TryRecvError::Disconnected));
            report.ok()
        })
    }

    /// Whether every report has been taken. A machine with no device finishes without any.
    pub fn is_finished(&self) -> bool {
        self.finished
    }
}

impl Iterator for Builds {
    type Item = BuildReport;

    fn next(&mut self) -> Option<BuildReport> {
        let report = self.reports.get().and_then(|reports| reports.recv().ok());
        self.finished = report.is_none();
        report
    }
}

/// Each build has a worker of its own, and a compiler can take a gigabyte.
const SIDE_BY_SIDE: usize = 4;

impl Host {
    /// Builds a program on every enabled device that is ready, in the background and without a
    /// lease, so that later builds come from the cache.
    pub fn build_everywhere(&self, source: impl Into<Source>) -> Result<Builds> {
        let (core, source, (sender, reports)) = (self.core().clone(), source.into(), channel());
        let build_all = move || {
            let listing = core.state.settled().listing.clone();
            let is_wanted = |device: &&Device| {
                device.enabled && device.state == DeviceState::Ready && !device.id.is_software()
            };
            let devices: Vec<_> =
                listing.devices.iter().filter(is_wanted).map(|device| &device.id).collect();
            let (total, waiting) = (devices.len(), Mutex::new(devices.into_iter()));
            let work = || {
                for id in std::iter::from_fn(|| waiting.lock().next()) {
                    let _ = sender.send(BuildReport { total, ..build(&core, id, &source) });
                }
            };
            std::thread::scope(|scope| {
                // A thread that cannot be started leaves its devices to the others.
                for _ in 1..total.min(SIDE_BY_SIDE) {
                    let _ = std::thread::Builder::new().spawn_scoped(scope, work);
                }
                work();
            });
        };
        let thread = std::thread::Builder::new().name("gpuhost-build".into());
        thread
            .spawn(build_all)
            .map(|_| Builds { reports: ProcessLocal::new(reports), finished: false })
            .map_err(|cause| Error::io("start a thread", cause))
    }

    /// Builds a program on one device, without a lease, and waits for that.
    pub fn build_on(&self, device: &DeviceId, source: impl Into<Source>) -> BuildReport {
        build(self.core(), device, &source.into())
    }
}

fn build(core: &Core, id: &DeviceId, source: &Source) -> BuildReport {
    let request = gpuhost_plugin_api::Request::device(id);
    let plan =
        core.leases.plan(&request, &request.needs, Cards::ONE, &mut WaitLimit::new(Wait::Forever));
    let built = plan.and_then(|plan| {
        let contexts = plan.snapshot.listing.contexts.get(id);
        let contexts = contexts.ok_or_else(|| Error::invalid("software builds no programs"))?;
        let hang_timeout = plan.snapshot.inputs.loaded.settings.hang_timeout;
        let terms = Terms { hang_timeout, booking: None, is_scoped: false, stopped_by: None };
        let lease = contexts.lease(Wanted::PreferredOrEmpty(None), terms, hang_timeout);
        core.state.send(Message::Refresh);
        lease.private_context().build(source).map(|it| (it.was_cached(), it.log().to_owned()))
    });
    let (cached, log) = built
        .clone()
        .unwrap_or_else(|failure| (false, failure.log().unwrap_or(failure.message()).into()));
    BuildReport { device: id.clone(), failure: built.err(), cached, log, total: 1 }
}
