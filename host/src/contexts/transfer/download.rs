//! A download: the device fills slots of pinned memory, and all threads empty each as it arrives.
//!
//! A thread takes only a small part that is there to be copied, so one that wakes late holds up
//! nobody, and little is left to do once the device is done.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, Span, Staging};
use parking_lot::Mutex;

use super::cut::Cut;
use super::lane::{LANE_BYTES, Lane};
use crate::contexts::link::{Link, Ticket};

const PART_BYTES: usize = 128 << 10;

pub struct Download<'a, Pieces> {
    link: &'a dyn Link,
    cut: Cut,
    progress: Mutex<Progress<'a, Pieces>>,
}

struct Progress<'a, Pieces> {
    /// Those that the device has not been asked for, each with its place in the application.
    pieces: Pieces,
    /// In the order of their arrival.
    parts: VecDeque<Part<'a>>,
    latest: Ticket,
}

/// Room for one piece.
struct Slot<'a> {
    lane: &'a Lane,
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
    pub fn new(link: &'a dyn Link, cut: Cut, pieces: Pieces) -> Self {
        let progress = Mutex::new(Progress { pieces, parts: VecDeque::new(), latest: 0 });
        Download { link, cut, progress }
    }

    /// Asks for as many pieces as the lanes hold, from about `start` bytes into them. The queue is
    /// in order, so earlier uploads leave the lanes before these reach them.
    pub fn begin(&self, lanes: &'a [Lane], start: usize) -> Result<()> {
        let bytes = self.cut.piece_bytes().next_multiple_of(4096);
        let (first, per_lane) = (start / bytes, LANE_BYTES / bytes);
        for index in first..first + lanes.len() * per_lane {
            let (lane, offset) = (&lanes[index / per_lane % lanes.len()], index % per_lane * bytes);
            if !self.refill(Slot { lane, offset })? {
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
            let part = if next <= arrived { progress.parts.pop_front() } else { None };
            drop(progress);
            let Some(Part { slot, offset, span, data, .. }) = part else {
                arrived = self.link.wait(next, true).map(|_| next)?;
                continue;
            };
            for (to, from, len) in self.cut.runs(span) {
                slot.lane.memory.read(
                    offset + from,
                    &mut data[to..][..len],
                    self.cut.total_bytes(),
                )?;
            }
            Arc::into_inner(slot).map(|slot| self.refill(slot)).transpose()?;
        }
    }

    /// The ticket of the last piece.
    pub fn latest(self) -> Ticket {
        self.progress.into_inner().latest
    }

    /// Asks for the next piece, and returns whether there was one.
    fn refill(&self, slot: Slot<'a>) -> Result<bool> {
        let mut progress = self.progress.lock();
        let Some((from, data)) = progress.pieces.next() else { return Ok(false) };
        let to = Staging { memory: slot.lane.id, offset: slot.offset };
        let ticket = self.link.submit(&Command::Read { from, to })?;
        let (cut, slot) = (self.cut.within(from, PART_BYTES), Arc::new(slot));
        let offsets = (slot.offset..).step_by(cut.piece_bytes());
        for ((span, data), offset) in cut.pieces().zip(data.chunks_mut(cut.stride())).zip(offsets) {
            progress.parts.push_back(Part { ticket, slot: slot.clone(), offset, span, data });
        }
        progress.latest = ticket;
        // Before the lock goes, or this could be the last reference and the slot be lost.
        drop(slot);
        Ok(true)
    }
}
