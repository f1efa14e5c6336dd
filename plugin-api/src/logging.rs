//! Carries a plugin's `tracing` events to the host: each library has its own copy of `tracing`.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

/// One event.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogRecord {
    /// From 1, an error, to 5, a trace.
    pub level: u8,
    /// The module or target that it came from.
    pub target: String,
    /// Its message, then its other fields as `name=value`.
    pub text: String,
}

crate::__record!("record"; LogRecord);

crate::interface! {
    name = "gpuhost.log", revision = 1;
    /// Where a library's events go. It serves the whole process, for as long as that lives.
    pub trait LogSink {
        /// Whether such an event would be kept. Any thread.
        fn enabled(&self, level: u8, target: &str) -> Result<bool>;
        /// Takes an event, on the thread that made it, so that it joins the host's spans.
        fn log(&self, record: &LogRecord) -> Result<()>;
    }
}

/// Sends this library's events and panic messages to `sink`. Only the first call has an effect.
pub(crate) fn forward_to(sink: Arc<dyn LogSink>) {
    if tracing::subscriber::set_global_default(Forwarder(sink)).is_ok() {
        // The default hook would print a panic to the application's stderr, so log it instead. A
        // `cdylib` has its own standard library, so the application's own hook is untouched.
        std::panic::set_hook(Box::new(
            |panic| tracing::debug!(target: "gpuhost::panic", "{panic}"),
        ));
    }
}

/// The plugin's subscriber. It passes events on to the host, and ignores spans.
struct Forwarder(Arc<dyn LogSink>);

/// The level as [`LogRecord::level`] numbers it.
fn level_number(level: &Level) -> u8 {
    match *level {
        Level::ERROR => 1,
        Level::WARN => 2,
        Level::INFO => 3,
        Level::DEBUG => 4,
        Level::TRACE => 5,
    }
}

impl Subscriber for Forwarder {
    // The host's filter can change, and this copy of `tracing` would not hear of it. So no answer
    // is cached, and the host is asked about every event.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    /// Asks the host whether it would keep such an event. Spans are never wanted.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        if !metadata.is_event() {
            return false;
        }
        self.0.enabled(level_number(metadata.level()), metadata.target()) == Ok(true)
    }

    /// Sends an event to the host as one line of text: its message, and then its other fields as
    /// `name=value`.
    fn event(&self, event: &Event<'_>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => parts.insert(0, format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });

        let metadata = event.metadata();
        let record = LogRecord {
            level: level_number(metadata.level()),
            target: metadata.target().into(),
            text: parts.join(" "),
        };
        let _ = self.0.log(&record);
    }

    // Spans are never enabled, so the remaining methods have nothing to do.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
