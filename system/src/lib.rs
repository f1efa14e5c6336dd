//! The operating system's calls behind gpuhost.

mod linux;

pub use linux::*;
