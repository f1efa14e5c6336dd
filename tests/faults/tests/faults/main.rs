//! No driver, plugin, folder or kill takes a host down, and what is wrong is said with its fix.

#![allow(clippy::unwrap_used)]
#![cfg_attr(windows, allow(unused, reason = "some helpers serve only tests that need Linux"))]

mod bad_plugins;
mod blame;
mod bounded_waits;
mod broken_drivers;
mod carried_files;
mod doctor;
mod driver_switch;
mod fuzzing;
mod identity;
mod installation;
mod jobs;
mod kernel_cache;
#[cfg(unix)]
mod package_advice;
mod processes;
mod real_machines;
mod recovery;
#[cfg(unix)]
mod soak;
mod stage;
mod storage;
#[cfg(unix)]
mod surroundings;
#[cfg(windows)]
mod windows;
