//! The thread that stays with a worker: it logs what the worker prints, and kills and reaps it.
//!
//! Only this thread signals or waits, so no id is used after it is reaped, and a process stuck in
//! the kernel holds up nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use gpuhost_plugin_api::ErrorKind;
use gpuhost_system::sync::{Condvar, Mutex};
use gpuhost_system::{Child, ChildEvent, ExitStatus, Socket};

use super::output::Output;

pub struct Process {
    pub pid: u32,
    pub socket: Arc<Socket>,
    told_to_end: AtomicBool,
    dismissed: AtomicBool,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    /// Whether all that it printed has been passed on.
    is_silent: bool,
    ending: Option<Ending>,
}

impl Process {
    pub fn watch(
        mut child: Child,
        socket: Arc<Socket>,
        mut output: Output,
        ended: impl FnOnce(&Ending) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let (told_to_end, dismissed, progress) = Default::default();
        let process = Arc::new(Process {
            pid: child.id(),
            socket,
            told_to_end,
            dismissed,
            progress,
            changed: Condvar::default(),
        });
        let watched = process.clone();
        std::thread::Builder::new().name("gpuhost-monitor".into()).spawn(move || {
            while let ChildEvent::Printed(bytes) = child.next_event() {
                output.take(&bytes);
            }
            let last_line = output.finish();
            watched.progress.lock().is_silent = true;
            watched.changed.notify_all();
            watched.end();
            let ending = Ending { status: child.end(), last_line };
            ended(&ending);
            watched.progress.lock().ending = Some(ending);
            watched.changed.notify_all();
        })?;
        Ok(process)
    }

    /// Closes the socket, which wakes the monitor and anyone who waits for a report.
    pub fn end(&self) {
        self.told_to_end.store(true, Relaxed);
        self.socket.close();
    }

    /// Ends it because the host no longer wants its answer.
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

    /// How it ended, if it does within `timeout`.
    pub fn ending(&self, timeout: Duration) -> Option<Ending> {
        self.changed
            .wait_while(self.progress.lock(), timeout, |it| it.ending.is_none())
            .ending
            .clone()
    }

    pub fn await_last_output(&self, timeout: Duration) {
        drop(self.changed.wait_while(self.progress.lock(), timeout, |it| !it.is_silent));
    }
}

/// How a worker ended. It displays as words that can follow "it".
#[derive(Clone, Debug, Default)]
pub struct Ending {
    status: ExitStatus,
    last_line: String,
}

impl Ending {
    /// A kill from outside, or for want of memory, says nothing about the code inside.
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
