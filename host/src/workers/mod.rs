//! Starting workers, talking to them under a deadline, and ending them.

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

/// The library that a plugin is loaded from.
#[derive(Clone)]
pub enum PluginFile {
    Disk(PathBuf, Option<Stamp>),
    Carried(&'static Carried),
}

impl PluginFile {
    pub fn is_carried(&self) -> bool {
        matches!(self, PluginFile::Carried(_))
    }

    /// Whether the file is still the one that was found.
    pub fn is_current(&self) -> bool {
        !matches!(self, PluginFile::Disk(path, stamp) if Stamp::of(path) != *stamp)
    }

    /// Changes when its contents may have.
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
    /// Each with whether it serves a context, which may outlive the host.
    processes: Vec<(Weak<Process>, bool)>,
    closed: bool,
}

impl Workers {
    pub fn new(programs: PathBuf, on_output: Option<OutputSink>) -> Self {
        Workers { started: Mutex::default(), programs, on_output }
    }

    /// Starts a worker on a task. `name` marks what it prints, and `ended` is called when it ends.
    pub fn start(
        &self,
        name: &str,
        plugin: &PluginFile,
        environment: &BTreeMap<String, Option<String>>,
        task: Task,
        ended: impl FnOnce(&Ending) + Send + 'static,
    ) -> Result<Worker> {
        let failed = |cause| Error::io("start a worker", cause);
        let mut command = Command::new(carried::WORKER.file(&self.programs)?.path());
        set_variables(command.arg(name), environment);
        let (child, socket) = Child::spawn(command, "gpuhost-worker").map_err(not_started)?;
        let serves = matches!(task, Task::Serve(_));
        let output = Output::new(name, self.on_output.clone().filter(|_| serves));
        let worker = Worker(Process::watch(child, socket, output, ended).map_err(failed)?);

        let mut started = self.started.lock();
        if started.closed && !serves {
            return Err(dismissed());
        }
        started.processes.retain(|(process, _)| process.strong_count() > 0);
        started.processes.push((Arc::downgrade(&worker.0), serves));
        drop(started);
        let (plugin, file) = match plugin {
            PluginFile::Disk(path, _) => (Some(path.clone()), None),
            PluginFile::Carried(carried) => {
                let file = carried.file(&self.programs)?;
                (file.handle().is_none().then(|| file.path().into()), file.handle())
            }
        };
        worker.send(&Start { plugin, task }, file)?;
        Ok(worker)
    }

    /// Ends the workers that inspect and verify, and allows no more.
    pub fn close(&self) {
        let mut started = self.started.lock();
        started.closed = true;
        started
            .processes
            .iter()
            .filter(|(_, serves)| !serves)
            .filter_map(|(it, _)| it.upgrade())
            .for_each(|it| it.dismiss());
    }

    /// Gives the workers that were told to end a moment to go. A GPU's driver can take longer to
    /// unwind, and nothing is gained by waiting for it.
    pub fn linger(&self) {
        let deadline = Instant::now() + Duration::from_millis(25);
        let processes: Vec<_> =
            self.started.lock().processes.iter().filter_map(|(it, _)| it.upgrade()).collect();
        for process in processes.iter().filter(|process| process.was_told_to_end()) {
            if self.on_output.is_some() {
                process.await_last_output(Duration::from_secs(5));
            }
            process.ending(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

/// A running worker. Dropping it kills the worker and whatever that has started.
pub struct Worker(Arc<Process>);

impl Worker {
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    pub fn send(&self, message: &impl serde::Serialize, handle: Option<&Handle>) -> Result<()> {
        protocol::send(&self.0.socket, message, handle, SEND_TIMEOUT)
            .map_err(|cause| self.failure(&cause, SEND_TIMEOUT, "starting"))
    }

    /// The next report. If none comes, the error says what happened while it was `doing` that.
    pub fn receive(&self, deadline: &mut Deadline, doing: &str) -> Result<Report> {
        let received = protocol::receive(&self.0.socket, deadline);
        received.map(|(report, _)| report).map_err(|it| self.failure(&it, deadline.limit(), doing))
    }

    /// As [`Worker::receive`]. After each `interval` without a report, another thread calls `meanwhile`.
    pub fn receive_with(
        &self,
        deadline: &mut Deadline,
        doing: &str,
        interval: Duration,
        mut meanwhile: impl FnMut() + Send,
    ) -> Result<Report> {
        let (is_waiting, timer) = mpsc::channel::<()>();
        let repeat = move || {
            while timer.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                meanwhile();
            }
        };
        std::thread::scope(|scope| {
            // Without the thread, the deadline still ends the wait.
            let _ = std::thread::Builder::new().spawn_scoped(scope, repeat);
            let report = self.receive(deadline, doing);
            drop(is_waiting);
            report
        })
    }

    /// Whether it has ended, or is about to.
    pub fn has_ended(&self) -> bool {
        self.0.was_told_to_end()
    }

    /// Kills it, without waiting.
    pub fn end(&self) {
        self.0.end();
    }

    /// Kills it, and waits for a few seconds at most until it is gone.
    pub fn end_and_wait(&self) -> Ending {
        self.end();
        self.0.ending(Duration::from_secs(5)).unwrap_or_default()
    }

    fn failure(&self, cause: &io::Error, timeout: Duration, doing: &str) -> Error {
        self.end();
        match cause.kind() {
            // Its status may be lost to an application that ignores `SIGCHLD`, and must blame nobody.
            _ if self.0.was_dismissed() => dismissed(),
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => {
                let timeout = crate::text::time(timeout);
                Error::phrased(
                    ErrorKind::Hung,
                    phrase!(
                        "driver.hung",
                        "it did not answer for {time} while {detail}, and was ended",
                        time = timeout,
                        detail = doing
                    ),
                )
            }
            io::ErrorKind::InvalidData => Error::phrased(
                ErrorKind::Crashed,
                phrase!(
                    "driver.crashed",
                    "it {detail}",
                    detail = format!("garbled its worker's reply while {doing}")
                ),
            ),
            _ => {
                let ending = self.end_and_wait();
                Error::phrased(
                    ending.kind(),
                    phrase!(
                        "driver.crashed",
                        "it {detail}",
                        detail = format!("{ending} while {doing}{}", ending.last_words())
                    ),
                )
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

fn not_started(cause: io::Error) -> Error {
    let error = Error::io("start a worker", &cause);
    if files::is_refusal_to_run(&cause) { error.with_advice(CARRIED_ADVICE) } else { error }
}

fn dismissed() -> Error {
    Error::new(ErrorKind::Cancelled, "the host has shut down")
}

/// The error for a report that does not belong to the worker's task.
pub fn unexpected_report() -> Error {
    Error::new(ErrorKind::Plugin, "its worker sent an unexpected reply")
}
