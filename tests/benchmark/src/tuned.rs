//! The expert's baseline for a stream: pinned memory, three queues, and events between them.

#![allow(unsafe_code)]

use std::ptr::null;

use opencl3::command_queue::CommandQueue;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::Buffer;
use opencl3::types::CL_NON_BLOCKING;

use crate::Result;
use crate::plain::{Plain, set_arguments};

/// How many frames are under way, as in gpuhost's stream.
pub const DEPTH: usize = 4;

pub struct Tuned<'a> {
    queues: [CommandQueue; 3],
    slots: Vec<Slot<'a>>,
}

struct Slot<'a> {
    pinned: (&'a mut [u32], &'a mut [u32]),
    buffers: [Buffer<u32>; 2],
    download: Option<Event>,
}

impl<'a> Tuned<'a> {
    /// `pinned` has room for [`DEPTH`] inputs and as many outputs.
    pub fn new(plain: &Plain, pinned: &'a mut [u32]) -> Result<Self> {
        let len = pinned.len() / DEPTH / 2;
        let slot = |pair: &'a mut [u32]| {
            let buffers = [plain.buffer(len)?, plain.buffer(len)?];
            Ok(Slot { pinned: pair.split_at_mut(len), buffers, download: None })
        };
        let slots = pinned.chunks_mut(2 * len).map(slot).collect::<Result<_>>()?;
        Ok(Tuned { queues: [plain.new_queue()?, plain.new_queue()?, plain.new_queue()?], slots })
    }

    /// Runs `kernel` on `frames` frames, which `fill` writes and whose results `take` is lent.
    pub fn run(
        &mut self,
        (kernel, rounds): (&Kernel, u32),
        frames: usize,
        mut fill: impl FnMut(&mut [u32]),
        mut take: impl FnMut(&[u32]),
    ) -> Result {
        let [up, compute, down] = &self.queues;
        for frame in 0..frames + DEPTH {
            let Slot { pinned, buffers: [input, output], download } =
                &mut self.slots[frame % DEPTH];
            if let Some(download) = download.take() {
                download.wait()?;
                take(pinned.1);
            }
            if frame >= frames {
                continue;
            }
            fill(pinned.0);
            set_arguments!(kernel, *input, *output, rounds);
            // SAFETY: the slot's memory is left alone until its download has finished, and the grid
            // is as large as the buffers.
            unsafe {
                let written = up.enqueue_write_buffer(input, CL_NON_BLOCKING, 0, pinned.0, &[])?;
                let (global, after) = (pinned.0.len(), [written.get()]);
                let ran = compute.enqueue_nd_range_kernel(
                    kernel.get(),
                    1,
                    null(),
                    &global,
                    null(),
                    &after,
                )?;
                *download = Some(down.enqueue_read_buffer(
                    output,
                    CL_NON_BLOCKING,
                    0,
                    pinned.1,
                    &[ran.get()],
                )?);
            }
            self.queues.iter().try_for_each(CommandQueue::flush)?;
        }
        Ok(())
    }
}
