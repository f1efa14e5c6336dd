//! The compute interface, the kernel cache and fallback, as applications and plugins use them.

#![allow(clippy::unwrap_used)]
#![cfg_attr(windows, allow(unused, reason = "some helpers serve only tests that need Linux"))]

mod arguments;
mod buffers;
mod cache;
mod callers;
mod checked_work;
mod editor;
mod examples;
mod fallback;
mod faults;
mod flaws;
#[cfg(unix)]
mod forks;
mod grids;
mod images;
mod in_process;
mod includes;
mod interfaces;
mod launches;
mod machines;
mod overlap;
mod own_choices;
mod placement;
mod programs;
#[cfg(unix)]
mod run_arrays;
mod run_command;
mod spoiling;
mod streams;
mod tasks;
mod types;
mod vendors;
