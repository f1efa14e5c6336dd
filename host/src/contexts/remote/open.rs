//! Starts a worker for a device, and waits until it has opened that device.
//!
//! The *channel* is the shared memory through which the worker then takes commands. A lease is
//! *stopped* when the application cancels a request that was made with `Request::stopped_by`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gpuhost_plugin_api::{DeviceKind, Error, ErrorKind, Result, phrase};
use gpuhost_system::Deadline;
use gpuhost_worker::channel::{Channel, Spin};
use gpuhost_worker::protocol::{Report, Task};

use super::Remote;
use crate::contexts::Target;
use crate::contexts::link::NO_TICKET;
use crate::contexts::watchdog::{Watchdog, stopped_work};
use crate::runtime::Runtime;
use crate::workers::{Ending, Worker, unexpected_report};

/// How often the wait for a device to open checks whether its lease has been stopped.
const STOP_INTERVAL: Duration = Duration::from_millis(500);

/// What has to be told when the worker of an open device ends.
struct OpenDevice {
    watchdog: Arc<Watchdog>,
    channel: Arc<Channel>,
}

impl OpenDevice {
    /// Marks the context as lost, and wakes the threads that wait for the worker.
    fn worker_ended(&self, ending: &Ending) {
        let detail = format!("{ending}{}", ending.last_words());
        self.watchdog.fail(&worker_ended(ending.kind(), &detail));
        self.channel.host().notify();
    }
}

impl Remote {
    /// Starts a worker, sends it a new channel, and waits until it has opened the device. If the
    /// worker ends at any time after that, `watchdog` marks the context as lost.
    pub fn open(runtime: &Runtime, target: &Target, watchdog: Arc<Watchdog>) -> Result<Self> {
        let (channel, channel_handle) =
            Channel::create().map_err(|cause| Error::io("make a channel", cause))?;
        let channel = Arc::new(channel);

        // This stays empty until the device is open. If the worker ends before that, the wait on
        // its socket fails, and that error also says at which stage it ended.
        let open_device = Arc::new(OnceLock::<OpenDevice>::new());
        let on_end = {
            let open_device = open_device.clone();
            move |ending: &Ending| {
                if let Some(open_device) = open_device.get() {
                    open_device.worker_ended(ending);
                }
            }
        };

        let worker = runtime.workers.start(
            target.id().as_str(),
            &target.named.plugin.file,
            &target.named.driver.environment,
            Task::Serve(Box::new(target.raw.clone())),
            on_end,
        )?;
        worker.send(&(), Some(&channel_handle), "starting")?;
        let timeout = runtime.settings.latest().settings.verify_timeout;
        await_opening(&worker, &watchdog, timeout)?;

        open_device
            .get_or_init(|| OpenDevice { watchdog: watchdog.clone(), channel: channel.clone() });
        // If the worker ended just before `open_device` was set, `on_end` has told nobody.
        if worker.has_ended() {
            let detail = "ended as soon as it had opened the device";
            return Err(worker_ended(ErrorKind::Crashed, detail));
        }

        let spin = Spin::suited(target.raw.kind == DeviceKind::Cpu);
        Ok(Remote::new(worker, channel, watchdog, spin))
    }
}

/// Waits until the worker has opened its device. If the lease that needs it is stopped meanwhile,
/// the worker is ended, since that is the only way to interrupt the wait.
fn await_opening(worker: &Worker, watchdog: &Watchdog, timeout: Duration) -> Result<()> {
    let mut is_stopped = false;
    let end_if_stopped = || {
        if watchdog.accounts().stopped_lease(NO_TICKET).is_some() {
            is_stopped = true;
            worker.end();
        }
    };
    let deadline = &mut Deadline::after(timeout);
    let report = worker.receive_with(deadline, "opening the device", STOP_INTERVAL, end_if_stopped);
    if is_stopped {
        return Err(stopped_work());
    }

    match report? {
        Report::Finished(None) => Ok(()),
        Report::Finished(Some(failure)) => Err(failure),
        _ => Err(unexpected_report()),
    }
}

fn worker_ended(kind: ErrorKind, detail: &str) -> Error {
    Error::phrased(kind, phrase!("worker.ended", "its worker {detail}", detail = detail))
}
