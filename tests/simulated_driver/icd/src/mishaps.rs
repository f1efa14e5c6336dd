//! The things that a bad driver does to the process around it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, Write};
use std::path::Path;
use std::{fs, process, ptr, thread};

use gpuhost_simulated_scenario::Files;

/// Causes a real memory fault: Rust's own handler would swallow a `SIGSEGV` that is only raised.
pub fn segfault() -> ! {
    forbid_core_dump();
    // SAFETY: no system maps its first page, so the write can do nothing but fault.
    unsafe { ptr::without_provenance_mut::<u8>(8).write_volatile(0) };
    process::abort()
}

/// Ends the process as `abort` does.
pub fn abort() -> ! {
    forbid_core_dump();
    process::abort()
}

/// Exits as a C library would; `exit` may not be called again once it is under way.
pub fn exit(code: i32, already_exiting: bool) -> ! {
    // SAFETY: neither function takes a pointer, and `exit` is not re-entered.
    unsafe { if already_exiting { libc::_exit(code) } else { libc::exit(code) } }
}

/// Blocks the calling thread for good.
pub fn hang() -> ! {
    loop {
        thread::sleep(std::time::Duration::from_secs(3600));
    }
}

/// Writes `length` bytes of text to each standard stream.
pub fn print(length: usize) {
    let noise: Vec<u8> = b"simulated driver noise\n".iter().copied().cycle().take(length).collect();
    let _ = io::stdout().write_all(&noise).and_then(|()| io::stdout().flush());
    let _ = io::stderr().write_all(&noise);
}

/// Takes over the signals that applications commonly rely on.
pub fn install_signal_handlers() {
    extern "C" fn swallow(_signal: c_int) {}

    let signals = [libc::SIGINT, libc::SIGTERM].into_iter();
    #[cfg(unix)]
    let signals = {
        use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGPIPE, SIGQUIT, SIGUSR1, SIGUSR2};
        signals.chain([SIGHUP, SIGQUIT, SIGPIPE, SIGALRM, SIGCHLD, SIGUSR1, SIGUSR2])
    };
    for signal in signals {
        // SAFETY: the handler does nothing, and this library is never unloaded.
        unsafe { libc::signal(signal, swallow as *const () as libc::sighandler_t) };
    }
}

/// Whether the process has mapped a library, other than `own`, that has a scenario beside it.
pub fn another_driver_is_loaded(own: &Path) -> bool {
    let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let is_another =
        |it: &Path| real(it) != real(own) && Files::beside(it).scenario_path().exists();
    gpuhost_system::process::libraries(process::id()).iter().any(|it| is_another(it))
}

/// A deliberate crash should neither take seconds nor leave a file behind.
fn forbid_core_dump() {
    #[cfg(unix)]
    // SAFETY: the call takes only integers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0)
    };
}
