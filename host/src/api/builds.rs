//! Building a program on every device ahead of its use.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use gpuhost_plugin_api::wire::Cards;
use gpuhost_plugin_api::{DeviceId, Error, Request, Result, Source, Wait};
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
    /// A forked child cannot reach this, since no report would ever come there.
    reports: ProcessLocal<Receiver<BuildReport>>,
    finished: bool,
}

impl Builds {
    /// The reports that have come since the last look. Never blocks.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// # const BLUR: &str = "__kernel void blur(__global float *pixels) {}";
    /// # fn draw_a_frame() {}
    /// let mut builds = host.build_everywhere(BLUR)?;
    /// while !builds.is_finished() {
    ///     for report in builds.ready() {
    ///         println!("built for {}", report.device);
    ///     }
    ///     draw_a_frame();
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn ready(&mut self) -> impl Iterator<Item = BuildReport> + '_ {
        std::iter::from_fn(|| {
            // In a forked child no report can come, so the builds count as finished there.
            let received = match self.reports.get() {
                Some(reports) => reports.try_recv(),
                None => Err(TryRecvError::Disconnected),
            };
            self.finished = matches!(received, Err(TryRecvError::Disconnected));
            received.ok()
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

/// How many builds run at once. Each has a worker of its own, and a compiler can take a gigabyte.
const MAX_PARALLEL_BUILDS: usize = 4;

impl Host {
    /// Builds a program on every enabled device that is ready, in the background and without a
    /// lease, so that later builds come from the cache.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// # const BLUR: &str = "__kernel void blur(__global float *pixels) {}";
    /// for report in host.build_everywhere(BLUR)? {
    ///     match &report.failure {
    ///         None => println!("{} is ready to blur", report.device),
    ///         Some(failure) => println!("{}: {failure}\n{}", report.device, report.log),
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn build_everywhere(&self, source: impl Into<Source>) -> Result<Builds> {
        let core = self.core().clone();
        let source = source.into();
        let (sender, reports) = channel();

        std::thread::Builder::new()
            .name("gpuhost-build".into())
            .spawn(move || build_on_all(&core, &source, &sender))
            .map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Builds { reports: ProcessLocal::new(reports), finished: false })
    }

    /// Builds a program on one device, without a lease, and waits for that.
    pub fn build_on(&self, device: &DeviceId, source: impl Into<Source>) -> BuildReport {
        build(self.core(), device, &source.into())
    }
}

/// Builds on each enabled device that is ready, a few at a time, and sends a report for each.
fn build_on_all(core: &Core, source: &Source, reports: &Sender<BuildReport>) {
    let listing = core.state.settled().listing.clone();
    let is_wanted = |device: &&Device| {
        device.enabled && device.state == DeviceState::Ready && !device.id.is_software()
    };
    let devices: Vec<_> =
        listing.devices.iter().filter(is_wanted).map(|device| &device.id).collect();
    let total = devices.len();

    // Each thread takes the next device from this shared list, until none is left.
    let remaining = Mutex::new(devices.into_iter());
    let take_device = || remaining.lock().next();
    let build_remaining = || {
        while let Some(id) = take_device() {
            let report = BuildReport { total, ..build(core, id, source) };
            // The builds go on even if the application no longer listens.
            let _ = reports.send(report);
        }
    };

    std::thread::scope(|scope| {
        // This thread builds too. A thread that cannot be started leaves its devices to the others.
        for _ in 1..total.min(MAX_PARALLEL_BUILDS) {
            let _ = std::thread::Builder::new().spawn_scoped(scope, build_remaining);
        }
        build_remaining();
    });
}

/// Builds on one device, and puts any failure into the report. The report's `total` is 1, which
/// [`build_on_all`] replaces with its own count.
fn build(core: &Core, id: &DeviceId, source: &Source) -> BuildReport {
    try_build(core, id, source).unwrap_or_else(|failure| {
        let log = failure.log().unwrap_or(failure.message()).into();
        BuildReport { device: id.clone(), failure: Some(failure), cached: false, log, total: 1 }
    })
}

/// Builds in one of the device's contexts. It asks the pool for no grant, so it does not wait for
/// those who hold the device.
fn try_build(core: &Core, id: &DeviceId, source: &Source) -> Result<BuildReport> {
    // Planning waits for the device's verdict, and fails if the device cannot be used.
    let request = Request::device(id);
    let plan = core.leases.plan(
        &request,
        &request.needs,
        Cards::ONE,
        &mut WaitLimit::new(Wait::Forever),
    )?;
    // Every device that is present has contexts, except software.
    let Some(contexts) = plan.snapshot.listing.contexts.get(id) else {
        return Err(Error::invalid("software builds no programs"));
    };

    // A compiler can crash its worker, so take a context that holds nobody's data.
    let hang_timeout = plan.snapshot.inputs.loaded.settings.hang_timeout;
    let terms = Terms { hang_timeout, booking: None, is_scoped: false, stopped_by: None };
    let lease = contexts.lease(Wanted::PreferredOrEmpty(None), terms, hang_timeout);
    // The supervisor ends idle contexts, so it must learn of this one.
    core.state.send(Message::Refresh);

    // Unlike an application's handle, this one does not count as a user of the context.
    let context = lease.private_context();
    let program = context.build(source)?;
    Ok(BuildReport {
        device: id.clone(),
        failure: None,
        cached: program.was_cached(),
        log: program.log().to_owned(),
        total: 1,
    })
}
