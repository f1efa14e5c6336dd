//! How long a request waits for a busy device, and which waiting request is served first.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What to do when every suitable device is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Give up at once.
    Never,
    /// Give up after this long.
    For(Duration),
    /// Wait until one is free.
    Forever,
    /// Wait while a device works through this host's own queue, and otherwise give up after 2 s.
    /// This is how long `run` waits by default.
    Usual,
}

/// Which request goes first when several wait for a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// Work that can wait. It yields to interactive requests made up to five seconds after it.
    Background,
    /// Work that someone is waiting for.
    #[default]
    #[serde(other)]
    Interactive,
}
