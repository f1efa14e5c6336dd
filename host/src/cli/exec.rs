//! The command `exec`: takes a lease, and becomes the program that inherits it.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use gpuhost::{Error, ErrorKind, Host, Priority, Request, Result, Wait};

use crate::arguments::{Exec, Placement};
use crate::output::complain;

/// `EX_TEMPFAIL`: try again later.
const NO_LEASE_IN_TIME: u8 = 75;
/// A shell's exit code for a program that exists and cannot be run.
const CANNOT_RUN: u8 = 126;
/// A shell's exit code for a program that does not exist.
const NOT_FOUND: u8 = 127;
/// The least time that finding the device of `--device` gets. Without it, `--wait 0s` would give up
/// even on a device whose verdict is in the cache.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Takes a lease, and replaces this process with the user's program, which inherits the lease. It
/// returns only if there is no lease, or the program cannot be run.
pub fn exec(host: Host, exec: &Exec) -> Result<ExitCode> {
    let Some((program, arguments)) = exec.command.split_first() else {
        return Err(Error::invalid("no command is given"));
    };
    let mut command = Command::new(gpuhost_system::process::find_program(program));
    command.args(arguments);

    // The loan holds the lease, so it is kept until the program has started.
    let lent = request(&host, exec).and_then(|request| host.lend(&mut command, request));
    let _loan = match lent {
        Ok(loan) => loan,
        Err(busy) if busy.kind() == ErrorKind::Busy => {
            complain("no lease in time", &busy);
            return Ok(NO_LEASE_IN_TIME.into());
        }
        Err(error) => return Err(error),
    };

    // No destructor runs once the process is replaced, so the host must stop now.
    drop(host);
    let cause = gpuhost_system::process::replace_with(&mut command);

    complain("error", &Error::io(format_args!("run {}", program.display()), &cause));
    let code = if cause.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Ok(code.into())
}

/// The request that the flags describe. Without flags, it waits for a whole card for as long as
/// that takes.
fn request(host: &Host, exec: &Exec) -> Result<Request> {
    let request = match exec.wait {
        None => exec.placement.request(host)?.wait(Wait::Forever),
        Some(wait) => {
            // Finding the device counts as part of the wait.
            let start = Instant::now();
            let request = device_request_within(host, &exec.placement, wait.max(LOOKUP_TIMEOUT))?;
            request.wait(Wait::For(wait.saturating_sub(start.elapsed())))
        }
    };

    let priority = if exec.background { Priority::Background } else { Priority::Interactive };
    let request = request.priority(priority);
    Ok(match exec.memory {
        Some(size) => request.book_memory(size.0),
        None => request.whole_card(),
    })
}

/// As [`Placement::request`], but gives up after `timeout`. Finding a device by its name waits for
/// every driver's verdict and cannot be interrupted, so it is done on another thread.
fn device_request_within(host: &Host, placement: &Placement, timeout: Duration) -> Result<Request> {
    let host = host.clone();
    let placement = placement.clone();
    let (sender, receiver) = std::sync::mpsc::channel();
    let find = move || {
        let request = placement.request(&host);
        // A host stops when its last clone is dropped, and `exec` needs that to be its own. So this
        // clone is dropped before the answer is sent.
        drop(host);
        let _ = sender.send(request);
    };
    std::thread::Builder::new().spawn(find).map_err(|cause| Error::io("start a thread", cause))?;

    match receiver.recv_timeout(timeout) {
        Ok(request) => request,
        Err(_) => Err(Error::new(ErrorKind::Busy, "the drivers are still being verified")),
    }
}
