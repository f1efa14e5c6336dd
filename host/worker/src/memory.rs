//! Shared memory in the form that a back end takes.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Resource;
use gpuhost_system::Handle;

/// Maps shared memory. `name` lives for as long as the mapping does.
pub fn map(memory: &Handle, name: Arc<dyn Resource>) -> io::Result<SharedMemory> {
    let map = memory.map()?;
    let (start, len) = (map.as_mut_ptr(), map.len());
    // SAFETY: a mapping is page-aligned, the file cannot shrink, and the owner holds the mapping.
    Ok(unsafe { SharedMemory::new(start, len, Arc::new(Mapping { _map: map, name })) })
}

struct Mapping {
    _map: gpuhost_system::Mapping,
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
