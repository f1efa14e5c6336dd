//! The implementation for any other system.
//!
//! No worker can start, so all work runs in software, and nothing is shared between processes. Each
//! item has the same meaning as on Linux, where it is documented.

#![allow(missing_docs, unsafe_code, clippy::missing_safety_doc)]

pub mod files;
#[path = "../no_fork_handlers.rs"]
pub(crate) mod forks;
mod lock_file;
mod no_workers;

pub use lock_file::{Inherited, LockFile, PrivateFile};
pub use no_workers::*;

pub const IS_SUPPORTED: bool = false;
pub const CARRIED_ADVICE: &str = "Work runs in software here.";

fn unsupported<T>() -> std::io::Result<T> {
    Err(std::io::Error::new(std::io::ErrorKind::Unsupported, "that needs Linux or Windows"))
}

pub mod identity {
    use std::path::PathBuf;
    use std::time::{Duration, SystemTime};

    pub const NOWHERE: &str = "/dev/null/no-home";

    pub fn groups() -> std::collections::BTreeSet<u32> {
        Default::default()
    }

    pub fn is_elevated() -> bool {
        false
    }

    pub fn boot_id() -> String {
        String::new()
    }

    pub use boot_id as table_id;

    pub fn kernel_release() -> String {
        std::env::consts::OS.into()
    }

    pub fn limits() -> [Option<u64>; 0] {
        []
    }

    pub fn shared_folder() -> Option<PathBuf> {
        None
    }

    pub fn machine_folder() -> PathBuf {
        "/etc/gpuhost".into()
    }

    pub fn now() -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}

pub mod process {
    use std::io;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    pub use std::env::current_exe as own_file;

    pub fn stay_loaded() {}

    pub const OPENING_A_BROWSER: &str = "start a browser with `open`";

    pub unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
        // SAFETY: the caller knows that this runs the library's code.
        unsafe { libloading::Library::new(path) }
    }

    pub unsafe fn open_driver(name: &str) -> Result<libloading::Library, libloading::Error> {
        // SAFETY: the caller knows that this runs the library's code.
        unsafe { open_library(name.as_ref()) }
    }

    /// The path by which to load a library. There is none once its file has been replaced, since
    /// the system might return the version that it has loaded already.
    pub fn path_of_version(path: &Path, replacements: usize) -> Option<PathBuf> {
        if replacements == 0 { Some(path.into()) } else { None }
    }

    pub fn libraries(_pid: u32) -> std::collections::BTreeSet<PathBuf> {
        Default::default()
    }

    pub fn cpu_time<T>(_thread: &std::thread::JoinHandle<T>) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    pub fn find_program(name: &std::ffi::OsStr) -> std::path::PathBuf {
        name.into()
    }

    /// Runs `command`, and ends this process with its exit code. That stands in for Linux's `exec`.
    /// It returns only if the program did not start.
    pub fn replace_with(command: &mut Command) -> io::Error {
        match command.status() {
            Ok(status) => std::process::exit(status.code().unwrap_or(1)),
            Err(cause) => cause,
        }
    }

    /// Asks the desktop to show an address, with the `open` command that macOS has.
    pub fn open_in_browser(address: &str) -> io::Result<()> {
        Command::new("open").arg(address).output()?;
        Ok(())
    }
}
