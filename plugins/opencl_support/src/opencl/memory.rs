//! Making buffers and images.

use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::memory::{self, *};
use cl3::types::{cl_buffer_region, cl_event, cl_image_desc, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Reply, ResourceId};
use gpuhost_plugin_api::{Area, Error, ErrorKind, Format, ImageKind, Result};

use super::context::{Memory, OpenDevice, unknown};
use super::events::Label;
use super::handle::Handle;
use super::{codes, formats};

/// An area as OpenCL's origin and region.
pub fn corner(area: Area) -> ([usize; 3], [usize; 3]) {
    ([area.x, area.y, 0], [area.width, area.height, 1])
}

impl OpenDevice {
    pub fn create_buffer(&mut self, id: ResourceId, len: usize, zeroed: bool) -> Result<Reply> {
        let spare = self.spares.take(len, |_| true);
        let reply = match spare {
            Some(spare) if !zeroed => {
                self.memory.insert(id, spare.into());
                Reply::Done
            }
            Some(spare) => self.fill_new(id, len, len, Ok(spare))?,
            // Drivers allocate at first use, so even a buffer that need not be zeroed gets a short fill.
            None => self.allocating(len, |device| {
                // SAFETY: no host pointer is given, and the buffer is new.
                let made = unsafe {
                    owned(memory::create_buffer(
                        device.context.raw(),
                        CL_MEM_READ_WRITE,
                        len,
                        null_mut(),
                    ))
                };
                device.fill_new(id, len, if zeroed { len } else { 1 }, made)
            })?,
        };
        self.memory.entry(id).and_modify(|memory| memory.reusable_len = Some(len));
        Ok(reply)
    }

    fn fill_new(
        &mut self,
        id: ResourceId,
        len: usize,
        filled: usize,
        made: Result<Handle, cl_int>,
    ) -> Result<Reply> {
        let (queue, zero, width) = (self.queue(), [0u8; 16], 1 << filled.trailing_zeros().min(4));
        // SAFETY: the pattern is copied, its width divides the range, and the event is new.
        unsafe {
            self.adopt(id, Label::Bytes("allocating", len), made, |buffer| {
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

    /// Allocates `len` bytes in the place of as many spare ones, so that keeping spares never takes
    /// more memory than the application once did. If that fails, they all go.
    fn allocating(
        &mut self,
        len: usize,
        allocate: impl Fn(&mut Self) -> Result<Reply>,
    ) -> Result<Reply> {
        self.spares.free(len);
        let outcome = allocate(self);
        if outcome.is_err() && self.spares.bytes() > 0 {
            self.spares.free(usize::MAX);
            return allocate(self);
        }
        outcome
    }

    pub fn release_memory(&mut self, id: ResourceId) {
        if let Some(Memory { handle, reusable_len: Some(len), .. }) = self.memory.remove(&id) {
            self.spares.keep(len, handle);
        }
    }

    pub fn create_view(
        &mut self,
        id: ResourceId,
        buffer: ResourceId,
        offset: usize,
        len: usize,
    ) -> Result<Reply> {
        let ((whole, start), alignment) = (self.whole(buffer), self.view_alignment());
        let region = cl_buffer_region { origin: start + offset, size: len };
        if !region.origin.is_multiple_of(alignment) {
            let message = format!(
                "a view on {} must start at a multiple of {alignment} bytes, not at {}",
                self.info.name, region.origin
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (kind, place) = (CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast());
        // SAFETY: the region is read during the call, the driver checks it, and the buffer is new.
        let made = unsafe {
            owned(memory::create_sub_buffer(self.mem(whole)?, CL_MEM_READ_WRITE, kind, place))
        };
        let handle = made.map_err(|code| codes::failed("making a view", code))?;
        self.memory.insert(id, Memory { part_of: Some((whole, region.origin)), ..handle.into() });
        Ok(Reply::Done)
    }

    pub fn create_shared(
        &mut self,
        id: ResourceId,
        memory: ResourceId,
        len: usize,
    ) -> Result<Reply> {
        self.spares.free(len);
        let memory = &self.pinned.get(&memory).ok_or_else(|| unknown(memory))?.memory;
        // Intel's driver keeps a copy of memory of any other size.
        let made = self.buffer_over(memory, len.next_multiple_of(64).min(memory.size()));
        let handle =
            made.map_err(|code| codes::allocation_failed(Label::Bytes("allocating", len), code))?;
        self.memory.insert(id, handle.into());
        Ok(Reply::Done)
    }

    pub fn create_image(
        &mut self,
        id: ResourceId,
        format: Format,
        size: [usize; 3],
        kind: ImageKind,
    ) -> Result<Reply> {
        let bytes = size.into_iter().product::<usize>() * format.pixel_bytes();
        self.allocating(bytes, |device| device.zeroed_image(id, format, size, kind, bytes))
    }

    fn zeroed_image(
        &mut self,
        id: ResourceId,
        format: Format,
        region: [usize; 3],
        kind: ImageKind,
        bytes: usize,
    ) -> Result<Reply> {
        let label = Label::Bytes("making an image of", bytes);
        let unsupported =
            || Error::new(ErrorKind::Unsupported, format!("OpenCL has no images of {format:?}"));
        let format = formats::to_opencl(format).ok_or_else(unsupported)?;
        let (context, queue) = (self.context.raw(), self.queue());
        let (origin, [width, height, third]) = ([0; 3], region);
        let (image_type, image_depth, image_array_size) = match kind {
            ImageKind::ThreeDimensional => (CL_MEM_OBJECT_IMAGE3D, third, 0),
            ImageKind::Array => (CL_MEM_OBJECT_IMAGE2D_ARRAY, 0, third),
            _ => (CL_MEM_OBJECT_IMAGE2D, 0, 0),
        };
        // SAFETY: all zeroes is a valid descriptor and, in every format, four channels of black. No
        // host pointer is given, and the colour is copied.
        unsafe {
            let zeroed: cl_image_desc = std::mem::zeroed();
            let shape = cl_image_desc {
                image_type,
                image_depth,
                image_array_size,
                image_width: width,
                image_height: height,
                ..zeroed
            };
            let image =
                memory::create_image(context, CL_MEM_READ_WRITE, &format, &shape, null_mut());
            self.adopt(id, label, owned(image), |image| {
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
    /// `first_use` returns a new event.
    unsafe fn adopt(
        &mut self,
        id: ResourceId,
        label: Label,
        made: Result<Handle, cl_int>,
        first_use: impl FnOnce(cl_mem) -> Result<cl_event, cl_int>,
    ) -> Result<Reply> {
        match made.and_then(|made| Ok((first_use(made.raw())?, made))) {
            Ok((event, made)) => {
                self.memory.insert(id, made.into());
                // SAFETY: the caller's promise.
                Ok(unsafe { self.events().follow(event, label, None) })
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

/// # Safety
///
/// The caller gives up its reference to the memory object.
unsafe fn owned(made: Result<cl_mem, cl_int>) -> Result<Handle, cl_int> {
    // SAFETY: the caller's promise.
    made.map(|made| unsafe { Handle::new(made, memory::release_mem_object) })
}
