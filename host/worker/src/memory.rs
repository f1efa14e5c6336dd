//! Memory that two processes share.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Resource;
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// A memory file of `len` bytes whose size is sealed: a worker that truncated it would otherwise
/// kill the application with `SIGBUS`.
pub fn create(len: usize) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create("gpuhost-shared", flags)?);
    file.set_len(len as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file.into())
}

/// Maps a file from [`create`]. `name` lives for as long as the mapping does.
pub fn map(file: &OwnedFd, name: Arc<dyn Resource>) -> io::Result<SharedMemory> {
    let map = MmapRaw::map_raw(file)?;
    let (start, len) = (map.as_mut_ptr(), map.len());
    // SAFETY: a mapping is page-aligned, the file cannot shrink, and the owner holds the mapping.
    Ok(unsafe { SharedMemory::new(start, len, Arc::new(Mapping { _map: map, name })) })
}

struct Mapping {
    _map: MmapRaw,
    name: Arc<dyn Resource>,
}

impl Resource for Mapping {
    fn id(&self) -> Result<ResourceId> {
        self.name.id()
    }
}

/// A name that holds nothing.
pub struct Named(pub ResourceId);

impl Resource for Named {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.0)
    }
}
