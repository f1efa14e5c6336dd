//! The worker: does the one task that arrives on its standard input, a socket, and ends.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Backend, Queues, Verification};
use gpuhost_plugin_api::wire::{Entry, Examiner, LogRecord, LogSink};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result};
use gpuhost_system::{Deadline, Handle, Socket};
use gpuhost_worker::channel::Channel;
use gpuhost_worker::protocol::{self, Report, Start, Task};
use gpuhost_worker::{library, serve};
use serde::de::DeserializeOwned;

fn main() -> io::Result<()> {
    let host = Host(gpuhost_system::become_child(c"gpuhost-worker")?);
    gpuhost_system::with_large_stack(|| work(&host))
}

fn work(host: &Host) -> io::Result<()> {
    let (start, carried): (Start, _) = host.receive()?;
    let path = start.plugin.or(carried.as_ref().map(Handle::path)).unwrap_or_default();
    let outcome = library::load(&path, &(Arc::new(Stderr) as _))
        .and_then(|plugin| perform(start.task, &plugin, host));
    let _ = host.report(Report::Finished(outcome.err()));
    // The host ends this process. Returning would run a driver's exit handlers.
    loop {
        std::thread::park();
    }
}

fn perform(task: Task, plugin: &Arc<dyn Entry>, host: &Host) -> Result<()> {
    match task {
        Task::Inspect => host.report(Report::Manifest(plugin.manifest()?)),
        Task::Verify(driver) => plugin.verify(&driver, &Verification::new(Arc::new(host.clone()))),
        Task::Serve(info) => {
            let ((), file) = host.receive().map_err(unreachable_host)?;
            let channel =
                file.ok_or(io::ErrorKind::NotFound.into()).and_then(|file| Channel::open(&file));
            let channel = channel.map_err(unreachable_host)?;
            let no_backend = || Error::new(ErrorKind::Plugin, "it has no back end");
            let queues = match plugin.find::<dyn Queues>()? {
                Some(backend) => backend.open_queues(&info, serve::QUEUES)?,
                None => vec![plugin.find::<dyn Backend>()?.ok_or_else(no_backend)?.open(&info)?],
            };
            host.report(Report::Finished(None))?;
            gpuhost_system::wake::sleep_precisely();
            // Dropping a lost device would call its driver again.
            let (queues, channel) = (queues.leak(), Box::leak(Box::new(channel)));
            serve::serve(queues, channel, &host.0, info.kind == DeviceKind::Cpu)
                .map_err(unreachable_host)
        }
    }
}

#[derive(Clone)]
struct Host(Arc<Socket>);

impl Host {
    fn report(&self, report: Report) -> Result<()> {
        protocol::send(&self.0, &report, None, Duration::MAX).map_err(unreachable_host)
    }

    fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<Handle>)> {
        protocol::receive(&self.0, &mut Deadline::after(Duration::MAX))
    }
}

impl Examiner for Host {
    fn stage(&self, doing: &str) -> Result<()> {
        self.report(Report::Stage(doing.into()))
    }

    fn listed(&self, devices: Vec<DeviceInfo>) -> Result<Vec<usize>> {
        self.report(Report::Listed(devices))?;
        Ok(self.receive().map_err(unreachable_host)?.0)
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
        Ok(level <= 4)
    }

    fn log(&self, record: &LogRecord) -> Result<()> {
        let _ = writeln!(io::stderr(), "{}{}: {}", protocol::LOG_MARK, record.target, record.text);
        Ok(())
    }
}
