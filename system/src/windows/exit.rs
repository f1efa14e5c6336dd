//! How a child ends: without a dialog, and so that its parent can tell a crash from a kill.
//!
//! A process that is killed can have any exit code, so the code alone does not say what happened. A
//! child therefore sets an event when it calls `exit`.

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use windows_sys::Win32::Foundation::{EXCEPTION_STACK_OVERFLOW, HANDLE, NTSTATUS};
use windows_sys::Win32::System::Diagnostics::Debug::*;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, SetEvent, TerminateProcess};

/// The exit codes of common crashes, with their names.
const EXCEPTIONS: [(u32, &str); 14] = [
    (0x8000_0003, "STATUS_BREAKPOINT"),
    (0xC000_0005, "STATUS_ACCESS_VIOLATION"),
    (0xC000_0006, "STATUS_IN_PAGE_ERROR"),
    (0xC000_0017, "STATUS_NO_MEMORY"),
    (0xC000_001D, "STATUS_ILLEGAL_INSTRUCTION"),
    (0xC000_0094, "STATUS_INTEGER_DIVIDE_BY_ZERO"),
    (0xC000_0096, "STATUS_PRIVILEGED_INSTRUCTION"),
    (0xC000_00FD, "STATUS_STACK_OVERFLOW"),
    (0xC000_0135, "STATUS_DLL_NOT_FOUND"),
    (0xC000_0142, "STATUS_DLL_INIT_FAILED"),
    (0xC000_0374, "STATUS_HEAP_CORRUPTION"),
    (0xC000_0409, "STATUS_STACK_BUFFER_OVERRUN, as from an abort"),
    (0xC000_0602, "STATUS_FAIL_FAST_EXCEPTION"),
    (0xE06D_7363, "an uncaught C++ exception"),
];
/// The codes with which Ctrl-C, a log-off and `Stop-Process` end a process.
const KILL_CODES: [u32; 3] = [0xC000_013A, 0x4001_0004, u32::MAX];
/// The codes that a program chooses itself. The system's own statuses start above them.
const ORDINARY_FAILURE_CODES: Range<u32> = 1..0x4000_0000;

/// How a child ended. It displays as words that can follow "it", such as "exited with code 1".
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitStatus {
    pub(super) code: Option<u32>,
    /// Whether the child called `exit`. The code cannot show that, since a killer may choose any.
    pub(super) has_exited: bool,
}

impl ExitStatus {
    /// Whether the child was killed by another process. Such an end says nothing about the code
    /// that ran in it.
    pub fn is_from_outside(self) -> bool {
        if self.has_exited {
            return false;
        }
        let Some(code) = self.code else { return false };
        // The child did not call `exit`, so it crashed or was killed. A crash has one of the
        // system's own statuses. A small code, or one that is known from a kill, was chosen by a
        // killer.
        ORDINARY_FAILURE_CODES.contains(&code) || KILL_CODES.contains(&code)
    }
}

impl fmt::Display for ExitStatus {
    /// Says whether the child crashed, exited or was killed. A crash's code is in hexadecimal, as
    /// Windows documents it. Any other is signed, so that `exit(-1)` shows as -1.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(code) = self.code else { return f.write_str("ended") };
        match EXCEPTIONS.iter().find(|(known, _)| *known == code) {
            Some((_, name)) => write!(f, "crashed with {code:#010X} ({name})"),
            None if self.has_exited || code == 0 => write!(f, "exited with code {}", code as i32),
            None if self.is_from_outside() => write!(f, "was killed with code {}", code as i32),
            None => write!(f, "crashed with {code:#010X}"),
        }
    }
}

/// In a child, the event that tells its parent that it has called `exit`.
static EXITED: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// A TLS callback. The system calls it as the process exits, however this code was linked, but not
/// when the process is killed.
#[used]
#[unsafe(link_section = ".CRT$XLG")]
static ON_EXIT: extern "system" fn(*mut c_void, u32, *mut c_void) = on_exit;

/// Sets the [`EXITED`] event as the process exits. The system also calls this when the process
/// starts, and as each thread starts or ends, so it looks at `reason`.
extern "system" fn on_exit(_: *mut c_void, reason: u32, _: *mut c_void) {
    const DLL_PROCESS_DETACH: u32 = 0;
    let event = EXITED.load(Relaxed);
    if reason == DLL_PROCESS_DETACH && !event.is_null() {
        // SAFETY: the event stays open.
        unsafe { SetEvent(event) };
    }
}

/// Arranges for `event` to be set as the process exits. The event must stay open.
///
/// The worker and each plugin have their own copy of this code, and so of [`ON_EXIT`]. A call arms
/// only the copy that makes it.
pub(super) fn set_at_exit(event: HANDLE) {
    EXITED.store(event, Relaxed);
    // Nothing else refers to `ON_EXIT`, so without this read the linker could drop it.
    // SAFETY: it is a static, and so is valid to read.
    unsafe { (&raw const ON_EXIT).read_volatile() };
}

/// Makes a crash end this process at once, with no dialog and no debugger.
pub(super) fn end_at_a_crash() {
    const CALL_FIRST: u32 = 1;

    // SAFETY: the handlers live as long as the process.
    unsafe {
        // This turns off the system's error dialogs.
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
        // The first handler ends the process at an exception that nobody handles. The second sees
        // every exception before anyone else, and ends the process at a stack overflow.
        SetUnhandledExceptionFilter(Some(on_unhandled));
        AddVectoredExceptionHandler(CALL_FIRST, Some(on_any_exception));
    }
}

/// Ends the process with the exception's code. Otherwise the system might start a debugger, which
/// would keep the process alive.
unsafe extern "system" fn on_unhandled(exception: *const EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record.
    unsafe { TerminateProcess(GetCurrentProcess(), code_of(exception) as u32) }
}

/// Sees every exception first, and ends the process if it is a stack overflow. After one, there may
/// be too little stack left to reach [`on_unhandled`] in the usual way. Any other exception goes on
/// to its ordinary handlers.
unsafe extern "system" fn on_any_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record.
    unsafe {
        if code_of(exception) == EXCEPTION_STACK_OVERFLOW {
            on_unhandled(exception);
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}

/// The code that says which exception this is, such as an access violation.
unsafe fn code_of(exception: *const EXCEPTION_POINTERS) -> NTSTATUS {
    // SAFETY: the caller passes on the system's record.
    unsafe { (*(*exception).ExceptionRecord).ExceptionCode }
}
