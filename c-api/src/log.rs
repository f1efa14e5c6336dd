//! The library's log. It has its own copy of `tracing`, so its subscriber is nobody else's.

use std::ffi::{c_char, c_void};
use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::boundary::{Arena, User};

/// How much a line of the log matters.
pub type gpuhost_log_level = u32;
/// Something has failed.
pub const GPUHOST_LOG_ERROR: gpuhost_log_level = 1;
/// Something may need attention.
pub const GPUHOST_LOG_WARNING: gpuhost_log_level = 2;
/// Devices, fallbacks, and what drivers and kernels print.
pub const GPUHOST_LOG_INFO: gpuhost_log_level = 3;
/// Details for finding a bug.
pub const GPUHOST_LOG_DEBUG: gpuhost_log_level = 4;

/// Takes a line of the log. `target` is the part that it comes from, such as `gpuhost::driver`. It runs
/// on any thread, one call at a time, and must not call gpuhost.
pub type gpuhost_log_fn = Option<
    unsafe extern "C" fn(
        level: gpuhost_log_level,
        target: *const c_char,
        line: *const c_char,
        user: *mut c_void,
    ),
>;

static LEVEL: AtomicU32 = AtomicU32::new(0);
static CALLBACK: Mutex<Option<(gpuhost_log_fn, User)>> = Mutex::new(None);

/// Sends the lines of all hosts up to `level` to `log`, or for NULL nowhere. The callback that it replaces
/// is not called after this returns. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpuhost_set_log(
    level: gpuhost_log_level,
    log: gpuhost_log_fn,
    user: *mut c_void,
) {
    let _ = tracing::subscriber::set_global_default(ToCallback);
    *CALLBACK.lock().unwrap_or_else(PoisonError::into_inner) = Some((log, User::new(user)));
    LEVEL.store(if log.is_some() { level } else { 0 }, Relaxed);
}

struct ToCallback;

fn level_of(metadata: &Metadata<'_>) -> gpuhost_log_level {
    match *metadata.level() {
        Level::ERROR => GPUHOST_LOG_ERROR,
        Level::WARN => GPUHOST_LOG_WARNING,
        Level::INFO => GPUHOST_LOG_INFO,
        Level::DEBUG => GPUHOST_LOG_DEBUG,
        _ => GPUHOST_LOG_DEBUG + 1,
    }
}

impl Subscriber for ToCallback {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span() && level_of(metadata) <= LEVEL.load(Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| match field.name() {
            "message" => line.insert_str(0, &format!("{value:?}")),
            name => line += &format!(" {name}={value:?}"),
        });
        let mut arena = Arena::default();
        let (target, line) = (arena.text(event.metadata().target()), arena.text(line));
        let callback = CALLBACK.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((Some(log), user)) = *callback {
            unsafe { log(level_of(event.metadata()), target, line, user.pointer()) };
        }
    }

    // Spans are not enabled, so none of these is called.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
