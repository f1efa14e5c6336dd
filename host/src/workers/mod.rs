//! Starting workers, talking to them under a deadline, and ending them.
//!
//! A worker that fails to answer in time, or answers with garbage, is ended at once. So no later
//! message can be mistaken for the one that was missed.
//!
//! A worker has one *task*: it inspects a plugin, verifies a driver, or serves a context. It sends
//! *reports* on that over a socket. It is *dismissed* if it is ended because the host shuts down.

mod monitor;
mod output;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};
use gpuhost_system::files::{self, Stamp};
use gpuhost_system::sync::Mutex;
use gpuhost_system::{CARRIED_ADVICE, Child, Deadline, Handle};
use gpuhost_worker::protocol::{self, Report, Start, Task};

pub use self::monitor::Ending;
use self::monitor::Process;
use self::output::Output;
pub use self::output::OutputSink;
use crate::cache::Key;
use crate::carried::{self, Carried};

/// How long a send may wait for a worker that has stopped reading.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long [`Worker::end_and_wait`] waits for a killed worker to be gone.
const END_TIMEOUT: Duration = Duration::from_secs(5);
/// How long [`Workers::linger`] waits for all the ending workers together.
const LINGER_TIME: Duration = Duration::from_millis(25);
/// How long [`Workers::linger`] waits for a worker's last output, if the application takes output.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// The library that a plugin is loaded from.
#[derive(Clone)]
pub enum PluginFile {
    /// A file, with its stamp from the time when it was found. A stamp changes when the file does.
    Disk(PathBuf, Option<Stamp>),
    /// A plugin that is embedded in this library.
    Carried(&'static Carried),
}

impl PluginFile {
    pub fn is_carried(&self) -> bool {
        matches!(self, PluginFile::Carried(_))
    }

    /// Whether the file is still the one that was found, going by its stamp.
    pub fn is_current(&self) -> bool {
        match self {
            PluginFile::Disk(path, stamp) => Stamp::of(path) == *stamp,
            PluginFile::Carried(_) => true,
        }
    }

    /// A key that changes whenever the file's contents may have changed.
    pub fn key(&self) -> Key {
        match self {
            PluginFile::Disk(path, stamp) => Key::of(&(path.as_os_str().as_encoded_bytes(), stamp)),
            PluginFile::Carried(carried) => Key::of(&carried.contents().hash),
        }
    }
}

/// The workers of one host.
pub struct Workers {
    started: Mutex<Started>,
    /// Where carried files are unpacked, if they have to be.
    pub programs: PathBuf,
    /// Takes what the workers of contexts print.
    on_output: Option<OutputSink>,
}

#[derive(Default)]
struct Started {
    workers: Vec<StartedWorker>,
    /// Whether the host has shut down.
    is_closed: bool,
}

struct StartedWorker {
    process: Weak<Process>,
    /// A context may outlive its host, so such a worker is not ended when the host shuts down.
    serves_context: bool,
}

impl Workers {
    pub fn new(programs: PathBuf, on_output: Option<OutputSink>) -> Self {
        Workers { started: Mutex::default(), programs, on_output }
    }

    /// Starts a worker, and sends it a `task` to do with `plugin`.
    ///
    /// `environment` has the variables to set in it, or to remove if they have no value. `name`
    /// marks what it prints in the log. `ended` is called on another thread when it has ended.
    pub fn start(
        &self,
        name: &str,
        plugin: &PluginFile,
        environment: &BTreeMap<String, Option<String>>,
        task: Task,
        ended: impl FnOnce(&Ending) + Send + 'static,
    ) -> Result<Worker> {
        let mut command = Command::new(carried::WORKER.file(&self.programs)?.path());
        command.arg(name);
        set_variables(&mut command, environment);
        let (child, socket) = Child::spawn(command, "gpuhost-worker").map_err(not_started)?;

        let serves_context = matches!(task, Task::Serve(_));
        // The application takes only what is printed in its contexts, such as a kernel's `printf`.
        let sink = if serves_context { self.on_output.clone() } else { None };
        let process = Process::watch(child, socket, Output::new(name, sink), ended)
            .map_err(|cause| Error::io("start a worker", cause))?;
        // From here on, an error drops the worker, which kills it.
        let worker = Worker(process);

        self.register(StartedWorker { process: Arc::downgrade(&worker.0), serves_context })?;
        self.send_task(&worker, plugin, task)?;
        Ok(worker)
    }

    /// Lists a new worker, so that the host's shutdown can find it. After [`Workers::close`] this
    /// fails, unless the worker serves a context, since a context may outlive its host.
    fn register(&self, worker: StartedWorker) -> Result<()> {
        let mut started = self.started.lock();
        if started.is_closed && !worker.serves_context {
            return Err(dismissed());
        }
        started.workers.retain(|earlier| earlier.process.strong_count() > 0);
        started.workers.push(worker);
        Ok(())
    }

    /// Sends a new worker its task, and tells it where the plugin is. That is a path, except for a
    /// carried plugin in a memory file. A worker cannot open that by path, and is sent its handle.
    fn send_task(&self, worker: &Worker, plugin: &PluginFile, task: Task) -> Result<()> {
        let (path, handle) = match plugin {
            PluginFile::Disk(path, _) => (Some(path.clone()), None),
            PluginFile::Carried(carried) => {
                let file = carried.file(&self.programs)?;
                match file.handle() {
                    Some(handle) => (None, Some(handle)),
                    None => (Some(file.path().into()), None),
                }
            }
        };
        worker.send(&Start { plugin: path, task }, handle, "starting")
    }

    /// Begins the host's shutdown: ends the workers that inspect and verify, and allows no more of
    /// those. Workers that serve a context go on, since a context may outlive its host.
    pub fn close(&self) {
        let mut started = self.started.lock();
        started.is_closed = true;
        for worker in &started.workers {
            if !worker.serves_context
                && let Some(process) = worker.process.upgrade()
            {
                process.dismiss();
            }
        }
    }

    /// Ends the host's shutdown, by waiting briefly for the workers that were told to end. A GPU's
    /// driver can take longer than that to exit, and nothing is gained by waiting for it.
    ///
    /// If the application takes the workers' output, this also waits until it has their last lines.
    pub fn linger(&self) {
        let deadline = Instant::now() + LINGER_TIME;
        let started = self.started.lock();
        let processes: Vec<_> =
            started.workers.iter().filter_map(|worker| worker.process.upgrade()).collect();
        drop(started);

        for process in processes.iter().filter(|process| process.was_told_to_end()) {
            if self.on_output.is_some() {
                process.await_last_output(LAST_OUTPUT_TIMEOUT);
            }
            process.await_ending(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

/// A running worker. Dropping it kills the worker and any process that the worker has started.
pub struct Worker(Arc<Process>);

impl Worker {
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Sends a message over the socket. If that fails, the worker is ended. `doing` is for the
    /// error, as in [`Worker::receive`].
    pub fn send(
        &self,
        message: &impl serde::Serialize,
        handle: Option<&Handle>,
        doing: &str,
    ) -> Result<()> {
        protocol::send(&self.0.socket, message, handle, SEND_TIMEOUT)
            .map_err(|cause| self.end_and_explain(&cause, SEND_TIMEOUT, doing))
    }

    /// Waits for the next report. If none comes, the worker is ended, and the error says what went
    /// wrong. `doing` is for that error, as in "it crashed while *opening the device*".
    pub fn receive(&self, deadline: &mut Deadline, doing: &str) -> Result<Report> {
        match protocol::receive(&self.0.socket, deadline) {
            Ok((report, _)) => Ok(report),
            Err(cause) => Err(self.end_and_explain(&cause, deadline.limit(), doing)),
        }
    }

    /// Waits for the next report, as [`Worker::receive`] does. The wait blocks this thread, so
    /// another one calls `meanwhile` after each `interval`, for example to end a worker that is no
    /// longer needed.
    pub fn receive_with(
        &self,
        deadline: &mut Deadline,
        doing: &str,
        interval: Duration,
        mut meanwhile: impl FnMut() + Send,
    ) -> Result<Report> {
        // Nothing is ever sent. Dropping the sender is what stops the other thread.
        let (stop_sender, stop_receiver) = mpsc::channel::<()>();
        let repeat_until_stopped = move || {
            while stop_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                meanwhile();
            }
        };

        std::thread::scope(|scope| {
            // If the thread cannot be started, the deadline still ends the wait.
            let _ = std::thread::Builder::new().spawn_scoped(scope, repeat_until_stopped);
            let report = self.receive(deadline, doing);
            drop(stop_sender);
            report
        })
    }

    /// Whether the worker has ended, or is about to.
    pub fn has_ended(&self) -> bool {
        self.0.was_told_to_end()
    }

    /// Kills the worker, without waiting.
    pub fn end(&self) {
        self.0.end();
    }

    /// Kills the worker, and waits for a few seconds at most until it is gone.
    pub fn end_and_wait(&self) -> Ending {
        self.end();
        self.0.await_ending(END_TIMEOUT).unwrap_or_default()
    }

    /// Ends a worker whose socket has failed with `cause`, and returns an error that says whether
    /// it hung, sent garbage or died. The message gives the `timeout` and what the worker was
    /// `doing`.
    fn end_and_explain(&self, cause: &io::Error, timeout: Duration, doing: &str) -> Error {
        self.end();
        // A dismissed worker is not to blame. A flag records that, because the worker's exit status
        // is lost in an application that ignores `SIGCHLD`.
        if self.0.was_dismissed() {
            return dismissed();
        }

        match cause.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => hung(timeout, doing),
            io::ErrorKind::InvalidData => {
                crashed(ErrorKind::Crashed, format!("garbled its worker's reply while {doing}"))
            }
            _ => {
                // The worker has died. Its exit status and the last line that it printed say why.
                let ending = self.end_and_wait();
                crashed(ending.kind(), format!("{ending} while {doing}{}", ending.last_words()))
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}

/// Sets variables, and removes those without a value.
pub fn set_variables(command: &mut Command, variables: &BTreeMap<String, Option<String>>) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// The error for a worker that could not be started. If the system refused to run its file, the
/// advice says what the carried worker needs.
fn not_started(cause: io::Error) -> Error {
    let error = Error::io("start a worker", &cause);
    if files::is_refusal_to_run(&cause) { error.with_advice(CARRIED_ADVICE) } else { error }
}

fn hung(timeout: Duration, doing: &str) -> Error {
    let message = phrase!(
        "driver.hung",
        "it did not answer for {time} while {detail}, and was ended",
        time = crate::text::time(timeout),
        detail = doing
    );
    Error::phrased(ErrorKind::Hung, message)
}

fn crashed(kind: ErrorKind, detail: String) -> Error {
    Error::phrased(kind, phrase!("driver.crashed", "it {detail}", detail = detail))
}

fn dismissed() -> Error {
    Error::new(ErrorKind::Cancelled, "the host has shut down")
}

/// The error for a report that does not belong to the worker's task.
pub fn unexpected_report() -> Error {
    Error::new(ErrorKind::Plugin, "its worker sent an unexpected reply")
}
