//! Host memory that the application, the worker and the device all reach.

#![allow(unsafe_code)]

use std::sync::Arc;

use crate::compute::Resource;
use crate::{Error, Result};

/// Page-aligned memory that stays mapped for as long as this value lives.
///
/// The host keeps its users apart: a range belongs to the device from the submission of a command
/// that names it until that command has finished, and to the application otherwise.
#[derive(Clone)]
pub struct SharedMemory {
    address: usize,
    len: usize,
    /// Keeps the memory mapped.
    owner: Arc<dyn Resource>,
}

crate::__crosses_as!(
    [] SharedMemory, "SharedMemory",
    |memory| (memory.address, memory.len, memory.owner.clone()),
    |(address, len, owner)| Ok(SharedMemory { address, len, owner })
);

opaque_debug!(SharedMemory);

impl SharedMemory {
    /// Wraps memory that `owner` keeps mapped.
    ///
    /// # Safety
    ///
    /// `start` is page-aligned and valid for reading and writing `len` bytes while `owner` lives.
    #[doc(hidden)]
    pub unsafe fn new(start: *mut u8, len: usize, owner: Arc<dyn Resource>) -> Self {
        SharedMemory { address: start.expose_provenance(), len, owner }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`, to hand to a driver, if they lie within it.
    pub fn address(&self, offset: usize, len: usize) -> Result<*mut u8> {
        let is_within = offset.checked_add(len).is_some_and(|end| end <= self.len);
        if !is_within {
            return Err(Error::invalid("a transfer lies outside its shared memory"));
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.address + offset))
    }
}
