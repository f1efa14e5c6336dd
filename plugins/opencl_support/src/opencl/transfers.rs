//! Uploads, downloads, copies and fills.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null;

use cl3::command_queue as queue;
use cl3::types::{CL_NON_BLOCKING, cl_event, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Region, Reply, Span, Staging};
use gpuhost_plugin_api::{Error, Result};

use super::context::OpenDevice;
use super::events::Label;
use super::memory::corner;
use crate::machine::Vendor;

/// NVIDIA's driver copies uploads of these sizes with the CPU, which for bytes that another core
/// has just written takes up to 6 µs longer than having the card fetch them.
const COPIED_BY_CPU: Range<usize> = 4 << 10..32 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Upload,
    Download,
}

impl OpenDevice {
    pub fn transfer(&mut self, way: Direction, span: Span, staging: Staging) -> Result<Reply> {
        let (queue, data) = (self.queue(), self.staged(staging, span.size())?);
        let (later, none) = (CL_NON_BLOCKING, null());
        // SAFETY: `staged` checked that the memory holds the span, and `unpin` keeps it until then.
        unsafe {
            let event = match (span, way) {
                (Span::Bytes { buffer, offset, len }, Direction::Upload) => {
                    self.write(self.mem(buffer)?, offset, len, data)
                }
                (Span::Bytes { buffer, offset, len }, Direction::Download) => {
                    let buffer = self.mem(buffer)?;
                    queue::enqueue_read_buffer(queue, buffer, later, offset, len, data, 0, none)
                }
                (Span::Pixels { image, area, .. }, _) => {
                    let enqueue = match way {
                        Direction::Upload => queue::enqueue_write_image,
                        Direction::Download => queue::enqueue_read_image,
                    };
                    let (image, (at, size)) = (self.mem(image)?, corner(area));
                    enqueue(queue, image, later, at.as_ptr(), size.as_ptr(), 0, 0, data, 0, none)
                }
            };
            let label = match way {
                Direction::Upload => Label::Bytes("uploading", span.size()),
                Direction::Download => Label::Bytes("downloading", span.size()),
            };
            self.queued(event, label)
        }
    }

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
        let (queue, later, none) = (self.queue(), CL_NON_BLOCKING, null());
        // SAFETY: the caller's promise. The arrays outlive the call, and the odd event is new.
        unsafe {
            let write =
                |len| queue::enqueue_write_buffer(queue, buffer, later, offset, len, data, 0, none);
            if self.vendor != Some(Vendor::Nvidia) || !COPIED_BY_CPU.contains(&len) {
                return write(len);
            }
            // The card always fetches a rectangle, so this is two rows, after any odd byte.
            let (odd, row) = (len % 2, len / 2);
            if odd == 1 {
                cl3::event::release_event(write(1)?)?;
            }
            let (to, from, size) = ([offset + odd, 0, 0], [0; 3], [row, 2, 1]);
            let (to, from, size, data) =
                (to.as_ptr(), from.as_ptr(), size.as_ptr(), data.byte_add(odd));
            queue::enqueue_write_buffer_rect(
                queue, buffer, later, to, from, size, 0, 0, 0, 0, data, 0, none,
            )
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
                ) => {
                    // In terms of whole buffers, the driver refuses views that overlap.
                    let [(from, start), (to, target)] = [from, to].map(|it| self.whole(it));
                    queue::enqueue_copy_buffer(
                        queue,
                        self.mem(from)?,
                        self.mem(to)?,
                        start + offset,
                        target + at,
                        len,
                        0,
                        null(),
                    )
                }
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

    pub fn copy_region(
        &mut self,
        from: Region,
        to: Region,
        size: [usize; 3],
        unit: usize,
    ) -> Result<Reply> {
        let place = |Region { memory, origin: [x, y, z], .. }: Region| {
            let (whole, start) = self.whole(memory);
            self.mem(whole).map(|whole| (whole, [start + x, y, z]))
        };
        let ((source, start), (target, at), queue) = (place(from)?, place(to)?, self.queue());
        let (pixels, bytes) = (size.as_ptr(), [size[0] * unit, size[1], size[2]]);
        // SAFETY: the objects are alive, the arrays outlive the call, and the driver checks ranges.
        unsafe {
            let event = match (from.pitch, to.pitch) {
                (Some(from), Some(to)) => queue::enqueue_copy_buffer_rect(
                    queue,
                    source,
                    target,
                    start.as_ptr(),
                    at.as_ptr(),
                    bytes.as_ptr(),
                    from,
                    0,
                    to,
                    0,
                    0,
                    null(),
                ),
                (Some(_), None) => queue::enqueue_copy_buffer_to_image(
                    queue,
                    source,
                    target,
                    start[0],
                    at.as_ptr(),
                    pixels,
                    0,
                    null(),
                ),
                (None, Some(_)) => queue::enqueue_copy_image_to_buffer(
                    queue,
                    source,
                    target,
                    start.as_ptr(),
                    pixels,
                    at[0],
                    0,
                    null(),
                ),
                (None, None) => return Err(Error::invalid("neither region is in a buffer")),
            };
            self.queued(event, Label::Bytes("copying", bytes.into_iter().product()))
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
