//! The operating system's calls behind gpuhost, and timeouts that allow for a stopped process.
//!
//! No other part of the product calls the system except through `std`. There is a module for Linux
//! with glibc, one for Windows and one for any other system, each with the same items.

mod carried_file;
mod deadline;
mod draft;
pub mod fork;
#[cfg(any(not(all(target_os = "linux", target_env = "gnu")), feature = "other-system"))]
mod not_linux;
pub mod paths;
pub mod registry;
pub mod sync;

#[cfg_attr(
    all(target_os = "linux", target_env = "gnu", not(feature = "other-system")),
    path = "linux/mod.rs"
)]
#[cfg_attr(all(windows, not(feature = "other-system")), path = "windows/mod.rs")]
#[cfg_attr(
    any(not(any(all(target_os = "linux", target_env = "gnu"), windows)), feature = "other-system"),
    path = "other/mod.rs"
)]
mod this_system;

pub use carried_file::{CarriedFile, Contents};
pub use deadline::Deadline;
pub use draft::Draft;
pub use this_system::*;

/// What [`Child::next_event`] waits for.
pub enum ChildEvent {
    /// The child printed these bytes, to its standard output or its standard error.
    Printed(Vec<u8>),
    /// The child has ended, or its socket was closed. All of its output was reported before this.
    Over,
}

/// A random number that, for all practical purposes, no other call on this machine returns.
pub fn unique() -> u64 {
    use std::hash::{BuildHasher, RandomState};

    // `RandomState` has random keys, but a forked child inherits them. Hashing the process id and
    // the time keeps its numbers apart from its parent's.
    let seed = (std::process::id(), identity::now());
    RandomState::new().hash_one(seed)
}
