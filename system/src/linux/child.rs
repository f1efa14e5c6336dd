//! A child process that talks to its parent over a socket, and that never outlives its parent.
//!
//! [`Child`] is the parent's side, and [`become_child`] is the child's. The child has a process
//! group of its own, so whatever it starts is killed with it.
//!
//! A *pidfd* is a descriptor that refers to a process, and becomes readable when that process ends.
//! Older kernels have none, so it is always optional.

use std::ffi::CStr;
use std::fmt;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};

use super::Socket;
use crate::ChildEvent;

/// The most bytes that a pipe holds by default, so one read of this size empties it.
const PIPE_CAPACITY: usize = 64 << 10;

/// The stack of each new thread in a child that runs under `ulimit -s unlimited`.
const THREAD_STACK_BYTES: usize = 64 << 20;

/// The parent's side of a child process.
///
/// One thread owns it, so the process id is never used after the child has been reaped.
pub struct Child {
    process: std::process::Child,
    /// A driver's forked child can keep the socket open, so the process itself is watched too.
    pidfd: Option<OwnedFd>,
    socket: Arc<Socket>,
    /// The child's standard output and standard error, or `None` once that pipe has closed.
    output: Option<PipeReader>,
    /// Whether the child has been seen to end, or its socket to close.
    is_over: bool,
}

/// What one wait for a child has found. Both can be true at once.
struct Activity {
    has_ended: bool,
    has_printed: bool,
}

impl Child {
    /// Starts `command`, and returns the child and the socket to it. `name` is what a list of
    /// processes shows. The program must call [`become_child`].
    pub fn spawn(mut command: Command, name: &str) -> io::Result<(Self, Arc<Socket>)> {
        let (our_socket, child_socket) = UnixStream::pair()?;
        let (output_reader, output_writer) = io::pipe()?;

        command.arg0(name);
        // The child gets a group of its own, so that Ctrl-C reaches only the application.
        command.process_group(0);
        // The child's end of the socket travels as its standard input, where `become_child` finds
        // it.
        command.stdin(OwnedFd::from(child_socket));
        command.stdout(output_writer.try_clone()?);
        command.stderr(output_writer);
        let process = command.spawn()?;
        // `command` holds our copies of the child's ends of the socket and the pipe. While those
        // are open, we could not see the child close its own.
        drop(command);

        let pidfd = process::pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).ok();
        let socket = Arc::new(Socket(our_socket));
        let child = Child {
            process,
            pidfd,
            socket: socket.clone(),
            output: Some(output_reader),
            is_over: false,
        };
        Ok((child, socket))
    }

    /// The child's process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits until the child prints or ends.
    pub fn next_event(&mut self) -> ChildEvent {
        while !self.is_over {
            let activity = self.wait_for_activity();
            self.is_over = activity.has_ended;

            // Output is reported first even if the child has ended, so that none of it is lost.
            if activity.has_printed
                && let Some(output) = &mut self.output
            {
                let mut bytes = vec![0; PIPE_CAPACITY];
                match output.read(&mut bytes) {
                    // The pipe has closed, so it is no longer watched.
                    Ok(0) | Err(_) => self.output = None,
                    Ok(len) => return ChildEvent::Printed(bytes[..len].into()),
                }
            }
        }
        ChildEvent::Over
    }

    /// Sleeps until the child prints or ends. After a signal it may return with nothing to report.
    fn wait_for_activity(&self) -> Activity {
        // The signs of the child's end come first: its socket closes (`RDHUP`), or its process
        // ends. Its output comes last.
        let mut watched = vec![PollFd::new(&self.socket.0, PollFlags::RDHUP)];
        if let Some(pidfd) = &self.pidfd {
            watched.push(PollFd::new(pidfd, PollFlags::IN));
        }
        let output_index = watched.len();
        if let Some(output) = &self.output {
            watched.push(PollFd::new(output, PollFlags::IN));
        }

        let _ = poll(&mut watched, None);

        let (signs_of_end, output) = watched.split_at(output_index);
        let is_ready = |descriptor: &PollFd<'_>| !descriptor.revents().is_empty();
        Activity {
            has_ended: signs_of_end.iter().any(is_ready),
            has_printed: output.iter().any(is_ready),
        }
    }

    /// Kills the child and whatever it has started, and waits until the child has ended.
    pub fn end(mut self) -> ExitStatus {
        // The child leads a process group, so its id is also the group's.
        let _ = process::kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.kill();
        self.socket.close();
        // The application's own `wait`, or an ignored `SIGCHLD`, may have taken the status.
        ExitStatus(self.process.wait().ok())
    }
}

/// How a child ended, if that is known. It displays as words that can follow "it", such as "exited
/// with code 1".
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitStatus(Option<std::process::ExitStatus>);

impl ExitStatus {
    /// Whether the child was killed from outside: by another process, for lack of memory or by a
    /// resource limit. Such an end says nothing about the code that ran in it.
    pub fn is_from_outside(self) -> bool {
        use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGXCPU, SIGXFSZ};
        let signal = self.0.and_then(|status| status.signal());
        matches!(signal, Some(SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGXCPU | SIGXFSZ))
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(status) = self.0 else { return f.write_str("ended") };
        // `std` writes "signal: 11 (SIGSEGV)", and the colon does not suit a sentence.
        let signal = status.to_string().replace("signal:", "signal");
        match status.code() {
            Some(code) => write!(f, "exited with code {code}"),
            None if self.is_from_outside() => write!(f, "was killed by {signal}"),
            None => write!(f, "crashed with {signal}"),
        }
    }
}

/// Sets up the child's side, and returns the socket to the parent. `name` is what a list of
/// processes shows. Call it first in `main`, while there is only one thread.
pub fn become_child(name: &CStr) -> io::Result<Arc<Socket>> {
    // The socket arrives as the standard input. It is moved away from there, because a driver that
    // reads its input, or starts a compiler, must not get the socket.
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let parent = Arc::new(Socket(socket.into()));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;

    // A crash is expected here, and a driver's core dump can take minutes and gigabytes.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    rustix::thread::set_name(name)?;
    // The application can do without this process, so this one should be killed first when memory
    // runs out.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    widen_thread_stacks();
    reset_signals();
    unbuffer_c_stdout();
    end_with_parent(parent.clone())?;
    Ok(parent)
}

/// Restores the default action of every signal but `SIGPIPE`, and unblocks all signals.
///
/// A child inherits the signals that the application ignores or blocks. An ignored `SIGCHLD`, for
/// example, breaks the `waitpid` with which a driver waits for its compiler. `SIGPIPE` stays
/// ignored, as in any Rust program, so that writing to a closed pipe is only an error.
fn reset_signals() {
    // SAFETY: there is only one thread, and the set is initialised before it is used.
    unsafe {
        for signal in 1..libc::SIGRTMAX() {
            if signal != libc::SIGPIPE {
                libc::signal(signal, libc::SIG_DFL);
            }
        }

        let mut no_signals = std::mem::zeroed();
        libc::sigemptyset(&mut no_signals);
        libc::pthread_sigmask(libc::SIG_SETMASK, &no_signals, std::ptr::null_mut());
    }
}

/// Turns off the buffering of C's `stdout`. A child ends by being killed, so whatever a kernel's
/// `printf` had left in the buffer would be lost.
fn unbuffer_c_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: there is only one thread, and nothing has been written to the stream yet.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0) };
}

/// Gives new threads a large stack if the stack limit is `unlimited`.
///
/// In that case glibc gives a thread only 2 MiB. That is too little for a CPU driver, which keeps
/// the private memory of a whole work-group on the stack.
fn widen_thread_stacks() {
    unsafe extern "C" {
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> libc::c_int;
    }
    // `None` means `unlimited`. Any other limit is what glibc gives each thread already.
    if process::getrlimit(Resource::Stack).current.is_some() {
        return;
    }
    // SAFETY: the attributes are initialised before they are used, and the last call copies them.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, THREAD_STACK_BYTES);
        pthread_setattr_default_np(&attributes);
    }
}

/// Runs `work` with a stack as large as a driver's compiler expects. On Linux the main thread has
/// one already.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    work()
}

/// Starts a thread that kills this process and its children when the parent ends, whatever the
/// other threads are doing.
///
/// The kernel's own way, `PDEATHSIG`, will not do: it fires as soon as the parent's thread that
/// started this process ends. So the new thread watches the socket, which closes when the parent
/// drops it or execs. It also watches the parent's pidfd, in case a forked child of the parent
/// still holds the socket.
fn end_with_parent(socket: Arc<Socket>) -> io::Result<()> {
    let parent_pidfd =
        process::getppid().and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok());

    let (started_sender, started) = std::sync::mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        let mut watched = vec![PollFd::new(&socket.0, PollFlags::RDHUP)];
        if let Some(pidfd) = &parent_pidfd {
            watched.push(PollFd::new(pidfd, PollFlags::IN));
        }
        // This ends the `recv` below.
        drop(started_sender);

        // Sleep until the parent is gone. A signal only interrupts the sleep.
        while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
        // This process leads its group, so this kills it too. `abort` is reached only if that
        // fails.
        let _ = process::kill_process_group(process::getpid(), Signal::KILL);
        std::process::abort();
    })?;

    // A thread needs the dynamic linker's lock to start, and a library that hangs as it is opened
    // never releases that lock. So wait for the thread before any library can be opened.
    let _ = started.recv();
    Ok(())
}
