//! Making buffers and images.
//!
//! - A released buffer is kept as a *spare*. The next request for the same size reuses it.
//! - A *view* is a buffer that is a range of another buffer. OpenCL calls it a sub-buffer.
//! - Drivers allocate memory only at its first use. So a new buffer or image is filled at once,
//!   and a lack of memory shows as a failure to make it, not as a failure of a later command.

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

/// The most bytes in the pattern of zeroes that a fill repeats. It is a power of two.
const MAX_PATTERN_LEN: usize = 16;

/// Intel's driver uses host memory in place only if its size is a multiple of this many bytes. It
/// keeps a copy of any other.
const IN_PLACE_MULTIPLE: usize = 64;

/// An area of a 2D image as OpenCL takes it: its first corner and its size, in three dimensions.
pub fn origin_and_region(area: Area) -> ([usize; 3], [usize; 3]) {
    ([area.x, area.y, 0], [area.width, area.height, 1])
}

impl OpenDevice {
    /// Makes a buffer of `len` bytes under `id`, from a spare of that size if there is one. A spare
    /// still holds its old contents, so it is cleared if the buffer must be `zeroed`.
    pub fn create_buffer(&mut self, id: ResourceId, len: usize, zeroed: bool) -> Result<Reply> {
        let spare = self.spares.take(len, |_| true);
        let reply = match spare {
            Some(spare) if zeroed => self.keep_and_zero_buffer(id, len, len, Ok(spare))?,
            Some(spare) => {
                self.memory.insert(id, spare.into());
                Reply::Done
            }
            None => {
                self.free_spares_and_allocate(len, |device| device.new_buffer(id, len, zeroed))?
            }
        };

        // This lets the buffer become a spare when it is released.
        if let Some(memory) = self.memory.get_mut(&id) {
            memory.reusable_len = Some(len);
        }
        Ok(reply)
    }

    /// Has the driver allocate a buffer of `len` bytes, and keeps it under `id`.
    fn new_buffer(&mut self, id: ResourceId, len: usize, zeroed: bool) -> Result<Reply> {
        let context = self.context.raw();
        // SAFETY: no host pointer is given, and the buffer is new.
        let made =
            unsafe { owned(memory::create_buffer(context, CL_MEM_READ_WRITE, len, null_mut())) };

        // Drivers allocate only at first use, so even a buffer that need not be zeroed gets a fill
        // of one byte.
        let zeroed_len = if zeroed { len } else { 1 };
        self.keep_and_zero_buffer(id, len, zeroed_len, made)
    }

    /// Keeps the buffer that was just `made` under `id`, and queues a fill of zeroes over its
    /// start. If the driver failed to make it, that failure is returned.
    ///
    /// `zeroed_len` is how many bytes are filled. It is the whole length if the buffer must be
    /// zeroed. Otherwise it is 1, which is enough to force the driver to allocate the buffer now.
    /// `len`, the buffer's size, is only for error messages.
    fn keep_and_zero_buffer(
        &mut self,
        id: ResourceId,
        len: usize,
        zeroed_len: usize,
        made: Result<Handle, cl_int>,
    ) -> Result<Reply> {
        let queue = self.queue();
        let zeroes = [0u8; MAX_PATTERN_LEN];
        // OpenCL fills by repeating a pattern, whose length must divide `zeroed_len`. Take the
        // largest power of two that does, up to the length of `zeroes`.
        let pattern_len = 1 << zeroed_len.trailing_zeros().min(MAX_PATTERN_LEN.ilog2());

        // SAFETY: the pattern is copied, its length divides the range, and the event is new.
        unsafe {
            self.keep_and_first_use(id, Label::Bytes("allocating", len), made, |buffer| {
                let pattern = zeroes.as_ptr().cast();
                queue::enqueue_fill_buffer(
                    queue,
                    buffer,
                    pattern,
                    pattern_len,
                    0,
                    zeroed_len,
                    0,
                    null(),
                )
            })
        }
    }

    /// Calls `allocate`, after freeing spares to make room for the `len` bytes that it will take.
    /// That way, keeping spares does not raise the application's peak use of memory.
    ///
    /// If `allocate` fails, the remaining spares may be in its way. They are all freed, and it is
    /// tried once more.
    fn free_spares_and_allocate(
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

    /// Releases a buffer or an image. A buffer that can be reused is kept as a spare.
    pub fn release_memory(&mut self, id: ResourceId) {
        if let Some(Memory { handle, reusable_len: Some(len), .. }) = self.memory.remove(&id) {
            self.spares.keep(len, handle);
        }
    }

    /// Makes a view, under `id`, of the `len` bytes at `offset` in `buffer`. `buffer` may itself be
    /// a view.
    pub fn create_view(
        &mut self,
        id: ResourceId,
        buffer: ResourceId,
        offset: usize,
        len: usize,
    ) -> Result<Reply> {
        // OpenCL has no sub-buffers of sub-buffers, so every view is made from the whole buffer.
        let (whole, start) = self.whole(buffer);
        let alignment = self.view_alignment();
        let region = cl_buffer_region { origin: start + offset, size: len };
        if !region.origin.is_multiple_of(alignment) {
            let message = format!(
                "a view on {} must start at a multiple of {alignment} bytes, not at {}",
                self.info.name, region.origin
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        let parent = self.mem(whole)?;
        // SAFETY: the region is read during the call, the driver checks it, and the buffer is new.
        let made = unsafe {
            owned(memory::create_sub_buffer(
                parent,
                CL_MEM_READ_WRITE,
                CL_BUFFER_CREATE_TYPE_REGION,
                (&raw const region).cast(),
            ))
        };
        let handle = made.map_err(|code| codes::failed("making a view", code))?;

        let view = Memory { handle, reusable_len: None, part_of: Some((whole, region.origin)) };
        self.memory.insert(id, view);
        Ok(Reply::Done)
    }

    /// Makes a buffer, under `id`, that has no storage of its own. It uses the first `len` bytes of
    /// `memory`, which is shared memory that the host has attached earlier.
    pub fn create_shared(
        &mut self,
        id: ResourceId,
        memory: ResourceId,
        len: usize,
    ) -> Result<Reply> {
        // As for any allocation, spares make room, so that they do not raise the peak use.
        self.spares.free(len);

        let memory = &self.pinned.get(&memory).ok_or_else(|| unknown(memory))?.memory;
        // Intel's driver uses the memory in place only at a round size, and otherwise copies it.
        let padded_len = len.next_multiple_of(IN_PLACE_MULTIPLE).min(memory.size());
        let made = self.buffer_over(memory, padded_len);
        let handle =
            made.map_err(|code| codes::allocation_failed(Label::Bytes("allocating", len), code))?;
        self.memory.insert(id, handle.into());
        Ok(Reply::Done)
    }

    /// Makes an image of zeroes. `size` is its width, its height, and its depth or layer count.
    pub fn create_image(
        &mut self,
        id: ResourceId,
        format: Format,
        size: [usize; 3],
        kind: ImageKind,
    ) -> Result<Reply> {
        let bytes = size.into_iter().product::<usize>() * format.pixel_bytes();
        self.free_spares_and_allocate(bytes, |device| {
            device.zeroed_image(id, format, size, kind, bytes)
        })
    }

    /// Has the driver allocate an image, and queues its zeroing. `bytes` is only for messages.
    fn zeroed_image(
        &mut self,
        id: ResourceId,
        format: Format,
        size: [usize; 3],
        kind: ImageKind,
        bytes: usize,
    ) -> Result<Reply> {
        let label = Label::Bytes("making an image of", bytes);
        let unsupported =
            || Error::new(ErrorKind::Unsupported, format!("OpenCL has no images of {format:?}"));
        let format = formats::to_opencl(format).ok_or_else(unsupported)?;
        let context = self.context.raw();
        let queue = self.queue();
        let descriptor = image_descriptor(size, kind);

        // SAFETY: no host pointer is given, and the image is new.
        let made = unsafe {
            owned(memory::create_image(
                context,
                CL_MEM_READ_WRITE,
                &format,
                &descriptor,
                null_mut(),
            ))
        };

        let black = [0u32; 4];
        let origin = [0; 3];
        // SAFETY: all zeroes is four channels of black in every format. The colour is copied, and
        // the event is new.
        unsafe {
            self.keep_and_first_use(id, label, made, |image| {
                let colour = black.as_ptr().cast();
                queue::enqueue_fill_image(
                    queue,
                    image,
                    colour,
                    origin.as_ptr(),
                    size.as_ptr(),
                    0,
                    null(),
                )
            })
        }
    }

    /// Keeps a buffer or an image that was just `made` under `id`, after `first_use` has queued a
    /// command on it. That command forces the driver to allocate the memory. So a failure to queue
    /// it is reported as a failure to allocate, just as a failure to make the object is.
    ///
    /// # Safety
    ///
    /// `first_use` returns a new event.
    unsafe fn keep_and_first_use(
        &mut self,
        id: ResourceId,
        label: Label,
        made: Result<Handle, cl_int>,
        first_use: impl FnOnce(cl_mem) -> Result<cl_event, cl_int>,
    ) -> Result<Reply> {
        let queued = made.and_then(|handle| {
            let event = first_use(handle.raw())?;
            Ok((event, handle))
        });
        match queued {
            Ok((event, handle)) => {
                self.memory.insert(id, handle.into());
                // SAFETY: the caller's promise.
                Ok(unsafe { self.events().follow(event, label, None) })
            }
            // A lost device refuses allocations with the same codes as a full one. Only the full
            // one still takes other commands.
            Err(code) if !self.takes_commands() => {
                Err(codes::failed_as(ErrorKind::DeviceLost, label, code))
            }
            Err(code) => Err(codes::allocation_failed(label, code)),
        }
    }

    /// The formats of 2D images that both the device and gpuhost have.
    pub fn image_formats(&self) -> Result<Vec<Format>> {
        let context = self.context.raw();
        let listed =
            memory::get_supported_image_formats(context, CL_MEM_READ_WRITE, CL_MEM_OBJECT_IMAGE2D)
                .map_err(|code| codes::failed("listing image formats", code))?;
        Ok(listed.iter().filter_map(formats::from_opencl).collect())
    }
}

/// OpenCL's description of an image of this size and kind.
pub fn image_descriptor(
    [width, height, depth_or_layers]: [usize; 3],
    kind: ImageKind,
) -> cl_image_desc {
    // SAFETY: all zeroes is a valid descriptor.
    let mut descriptor: cl_image_desc = unsafe { std::mem::zeroed() };
    descriptor.image_width = width;
    descriptor.image_height = height;
    match kind {
        ImageKind::ThreeDimensional => {
            descriptor.image_type = CL_MEM_OBJECT_IMAGE3D;
            descriptor.image_depth = depth_or_layers;
        }
        ImageKind::Array => {
            descriptor.image_type = CL_MEM_OBJECT_IMAGE2D_ARRAY;
            descriptor.image_array_size = depth_or_layers;
        }
        _ => descriptor.image_type = CL_MEM_OBJECT_IMAGE2D,
    }
    descriptor
}

/// Takes ownership of a memory object, if the driver made one.
///
/// # Safety
///
/// The caller gives up its reference to the memory object.
unsafe fn owned(made: Result<cl_mem, cl_int>) -> Result<Handle, cl_int> {
    let raw = made?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Handle::new(raw, memory::release_mem_object) })
}
