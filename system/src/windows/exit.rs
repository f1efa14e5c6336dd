//! How a child ends: without a dialog, and so that its parent can tell a crash from a kill.

use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use windows_sys::Win32::Foundation::{EXCEPTION_STACK_OVERFLOW, HANDLE, NTSTATUS};
use windows_sys::Win32::System::Diagnostics::Debug::*;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, SetEvent, TerminateProcess};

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
const KILLS: [u32; 3] = [0xC000_013A, 0x4001_0004, u32::MAX];

/// How a child ended. It displays as words that can follow "it".
#[derive(Clone, Copy, Debug, Default)]
pub struct ExitStatus {
    pub(super) code: Option<u32>,
    /// Whether it called `exit`. Being killed gives codes like any other.
    pub(super) has_exited: bool,
}

impl ExitStatus {
    /// Whether it was killed by someone else. That says nothing about the code inside.
    pub fn is_from_outside(self) -> bool {
        !self.has_exited
            && self
                .code
                .is_some_and(|code| (1..0x4000_0000).contains(&code) || KILLS.contains(&code))
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(code) = self.code else { return f.write_str("ended") };
        match EXCEPTIONS.iter().find(|it| it.0 == code) {
            Some((_, name)) => write!(f, "crashed with {code:#010X} ({name})"),
            None if self.has_exited || code == 0 => write!(f, "exited with code {}", code as i32),
            None if self.is_from_outside() => write!(f, "was killed with code {}", code as i32),
            None => write!(f, "crashed with {code:#010X}"),
        }
    }
}

/// In a child, the event that tells its parent of a call of `exit`.
static EXITED: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// The system calls this as a process exits, however it was linked, and not when it is killed.
#[used]
#[unsafe(link_section = ".CRT$XLG")]
static ON_EXIT: extern "system" fn(*mut c_void, u32, *mut c_void) = on_exit;

extern "system" fn on_exit(_: *mut c_void, reason: u32, _: *mut c_void) {
    const DLL_PROCESS_DETACH: u32 = 0;
    let event = EXITED.load(Relaxed);
    if reason == DLL_PROCESS_DETACH && !event.is_null() {
        // SAFETY: the event stays open.
        unsafe { SetEvent(event) };
    }
}

/// Has the program or library that this is part of set `event`, which stays open, as the process exits.
pub(super) fn set_at_exit(event: HANDLE) {
    EXITED.store(event, Relaxed);
    // SAFETY: it is a static. Reading it keeps it linked.
    unsafe { (&raw const ON_EXIT).read_volatile() };
}

pub(super) fn end_at_a_crash() {
    // SAFETY: the handlers live as long as the process.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
        SetUnhandledExceptionFilter(Some(on_unhandled));
        AddVectoredExceptionHandler(1, Some(on_any));
    }
}

/// Ends the process at once, since a debugger that the system started would keep it.
unsafe extern "system" fn on_unhandled(exception: *const EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes a valid record.
    unsafe { TerminateProcess(GetCurrentProcess(), code_of(exception) as u32) }
}

/// After a stack overflow there may be too little stack left to reach the other handler.
unsafe extern "system" fn on_any(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: as above.
    unsafe {
        if code_of(exception) == EXCEPTION_STACK_OVERFLOW {
            on_unhandled(exception);
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}

unsafe fn code_of(exception: *const EXCEPTION_POINTERS) -> NTSTATUS {
    // SAFETY: the caller passes on the system's record.
    unsafe { (*(*exception).ExceptionRecord).ExceptionCode }
}
