//! A download, in which the device fills pinned memory while threads copy it out to the
//! application.
//!
//! The pinned memory is a few staging buffers, which are divided into *slots*. The download is cut
//! into *pieces*, and one command brings one piece into a slot. An emptied slot gets the next
//! piece.
//!
//! The threads copy a piece out in small *parts*, and take a part only when its piece has arrived.
//! So a thread that wakes late holds up no other, and little is left to do once the device is done.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Span, Staging};
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::Ticket;

use super::pinned::PAGE_BYTES;
use super::split::Split;
use super::staging::{STAGING_BYTES, StagingBuffer};
use crate::contexts::link::{NO_TICKET, Submitter};

const PART_BYTES: usize = 128 << 10;

pub struct Download<'a, Pieces> {
    submitter: Submitter<'a>,
    split: Split,
    progress: Mutex<Progress<'a, Pieces>>,
}

struct Progress<'a, Pieces> {
    /// The pieces that the device has not been asked for, each with its place in the application.
    pieces: Pieces,
    /// The parts that no thread has taken, in the order in which their pieces were asked for.
    parts: VecDeque<Part<'a>>,
    /// The tickets of the pieces that have been asked for.
    tickets: Vec<Ticket>,
}

/// Room for one piece in a staging buffer.
struct Slot<'a> {
    buffer: &'a StagingBuffer,
    offset: usize,
}

/// As much of a piece as a thread copies at a time.
struct Part<'a> {
    /// The ticket of the command that brings its piece.
    ticket: Ticket,
    /// The parts of a piece share its slot. The thread that lets go of it last refills it.
    slot: Arc<Slot<'a>>,
    /// Where the part starts in the slot's staging buffer.
    offset: usize,
    span: Span,
    /// Where it goes in the application's memory.
    data: &'a mut [u8],
}

impl<'a, Pieces: Iterator<Item = (Span, &'a mut [u8])>> Download<'a, Pieces> {
    pub fn new(submitter: Submitter<'a>, split: Split, pieces: Pieces) -> Self {
        let progress = Mutex::new(Progress { pieces, parts: VecDeque::new(), tickets: Vec::new() });
        Download { submitter, split, progress }
    }

    /// Divides the buffers into slots, and asks the device for a piece in each.
    ///
    /// The first slot is about `start` bytes into the buffers, and the later ones wrap around. That
    /// lets the caller avoid the memory that the last download has left in the CPU's caches.
    pub fn begin(&self, buffers: &'a [StagingBuffer], start: usize) -> Result<()> {
        let slot_bytes = self.split.piece_bytes().next_multiple_of(PAGE_BYTES);
        let slots_per_buffer = STAGING_BYTES / slot_bytes;
        let slots = buffers.len() * slots_per_buffer;
        let first_slot = start / slot_bytes;

        for index in first_slot..first_slot + slots {
            let buffer = &buffers[(index / slots_per_buffer) % buffers.len()];
            let offset = (index % slots_per_buffer) * slot_bytes;
            let had_piece = self.request_next_piece(Slot { buffer, offset })?;
            if !had_piece {
                break;
            }
        }
        Ok(())
    }

    /// Copies parts to the application until none is left, and waits for each one's piece to arrive
    /// first. Any number of threads may call it, after `begin`.
    pub fn copy(&self) -> Result<()> {
        // The ticket of the piece that this thread has last seen arrive.
        let mut arrived = NO_TICKET;
        loop {
            let mut progress = self.progress.lock();
            let Some(next) = progress.parts.front() else { return Ok(()) };
            let ticket = next.ticket;

            if ticket == arrived
                && let Some(part) = progress.parts.pop_front()
            {
                drop(progress);
                self.copy_part(part)?;
            } else {
                // The part stays in the list meanwhile, for whichever thread wakes first.
                drop(progress);
                self.submitter.link.wait(ticket)?;
                arrived = ticket;
            }
        }
    }

    /// Copies out a part that has arrived. If that empties its slot, the slot gets the next piece.
    fn copy_part(&self, part: Part<'a>) -> Result<()> {
        let pinned = &part.slot.buffer.memory;
        // This is one copy, or one for each row if the application's rows have gaps between them.
        for run in self.split.runs(part.span) {
            let target = &mut part.data[run.application_offset..][..run.len];
            pinned.read(part.offset + run.pinned_offset, target, self.split.total_bytes())?;
        }

        // Each part of a piece has a reference to the slot, so only the last to be copied gets it.
        if let Some(emptied_slot) = Arc::into_inner(part.slot) {
            self.request_next_piece(emptied_slot)?;
        }
        Ok(())
    }

    /// The tickets of its pieces.
    pub fn tickets(self) -> Vec<Ticket> {
        self.progress.into_inner().tickets
    }

    /// Asks the device to bring the next piece into `slot`, and lists that piece's parts for the
    /// threads to copy. Returns false if no piece is left.
    fn request_next_piece(&self, slot: Slot<'a>) -> Result<bool> {
        let mut progress = self.progress.lock();
        let Some((piece, data)) = progress.pieces.next() else { return Ok(false) };
        let to = Staging { memory: slot.buffer.id, offset: slot.offset };
        let ticket = self.submitter.submit(&Command::Read { from: piece, to })?;

        let slot = Arc::new(slot);
        let parts = self.split.within(piece, PART_BYTES);
        let mut offset = slot.offset;
        for (span, data) in parts.pieces().zip(data.chunks_mut(parts.stride())) {
            progress.parts.push_back(Part { ticket, slot: slot.clone(), offset, span, data });
            offset += parts.piece_bytes();
        }
        progress.tickets.push(ticket);

        // A slot is refilled by the thread whose part has the last reference to it. So this one
        // must go before the lock does, and other threads can take the parts.
        drop(slot);
        Ok(true)
    }
}
