//! The thread that stays with a worker: it logs what the worker prints, and kills and reaps it.
//!
//! Only this thread signals or waits, so no id is used after it is reaped, and a process stuck in
//! the kernel holds up nothing else.

use std::fmt;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::output::Output;

pub struct Process {
    pub pid: u32,
    pub socket: UnixStream,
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
        socket: UnixStream,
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
            changed: Condvar::new(),
        });
        let watched = process.clone();
        std::thread::Builder::new().name("gpuhost-monitor".into()).spawn(move || {
            let pid = Pid::from_child(&child);
            watched.log_until_it_ends(pid, &mut output);
            let last_line = output.finish();
            watched.progress.lock().is_silent = true;
            watched.changed.notify_all();
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = child.kill();
            watched.end();
            // The application's own `wait`, or an ignored `SIGCHLD`, may have taken the status.
            let ending = Ending { status: child.wait().ok(), last_line };
            ended(&ending);
            watched.progress.lock().ending = Some(ending);
            watched.changed.notify_all();
        })?;
        Ok(process)
    }

    /// Closes the socket, which wakes the monitor and anyone who waits for a report.
    pub fn end(&self) {
        self.told_to_end.store(true, Relaxed);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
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

    /// How it ended, if it does within `patience`.
    pub fn ending(&self, patience: Duration) -> Option<Ending> {
        let mut progress = self.progress.lock();
        self.changed.wait_while_for(&mut progress, |it| it.ending.is_none(), patience);
        progress.ending.clone()
    }

    pub fn await_last_output(&self, patience: Duration) {
        self.changed.wait_while_for(&mut self.progress.lock(), |it| !it.is_silent, patience);
    }

    fn log_until_it_ends(&self, pid: Pid, output: &mut Output) {
        // A driver's forked child can keep the socket open, so the process itself is watched too.
        let process = pidfd_open(pid, PidfdFlags::empty()).ok();
        let mut has_output = true;
        loop {
            let mut watched = vec![PollFd::new(&self.socket, PollFlags::RDHUP)];
            watched.extend(process.iter().map(|process| PollFd::new(process, PollFlags::IN)));
            let signs_of_end = watched.len();
            watched.extend(has_output.then(|| PollFd::new(&output.pipe, PollFlags::IN)));
            let _ = poll(&mut watched, None);
            let any = |watched: &[PollFd<'_>]| watched.iter().any(|it| !it.revents().is_empty());
            let (over, printed) = (any(&watched[..signs_of_end]), any(&watched[signs_of_end..]));
            if printed {
                has_output = output.take();
            }
            if over {
                return;
            }
        }
    }
}

/// How a worker ended. It displays as words that can follow "it".
#[derive(Clone, Debug, Default)]
pub struct Ending {
    status: Option<ExitStatus>,
    last_line: String,
}

impl Ending {
    pub fn is_from_outside(&self) -> bool {
        let signal = self.status.and_then(|status| status.signal());
        matches!(signal, Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP))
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
        let Some(status) = self.status else { return f.write_str("ended") };
        let signal = status.to_string().replace("signal:", "signal");
        match status.code() {
            Some(code) => write!(f, "exited with code {code}"),
            None if self.is_from_outside() => write!(f, "was killed by {signal}"),
            None => write!(f, "crashed with {signal}"),
        }
    }
}
