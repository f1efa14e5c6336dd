//! Finding and signalling processes on Linux.

use std::fs;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// A process's name, state and parent.
fn stat(pid: u32) -> Option<(String, String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    Some((name.into(), fields.next()?.into(), fields.next()?.parse().ok()?))
}

/// Whether a process exists and has not ended.
pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|(_, state, _)| state != "Z")
}

/// The living workers of a process.
pub fn workers_of(parent: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| {
        stat(pid).is_some_and(|(name, state, of)| {
            name == "gpuhost-worker" && state != "Z" && of == parent
        })
    })
    .collect()
}

/// Signals a process, unless it has ended.
pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}
