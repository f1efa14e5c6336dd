//! The worker: does the one task that arrives on its standard input, a socket, and ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Backend, Verification};
use gpuhost_plugin_api::wire::{Entry, Examiner, Layout, LogRecord, LogSink};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result};
use gpuhost_worker::channel::{Channel, Spin};
use gpuhost_worker::protocol::{Report, Start, Task};
use gpuhost_worker::{library, serve, socket};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, PidfdFlags, Resource, Rlimit, Signal};

fn main() -> io::Result<()> {
    // A driver that reads its input, or starts a compiler, must not get the socket.
    let host = Host(Arc::new(io::stdin().as_fd().try_clone_to_owned()?.into()));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // A crash is expected here, and a driver's core dump can take minutes and gigabytes.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    rustix::thread::set_name(c"gpuhost-worker")?;
    unbuffer_c_output();
    end_with(host.clone());

    let (start, file): (Start, _) = socket::receive(&host.0, Duration::MAX)?;
    let carried =
        || format!("/proc/self/fd/{}", file.as_ref().map_or(-1, AsRawFd::as_raw_fd)).into();
    let path = start.plugin.unwrap_or_else(carried);
    let outcome = library::load(&path, Layout::Check, &(Arc::new(Stderr) as _))
        .and_then(|plugin| perform(start.task, &plugin, &host));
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
            let ((), file) = socket::receive(&host.0, Duration::MAX).map_err(unreachable_host)?;
            let channel =
                file.ok_or(io::ErrorKind::NotFound.into()).and_then(|file| Channel::open(&file));
            let channel = channel.map_err(unreachable_host)?;
            let backend = plugin.find::<dyn Backend>()?;
            let backend =
                backend.ok_or_else(|| Error::new(ErrorKind::Plugin, "it has no back end"))?;
            let device = backend.open(&info)?;
            host.report(Report::Finished(None))?;
            // The default lets a sleep of 50 µs take twice as long.
            let _ = rustix::thread::set_current_timer_slack(1000.try_into().ok());
            // Dropping a lost device would call its driver again.
            let device = std::mem::ManuallyDrop::new(device);
            let spin = Spin::suited(info.kind == DeviceKind::Cpu);
            serve::serve(Arc::clone(&device), &channel, &host.0, spin).map_err(unreachable_host)
        }
    }
}

/// Ends this process and its children when the host does, whatever the driver is doing.
///
/// `PDEATHSIG` would fire when the host's spawning thread ends. The socket closes when the host
/// drops it or execs; the pidfd covers a host whose forked child still holds the socket.
fn end_with(host: Host) {
    let parent =
        process::getppid().and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok());
    // Starting a thread takes the dynamic linker's lock, which a library that hangs as it is opened
    // never gives back. So nothing is opened until this one runs.
    let (running, started) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let mut watched = vec![PollFd::new(&*host.0, PollFlags::RDHUP)];
        watched.extend(parent.iter().map(|parent| PollFd::new(parent, PollFlags::IN)));
        drop(running);
        while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
        let _ = process::kill_process_group(process::getpid(), Signal::KILL);
        std::process::abort();
    });
    let _ = started.recv();
}

/// A worker is killed, so what a kernel's `printf` leaves in the C library's buffer would be lost.
#[allow(unsafe_code)]
fn unbuffer_c_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: the stream is the C library's own, and nothing has been written to it yet.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0) };
}

#[derive(Clone)]
struct Host(Arc<UnixStream>);

impl Host {
    fn report(&self, report: Report) -> Result<()> {
        socket::send(&self.0, &report, None).map_err(unreachable_host)
    }
}

impl Examiner for Host {
    fn stage(&self, doing: &str) -> Result<()> {
        self.report(Report::Stage(doing.into()))
    }

    fn listed(&self, devices: Vec<DeviceInfo>) -> Result<Vec<usize>> {
        self.report(Report::Listed(devices))?;
        Ok(socket::receive(&self.0, Duration::MAX).map_err(unreachable_host)?.0)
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
        let _ = writeln!(io::stderr(), "{}: {}", record.target, record.text);
        Ok(())
    }
}
