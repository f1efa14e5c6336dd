//! A stretch of pinned memory, in which each upload has a place until it has finished.

use std::ops::Range;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, ResourceId, Span, Staging};
use gpuhost_worker::protocol::Ticket;

use super::pinned::Pinned;
use super::split::{MAX_PIECE, Split};
use crate::contexts::link::{Link, OwnedLink};

pub const STAGING_BYTES: usize = 2 * MAX_PIECE;

pub struct StagingBuffer {
    pub id: ResourceId,
    pub memory: Pinned,
    /// Where the next uploads go.
    free: Range<usize>,
    /// Those that may be unfinished, oldest first.
    uploads: Vec<(Range<usize>, Ticket)>,
}

impl StagingBuffer {
    pub fn new(id: ResourceId, memory: Pinned) -> Self {
        StagingBuffer { id, memory, free: 0..STAGING_BYTES, uploads: Vec::new() }
    }

    /// Copies in the `data` of one `piece` of `split`, and queues its transfer.
    pub fn upload(
        &mut self,
        link: OwnedLink<'_>,
        split: Split,
        piece: Span,
        data: &[u8],
    ) -> Result<Ticket> {
        let place = self.claim(link.link, piece.size().next_multiple_of(256))?;
        for (from, to, len) in split.runs(piece) {
            self.memory.write(place.start + to, &data[from..][..len])?;
        }
        let from = Staging { memory: self.id, offset: place.start };
        let ticket = link.submit(&Command::Write { to: piece, from })?;
        self.uploads.push((place, ticket));
        Ok(ticket)
    }

    /// Room for an upload, after waiting for some of those that still use it.
    fn claim(&mut self, link: &dyn Link, len: usize) -> Result<Range<usize>> {
        if self.uploads.last().is_some_and(|&(_, latest)| link.finished() >= latest) {
            // Starting over keeps small uploads within the CPU's cache.
            self.uploads.clear();
            self.free = 0..STAGING_BYTES;
        }
        while self.free.len() < len {
            self.uploads.retain(|&(_, ticket)| !link.has_finished(ticket));
            self.free = largest_gap(self.uploads.iter().map(|(place, _)| place.clone()).collect());
            if self.free.len() < len {
                let has_finished = |&(_, ticket): &(_, Ticket)| link.has_finished(ticket);
                link.wait_until(&mut || self.uploads.iter().any(has_finished))?;
            }
        }
        self.free.start += len;
        Ok(self.free.start - len..self.free.start)
    }
}

fn largest_gap(mut taken: Vec<Range<usize>>) -> Range<usize> {
    taken.sort_by_key(|place| place.start);
    let starts = std::iter::once(0).chain(taken.iter().map(|place| place.end));
    let ends = taken.iter().map(|place| place.start).chain([STAGING_BYTES]);
    starts.zip(ends).map(|(start, end)| start..end).max_by_key(Range::len).unwrap_or_default()
}
