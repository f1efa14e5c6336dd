//! Statuses, and the last error of each thread.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use gpuhost::{ActionKind, Error, ErrorKind, Phrase, Remedy, Result};

use crate::boundary::{Arena, Shown};

/// How a call ended. Later releases may add values.
pub type gpuhost_status = i32;

/// It succeeded.
pub const GPUHOST_OK: gpuhost_status = 0;
/// Any other failure, such as one of your own.
pub const GPUHOST_OTHER: gpuhost_status = 1;
/// A call is wrong.
pub const GPUHOST_INVALID: gpuhost_status = 2;
/// The OpenCL library is not installed.
pub const GPUHOST_NO_LIBRARY: gpuhost_status = 3;
/// No driver is installed.
pub const GPUHOST_NO_DRIVER: gpuhost_status = 4;
/// No device can serve the request.
pub const GPUHOST_NO_DEVICE: gpuhost_status = 5;
/// A driver reported an error.
pub const GPUHOST_DRIVER_ERROR: gpuhost_status = 6;
/// A driver crashed.
pub const GPUHOST_CRASHED: gpuhost_status = 7;
/// A driver stopped answering.
pub const GPUHOST_HUNG: gpuhost_status = 8;
/// A device failed its check.
pub const GPUHOST_WRONG_ANSWER: gpuhost_status = 9;
/// No device was free in time.
pub const GPUHOST_BUSY: gpuhost_status = 10;
/// The settings rule it out.
pub const GPUHOST_DENIED: gpuhost_status = 11;
/// The context is gone, with all that it held.
pub const GPUHOST_DEVICE_LOST: gpuhost_status = 12;
/// A program does not compile; the error has the log.
pub const GPUHOST_BUILD_FAILED: gpuhost_status = 13;
/// There is not enough memory.
pub const GPUHOST_OUT_OF_MEMORY: gpuhost_status = 14;
/// The device lacks a feature.
pub const GPUHOST_UNSUPPORTED: gpuhost_status = 15;
/// The work was cancelled.
pub const GPUHOST_CANCELLED: gpuhost_status = 16;
/// The settings cannot be read or saved.
pub const GPUHOST_SETTINGS: gpuhost_status = 17;
/// A plugin cannot be used.
pub const GPUHOST_PLUGIN: gpuhost_status = 18;
/// A plugin, or gpuhost, has a bug.
pub const GPUHOST_PANICKED: gpuhost_status = 19;
/// A file or folder cannot be used.
pub const GPUHOST_IO: gpuhost_status = 20;

const KINDS: [(gpuhost_status, ErrorKind); 20] = [
    (GPUHOST_OTHER, ErrorKind::Other),
    (GPUHOST_INVALID, ErrorKind::Invalid),
    (GPUHOST_NO_LIBRARY, ErrorKind::NoLibrary),
    (GPUHOST_NO_DRIVER, ErrorKind::NoDriver),
    (GPUHOST_NO_DEVICE, ErrorKind::NoDevice),
    (GPUHOST_DRIVER_ERROR, ErrorKind::DriverError),
    (GPUHOST_CRASHED, ErrorKind::Crashed),
    (GPUHOST_HUNG, ErrorKind::Hung),
    (GPUHOST_WRONG_ANSWER, ErrorKind::WrongAnswer),
    (GPUHOST_BUSY, ErrorKind::Busy),
    (GPUHOST_DENIED, ErrorKind::Denied),
    (GPUHOST_DEVICE_LOST, ErrorKind::DeviceLost),
    (GPUHOST_BUILD_FAILED, ErrorKind::BuildFailed),
    (GPUHOST_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
    (GPUHOST_UNSUPPORTED, ErrorKind::Unsupported),
    (GPUHOST_CANCELLED, ErrorKind::Cancelled),
    (GPUHOST_SETTINGS, ErrorKind::Settings),
    (GPUHOST_PLUGIN, ErrorKind::Plugin),
    (GPUHOST_PANICKED, ErrorKind::Panicked),
    (GPUHOST_IO, ErrorKind::Io),
];

/// A step that fixes a problem, to draw as a button.
#[repr(C)]
pub struct gpuhost_action {
    /// `rescan`, `enable_acceleration`, `choose_automatically`, `enable_device`, `enable_driver`,
    /// `disable_driver`, `enable_plugin`, `clear_setting`, `show_leases`, `diagnose`,
    /// `forget_timings` or `disable_device`. Skip any other.
    pub kind: *const c_char,
    /// The device, driver, plugin or `plugin.setting` that it acts on, or empty.
    pub target: *const c_char,
}

/// One part of a message or a remedy, to translate. docs/messages.md lists the keys.
#[repr(C)]
pub struct gpuhost_phrase {
    /// A key that never changes, such as `driver.hung`. Show `text` for one that you do not know.
    pub key: *const c_char,
    /// The names of its values and those values in turn, and then NULL.
    pub values: *const *const c_char,
    /// The phrase in English.
    pub text: *const c_char,
}

/// What went wrong, and what to do about it.
#[repr(C)]
pub struct gpuhost_error {
    /// Its sort.
    pub status: gpuhost_status,
    /// What happened.
    pub message: *const c_char,
    /// What to do, or NULL. It may name commands of `gpuhost`.
    pub advice: *const c_char,
    /// A compiler's log, or NULL.
    pub log: *const c_char,
    /// The advice without commands, to show beside the actions. It may be empty.
    pub remedy: *const c_char,
    /// Steps that your application can take. Like every list here, it ends with NULL.
    pub actions: *const *const gpuhost_action,
    /// The parts of the message. A colon and a space go between two.
    pub message_phrases: *const *const gpuhost_phrase,
    /// The parts of the remedy. A space goes between two.
    pub remedy_phrases: *const *const gpuhost_phrase,
}

thread_local! {
    static LAST: RefCell<Option<Shown<gpuhost_error>>> = const { RefCell::new(None) };
    /// Inside a callback, its errors so far: the first of each kind.
    static IN_CALLBACK: RefCell<Option<Vec<Error>>> = const { RefCell::new(None) };
}

/// What a thread has in place of its last error once it has begun to end, as in an `atexit` handler.
const TOO_LATE: &gpuhost_error = &gpuhost_error {
    status: GPUHOST_OTHER,
    message: c"this thread is ending, so its errors are no longer kept".as_ptr(),
    advice: null(),
    log: null(),
    remedy: c"".as_ptr(),
    actions: &null(),
    message_phrases: &null(),
    remedy_phrases: &null(),
};

impl gpuhost_error {
    pub(crate) fn new(arena: &mut Arena, error: &Error, remedy: Remedy) -> Self {
        let word = |kind| match kind {
            ActionKind::Rescan => "rescan",
            ActionKind::EnableAcceleration => "enable_acceleration",
            ActionKind::ChooseAutomatically => "choose_automatically",
            ActionKind::EnableDevice => "enable_device",
            ActionKind::EnableDriver => "enable_driver",
            ActionKind::DisableDriver => "disable_driver",
            ActionKind::EnablePlugin => "enable_plugin",
            ActionKind::ClearSetting => "clear_setting",
            ActionKind::ShowLeases => "show_leases",
            ActionKind::Diagnose => "diagnose",
            ActionKind::DisableDevice => "disable_device",
            ActionKind::ForgetTimings => "forget_timings",
            _ => "other",
        };
        gpuhost_error {
            status: KINDS.iter().find(|it| it.1 == error.kind()).map_or(GPUHOST_OTHER, |it| it.0),
            message: arena.text(error.message()),
            advice: arena.optional(error.advice()),
            log: arena.optional(error.log()),
            remedy: arena.text(remedy.text),
            actions: arena.list(remedy.actions, |arena, it| gpuhost_action {
                kind: arena.text(word(it.kind)),
                target: arena.text(it.target),
            }),
            message_phrases: arena.phrases(&error.phrases()),
            remedy_phrases: arena.phrases(&remedy.phrases),
        }
    }
}

impl Arena {
    pub fn phrases(&mut self, phrases: &[Phrase]) -> *const *const gpuhost_phrase {
        self.list(phrases, |arena, phrase| gpuhost_phrase {
            key: arena.text(&phrase.key),
            values: arena.texts(phrase.values.iter().flat_map(|(name, value)| [name, value])),
            text: arena.text(&phrase.text),
        })
    }

    pub fn error(&mut self, error: Option<&Error>) -> *const gpuhost_error {
        let shown = error.map(|error| gpuhost_error::new(self, error, error.remedy()));
        shown.map_or(null(), |shown| self.keep(vec![shown]))
    }
}

/// Runs the body of a function, and keeps its error or its panic as the thread's last.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> gpuhost_status {
    let panicked = |_| Err(Error::new(ErrorKind::Panicked, "gpuhost has met a bug of its own"));
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) else {
        return GPUHOST_OK;
    };
    let shown = Shown::new(|arena| gpuhost_error::new(arena, &error, error.remedy()));
    let status = shown.value.status;
    let _ = LAST.try_with(|last| last.replace(Some(shown)));
    in_callback(|errors| {
        let is_first = errors.iter().all(|it| it.kind() != error.kind());
        errors.extend(is_first.then_some(error));
    });
    status
}

fn in_callback(change: impl FnOnce(&mut Vec<Error>)) {
    let _ = IN_CALLBACK.try_with(|errors| errors.borrow_mut().as_mut().map(change));
}

/// Runs a callback. Its status stands for the error that it has met or made, if it has one.
pub(crate) fn call_back(callback: impl FnOnce() -> gpuhost_status) -> Result<()> {
    let swap = |errors| IN_CALLBACK.try_with(|it| it.replace(errors)).ok().flatten();
    let (outer, status) = (swap(Some(Vec::new())), callback());
    let own = swap(outer).into_iter().flatten().find(|it| it.kind() == kind_of(status));
    let plain = || Error::new(kind_of(status), format!("a callback returned the status {status}"));
    if status == GPUHOST_OK { Ok(()) } else { Err(own.unwrap_or_else(plain)) }
}

fn kind_of(status: gpuhost_status) -> ErrorKind {
    KINDS.iter().find(|it| it.0 == status).map_or(ErrorKind::Other, |it| it.1)
}

/// The error of this thread's last call that failed, or NULL if none has. It lasts until the next one
/// fails. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpuhost_last_error() -> *const gpuhost_error {
    let last =
        |last: &RefCell<Option<Shown<_>>>| last.borrow().as_ref().map(|it| &raw const it.value);
    LAST.try_with(last).map_or(TOO_LATE, |last| last.unwrap_or(null()))
}

/// Makes this the thread's last error and returns its status, for a callback to fail with. One that
/// names no failure counts as GPUHOST_OTHER. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_fail(
    status: gpuhost_status,
    message: *const c_char,
) -> gpuhost_status {
    let message = (!message.is_null()).then(|| CStr::from_ptr(message).to_string_lossy());
    in_callback(|errors| errors.retain(|it| it.kind() != kind_of(status)));
    guard(|| Err(Error::new(kind_of(status), message.unwrap_or("a callback failed".into()))))
}
