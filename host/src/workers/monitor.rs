//! The thread that stays with a worker: it logs what the worker prints, and kills and reaps it.
//!
//! Only this thread signals or waits, so no id is used after it is reaped, and a process stuck in
//! the kernel holds up nothing else.

use std::fmt;
use std::io::{self, PipeReader, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::text::clean;

/// How much of what one worker prints reaches the log.
const OUTPUT_LIMIT: usize = 64 << 10;

pub struct Process {
    pub pid: u32,
    pub socket: UnixStream,
    told_to_end: AtomicBool,
    dismissed: AtomicBool,
    ending: Mutex<Option<Ending>>,
    ended: Condvar,
}

impl Process {
    pub fn watch(
        name: &str,
        mut child: Child,
        socket: UnixStream,
        output: PipeReader,
        ended: impl FnOnce(&Ending) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let (told_to_end, dismissed, ending) = Default::default();
        let process = Arc::new(Process {
            pid: child.id(),
            socket,
            told_to_end,
            dismissed,
            ending,
            ended: Condvar::new(),
        });
        let mut log =
            Log { name: name.into(), output, taken: 0, held: Vec::new(), last_line: String::new() };
        let watched = process.clone();
        std::thread::Builder::new().name("gpuhost-monitor".into()).spawn(move || {
            let pid = Pid::from_child(&child);
            watched.log_until_it_ends(pid, &mut log);
            log.tell(log.held.len());
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = child.kill();
            watched.end();
            // The application's own `wait`, or an ignored `SIGCHLD`, may have taken the status.
            let ending = Ending { status: child.wait().ok(), last_line: log.last_line };
            ended(&ending);
            *watched.ending.lock() = Some(ending);
            watched.ended.notify_all();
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
        let mut ending = self.ending.lock();
        self.ended.wait_while_for(&mut ending, |ending| ending.is_none(), patience);
        ending.clone()
    }

    fn log_until_it_ends(&self, pid: Pid, log: &mut Log) {
        // A driver's forked child can keep the socket open, so the process itself is watched too.
        let process = pidfd_open(pid, PidfdFlags::empty()).ok();
        let mut has_output = true;
        loop {
            let mut watched = vec![PollFd::new(&self.socket, PollFlags::RDHUP)];
            watched.extend(process.iter().map(|process| PollFd::new(process, PollFlags::IN)));
            let signs_of_end = watched.len();
            watched.extend(has_output.then(|| PollFd::new(&log.output, PollFlags::IN)));
            let _ = poll(&mut watched, None);
            let any = |watched: &[PollFd<'_>]| watched.iter().any(|it| !it.revents().is_empty());
            let (over, printed) = (any(&watched[..signs_of_end]), any(&watched[signs_of_end..]));
            if printed {
                has_output = log.take();
            }
            if over {
                return;
            }
        }
    }
}

struct Log {
    name: String,
    output: PipeReader,
    taken: usize,
    /// The start of a line, which a driver may print a word at a time.
    held: Vec<u8>,
    last_line: String,
}

impl Log {
    /// Takes all that the pipe can hold, and returns whether more may come.
    fn take(&mut self) -> bool {
        let mut bytes = vec![0; 64 << 10];
        let Ok(len @ 1..) = self.output.read(&mut bytes) else { return false };
        let room = OUTPUT_LIMIT.saturating_sub(self.taken);
        self.taken = self.taken.saturating_add(len);
        self.held.extend(&bytes[..len.min(room)]);
        self.tell(self.held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        if (1..=len).contains(&room) {
            self.tell(self.held.len());
            self.last_line.clear();
            tracing::info!(target: "gpuhost::driver", worker = self.name, "further output is dropped");
        }
        true
    }

    /// Logs the first `len` bytes that are held.
    fn tell(&mut self, len: usize) {
        let text = String::from_utf8_lossy(self.held.drain(..len).as_slice()).into_owned();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            self.last_line = clean(line, 500);
            tracing::info!(target: "gpuhost::driver", worker = self.name, "{}", self.last_line);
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
            format!(", after printing: {}", clean(&self.last_line, 200))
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
