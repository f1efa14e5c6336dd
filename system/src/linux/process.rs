//! Loading and listing the libraries of a process, and starting other programs.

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
    // SAFETY: the caller accepts that this runs the library's code.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

/// In a worker, opens a driver as OpenCL's own loader would. Unlike in [`open_library`], a missing
/// function is no error until it is called.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_driver(name: &str) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller accepts that this runs the library's code.
    unsafe { libloading::Library::new(name) }
}

/// A path by which to load the current version of a library, after this process has loaded
/// `replacements` earlier versions of its file.
///
/// Given a path that it has seen before, the dynamic linker returns the library that it loaded
/// then. So this inserts one `./` for each replacement, as in `plugins/././libx.so`. That path is
/// new to the linker, but names the same folder, so the library still finds its dependencies
/// through `$ORIGIN`.
pub fn path_of_version(path: &Path, replacements: usize) -> Option<PathBuf> {
    let same_folder = path.with_file_name("./".repeat(replacements));
    Some(same_folder.join(path.file_name()?))
}

/// Keeps the library that this code is part of loaded. There is nothing to do on Linux, where a
/// library that has threads is linked with `-z nodelete`.
pub fn stay_loaded() {}

/// The path of the program or the library that this code is part of.
pub fn own_file() -> io::Result<PathBuf> {
    // SAFETY: `Dl_info` is plain pointers, and the name that it gets lives as long as that file is
    // loaded.
    unsafe {
        // `dladdr` tells which loaded file an address is in. First ask it about this function.
        let mut own = std::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(own_file as *const _, &mut own);

        // Then ask about the program's entry point, to see whether that is in the same file.
        let mut program = std::mem::zeroed::<libc::Dl_info>();
        let entry_point = libc::getauxval(libc::AT_ENTRY);
        libc::dladdr(entry_point as *const _, &mut program);

        // For a program, `dladdr` gives the name by which it was called, which need not be its
        // path.
        let is_in_program = own.dli_fbase == program.dli_fbase;
        if own.dli_fname.is_null() || is_in_program {
            return std::env::current_exe();
        }

        let name = CStr::from_ptr(own.dli_fname);
        Ok(OsStr::from_bytes(name.to_bytes()).into())
    }
}

/// The libraries that a process has mapped, or none if that cannot be read. A driver's verdict
/// depends on those that its worker has loaded.
pub fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(mapped_library).collect()
}

/// The library that a line of `/proc/PID/maps` names, if it names one that still exists.
///
/// Only names like `lib*.so*` count. That leaves out the compiled kernels that a driver loads,
/// which come and go with its own cache.
fn mapped_library(line: &str) -> Option<PathBuf> {
    // The path is the line's last column, and no other column has a slash.
    let path_start = line.find('/')?;
    let path = &line[path_start..];
    let name = path.rsplit('/').next()?;

    let is_library = name.starts_with("lib") && name.contains(".so");
    if !is_library || name.ends_with("(deleted)") {
        return None;
    }
    Some(path.into())
}

/// How long a thread of this process has been running on a CPU, or zero if that cannot be read. A
/// worker uses it to tell a busy compiler from one that hangs.
pub fn cpu_time<T>(thread: &JoinHandle<T>) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the handle keeps the thread's id valid, and both results have room.
    unsafe {
        if libc::pthread_getcpuclockid(thread.as_pthread_t() as libc::pthread_t, &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The program to start for a command's name. On Linux that is the name itself, since starting it
/// searches the `PATH` as a shell would.
pub fn find_program(name: &std::ffi::OsStr) -> std::path::PathBuf {
    name.into()
}

/// Replaces this process with the program that `command` runs. It returns only if that fails.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// What [`open_in_browser`] does, for its errors.
pub const OPENING_A_BROWSER: &str = "start a browser with xdg-open";

/// Asks the desktop to show an address, without waiting for that.
pub fn open_in_browser(address: &str) -> io::Result<()> {
    let mut command = Command::new("xdg-open");
    command.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // With a group of its own, the browser is not closed by Ctrl-C in the application's terminal.
    command.process_group(0);
    let mut opener = command.spawn()?;

    // A thread reaps the opener, which may run for as long as the browser does.
    std::thread::Builder::new().spawn(move || opener.wait())?;
    Ok(())
}
