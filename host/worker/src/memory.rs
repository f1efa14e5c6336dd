//! Shared memory in the form that a back end takes.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Resource;
use gpuhost_system::Handle;

/// Maps shared memory into this process, in the form that a back end takes.
///
/// `name` supplies the id by which commands refer to the memory. It is dropped together with the
/// mapping, so a `name` that releases its resource does so when the memory is no longer used.
pub fn map(memory: &Handle, name: Arc<dyn Resource>) -> io::Result<SharedMemory> {
    let mapping = memory.map()?;
    let start = mapping.as_mut_ptr();
    let len = mapping.len();
    let owner = Arc::new(NamedMapping { _mapping: mapping, name });
    // SAFETY: a mapping is page-aligned, the file cannot shrink, and the owner holds the mapping.
    Ok(unsafe { SharedMemory::new(start, len, owner) })
}

/// The owner of a [`SharedMemory`], which keeps it mapped.
struct NamedMapping {
    _mapping: gpuhost_system::Mapping,
    name: Arc<dyn Resource>,
}

impl Resource for NamedMapping {
    fn id(&self) -> Result<ResourceId> {
        self.name.id()
    }
}

/// A resource that is only an id. Dropping it releases nothing.
pub struct Named(pub ResourceId);

impl Resource for Named {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.0)
    }
}
