//! What the user wants, read from layers and written back without disturbing the user's file.
//!
//! The layers, weakest first, are the defaults, a machine-wide file, the user's file and
//! `GPUHOST__KEY` variables. Nothing here knows which devices exist or how healthy they are.

mod change;
mod deny;
mod error;
pub mod files;
mod in_memory;
mod layer;
mod live;
mod merge;
mod saving;
mod schema;
mod store;
mod text;
mod values;

pub use change::{Change, PluginValue};
pub use deny::{Candidate, DenyRule};
pub use error::{SettingsError, Warning};
pub use in_memory::InMemory;
pub use live::LiveSettings;
pub use schema::nearest;
pub use store::{Loaded, Stamps, Store};
pub use values::{Choice, DeviceSettings, PluginSettings, Settings};

/// The version of the format that this release reads and writes.
pub const VERSION: i64 = 1;
