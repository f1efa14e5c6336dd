//! Buffers, images, and transfers between them and pinned memory.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::memory::{
    self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_OBJECT_IMAGE2D, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR,
};
use cl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_event, cl_image_desc, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Reply, ResourceId, SharedMemory, Span, Staging};
use gpuhost_plugin_api::{Area, Error, ErrorKind, Format, Result};

use super::device::{Open, unknown};
use super::events::Label;
use super::handle::Handle;
use super::{codes, formats};

/// Shared memory, with the mapped buffer over it that makes a driver pin it. The buffer goes first.
pub struct Pinned {
    buffer: Option<(Handle, usize)>,
    memory: SharedMemory,
}

fn corner(area: Area) -> ([usize; 3], [usize; 3]) {
    ([area.x, area.y, 0], [area.width, area.height, 1])
}

impl Open {
    pub fn mem(&self, id: ResourceId) -> Result<cl_mem> {
        self.memory.get(&id).map(Handle::raw).ok_or_else(|| unknown(id))
    }

    /// Drivers allocate at first use, so even a buffer that need not be zeroed gets a short fill.
    pub fn create_buffer(&mut self, id: ResourceId, len: usize, zeroed: bool) -> Result<Reply> {
        let (context, queue) = (self.context.raw(), self.queue());
        let filled = if zeroed { len } else { 1 };
        let (zero, width) = ([0u8; 16], 1 << filled.trailing_zeros().min(4));
        // SAFETY: no host pointer is given; the pattern is copied, and its width divides the range.
        unsafe {
            let buffer = memory::create_buffer(context, CL_MEM_READ_WRITE, len, null_mut());
            self.adopt(id, Label::Bytes("allocating", len), buffer, |buffer| {
                queue::enqueue_fill_buffer(
                    queue,
                    buffer,
                    zero.as_ptr().cast(),
                    width,
                    0,
                    filled,
                    0,
                    null(),
                )
            })
        }
    }

    pub fn create_image(
        &mut self,
        id: ResourceId,
        format: Format,
        width: usize,
        height: usize,
    ) -> Result<Reply> {
        let label = Label::Bytes("making an image of", width * height * format.pixel_bytes());
        let unsupported =
            || Error::new(ErrorKind::Unsupported, format!("OpenCL has no images of {format:?}"));
        let format = formats::to_opencl(format).ok_or_else(unsupported)?;
        let (context, queue) = (self.context.raw(), self.queue());
        let (origin, region) = corner(Area { x: 0, y: 0, width, height });
        // SAFETY: all zeroes is a valid descriptor and, in every format, four channels of black. No
        // host pointer is given, and the colour is copied.
        unsafe {
            let zeroed: cl_image_desc = std::mem::zeroed();
            let shape = cl_image_desc {
                image_type: CL_MEM_OBJECT_IMAGE2D,
                image_width: width,
                image_height: height,
                ..zeroed
            };
            let image =
                memory::create_image(context, CL_MEM_READ_WRITE, &format, &shape, null_mut());
            self.adopt(id, label, image, |image| {
                queue::enqueue_fill_image(
                    queue,
                    image,
                    [0u32; 4].as_ptr().cast(),
                    origin.as_ptr(),
                    region.as_ptr(),
                    0,
                    null(),
                )
            })
        }
    }

    /// # Safety
    ///
    /// `made` is a new memory object, and `first_use` returns a new event.
    unsafe fn adopt(
        &mut self,
        id: ResourceId,
        label: Label,
        made: Result<cl_mem, cl_int>,
        first_use: impl FnOnce(cl_mem) -> Result<cl_event, cl_int>,
    ) -> Result<Reply> {
        // SAFETY: the caller's promise.
        let made = made.map(|made| unsafe { Handle::new(made, memory::release_mem_object) });
        match made.and_then(|made| Ok((first_use(made.raw())?, made))) {
            Ok((event, made)) => {
                self.memory.insert(id, made);
                // SAFETY: the caller's promise.
                Ok(unsafe { self.events.follow(event, label, None) })
            }
            // A lost device refuses allocations with the same codes as a full one.
            Err(code) if !self.takes_commands() => {
                Err(codes::failed_as(ErrorKind::DeviceLost, label, code))
            }
            Err(code) => Err(codes::allocation_failed(label, code)),
        }
    }

    fn takes_commands(&mut self) -> bool {
        // SAFETY: there is no wait list, and the new event is released at once.
        unsafe {
            queue::enqueue_marker_with_wait_list(self.queue(), 0, null())
                .and_then(|it| cl3::event::release_event(it))
        }
        .is_ok()
    }

    pub fn image_formats(&self) -> Result<Vec<Format>> {
        let listed = memory::get_supported_image_formats(
            self.context.raw(),
            CL_MEM_READ_WRITE,
            CL_MEM_OBJECT_IMAGE2D,
        );
        Ok(listed
            .map_err(|code| codes::failed("listing image formats", code))?
            .iter()
            .filter_map(formats::from_opencl)
            .collect())
    }

    /// Memory that cannot be pinned still works, more slowly, so that is no error.
    pub fn pin(&mut self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        let (start, len) = (memory.address(0, memory.size())?, memory.size());
        let (context, device) = (self.context.raw(), self.device.id());
        // SAFETY: `Pinned` keeps the memory until the buffer is released, and each object is new.
        // The map has a queue of its own, so that it does not wait for running kernels.
        let wrap = || unsafe {
            let buffer = memory::create_buffer(
                context,
                CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR,
                len,
                start.cast(),
            )?;
            let buffer = Handle::new(buffer, memory::release_mem_object);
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
        let wrapped = (!self.is_cpu).then(wrap).transpose();
        let buffer = wrapped
            .inspect_err(|code| tracing::debug!(code, "cannot pin shared memory"))
            .ok()
            .flatten();
        self.pinned.insert(id, Pinned { buffer, memory });
        Ok(())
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
                Ok(event) => Ok(self.events.follow(event, label, Some(Box::new(pinned)))),
                Err(code) => {
                    std::mem::forget(pinned);
                    Err(codes::failed_as(ErrorKind::DeviceLost, label, code))
                }
            }
        }
    }

    fn staged(&self, staging: Staging, len: usize) -> Result<*mut c_void> {
        let pinned = self.pinned.get(&staging.memory).ok_or_else(|| unknown(staging.memory))?;
        Ok(pinned.memory.address(staging.offset, len)?.cast())
    }

    pub fn write(&mut self, to: Span, from: Staging) -> Result<Reply> {
        let (queue, data) = (self.queue(), self.staged(from, to.size())?);
        // SAFETY: `staged` checked that the memory holds the span, and `unpin` keeps it until then.
        unsafe {
            let event = match to {
                Span::Bytes { buffer, offset, len } => queue::enqueue_write_buffer(
                    queue,
                    self.mem(buffer)?,
                    CL_NON_BLOCKING,
                    offset,
                    len,
                    data,
                    0,
                    null(),
                ),
                Span::Pixels { image, area, .. } => {
                    let (at, size) = corner(area);
                    queue::enqueue_write_image(
                        queue,
                        self.mem(image)?,
                        CL_NON_BLOCKING,
                        at.as_ptr(),
                        size.as_ptr(),
                        0,
                        0,
                        data,
                        0,
                        null(),
                    )
                }
            };
            self.queued(event, Label::Bytes("uploading", to.size()))
        }
    }

    pub fn read(&mut self, from: Span, to: Staging) -> Result<Reply> {
        let (queue, data) = (self.queue(), self.staged(to, from.size())?);
        // SAFETY: as in `write`.
        unsafe {
            let event = match from {
                Span::Bytes { buffer, offset, len } => queue::enqueue_read_buffer(
                    queue,
                    self.mem(buffer)?,
                    CL_NON_BLOCKING,
                    offset,
                    len,
                    data,
                    0,
                    null(),
                ),
                Span::Pixels { image, area, .. } => {
                    let (at, size) = corner(area);
                    queue::enqueue_read_image(
                        queue,
                        self.mem(image)?,
                        CL_NON_BLOCKING,
                        at.as_ptr(),
                        size.as_ptr(),
                        0,
                        0,
                        data,
                        0,
                        null(),
                    )
                }
            };
            self.queued(event, Label::Download(from.size()))
        }
    }

    pub fn copy(&mut self, from: Span, to: Span) -> Result<Reply> {
        let queue = self.queue();
        // SAFETY: the objects are alive, the arrays outlive the call, and the driver checks ranges.
        unsafe {
            let event = match (from, to) {
                (
                    Span::Bytes { buffer: from, offset, len },
                    Span::Bytes { buffer: to, offset: at, .. },
                ) => queue::enqueue_copy_buffer(
                    queue,
                    self.mem(from)?,
                    self.mem(to)?,
                    offset,
                    at,
                    len,
                    0,
                    null(),
                ),
                (
                    Span::Pixels { image: from, area, .. },
                    Span::Pixels { image: to, area: target, .. },
                ) => {
                    let ((start, size), (at, _)) = (corner(area), corner(target));
                    queue::enqueue_copy_image(
                        queue,
                        self.mem(from)?,
                        self.mem(to)?,
                        start.as_ptr(),
                        at.as_ptr(),
                        size.as_ptr(),
                        0,
                        null(),
                    )
                }
                _ => return Err(Error::invalid("cannot copy between a buffer and an image")),
            };
            self.queued(event, Label::Bytes("copying", from.size()))
        }
    }

    pub fn fill(&mut self, span: Span, pattern: &[u8]) -> Result<Reply> {
        let Span::Bytes { buffer, offset, len } = span else {
            return Err(Error::invalid("only a buffer can be filled"));
        };
        let (queue, buffer) = (self.queue(), self.mem(buffer)?);
        // SAFETY: the pattern is copied during the call, and the driver checks the range.
        unsafe {
            let event = queue::enqueue_fill_buffer(
                queue,
                buffer,
                pattern.as_ptr().cast(),
                pattern.len(),
                offset,
                len,
                0,
                null(),
            );
            self.queued(event, Label::Bytes("filling", len))
        }
    }
}
