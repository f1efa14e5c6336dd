//! Passes plugins' events on to the application's `tracing` subscriber.

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{LogRecord, LogSink};
use tracing::Level;

use crate::text::clean;

/// The most characters that are logged of one event.
const TEXT_LIMIT: usize = 4096;

/// The sink for plugins' logs.
///
/// `tracing` needs an event's target to be a constant. So all plugins share one target, and the
/// plugin's own target goes into the field `from`.
pub struct ToTracing;

/// Calls the `tracing` macro `$macro`, with `$rest` after the level. That level must be a constant
/// too, so there is one call for each number that a plugin can send.
macro_rules! at_level {
    ($level:expr, $macro:ident, $($rest:tt)*) => {
        match $level {
            ..=1 => tracing::$macro!(target: "gpuhost::plugin", Level::ERROR $($rest)*),
            2 => tracing::$macro!(target: "gpuhost::plugin", Level::WARN $($rest)*),
            3 => tracing::$macro!(target: "gpuhost::plugin", Level::INFO $($rest)*),
            4 => tracing::$macro!(target: "gpuhost::plugin", Level::DEBUG $($rest)*),
            5.. => tracing::$macro!(target: "gpuhost::plugin", Level::TRACE $($rest)*),
        }
    };
}

impl LogSink for ToTracing {
    fn enabled(&self, level: u8, _target: &str) -> Result<bool> {
        Ok(at_level!(level, event_enabled,))
    }

    /// Logs a plugin's event at its level, cut to one line.
    fn log(&self, record: &LogRecord) -> Result<()> {
        // Of the two commas, the second is passed on. It follows the level in the call of `event!`.
        at_level!(
            record.level, event, , from = record.target, "{}", clean(&record.text, TEXT_LIMIT)
        );
        Ok(())
    }
}
