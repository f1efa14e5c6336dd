//! Memory that two processes share.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// A mapped [`Handle`].
pub type Mapping = memmap2::MmapRaw;

/// Memory, or a carried file, in a form that can be sent over a [`Socket`](super::Socket).
pub struct Handle(pub(super) OwnedFd);

impl Handle {
    /// Allocates `len` bytes of zeroed memory. Its size is sealed, because a worker that truncated
    /// it would kill the application with `SIGBUS`.
    pub fn shared_memory(len: usize) -> io::Result<Self> {
        // Exceeding `ulimit -f` would kill the process, even with a file in memory.
        super::files::check_size(len as u64)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("gpuhost-shared", flags)?);
        file.set_len(len as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Handle(file.into()))
    }

    /// Maps all of the memory, for reading and writing, at a page boundary.
    pub fn map(&self) -> io::Result<Mapping> {
        Mapping::map_raw(&self.0)
    }

    /// The path by which this process opens a carried file that it was sent.
    pub fn path(&self) -> std::path::PathBuf {
        super::memory_file::path_of(&self.0)
    }
}
