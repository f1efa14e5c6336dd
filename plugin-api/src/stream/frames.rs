//! The frames that are under way in a stream: their memory, and how each is started and awaited.
//!
//! A *frame* is one input with its result. To *start* it is to queue its commands on a device, or
//! to compute it in software. A frame keeps its input until its result has been popped. So after a
//! fault, every frame that is still in the stream can be started again elsewhere.
//!
//! On a device, frames use *pinned* memory, which the device can transfer directly. Pinning is
//! slow, so the buffers of popped frames are kept as *spares* for later frames.

use bytemuck::Pod;

use super::Stream;
use super::copy::parallel_copy;
use crate::compute::zeroed;
use crate::{HostBuffer, Lease, Pending, Result};

pub(super) struct Frame<I, O> {
    pub input: Values<I>,
    pub output_len: usize,
    /// `None` until the frame is started, and again if it has to be done anew. On a device, the
    /// values may still be on their way.
    pub output: Option<Values<O>>,
}

impl<I, O> Frame<I, O> {
    /// The download of the result, if the frame has been started on a device.
    fn download(&self) -> Option<&Pending> {
        match &self.output {
            Some(Values::Pinned(output)) => Some(&output.last_transfer),
            Some(Values::Plain(_)) | None => None,
        }
    }
}

/// A frame's input or output, in the host's memory.
pub(super) enum Values<T> {
    /// Memory that a device can transfer directly.
    Pinned(HostBuffer<T>),
    /// Ordinary memory, for software.
    Plain(Vec<T>),
}

impl<T: Pod> Values<T> {
    /// Lends the values without waiting. No download of them may be under way.
    pub fn as_slice(&mut self) -> Result<&[T]> {
        match self {
            Values::Pinned(buffer) => buffer.slice_without_waiting(),
            Values::Plain(values) => Ok(values),
        }
    }

    /// Lends the values of a new frame to be overwritten. Its memory has no transfer under way, so
    /// this asks the device nothing, and cannot meet a fault outside the stream's fallback.
    pub fn slice_to_fill(&mut self) -> Result<&mut [T]> {
        match self {
            Values::Pinned(buffer) => buffer.slice(),
            Values::Plain(values) => Ok(values),
        }
    }

    /// Whether the values are in pinned memory that belongs to the context of `lease`.
    fn is_pinned_for(&self, lease: &Lease) -> bool {
        match self {
            Values::Pinned(buffer) => buffer.context() == lease.context(),
            Values::Plain(_) => false,
        }
    }
}

impl<I: Pod, O: Pod> Stream<'_, I, O> {
    /// Gets memory for an input of `len` values: pinned memory for the lease's device, or without a
    /// lease an ordinary vector for software.
    pub(super) fn allocate_input(
        &mut self,
        lease: Option<&Lease>,
        len: usize,
    ) -> Result<Values<I>> {
        let Some(lease) = lease else {
            return Ok(Values::Plain(zeroed(len)?));
        };
        let buffer = reuse_or_allocate(&mut self.spare_inputs, len, |len| lease.host_buffer(len))?;
        Ok(Values::Pinned(buffer))
    }

    /// Starts every frame that has no output yet: on the lease's device, or without a lease in
    /// software.
    pub(super) fn start_frames(&mut self, lease: Option<&Lease>) -> Result<()> {
        for index in 0..self.frames.len() {
            if self.frames[index].output.is_some() {
                continue;
            }
            let output = match lease {
                Some(lease) => Values::Pinned(self.queue_on_device(index, lease)?),
                None => Values::Plain(self.compute_in_software(index)?),
            };
            self.frames[index].output = Some(output);
        }
        Ok(())
    }

    /// Runs the software closure on the frame at `index`, and returns its result.
    fn compute_in_software(&mut self, index: usize) -> Result<Vec<O>> {
        let frame = &mut self.frames[index];
        let mut output = zeroed(frame.output_len)?;
        (self.in_software)(frame.input.as_slice()?, &mut output)?;
        Ok(output)
    }

    /// Queues a frame's upload, launches and download. Returns the buffer that will get the result.
    fn queue_on_device(&mut self, index: usize, lease: &Lease) -> Result<HostBuffer<O>> {
        let frame = &mut self.frames[index];

        // After a fallback, the input is still in the previous device's memory, so move it over.
        if !frame.input.is_pinned_for(lease) {
            let values = frame.input.as_slice()?;
            let mut pinned = lease.host_buffer(values.len())?;
            parallel_copy(pinned.slice_to_fill()?, values, self.copy_threads);
            frame.input = Values::Pinned(pinned);
        }

        // A shared buffer saves the download on a device that shares the host's memory.
        let mut output = reuse_or_allocate(&mut self.spare_outputs, frame.output_len, |len| {
            lease.shared_buffer(len)
        })?;
        // The step above has made sure that the input is pinned.
        if let Values::Pinned(input) = &mut frame.input {
            // The values are in place already, so this only queues their upload.
            input.fill_with(|_| ())?;
            // Each output must start as zeroes, but a spare still holds an earlier result.
            output.cast::<u8>()?.fill(.., 0)?;
            (self.on_device)(lease, input, &output)?;
        }

        // The closure may have kept a clone of the output, say to blend it into the next frame. If
        // kernels use the host's memory directly, a later one could then change the result while
        // the caller reads it. So the caller gets a copy.
        if output.is_exposed() {
            let copy = lease.shared_buffer(frame.output_len)?;
            copy.copy_from(0, &output, ..)?;
            output = copy;
        }

        output.fetch()?;
        Ok(output)
    }

    /// Whether there is an oldest frame, and its result has arrived. It does not wait for that.
    pub(super) fn is_oldest_ready(&mut self) -> Result<bool> {
        if self.frames.is_empty() {
            return Ok(false);
        }
        self.with_fallback(|stream, lease| {
            // After a fallback, the frames have to be started again.
            stream.start_frames(lease)?;
            match stream.frames[0].download() {
                Some(download) => download.is_done(),
                // Software computed the result when the frame was started.
                None => Ok(true),
            }
        })
    }

    /// Waits until the oldest frame's result has arrived. There must be a frame.
    pub(super) fn await_oldest(&mut self) -> Result<()> {
        self.with_fallback(|stream, lease| {
            // After a fallback, the frames have to be started again.
            stream.start_frames(lease)?;
            match stream.frames[0].download() {
                Some(download) => download.wait(),
                // Software computed the result when the frame was started.
                None => Ok(()),
            }
        })
    }

    /// Turns the pinned buffers of the frame that was popped last into spares.
    ///
    /// The pop itself could not do so, because it lent the result to the caller.
    pub(super) fn recycle_popped(&mut self) {
        let Some(Frame { input, output, .. }) = self.popped.take() else { return };
        if let (Values::Pinned(input), Some(Values::Pinned(output))) = (input, output) {
            self.spare_inputs.push(input);
            self.spare_outputs.push(output);
        }
    }
}

/// Returns a buffer of `len` values that has no transfer under way. It is the newest of `spares` if
/// that one can be reused, and otherwise a new one.
fn reuse_or_allocate<T: Pod>(
    spares: &mut Vec<HostBuffer<T>>,
    len: usize,
    allocate: impl FnOnce(usize) -> Result<HostBuffer<T>>,
) -> Result<HostBuffer<T>> {
    let reused = spares.pop().and_then(|spare| spare.resized(len));
    let mut buffer = match reused {
        Some(buffer) => buffer,
        None => allocate(len)?,
    };
    // Asking for the slice waits for the buffer's last transfer.
    buffer.slice_to_fill()?;
    Ok(buffer)
}
