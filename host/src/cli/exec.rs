//! The command `exec`: takes a lease, and becomes the program that inherits it.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use gpuhost::{Error, ErrorKind, Host, Priority, Request, Result, Wait};

use crate::arguments::{Exec, Placement};
use crate::output::complain;

/// `EX_TEMPFAIL`: try again later.
const NO_LEASE_IN_TIME: u8 = 75;
/// However short the wait, a device's name has this long to be found in the cache.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub fn exec(host: Host, exec: &Exec) -> Result<ExitCode> {
    let (program, arguments) =
        exec.command.split_first().ok_or_else(|| Error::invalid("no command is given"))?;
    let mut command = Command::new(gpuhost_system::process::find_program(program));
    let _loan = match request(&host, exec).and_then(|it| host.lend(command.args(arguments), it)) {
        Err(busy) if busy.kind() == ErrorKind::Busy => {
            complain("no lease in time", &busy);
            return Ok(NO_LEASE_IN_TIME.into());
        }
        loan => loan?,
    };
    drop(host);
    let cause = gpuhost_system::process::replace_with(&mut command);
    complain("error", &Error::io(format_args!("run {}", program.display()), &cause));
    // As a shell does.
    Ok(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }.into())
}

fn request(host: &Host, exec: &Exec) -> Result<Request> {
    let start = Instant::now();
    let request = match exec.wait {
        None => exec.placement.request(host)?.wait(Wait::Forever),
        Some(wait) => place_within(host, &exec.placement, wait.max(LOOKUP_TIMEOUT))?
            .wait(Wait::For(wait.saturating_sub(start.elapsed()))),
    };
    let request = request.priority(if exec.background {
        Priority::Background
    } else {
        Priority::Interactive
    });
    Ok(match exec.memory {
        Some(size) => request.book_memory(size.0),
        None => request.whole_card(),
    })
}

/// Finding a device by its name waits for every driver's verdict, so that goes on another thread.
fn place_within(host: &Host, placement: &Placement, timeout: Duration) -> Result<Request> {
    let (host, placement, (found, request)) =
        (host.clone(), placement.clone(), std::sync::mpsc::channel());
    let find = move || {
        let request = placement.request(&host);
        drop(host);
        let _ = found.send(request);
    };
    std::thread::Builder::new().spawn(find).map_err(|cause| Error::io("start a thread", cause))?;
    let late = |_| Err(Error::new(ErrorKind::Busy, "the drivers are still being verified"));
    request.recv_timeout(timeout).unwrap_or_else(late)
}
