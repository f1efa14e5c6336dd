//! The worker: does the one task that arrives on its standard input, a socket, and ends.
//!
//! The *task* is to inspect a plugin, to verify a driver or to serve a device. The worker sends
//! *reports* on it over the socket. A device's commands come through a *channel* of shared memory.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Backend, Device, Queues, Verification};
use gpuhost_plugin_api::wire::{Entry, Examiner, LogRecord, LogSink};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result};
use gpuhost_system::{Deadline, Handle, Socket};
use gpuhost_worker::channel::Channel;
use gpuhost_worker::protocol::{self, Report, Start, Task};
use gpuhost_worker::{library, serve};
use serde::de::DeserializeOwned;

/// The `level` that a [`LogSink`] is given for debug events. Only trace events have a higher one.
const DEBUG_LEVEL: u8 = 4;

fn main() -> io::Result<()> {
    let host = HostSocket(gpuhost_system::become_child(c"gpuhost-worker")?);
    gpuhost_system::with_large_stack(|| work(&host))
}

/// Receives the task, does it, and reports how it went. It returns only if no task arrives.
fn work(host: &HostSocket) -> io::Result<()> {
    let (start, plugin_handle) = host.receive::<Start>()?;
    // A carried plugin may come as the handle of a memory file, and is loaded through its path.
    let carried_path = plugin_handle.as_ref().map(Handle::path);
    let path = start.plugin.or(carried_path).unwrap_or_default();

    let outcome = perform(start.task, &path, host);
    let _ = host.report(Report::Finished(outcome.err()));

    // Returning would run a driver's exit handlers, so this waits for the host to end the process.
    loop {
        std::thread::park();
    }
}

/// Loads the plugin, and does the task with it.
fn perform(task: Task, plugin_path: &Path, host: &HostSocket) -> Result<()> {
    let log: Arc<dyn LogSink> = Arc::new(Stderr);
    let plugin = library::load(plugin_path, &log)?;
    match task {
        Task::Inspect => host.report(Report::Manifest(plugin.manifest()?)),
        Task::Verify(driver) => {
            // The back end reports each step of the verification to the host through this.
            let verification = Verification::new(Arc::new(host.clone()));
            plugin.verify(&driver, &verification)
        }
        Task::Serve(device) => serve_device(&plugin, &device, host),
    }
}

/// Opens a device, tells the host that it is open, and serves it until it is lost.
fn serve_device(plugin: &Arc<dyn Entry>, device: &DeviceInfo, host: &HostSocket) -> Result<()> {
    let channel = host.receive_channel().map_err(unreachable_host)?;
    let queues = open_queues(plugin, device)?;
    // For this task, a first `Finished` without an error says that the device is open.
    host.report(Report::Finished(None))?;
    // The device is polled between very short sleeps, which by default would overrun.
    gpuhost_system::wake::sleep_precisely();

    // Serving ends when the device is lost. Dropping it then would call its broken driver again.
    let queues = queues.leak();
    // The build thread borrows the channel, and may outlive this function.
    let channel = Box::leak(Box::new(channel));
    let is_cpu = device.kind == DeviceKind::Cpu;
    serve::serve(queues, channel, &host.0, is_cpu).map_err(unreachable_host)
}

/// Opens the device with as many queues as a worker can use, so that commands can overlap. A back
/// end without the [`Queues`] interface gives just one.
fn open_queues(plugin: &Arc<dyn Entry>, device: &DeviceInfo) -> Result<Vec<Arc<dyn Device>>> {
    if let Some(backend) = plugin.find::<dyn Queues>()? {
        return backend.open_queues(device, serve::QUEUES);
    }
    let Some(backend) = plugin.find::<dyn Backend>()? else {
        return Err(Error::new(ErrorKind::Plugin, "it has no back end"));
    };
    Ok(vec![backend.open(device)?])
}

/// The worker's end of the socket to its host. No wait on it has a deadline.
#[derive(Clone)]
struct HostSocket(Arc<Socket>);

impl HostSocket {
    fn report(&self, report: Report) -> Result<()> {
        protocol::send(&self.0, &report, None, Duration::MAX).map_err(unreachable_host)
    }

    fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<Handle>)> {
        protocol::receive(&self.0, &mut Deadline::after(Duration::MAX))
    }

    /// Maps the channel whose handle comes with the next message.
    fn receive_channel(&self) -> io::Result<Channel> {
        let ((), handle) = self.receive()?;
        let handle = handle.ok_or(io::ErrorKind::NotFound)?;
        Channel::open(&handle)
    }
}

impl Examiner for HostSocket {
    fn stage(&self, doing: &str) -> Result<()> {
        self.report(Report::Stage(doing.into()))
    }

    /// Tells the host the driver's devices, and waits for the indices of those that it wants
    /// checked.
    fn listed(&self, devices: Vec<DeviceInfo>) -> Result<Vec<usize>> {
        self.report(Report::Listed(devices))?;
        let (indices_to_check, _) = self.receive().map_err(unreachable_host)?;
        Ok(indices_to_check)
    }

    fn checked(&self, failure: Option<Error>) -> Result<()> {
        self.report(Report::Checked(failure))
    }
}

fn unreachable_host(cause: io::Error) -> Error {
    Error::io("reach the host", cause)
}

/// The host logs what a worker prints, so the plugin's events go the same way as a driver's text.
struct Stderr;

impl LogSink for Stderr {
    fn enabled(&self, level: u8, _target: &str) -> Result<bool> {
        Ok(level <= DEBUG_LEVEL)
    }

    /// Prints an event, after a mark by which the host tells it from a driver's own text.
    fn log(&self, record: &LogRecord) -> Result<()> {
        let _ = writeln!(io::stderr(), "{}{}: {}", protocol::LOG_MARK, record.target, record.text);
        Ok(())
    }
}
