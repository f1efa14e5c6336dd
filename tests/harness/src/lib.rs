//! A machine of its own for each end-to-end test: a home, a set of drivers, and an environment.
//!
//! The tests run what `cargo build --workspace --all-targets` has built. Whatever is missing or
//! goes wrong here is a panic, and so a failed test.

#![allow(clippy::unwrap_used)]

mod freshness;
mod machine;
mod plugins;
#[cfg_attr(unix, path = "processes/linux.rs")]
#[cfg_attr(windows, path = "processes/windows.rs")]
mod processes;
mod ran;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use gpuhost_simulated_driver as simulated;
pub use machine::Machine;
pub use plugins::open_plugin;
pub use processes::{Signal, is_running, signal, workers_of};
pub use ran::Ran;
pub use serde_json::{Value, json};

/// The ending of a library's name, with its dot.
pub const DLL: &str = std::env::consts::DLL_SUFFIX;

/// A file that cargo has built, by its name on Linux, such as `gpuhost` or `examples/libfilter.so`.
pub fn built(name: &str) -> PathBuf {
    let path = build_folder().join(match name.strip_suffix(".so") {
        Some(library) if cfg!(windows) => library.replacen("lib", "", 1) + DLL,
        _ => format!("{name}{}", std::env::consts::EXE_SUFFIX),
    });
    assert!(
        path.exists(),
        "{} is missing: run `cargo build --workspace --all-targets` first",
        path.display()
    );
    freshness::assert_fresh(&path);
    path
}

fn build_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// Waits until `look` gives something. The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// How an error names a worker's memory fault.
pub const SEGFAULT: &str = if cfg!(windows) { "STATUS_ACCESS_VIOLATION" } else { "SIGSEGV" };
/// How it names an abort.
pub const ABORT: &str = if cfg!(windows) { "as from an abort" } else { "SIGABRT" };
