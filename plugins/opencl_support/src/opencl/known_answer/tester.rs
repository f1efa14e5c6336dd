//! The few blocking calls that the known answers are made of.

use std::ops::Range;
use std::ptr::{null, null_mut};

use cl3::command_queue as queue;
use cl3::event::release_event;
use cl3::kernel::set_kernel_arg;
use cl3::memory::{self, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use cl3::types::{
    CL_BLOCKING, cl_command_queue, cl_context, cl_event, cl_image_format, cl_int, cl_kernel, cl_mem,
};
use gpuhost_plugin_api::{Error, ErrorKind, ImageKind, Result};

use crate::opencl::codes;
use crate::opencl::context::{OpenDevice, Program};
use crate::opencl::handle::Handle;
use crate::opencl::memory::image_descriptor;
use crate::opencl::program::Compiler;

/// Runs test kernels on one of a device's queues, and leaves nothing behind. It does not borrow the
/// device, so the other queues go on meanwhile.
pub struct Tester {
    pub(super) compiler: Compiler<'static>,
    context: cl_context,
    queue: cl_command_queue,
}

/// An image that is one row of pixels.
pub struct Row {
    pub image: Handle,
    width: usize,
    bytes: usize,
}

impl OpenDevice {
    /// A tester on the active queue. The device must outlive the tester.
    pub fn tester(&mut self) -> Tester {
        // The tester has no way to ask the device, so its compiler takes the device to be alive.
        let is_device_alive = &|| true;
        Tester {
            compiler: self.compiler(is_device_alive),
            context: self.context.raw(),
            queue: self.queue(),
        }
    }
}

impl Tester {
    /// Makes a buffer that holds `words`.
    pub(super) fn upload(&self, words: &[u32]) -> Result<Handle> {
        let data = words.as_ptr().cast();
        let len = size_of_val(words);

        // SAFETY: no host pointer is given. The transfer blocks, and `words` has `len` bytes.
        unsafe {
            let buffer = memory::create_buffer(self.context, CL_MEM_READ_WRITE, len, null_mut())
                .map_err(|code| codes::allocation_failed("making the test's buffer", code))?;
            let handle = Handle::new(buffer, memory::release_mem_object);
            let event = queue::enqueue_write_buffer(
                self.queue,
                buffer,
                CL_BLOCKING,
                0,
                len,
                data,
                0,
                null(),
            );
            check_enqueue("uploading the test's input", event)?;
            Ok(handle)
        }
    }

    /// Reads the first `words` words of a buffer.
    pub(super) fn download(&self, buffer: &Handle, words: usize) -> Result<Vec<u32>> {
        let mut output = vec![0u32; words];
        let buffer = buffer.raw();
        let data = output.as_mut_ptr().cast();
        let len = words * size_of::<u32>();

        // SAFETY: the transfer blocks, and `output` has `len` bytes.
        unsafe {
            let event = queue::enqueue_read_buffer(
                self.queue,
                buffer,
                CL_BLOCKING,
                0,
                len,
                data,
                0,
                null(),
            );
            check_enqueue("downloading the test's result", event)?;
        }
        Ok(output)
    }

    /// Makes an image of one row. `pixels` must hold `width` pixels of `format`.
    pub(super) fn upload_row(
        &self,
        format: cl_image_format,
        width: usize,
        pixels: &[u8],
    ) -> Result<Row, cl_int> {
        let descriptor = image_descriptor([width, 1, 1], ImageKind::TwoDimensional);
        let flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
        let data = pixels.as_ptr().cast_mut().cast();

        // SAFETY: the driver only copies the pixels, during the call, and the image is new.
        unsafe {
            let image = memory::create_image(self.context, flags, &format, &descriptor, data)?;
            let image = Handle::new(image, memory::release_mem_object);
            Ok(Row { image, width, bytes: pixels.len() })
        }
    }

    /// Reads back the pixels of an image that [`Self::upload_row`] made.
    pub(super) fn download_row(&self, row: &Row) -> Result<Vec<u8>> {
        let mut pixels = vec![0u8; row.bytes];
        let origin = [0; 3];
        let region = [row.width, 1, 1];

        // SAFETY: the transfer blocks, and `pixels` has room for the whole image.
        unsafe {
            let event = queue::enqueue_read_image(
                self.queue,
                row.image.raw(),
                CL_BLOCKING,
                origin.as_ptr(),
                region.as_ptr(),
                0,
                0,
                pixels.as_mut_ptr().cast(),
                0,
                null(),
            );
            check_enqueue("downloading the test's image", event)?;
        }
        Ok(pixels)
    }

    /// Queues a kernel over the range `items`. Its arguments are the buffers or images in `memory`,
    /// and then `number`. Without a `group_size`, the driver chooses the work-group.
    pub(super) fn launch(
        &self,
        kernel: cl_kernel,
        memory: &[&Handle],
        number: u32,
        items: Range<usize>,
        group_size: Option<usize>,
    ) -> Result<()> {
        let failed = |code| codes::failed("setting the test's arguments", code);
        let group_size = group_size.as_ref().map_or(null(), std::ptr::from_ref);

        // SAFETY: each argument is copied during its call, and the sizes have one dimension.
        unsafe {
            for (index, handle) in (0..).zip(memory) {
                let raw: cl_mem = handle.raw();
                set_kernel_arg(kernel, index, size_of_val(&raw), (&raw const raw).cast())
                    .map_err(failed)?;
            }
            set_kernel_arg(
                kernel,
                memory.len() as u32,
                size_of_val(&number),
                (&raw const number).cast(),
            )
            .map_err(failed)?;

            let event = queue::enqueue_nd_range_kernel(
                self.queue,
                kernel,
                1,
                &items.start,
                &items.len(),
                group_size,
                0,
                null(),
            );
            check_enqueue("the launch of a test kernel", event)
        }
    }
}

/// The one kernel of a test program.
pub fn only_kernel(program: &Program) -> Result<cl_kernel> {
    match program.kernels.first() {
        Some(kernel) => Ok(kernel.handle.raw()),
        None => Err(Error::new(ErrorKind::DriverError, "the test program has no kernel")),
    }
}

/// Turns a failed enqueue into an error. After a successful one it releases the event, which is not
/// needed: the queue is in order, and each test ends with a download that blocks.
///
/// # Safety
///
/// The caller gives up its reference to the event.
unsafe fn check_enqueue(doing: &str, event: Result<cl_event, cl_int>) -> Result<()> {
    let failed = |code| codes::failed(doing, code);
    let event = event.map_err(failed)?;
    // SAFETY: the caller's promise.
    unsafe { release_event(event) }.map_err(failed)
}
