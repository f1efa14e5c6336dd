//! The parts of a host that contexts need.
//!
//! A context can outlive its host, so it keeps these parts alive by itself.

use crate::bars::Bars;
use crate::cache::Cache;
use crate::events::Events;
use crate::history::HistoryFile;
use crate::settings::SettingsFiles;
use crate::workers::Workers;

pub struct Runtime {
    /// The application's name.
    pub application: String,
    pub workers: Workers,
    pub cache: Cache,
    pub history: HistoryFile,
    pub bars: Bars,
    pub settings: SettingsFiles,
    pub events: Events,
    /// Whether the application has opted to run drivers in its own process.
    pub in_process: bool,
}
