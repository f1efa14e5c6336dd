//! Passes plugins' events on to the application's `tracing` subscriber.

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{LogRecord, LogSink};
use tracing::Level;

/// A target must be a constant, so all plugins share one, and their own is the field `from`.
pub struct ToTracing;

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

    fn log(&self, record: &LogRecord) -> Result<()> {
        at_level!(record.level, event, , from = record.target, "{}", crate::text::clean(&record.text, 4096));
        Ok(())
    }
}
