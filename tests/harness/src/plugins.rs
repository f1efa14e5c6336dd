//! Opening a plugin in the test's own process, with no host.

use std::path::Path;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::wire::{Entry, LogRecord, LogSink};

struct Silence;

impl LogSink for Silence {
    fn enabled(&self, _: u8, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn log(&self, _: &LogRecord) -> Result<()> {
        Ok(())
    }
}

/// An instance of the library's plugin, whose log goes nowhere.
pub fn open_plugin(library: &Path) -> Arc<dyn Entry> {
    gpuhost_worker::library::load(library, &(Arc::new(Silence) as _)).unwrap()
}
