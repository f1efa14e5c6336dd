//! The command `exec`: takes a lease, and becomes the program that inherits it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use gpuhost::{Error, ErrorKind, Host, Priority, Result, Wait};

use crate::arguments::Exec;
use crate::output::complain;

/// `EX_TEMPFAIL`: try again later.
const NO_LEASE_IN_TIME: u8 = 75;

pub fn exec(host: Host, exec: &Exec) -> Result<ExitCode> {
    let request = exec.placement.request(&host)?.wait(exec.wait.map_or(Wait::Forever, Wait::For));
    let request = request.priority(if exec.background {
        Priority::Background
    } else {
        Priority::Interactive
    });
    let request = match exec.memory {
        Some(size) => request.book_memory(size.0),
        None => request.whole_card(),
    };
    let (program, arguments) =
        exec.command.split_first().ok_or_else(|| Error::invalid("no command is given"))?;
    let mut command = Command::new(program);
    match host.lend_to(command.args(arguments), request) {
        Err(busy) if busy.kind() == ErrorKind::Busy => {
            complain("no lease in time", &busy);
            return Ok(NO_LEASE_IN_TIME.into());
        }
        leased => drop(leased?),
    }
    drop(host);
    let cause = command.exec();
    complain("error", &Error::io(format_args!("run {}", program.display()), &cause));
    // As a shell does.
    Ok(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }.into())
}
