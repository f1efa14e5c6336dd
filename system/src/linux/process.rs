//! Libraries in a process, and other programs.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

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

/// In a worker, opens a driver as a loader would.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_driver(name: &str) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { libloading::Library::new(name) }
}

/// The dynamic linker answers a path that it has seen with the library that it loaded then. This is
/// a path for the file that has replaced it this many times, which keeps `$ORIGIN` right.
pub fn path_of_version(path: &Path, replacements: usize) -> Option<PathBuf> {
    Some(path.with_file_name("./".repeat(replacements)).join(path.file_name()?))
}

/// Here a library that has threads is linked with `-z nodelete`.
pub fn stay_loaded() {}

/// The program or the library that this code is part of.
pub fn own_file() -> io::Result<PathBuf> {
    // SAFETY: `Dl_info` is plain pointers, and the name that it gets lives as long as that file is loaded.
    unsafe {
        let [mut own, mut program] = [std::mem::zeroed::<libc::Dl_info>(); 2];
        libc::dladdr(own_file as *const _, &mut own);
        libc::dladdr(libc::getauxval(libc::AT_ENTRY) as *const _, &mut program);
        // A program is named there as it was called, which need not be its path.
        if own.dli_fname.is_null() || own.dli_fbase == program.dli_fbase {
            return std::env::current_exe();
        }
        Ok(OsStr::from_bytes(CStr::from_ptr(own.dli_fname).to_bytes()).into())
    }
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

/// How long a thread of this process has been running on a CPU.
pub fn cpu_time<T>(thread: &JoinHandle<T>) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the handle keeps the thread's id valid, and both results have room.
    unsafe {
        if libc::pthread_getcpuclockid(thread.as_pthread_t() as libc::pthread_t, &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What to start for a command's name. Here starting it does the search that a shell would.
pub fn find_program(name: &std::ffi::OsStr) -> std::path::PathBuf {
    name.into()
}

/// Becomes the program that `command` runs, or returns why that failed.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// What [`open_in_browser`] does, for its errors.
pub const OPENING_A_BROWSER: &str = "start a browser with xdg-open";

/// Asks the desktop to show an address, without waiting for that.
pub fn open_in_browser(address: &str) -> io::Result<()> {
    let mut opener = Command::new("xdg-open");
    opener.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, Ctrl-C in the application's terminal does not close the browser.
    let mut opener = opener.process_group(0).spawn()?;
    std::thread::Builder::new().spawn(move || opener.wait()).map(drop)
}
