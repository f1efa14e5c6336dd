//! The *monitor*, a thread that stays with a worker. It logs what the worker prints, and in the end
//! kills and *reaps* it, which means that it collects the exit status.
//!
//! Only this thread signals the worker or waits for it. So a process id is never used after it has
//! been reaped, and a process that is stuck in the kernel holds up no other thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use gpuhost_plugin_api::ErrorKind;
use gpuhost_system::sync::{Condvar, Mutex};
use gpuhost_system::{Child, ChildEvent, ExitStatus, Socket};

use super::output::Output;

/// A worker's process, as its monitor thread shares it with the rest of the host.
pub struct Process {
    pub pid: u32,
    pub socket: Arc<Socket>,
    /// Whether its socket has been closed. The monitor does that too if the worker ends by itself.
    told_to_end: AtomicBool,
    /// Whether it was ended because the host shut down.
    dismissed: AtomicBool,
    shutdown: Mutex<Shutdown>,
    shutdown_changed: Condvar,
}

/// How far the monitor has got with a worker that is ending.
#[derive(Default)]
struct Shutdown {
    /// Whether all that the worker printed has been passed on.
    is_output_finished: bool,
    /// This is set once the process has been reaped.
    ending: Option<Ending>,
}

impl Process {
    /// Starts the monitor thread for `child`. That thread calls `on_end` when the process has
    /// ended.
    pub fn watch(
        child: Child,
        socket: Arc<Socket>,
        output: Output,
        on_end: impl FnOnce(&Ending) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let process = Arc::new(Process {
            pid: child.id(),
            socket,
            told_to_end: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
            shutdown: Mutex::default(),
            shutdown_changed: Condvar::default(),
        });

        let watched = process.clone();
        let thread = std::thread::Builder::new().name("gpuhost-monitor".into());
        thread.spawn(move || watched.monitor(child, output, on_end))?;
        Ok(process)
    }

    /// The monitor thread. It passes on the worker's output until the worker ends or is told to.
    /// Then it kills and reaps the worker, calls `on_end`, and wakes the threads that wait for
    /// that.
    fn monitor(&self, mut child: Child, mut output: Output, on_end: impl FnOnce(&Ending)) {
        while let ChildEvent::Printed(bytes) = child.next_event() {
            output.take(&bytes);
        }
        let last_line = output.finish();
        // This is announced by itself, since reaping a GPU's worker can take much longer.
        self.shutdown.lock().is_output_finished = true;
        self.shutdown_changed.notify_all();

        // If the worker has ended by itself, this wakes any thread that still waits for its report.
        self.end();
        let status = child.end();
        let ending = Ending { status, last_line };
        on_end(&ending);
        self.shutdown.lock().ending = Some(ending);
        self.shutdown_changed.notify_all();
    }

    /// Closes the socket. That wakes any thread that waits for a report, and the monitor, which
    /// then kills the process.
    pub fn end(&self) {
        self.told_to_end.store(true, Relaxed);
        self.socket.close();
    }

    /// Ends the process because the host no longer wants its answer.
    pub fn dismiss(&self) {
        self.dismissed.store(true, Relaxed);
        self.end();
    }

    pub fn was_dismissed(&self) -> bool {
        self.dismissed.load(Relaxed)
    }

    pub fn was_told_to_end(&self) -> bool {
        self.told_to_end.load(Relaxed)
    }

    /// Waits for the process to be gone, and returns how it ended. `None` if `timeout` passes
    /// first.
    pub fn await_ending(&self, timeout: Duration) -> Option<Ending> {
        let is_running = |shutdown: &mut Shutdown| shutdown.ending.is_none();
        let shutdown = self.shutdown_changed.wait_while(self.shutdown.lock(), timeout, is_running);
        shutdown.ending.clone()
    }

    /// Waits for up to `timeout` until all that the worker printed has been passed on.
    pub fn await_last_output(&self, timeout: Duration) {
        let has_output = |shutdown: &mut Shutdown| !shutdown.is_output_finished;
        drop(self.shutdown_changed.wait_while(self.shutdown.lock(), timeout, has_output));
    }
}

/// How a worker ended. It displays as words that can follow "it".
#[derive(Clone, Debug, Default)]
pub struct Ending {
    status: ExitStatus,
    last_line: String,
}

impl Ending {
    /// The kind of error that this ending is. A kill from outside, or for lack of memory, says
    /// nothing about the worker's code, so it does not count as a crash.
    pub fn kind(&self) -> ErrorKind {
        if self.status.is_from_outside() { ErrorKind::Busy } else { ErrorKind::Crashed }
    }

    /// The last line that it printed, as the end of a sentence.
    pub fn last_words(&self) -> String {
        if self.last_line.is_empty() {
            String::new()
        } else {
            format!(", after printing: {}", self.last_line)
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.fmt(f)
    }
}
