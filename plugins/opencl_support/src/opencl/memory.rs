//! Making buffers and images.

use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::memory::{self, CL_MEM_OBJECT_IMAGE2D, CL_MEM_READ_WRITE};
use cl3::types::{cl_event, cl_image_desc, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Reply, ResourceId};
use gpuhost_plugin_api::{Area, Error, ErrorKind, Format, Result};

use super::context::OpenDevice;
use super::events::Label;
use super::handle::Handle;
use super::{codes, formats};

/// An area as OpenCL's origin and region.
pub fn corner(area: Area) -> ([usize; 3], [usize; 3]) {
    ([area.x, area.y, 0], [area.width, area.height, 1])
}

impl OpenDevice {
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
}
