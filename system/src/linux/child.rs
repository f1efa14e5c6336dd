//! A child process that talks over a socket, and that ends with its parent.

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

/// The parent's side. One thread owns it, so no id is used after the child is reaped.
pub struct Child {
    process: std::process::Child,
    /// A driver's forked child can keep the socket open, so the process itself is watched too.
    pidfd: Option<OwnedFd>,
    socket: Arc<Socket>,
    output: Option<PipeReader>,
    is_over: bool,
}

impl Child {
    /// Starts `command`, which calls [`become_child`], under this name.
    pub fn spawn(mut command: Command, name: &str) -> io::Result<(Self, Arc<Socket>)> {
        let ((ours, theirs), (output, printed)) = (UnixStream::pair()?, io::pipe()?);
        // A group of its own, so that Ctrl-C reaches the application alone.
        command.arg0(name).process_group(0).stdin(OwnedFd::from(theirs));
        let process = command.stdout(printed.try_clone()?).stderr(printed).spawn()?;
        drop(command);
        let pidfd = process::pidfd_open(Pid::from_child(&process), PidfdFlags::empty()).ok();
        let (socket, output) = (Arc::new(Socket(ours)), Some(output));
        Ok((Child { process, pidfd, socket: socket.clone(), output, is_over: false }, socket))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits until it prints or ends.
    pub fn next_event(&mut self) -> ChildEvent {
        while !self.is_over {
            let mut watched = vec![PollFd::new(&self.socket.0, PollFlags::RDHUP)];
            watched.extend(self.pidfd.iter().map(|it| PollFd::new(it, PollFlags::IN)));
            let signs_of_end = watched.len();
            watched.extend(self.output.iter().map(|it| PollFd::new(it, PollFlags::IN)));
            let _ = poll(&mut watched, None);
            let any = |watched: &[PollFd<'_>]| watched.iter().any(|it| !it.revents().is_empty());
            let has_printed = any(&watched[signs_of_end..]);
            self.is_over = any(&watched[..signs_of_end]);
            if let Some(output) = self.output.as_mut().filter(|_| has_printed) {
                // All that a pipe can hold.
                let mut bytes = vec![0; 64 << 10];
                match output.read(&mut bytes) {
                    Ok(len @ 1..) => return ChildEvent::Printed(bytes[..len].into()),
                    _ => self.output = None,
                }
            }
        }
        ChildEvent::Over
    }

    /// Kills it with whatever it has started, and waits for that.
    pub fn end(mut self) -> ExitStatus {
        let _ = process::kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.kill();
        self.socket.close();
        // The application's own `wait`, or an ignored `SIGCHLD`, may have taken the status.
        ExitStatus(self.process.wait().ok())
    }
}

/// How a child ended. It displays as words that can follow "it".
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitStatus(Option<std::process::ExitStatus>);

impl ExitStatus {
    /// Whether it was killed by someone else, for want of memory or by a limit. That says nothing
    /// about the code inside.
    pub fn is_from_outside(self) -> bool {
        use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGXCPU, SIGXFSZ};
        let signal = self.0.and_then(|status| status.signal());
        matches!(signal, Some(SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGXCPU | SIGXFSZ))
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(status) = self.0 else { return f.write_str("ended") };
        let signal = status.to_string().replace("signal:", "signal");
        match status.code() {
            Some(code) => write!(f, "exited with code {code}"),
            None if self.is_from_outside() => write!(f, "was killed by {signal}"),
            None => write!(f, "crashed with {signal}"),
        }
    }
}

/// The child's side: call it first in `main`. Returns the socket to the parent.
pub fn become_child(name: &CStr) -> io::Result<Arc<Socket>> {
    // A driver that reads its input, or starts a compiler, must not get the socket.
    let parent = Arc::new(Socket(io::stdin().as_fd().try_clone_to_owned()?.into()));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // A crash is expected here, and a driver's core dump can take minutes and gigabytes.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    rustix::thread::set_name(name)?;
    // When memory runs out, the application can do without this process, and not the other way round.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    widen_thread_stacks();
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: there is one thread, the set is initialised, and nothing has been written yet.
    unsafe {
        // What the application ignores or blocks is inherited, and breaks a compiler's `waitpid`.
        for signal in (1..libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        // A child is killed, so what a kernel's `printf` left in a buffer would be lost.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0);
    }
    end_with(parent.clone())?;
    Ok(parent)
}

/// Under `ulimit -s unlimited`, glibc gives a new thread only 2 MiB. A CPU driver keeps the private
/// memory of a whole work-group there.
fn widen_thread_stacks() {
    unsafe extern "C" {
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> libc::c_int;
    }
    if process::getrlimit(Resource::Stack).current.is_some() {
        return;
    }
    // SAFETY: the attributes are initialised before they are used, and the last call copies them.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, 64 << 20);
        pthread_setattr_default_np(&attributes);
    }
}

/// Runs `work` with the stack that a driver's compiler expects, as a main thread has here.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    work()
}

/// Ends this process and its children when the parent does, whatever its other threads are doing.
///
/// `PDEATHSIG` would fire when the parent's spawning thread ends. The socket closes when the parent
/// drops it or execs; the pidfd covers a parent whose forked child still holds the socket.
fn end_with(socket: Arc<Socket>) -> io::Result<()> {
    let parent =
        process::getppid().and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok());
    // Starting a thread takes the dynamic linker's lock, which a library that hangs as it is opened
    // never gives back. So nothing is opened until this one runs.
    let (running, started) = std::sync::mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        let mut watched = vec![PollFd::new(&socket.0, PollFlags::RDHUP)];
        watched.extend(parent.iter().map(|parent| PollFd::new(parent, PollFlags::IN)));
        drop(running);
        while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
        let _ = process::kill_process_group(process::getpid(), Signal::KILL);
        std::process::abort();
    })?;
    let _ = started.recv();
    Ok(())
}
