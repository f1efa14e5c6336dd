//! A download: the device fills slots of pinned memory, and all threads empty each as it arrives.
//!
//! A thread takes only a small part that is there to be copied, so one that wakes late holds up
//! nobody, and little is left to do once the device is done.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Span, Staging};
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::Ticket;

use super::split::Split;
use super::staging::{STAGING_BYTES, StagingBuffer};
use crate::contexts::link::OwnedLink;

const PART_BYTES: usize = 128 << 10;

pub struct Download<'a, Pieces> {
    link: OwnedLink<'a>,
    split: Split,
    progress: Mutex<Progress<'a, Pieces>>,
}

struct Progress<'a, Pieces> {
    /// Those that the device has not been asked for, each with its place in the application.
    pieces: Pieces,
    /// In the order in which they were asked for.
    parts: VecDeque<Part<'a>>,
    tickets: Vec<Ticket>,
}

/// Room for one piece.
struct Slot<'a> {
    buffer: &'a StagingBuffer,
    offset: usize,
}

struct Part<'a> {
    ticket: Ticket,
    /// Whoever copies the last part of a piece has the slot filled again.
    slot: Arc<Slot<'a>>,
    offset: usize,
    span: Span,
    data: &'a mut [u8],
}

impl<'a, Pieces: Iterator<Item = (Span, &'a mut [u8])>> Download<'a, Pieces> {
    pub fn new(link: OwnedLink<'a>, split: Split, pieces: Pieces) -> Self {
        let progress = Mutex::new(Progress { pieces, parts: VecDeque::new(), tickets: Vec::new() });
        Download { link, split, progress }
    }

    /// Asks for as many pieces as the buffers hold, from about `start` bytes into them.
    pub fn begin(&self, buffers: &'a [StagingBuffer], start: usize) -> Result<()> {
        let bytes = self.split.piece_bytes().next_multiple_of(4096);
        let (first, per_buffer) = (start / bytes, STAGING_BYTES / bytes);
        for index in first..first + buffers.len() * per_buffer {
            let (buffer, offset) =
                (&buffers[index / per_buffer % buffers.len()], index % per_buffer * bytes);
            if !self.refill(Slot { buffer, offset })? {
                break;
            }
        }
        Ok(())
    }

    /// Copies parts until none is left. Any number of threads may call it, after `begin`.
    pub fn copy(&self) -> Result<()> {
        let mut arrived = 0;
        loop {
            let mut progress = self.progress.lock();
            let Some(next) = progress.parts.front().map(|part| part.ticket) else { return Ok(()) };
            let part = if next == arrived { progress.parts.pop_front() } else { None };
            drop(progress);
            let Some(Part { slot, offset, span, data, .. }) = part else {
                arrived = self.link.link.wait(next).map(|()| next)?;
                continue;
            };
            for (to, from, len) in self.split.runs(span) {
                slot.buffer.memory.read(
                    offset + from,
                    &mut data[to..][..len],
                    self.split.total_bytes(),
                )?;
            }
            Arc::into_inner(slot).map(|slot| self.refill(slot)).transpose()?;
        }
    }

    /// The tickets of its pieces.
    pub fn tickets(self) -> Vec<Ticket> {
        self.progress.into_inner().tickets
    }

    /// Asks for the next piece, and returns whether there was one.
    fn refill(&self, slot: Slot<'a>) -> Result<bool> {
        let mut progress = self.progress.lock();
        let Some((from, data)) = progress.pieces.next() else { return Ok(false) };
        let to = Staging { memory: slot.buffer.id, offset: slot.offset };
        let ticket = self.link.submit(&Command::Read { from, to })?;
        let (split, slot) = (self.split.within(from, PART_BYTES), Arc::new(slot));
        let offsets = (slot.offset..).step_by(split.piece_bytes());
        for ((span, data), offset) in
            split.pieces().zip(data.chunks_mut(split.stride())).zip(offsets)
        {
            progress.parts.push_back(Part { ticket, slot: slot.clone(), offset, span, data });
        }
        progress.tickets.push(ticket);
        // Before the lock goes, or this could be the last reference and the slot be lost.
        drop(slot);
        Ok(true)
    }
}
