//! The operating system's calls behind gpuhost, and timeouts that allow for a stopped process.
//!
//! No other part of the product calls the system except through `std`. Each system has a module
//! with the same items; so far there is one for Linux.

mod deadline;
mod linux;

pub use deadline::Deadline;
pub use linux::*;
