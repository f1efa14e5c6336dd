//! The host's shared memory, pinned so that the device moves data to and from it at full speed.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};
use cl3::types::{CL_BLOCKING, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Reply, ResourceId, SharedMemory, Staging};
use gpuhost_plugin_api::{DeviceKind, ErrorKind, Result};

use super::codes;
use super::context::{OpenDevice, Pinned, unknown};
use super::events::Label;
use super::handle::Handle;

impl OpenDevice {
    /// Memory that cannot be pinned still works, more slowly, so that is no error.
    pub fn pin(&mut self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        let len = memory.size();
        let (context, device) = (self.context.raw(), self.device.id());
        // SAFETY: `Pinned` keeps the memory until the buffer is released, and each object is new.
        // The map has a queue of its own, so that it does not wait for running kernels.
        let wrap = || unsafe {
            let buffer = self.buffer_over(&memory, len)?;
            let side = Handle::new(
                queue::create_command_queue(context, device, 0)?,
                queue::release_command_queue,
            );
            let (mut mapped, access) = (null_mut(), CL_MAP_READ | CL_MAP_WRITE);
            let event = queue::enqueue_map_buffer(
                side.raw(),
                buffer.raw(),
                CL_BLOCKING,
                access,
                0,
                len,
                &mut mapped,
                0,
                null(),
            )?;
            cl3::event::release_event(event)?;
            Ok::<_, cl_int>((buffer, mapped.expose_provenance()))
        };
        // A device that shares memory may get a buffer of its own over it, and two must not overlap.
        let is_wanted = self.info.kind != DeviceKind::Cpu && !self.info.shares_memory;
        let wrapped = is_wanted.then(wrap).transpose();
        let buffer = wrapped
            .inspect_err(|code| tracing::debug!(code, "cannot pin shared memory"))
            .ok()
            .flatten();
        self.pinned.insert(id, Pinned { buffer, memory });
        Ok(())
    }

    /// A buffer that is the first `len` bytes of `memory`, and keeps that.
    pub fn buffer_over(&self, memory: &SharedMemory, len: usize) -> Result<Handle, cl_int> {
        let start = memory.address(0, len).map_err(|_| cl3::error_codes::CL_INVALID_BUFFER_SIZE)?;
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        // SAFETY: the memory has `len` bytes, and the buffer is new. A driver may use the memory for
        // a while after the release, until it calls `let_go`; if it will not, the memory stays.
        unsafe {
            let buffer = memory::create_buffer(self.context.raw(), flags, len, start.cast())?;
            let kept = Box::into_raw(Box::new(memory.clone()));
            let _ = memory::set_mem_object_destructor_callback(buffer, let_go, kept.cast());
            Ok(Handle::new(buffer, memory::release_mem_object))
        }
    }

    /// Lets go of the memory once the transfers queued so far have finished.
    pub fn unpin(&mut self, pinned: Pinned) -> Result<Reply> {
        let (queue, label) = (self.queue(), Label::Plain("releasing pinned memory"));
        // SAFETY: the address is that of the buffer's one mapping, and the event is new.
        unsafe {
            let event = match &pinned.buffer {
                Some((buffer, mapped)) => queue::enqueue_unmap_mem_object(
                    queue,
                    buffer.raw(),
                    std::ptr::with_exposed_provenance_mut(*mapped),
                    0,
                    null(),
                ),
                None => queue::enqueue_marker_with_wait_list(queue, 0, null()),
            };
            match event {
                Ok(event) => Ok(self.events().follow(event, label, Some(Box::new(pinned)))),
                Err(code) => {
                    std::mem::forget(pinned);
                    Err(codes::failed_as(ErrorKind::DeviceLost, label, code))
                }
            }
        }
    }

    /// The address of `len` bytes at `staging`, valid until a later `unpin` has finished.
    pub fn staged(&self, staging: Staging, len: usize) -> Result<*mut c_void> {
        let pinned = self.pinned.get(&staging.memory).ok_or_else(|| unknown(staging.memory))?;
        Ok(pinned.memory.address(staging.offset, len)?.cast())
    }
}

extern "C" fn let_go(_: cl_mem, memory: *mut c_void) {
    // SAFETY: `buffer_over` made this pointer with `Box::into_raw`, and a destructor is called once.
    drop(unsafe { Box::from_raw(memory.cast::<SharedMemory>()) });
}
