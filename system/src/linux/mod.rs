//! The implementation for Linux with glibc.

#![allow(unsafe_code)]

mod child;
pub mod files;
pub(crate) mod forks;
pub mod identity;
mod lock_file;
mod memory_file;
pub mod process;
mod shared_memory;
mod socket;
pub mod wake;

pub use child::{Child, ExitStatus, become_child, with_large_stack};
pub use lock_file::{Inherited, LockFile, PrivateFile};
pub use shared_memory::{Handle, Mapping};
pub use socket::Socket;

/// Whether workers can run here.
pub const IS_SUPPORTED: bool = true;
/// What a machine needs for a [`CarriedFile`](crate::CarriedFile) to work.
pub const CARRIED_ADVICE: &str = "gpuhost needs a `ulimit -f` of 8 MiB or more, and either /proc \
    with vm.memfd_noexec below 2, or a cache folder that can be written and allows programs.";
