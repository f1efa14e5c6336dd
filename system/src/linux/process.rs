//! Libraries in a process, and other programs.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

/// Opens a library. A missing symbol is an error now, and not a crash at its first use.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

/// The libraries that a process has mapped. Kernels that a driver has compiled and loaded come and
/// go with its own cache, and are not named like libraries.
pub fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let library = |line: &str| {
        let path = &line[line.find('/')?..];
        let name = path.rsplit('/').next()?;
        (name.starts_with("lib") && name.contains(".so") && !name.ends_with("(deleted)"))
            .then(|| path.into())
    };
    String::from_utf8_lossy(&maps).lines().filter_map(library).collect()
}

/// Becomes the program that `command` runs, or returns why that failed.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// Asks the desktop to show an address, without waiting for that.
pub fn open_in_browser(address: &str) -> io::Result<()> {
    let mut opener = Command::new("xdg-open");
    opener.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, Ctrl-C in the application's terminal does not close the browser.
    let mut opener = opener.process_group(0).spawn()?;
    std::thread::Builder::new().spawn(move || opener.wait()).map(drop)
}
