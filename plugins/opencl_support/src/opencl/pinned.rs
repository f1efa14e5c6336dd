//! The memory that the host shares with the worker, through which all transfers go.
//!
//! It is *pinned*, which means locked in RAM, so that the device can move data to and from it at
//! full speed. OpenCL has no call for that. But a driver pins the memory when a buffer is made over
//! it and mapped.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};
use cl3::types::{CL_BLOCKING, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Reply, ResourceId, SharedMemory, Staging};
use gpuhost_plugin_api::{DeviceKind, ErrorKind, Result};

use super::codes;
use super::context::{Mapping, OpenDevice, Pinned, unknown};
use super::events::Label;
use super::handle::Handle;

impl OpenDevice {
    /// Keeps `memory` under `id`, and pins it where that helps. Memory that cannot be pinned still
    /// works, more slowly, so that is no error.
    pub fn pin(&mut self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        // A CPU gains nothing from pinning. A device that can use the host's memory in place may
        // later get the application's buffer over this memory. The buffer that pins it would
        // overlap that one, which is not allowed.
        let should_pin = self.info.kind != DeviceKind::Cpu && !self.info.shares_memory;

        let mut mapping = None;
        if should_pin {
            match self.map(&memory) {
                Ok(mapped) => mapping = Some(mapped),
                Err(code) => tracing::debug!(code, "cannot pin shared memory"),
            }
        }
        self.pinned.insert(id, Pinned { mapping, memory });
        Ok(())
    }

    /// Makes a buffer over all of `memory` and maps it, which has the driver pin the memory.
    fn map(&self, memory: &SharedMemory) -> Result<Mapping, cl_int> {
        let len = memory.size();
        let buffer = self.buffer_over(memory, len)?;

        // The map gets a queue of its own, so that it does not wait for running kernels.
        // SAFETY: the device is the context's, and the queue is new.
        let own_queue = unsafe {
            let made = queue::create_command_queue(self.context.raw(), self.device.id(), 0)?;
            Handle::new(made, queue::release_command_queue)
        };

        let mut address = null_mut();
        // SAFETY: the buffer has `len` bytes and keeps its memory alive, and the event is new.
        unsafe {
            let event = queue::enqueue_map_buffer(
                own_queue.raw(),
                buffer.raw(),
                CL_BLOCKING,
                CL_MAP_READ | CL_MAP_WRITE,
                0,
                len,
                &mut address,
                0,
                null(),
            )?;
            cl3::event::release_event(event)?;
        }
        Ok(Mapping { buffer, address: address.expose_provenance() })
    }

    /// Makes a buffer over the first `len` bytes of `memory`. The buffer keeps the memory alive.
    pub fn buffer_over(&self, memory: &SharedMemory, len: usize) -> Result<Handle, cl_int> {
        let start = memory.address(0, len).map_err(|_| cl3::error_codes::CL_INVALID_BUFFER_SIZE)?;
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;

        // SAFETY: the memory has `len` bytes, and the buffer is new. A driver may use the memory
        // for a while after the buffer's release, so a clone of it lives until the driver calls the
        // destructor. If the driver refuses that callback, the clone leaks and the memory stays.
        unsafe {
            let buffer = memory::create_buffer(self.context.raw(), flags, len, start.cast())?;
            let kept = Box::into_raw(Box::new(memory.clone()));
            let _ = memory::set_mem_object_destructor_callback(
                buffer,
                release_kept_memory,
                kept.cast(),
            );
            Ok(Handle::new(buffer, memory::release_mem_object))
        }
    }

    /// Releases shared memory once the transfers queued so far have finished, since they may use
    /// it.
    ///
    /// It queues one more command, and keeps the memory until that has finished. The command unmaps
    /// the memory's buffer or, if the memory was never pinned, is a marker that does nothing.
    pub fn unpin(&mut self, pinned: Pinned) -> Result<Reply> {
        let queue = self.queue();
        let label = Label::Plain("releasing pinned memory");

        // SAFETY: the address is that of the buffer's one mapping, and there is no wait list.
        let event = unsafe {
            match &pinned.mapping {
                Some(Mapping { buffer, address }) => {
                    let address = std::ptr::with_exposed_provenance_mut(*address);
                    queue::enqueue_unmap_mem_object(queue, buffer.raw(), address, 0, null())
                }
                None => queue::enqueue_marker_with_wait_list(queue, 0, null()),
            }
        };
        match event {
            // SAFETY: the event is new.
            Ok(event) => Ok(unsafe { self.events().follow(event, label, Some(Box::new(pinned))) }),
            Err(code) => {
                // Nothing will tell when the queued transfers end, so the memory must stay.
                std::mem::forget(pinned);
                Err(codes::failed_as(ErrorKind::DeviceLost, label, code))
            }
        }
    }

    /// The address of `len` bytes at `staging`, a place in shared memory. It fails if they do not
    /// fit there. The address is valid until [`Self::unpin`] has released that memory.
    pub fn staging_address(&self, staging: Staging, len: usize) -> Result<*mut c_void> {
        let pinned = self.pinned.get(&staging.memory).ok_or_else(|| unknown(staging.memory))?;
        Ok(pinned.memory.address(staging.offset, len)?.cast())
    }
}

/// The destructor that a driver calls when it has finished with a buffer over shared memory.
extern "C" fn release_kept_memory(_: cl_mem, memory: *mut c_void) {
    // SAFETY: `buffer_over` made this pointer with `Box::into_raw`, and a destructor runs once.
    drop(unsafe { Box::from_raw(memory.cast::<SharedMemory>()) });
}
