//! Linux.

#![allow(unsafe_code)]

mod carried_file;
mod child;
mod draft;
pub mod files;
pub mod identity;
mod lock_file;
pub mod process;
mod shared_memory;
mod socket;
pub mod wake;

pub use carried_file::CarriedFile;
pub use child::{Child, ChildEvent, ExitStatus, become_child};
pub use draft::Draft;
pub use lock_file::LockFile;
pub use shared_memory::{Handle, Mapping};
pub use socket::Socket;
