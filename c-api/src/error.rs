//! Statuses, and the last error of each thread.
//!
//! A C function returns only a status, so the full error is stored for `gpuhost_last_error`. A C
//! callback also returns only a status. The errors that occur inside a callback are therefore
//! collected, so that its status can be turned back into the full error.
//!
//! An error's *remedy* is its advice in a form for a window: a text, and *actions* to draw as
//! buttons. *Phrases* are the parts of a message or a remedy, each with a key by which it can be
//! translated. An *arena* owns the strings and lists that a C struct points to.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use gpuhost::{ActionKind, Error, ErrorKind, Phrase, Remedy, Result};

use crate::arena::{Arena, WithArena};

/// How a call ended. Later releases may add values.
pub type gpuhost_status = i32;

/// The call succeeded.
pub const GPUHOST_OK: gpuhost_status = 0;
/// Any other failure, such as one of your own.
pub const GPUHOST_OTHER: gpuhost_status = 1;
/// The call is wrong: an argument is invalid, for example.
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
/// The settings forbid the request.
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

/// The kind of error that each status stands for.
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
    /// The device, driver, plugin or `plugin.setting` that the action applies to, or an empty
    /// string.
    pub target: *const c_char,
}

/// One part of a message or a remedy, to translate. docs/messages.md lists the keys.
#[repr(C)]
pub struct gpuhost_phrase {
    /// A key that never changes, such as `driver.hung`. Show `text` for one that you do not know.
    pub key: *const c_char,
    /// The phrase's values, as a NULL-terminated list in which each name is followed by its value.
    pub values: *const *const c_char,
    /// The phrase in English.
    pub text: *const c_char,
}

/// What went wrong, and what to do about it.
#[repr(C)]
pub struct gpuhost_error {
    /// The kind of error.
    pub status: gpuhost_status,
    /// What happened.
    pub message: *const c_char,
    /// What to do, or NULL. It may mention commands of the `gpuhost` program.
    pub advice: *const c_char,
    /// A compiler's log, or NULL.
    pub log: *const c_char,
    /// The advice without commands, to show beside the actions. It may be empty.
    pub remedy: *const c_char,
    /// Steps that your application can take. Like every list here, it ends with NULL.
    pub actions: *const *const gpuhost_action,
    /// The parts of the message. Join them with a colon and a space.
    pub message_phrases: *const *const gpuhost_phrase,
    /// The parts of the remedy. Join them with a space.
    pub remedy_phrases: *const *const gpuhost_phrase,
}

thread_local! {
    /// What `gpuhost_last_error` returns.
    static LAST_ERROR: RefCell<Option<WithArena<gpuhost_error>>> = const { RefCell::new(None) };
    /// The first error of each kind that the running callback has met. `None` outside a callback.
    static CALLBACK_ERRORS: RefCell<Option<Vec<Error>>> = const { RefCell::new(None) };
}

/// Stands in for the last error once a thread's locals are destroyed, as in an `atexit` handler.
const THREAD_IS_ENDING: &gpuhost_error = &gpuhost_error {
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
    /// Makes the C struct for `error`, with its strings and lists in `arena`.
    ///
    /// `remedy` is usually the error's own. It is a parameter because a `Problem` has its remedy
    /// apart from its message.
    pub(crate) fn new(arena: &mut Arena, error: &Error, remedy: Remedy) -> Self {
        gpuhost_error {
            status: status_of(error.kind()),
            message: arena.text(error.message()),
            advice: arena.optional_text(error.advice()),
            log: arena.optional_text(error.log()),
            remedy: arena.text(remedy.text),
            actions: arena.list(remedy.actions, |arena, action| gpuhost_action {
                kind: arena.text(action_name(action.kind)),
                target: arena.text(action.target),
            }),
            message_phrases: arena.phrases(&error.phrases()),
            remedy_phrases: arena.phrases(&remedy.phrases),
        }
    }
}

/// The name that C sees in `gpuhost_action::kind`.
fn action_name(kind: ActionKind) -> &'static str {
    match kind {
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
    }
}

impl Arena {
    /// Stores `phrases` as a null-terminated list.
    pub fn phrases(&mut self, phrases: &[Phrase]) -> *const *const gpuhost_phrase {
        self.list(phrases, |arena, phrase| gpuhost_phrase {
            key: arena.text(&phrase.key),
            values: arena.text_list(phrase.values.iter().flat_map(|(name, value)| [name, value])),
            text: arena.text(&phrase.text),
        })
    }

    /// Stores `error` with its remedy, or returns null for `None`.
    pub fn error(&mut self, error: Option<&Error>) -> *const gpuhost_error {
        let Some(error) = error else { return null() };
        let converted = gpuhost_error::new(self, error, error.remedy());
        self.keep(vec![converted])
    }
}

/// Runs the body of a C function, and returns its status. An error or a panic becomes the thread's
/// last error.
///
/// If the function was called from a C callback, the error is also kept for [`run_callback`], in
/// case the callback returns its status.
pub(crate) fn return_status(body: impl FnOnce() -> Result<()>) -> gpuhost_status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return GPUHOST_OK,
        Ok(Err(error)) => error,
        Err(_) => Error::new(ErrorKind::Panicked, "gpuhost has met a bug of its own"),
    };

    let converted = WithArena::new(|arena| gpuhost_error::new(arena, &error, error.remedy()));
    let status = converted.value.status;
    // This fails only while the thread is ending. The caller still gets the status.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(converted)));

    // A callback returns the status of its first call that failed, so a later error of the same
    // kind is not needed.
    update_callback_errors(|errors| {
        let is_first_of_its_kind = errors.iter().all(|earlier| earlier.kind() != error.kind());
        if is_first_of_its_kind {
            errors.push(error);
        }
    });
    status
}

/// Calls `update` with the running callback's errors. Outside a callback it does nothing.
fn update_callback_errors(update: impl FnOnce(&mut Vec<Error>)) {
    let _ = CALLBACK_ERRORS.try_with(|errors| {
        if let Some(errors) = errors.borrow_mut().as_mut() {
            update(errors);
        }
    });
}

/// Replaces this thread's list of callback errors, and returns the previous list. `None` stands for
/// being outside any callback.
fn replace_callback_errors(errors: Option<Vec<Error>>) -> Option<Vec<Error>> {
    CALLBACK_ERRORS.try_with(|current| current.replace(errors)).unwrap_or(None)
}

/// Runs a C callback, and turns its status into a result.
///
/// A status alone has no message, advice or log. So the errors of the gpuhost calls that the
/// callback makes are collected while it runs, and the one that has the returned status is the
/// result. If there is none, a plain error is made from the status.
pub(crate) fn run_callback(callback: impl FnOnce() -> gpuhost_status) -> Result<()> {
    // Callbacks can nest, so the errors of an outer one are set aside meanwhile.
    let outer_errors = replace_callback_errors(Some(Vec::new()));
    let status = callback();
    let own_errors = replace_callback_errors(outer_errors).unwrap_or_default();
    if status == GPUHOST_OK {
        return Ok(());
    }

    let kind = kind_of(status);
    match own_errors.into_iter().find(|error| error.kind() == kind) {
        Some(error) => Err(error),
        None => Err(Error::new(kind, format!("a callback returned the status {status}"))),
    }
}

/// The kind of error that `status` stands for. It is `Other` for a status that names no failure.
fn kind_of(status: gpuhost_status) -> ErrorKind {
    match KINDS.iter().find(|(listed, _)| *listed == status) {
        Some(&(_, kind)) => kind,
        None => ErrorKind::Other,
    }
}

/// The status that stands for `kind`. It is `GPUHOST_OTHER` for a kind that C has no constant for.
fn status_of(kind: ErrorKind) -> gpuhost_status {
    match KINDS.iter().find(|(_, listed)| *listed == kind) {
        Some(&(status, _)) => status,
        None => GPUHOST_OTHER,
    }
}

/// Returns the error of this thread's last failed call, or NULL if none has failed. The error stays
/// valid until another call fails on this thread. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpuhost_last_error() -> *const gpuhost_error {
    let last_error = LAST_ERROR.try_with(|last| match &*last.borrow() {
        Some(error) => &raw const error.value,
        None => null(),
    });
    // `try_with` fails once the thread's locals are destroyed, as in an `atexit` handler.
    last_error.unwrap_or(THREAD_IS_ENDING)
}

/// Sets this thread's last error and returns its status, so that a callback can fail with a message
/// of its own. A `status` that names no failure counts as GPUHOST_OTHER. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_fail(
    status: gpuhost_status,
    message: *const c_char,
) -> gpuhost_status {
    let kind = kind_of(status);
    let message = if message.is_null() {
        "a callback failed".into()
    } else {
        CStr::from_ptr(message).to_string_lossy()
    };

    // When the callback returns this status, the first error of this kind that it has met is
    // reported. That must be this one, so any earlier one is forgotten.
    update_callback_errors(|errors| errors.retain(|earlier| earlier.kind() != kind));
    return_status(|| Err(Error::new(kind, message)))
}
