//! Uploads, downloads, copies and fills.
//!
//! - *Staging* memory is shared with the host. Uploads come from it, and downloads go to it.
//! - A *span* is a range of a buffer's bytes, or a rectangle of an image's pixels.
//! - A *region* is the first corner of a three-dimensional box in a buffer or an image.
//! - A *pitch* is the number of bytes from one row, or one slice, of a box to the next.
//! - A *view* is a buffer that is a range of another buffer, its *whole* buffer.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null;

use cl3::command_queue as queue;
use cl3::types::{CL_NON_BLOCKING, cl_event, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Region, Reply, ResourceId, Span, Staging};
use gpuhost_plugin_api::{Error, Result};

use super::context::OpenDevice;
use super::events::Label;
use super::memory::origin_and_region;
use crate::machine::Vendor;

/// NVIDIA's driver copies uploads of these sizes with the CPU, which for bytes that another core
/// has just written takes up to 6 µs longer than having the card fetch them.
const COPIED_BY_CPU: Range<usize> = (4 << 10)..(32 << 10);

/// As the pitch of rows or slices, tells the driver that there is no padding between them.
const PACKED: usize = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Upload,
    Download,
}

impl OpenDevice {
    /// Queues an upload or a download between `span` on the device and the host's `staging` memory.
    pub fn transfer(
        &mut self,
        direction: Direction,
        span: Span,
        staging: Staging,
    ) -> Result<Reply> {
        let queue = self.queue();
        let data = self.staging_address(staging, span.size())?;

        // SAFETY: `staging_address` checked that the memory holds the span, and `unpin` keeps the
        // memory until the transfer has finished. The arrays outlive the call.
        let event = unsafe {
            match (span, direction) {
                (Span::Bytes { buffer, offset, len }, Direction::Upload) => {
                    self.write(self.mem(buffer)?, offset, len, data)
                }
                (Span::Bytes { buffer, offset, len }, Direction::Download) => {
                    let buffer = self.mem(buffer)?;
                    queue::enqueue_read_buffer(
                        queue,
                        buffer,
                        CL_NON_BLOCKING,
                        offset,
                        len,
                        data,
                        0,
                        null(),
                    )
                }
                (Span::Pixels { image, area, .. }, _) => {
                    let enqueue = match direction {
                        Direction::Upload => queue::enqueue_write_image,
                        Direction::Download => queue::enqueue_read_image,
                    };
                    let image = self.mem(image)?;
                    let (origin, region) = origin_and_region(area);
                    enqueue(
                        queue,
                        image,
                        CL_NON_BLOCKING,
                        origin.as_ptr(),
                        region.as_ptr(),
                        PACKED,
                        PACKED,
                        data,
                        0,
                        null(),
                    )
                }
            }
        };

        let label = match direction {
            Direction::Upload => Label::Bytes("uploading", span.size()),
            Direction::Download => Label::Bytes("downloading", span.size()),
        };
        // SAFETY: the event is new.
        unsafe { self.queued(event, label) }
    }

    /// Queues an upload of `len` bytes from `data` to `offset` in a buffer.
    ///
    /// For the sizes in [`COPIED_BY_CPU`], NVIDIA's driver would copy a plain write with the CPU,
    /// which is slower than having the card fetch the bytes. Those uploads are sent as a rectangle,
    /// which the card always fetches itself.
    ///
    /// # Safety
    ///
    /// `data` holds `len` bytes until the command has finished.
    unsafe fn write(
        &mut self,
        buffer: cl_mem,
        offset: usize,
        len: usize,
        data: *const c_void,
    ) -> Result<cl_event, cl_int> {
        let queue = self.queue();
        // SAFETY: the caller's promise, and `count` is at most `len`.
        let write_first_bytes = |count| unsafe {
            queue::enqueue_write_buffer(
                queue,
                buffer,
                CL_NON_BLOCKING,
                offset,
                count,
                data,
                0,
                null(),
            )
        };
        if self.vendor != Some(Vendor::Nvidia) || !COPIED_BY_CPU.contains(&len) {
            return write_first_bytes(len);
        }

        // The rectangle is two equal rows. If the length is odd, the first byte goes ahead on its
        // own. The queue is in order, so that byte's event is not needed.
        let odd_bytes = len % 2;
        if odd_bytes == 1 {
            let event = write_first_bytes(1)?;
            // SAFETY: the event is new.
            unsafe { cl3::event::release_event(event) }?;
        }

        let buffer_origin = [offset + odd_bytes, 0, 0];
        let host_origin = [0; 3];
        let region = [len / 2, 2, 1];
        // SAFETY: the caller's promise. The arrays outlive the call.
        unsafe {
            queue::enqueue_write_buffer_rect(
                queue,
                buffer,
                CL_NON_BLOCKING,
                buffer_origin.as_ptr(),
                host_origin.as_ptr(),
                region.as_ptr(),
                PACKED,
                PACKED,
                PACKED,
                PACKED,
                data.byte_add(odd_bytes),
                0,
                null(),
            )
        }
    }

    /// Queues a copy from one buffer to another, or from one image to another.
    pub fn copy(&mut self, from: Span, to: Span) -> Result<Reply> {
        let queue = self.queue();
        let event = match (from, to) {
            (
                Span::Bytes { buffer: source, offset: source_offset, len },
                Span::Bytes { buffer: target, offset: target_offset, .. },
            ) => {
                let (source, source_offset) = self.in_whole_buffer(source, source_offset)?;
                let (target, target_offset) = self.in_whole_buffer(target, target_offset)?;
                // SAFETY: the buffers are alive, and the driver checks the ranges.
                unsafe {
                    queue::enqueue_copy_buffer(
                        queue,
                        source,
                        target,
                        source_offset,
                        target_offset,
                        len,
                        0,
                        null(),
                    )
                }
            }
            (
                Span::Pixels { image: source, area: source_area, .. },
                Span::Pixels { image: target, area: target_area, .. },
            ) => {
                let (source_origin, region) = origin_and_region(source_area);
                let (target_origin, _) = origin_and_region(target_area);
                // SAFETY: the images are alive, the arrays outlive the call, and the driver checks
                // the ranges.
                unsafe {
                    queue::enqueue_copy_image(
                        queue,
                        self.mem(source)?,
                        self.mem(target)?,
                        source_origin.as_ptr(),
                        target_origin.as_ptr(),
                        region.as_ptr(),
                        0,
                        null(),
                    )
                }
            }
            _ => return Err(Error::invalid("cannot copy between a buffer and an image")),
        };
        // SAFETY: the event is new.
        unsafe { self.queued(event, Label::Bytes("copying", from.size())) }
    }

    /// Translates an `offset` in a buffer that may be a view. Returns the whole buffer, and the
    /// offset in that.
    ///
    /// Copies are queued on whole buffers, because the driver then notices when two views overlap,
    /// and refuses the copy.
    fn in_whole_buffer(&self, id: ResourceId, offset: usize) -> Result<(cl_mem, usize)> {
        let (whole, start) = self.whole(id);
        Ok((self.mem(whole)?, start + offset))
    }

    /// The buffer or image that a region lies in, and its first corner there. A region in a view is
    /// translated into the whole buffer, so that the driver notices a copy that overlaps itself.
    fn region_origin(&self, region: Region) -> Result<(cl_mem, [usize; 3])> {
        let [column, row, slice] = region.origin;
        let (memory, column) = self.in_whole_buffer(region.memory, column)?;
        Ok((memory, [column, row, slice]))
    }

    /// Queues a copy of a box between two buffers, or between a buffer and an image. `size` counts
    /// elements of `element_bytes` each.
    pub fn copy_region(
        &mut self,
        from: Region,
        to: Region,
        size: [usize; 3],
        element_bytes: usize,
    ) -> Result<Reply> {
        let (source, source_origin) = self.region_origin(from)?;
        let (target, target_origin) = self.region_origin(to)?;
        let queue = self.queue();
        let size_in_bytes = [size[0] * element_bytes, size[1], size[2]];

        // SAFETY: the objects are alive, the arrays outlive the call, and the driver checks ranges.
        let event = unsafe {
            // Only a region in a buffer has a pitch, so `Some` means a buffer and `None` an image.
            match (from.pitch, to.pitch) {
                (Some(source_pitch), Some(target_pitch)) => queue::enqueue_copy_buffer_rect(
                    queue,
                    source,
                    target,
                    source_origin.as_ptr(),
                    target_origin.as_ptr(),
                    size_in_bytes.as_ptr(),
                    source_pitch,
                    PACKED,
                    target_pitch,
                    PACKED,
                    0,
                    null(),
                ),
                (Some(_), None) => queue::enqueue_copy_buffer_to_image(
                    queue,
                    source,
                    target,
                    source_origin[0],
                    target_origin.as_ptr(),
                    size.as_ptr(),
                    0,
                    null(),
                ),
                (None, Some(_)) => queue::enqueue_copy_image_to_buffer(
                    queue,
                    source,
                    target,
                    source_origin.as_ptr(),
                    size.as_ptr(),
                    target_origin[0],
                    0,
                    null(),
                ),
                (None, None) => return Err(Error::invalid("neither region is in a buffer")),
            }
        };

        let label = Label::Bytes("copying", size_in_bytes.into_iter().product());
        // SAFETY: the event is new.
        unsafe { self.queued(event, label) }
    }

    /// Queues the filling of a span of a buffer with copies of `pattern`.
    pub fn fill(&mut self, span: Span, pattern: &[u8]) -> Result<Reply> {
        let Span::Bytes { buffer, offset, len } = span else {
            return Err(Error::invalid("only a buffer can be filled"));
        };
        let queue = self.queue();
        let buffer = self.mem(buffer)?;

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
