//! Sends the library's log to a C callback.
//!
//! libgpuhost has its own copy of `tracing`, so the global subscriber that is installed here
//! affects no other code in the process.

use std::ffi::{c_char, c_void};
use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::arena::Arena;
use crate::callback::Callback;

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

/// Receives a line of the log. `target` names the part of gpuhost that wrote it, such as
/// `gpuhost::driver`. It runs on any thread, one call at a time, and must not call gpuhost.
pub type gpuhost_log_fn = Option<
    unsafe extern "C" fn(
        level: gpuhost_log_level,
        target: *const c_char,
        line: *const c_char,
        user: *mut c_void,
    ),
>;

/// Below every level, so that nothing is logged.
const LOG_NOTHING: gpuhost_log_level = 0;
/// The level of `tracing`'s trace events, for which C has no constant.
const LOG_TRACE: gpuhost_log_level = GPUHOST_LOG_DEBUG + 1;

/// The most detailed level that is logged.
static MAX_LEVEL: AtomicU32 = AtomicU32::new(LOG_NOTHING);
static CALLBACK: Callback<LogFunction> = Callback::none();

/// A [`gpuhost_log_fn`] that is not null.
type LogFunction = unsafe extern "C" fn(u32, *const c_char, *const c_char, *mut c_void);

/// Sends the log of all hosts to `log`, up to and including `level`. A NULL `log` turns logging
/// off. The previous callback is not called after this returns. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpuhost_set_log(
    level: gpuhost_log_level,
    log: gpuhost_log_fn,
    user: *mut c_void,
) {
    // This fails from the second call on, when the subscriber is installed already.
    let _ = tracing::subscriber::set_global_default(CallbackSubscriber);
    CALLBACK.set(log, user);

    // Without a callback, no line should even be formatted.
    let max_level = if log.is_some() { level } else { LOG_NOTHING };
    MAX_LEVEL.store(max_level, Relaxed);
}

/// Passes each event to `CALLBACK`.
struct CallbackSubscriber;

/// C's constant for an event's level. A larger number means more detail.
fn level_of(metadata: &Metadata<'_>) -> gpuhost_log_level {
    match *metadata.level() {
        Level::ERROR => GPUHOST_LOG_ERROR,
        Level::WARN => GPUHOST_LOG_WARNING,
        Level::INFO => GPUHOST_LOG_INFO,
        Level::DEBUG => GPUHOST_LOG_DEBUG,
        _ => LOG_TRACE,
    }
}

/// The event's message, followed by its other fields as `name=value`.
fn format_event(event: &Event<'_>) -> String {
    let mut line = String::new();
    event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| match field.name() {
        // The message goes first, even if other fields were recorded before it.
        "message" => line.insert_str(0, &format!("{value:?}")),
        name => line += &format!(" {name}={value:?}"),
    });
    line
}

impl Subscriber for CallbackSubscriber {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // The level can change at any time, so `tracing` must not cache the answer of `enabled`.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span() && level_of(metadata) <= MAX_LEVEL.load(Relaxed)
    }

    /// Formats the event, and passes it to the caller's callback if there is one.
    fn event(&self, event: &Event<'_>) {
        // The arena owns the two C strings until the callback has returned.
        let mut arena = Arena::default();
        let line = arena.text(format_event(event));
        let target = arena.text(event.metadata().target());

        CALLBACK.call(|log, user| unsafe { log(level_of(event.metadata()), target, line, user) });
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
