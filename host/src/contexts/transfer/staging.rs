//! A stretch of pinned memory, which uploads use as a ring.

use std::collections::VecDeque;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, ResourceId, Span, Staging};
use gpuhost_worker::protocol::Ticket;

use super::pinned::Pinned;
use super::split::{MAX_PIECE, Split};
use crate::contexts::link::OwnedLink;

pub const STAGING_BYTES: usize = 2 * MAX_PIECE;

pub struct StagingBuffer {
    pub id: ResourceId,
    pub memory: Pinned,
    /// Where the next upload goes.
    next: usize,
    /// Where each upload that may be unfinished starts, oldest first.
    uploads: VecDeque<(usize, Ticket)>,
}

impl StagingBuffer {
    pub fn new(id: ResourceId, memory: Pinned) -> Self {
        StagingBuffer { id, memory, next: 0, uploads: VecDeque::new() }
    }

    /// Copies in the `data` of one `piece` of `split`, and queues its transfer.
    pub fn upload(
        &mut self,
        link: OwnedLink<'_>,
        split: Split,
        piece: Span,
        data: &[u8],
    ) -> Result<()> {
        let offset = self.claim(link, piece.size())?;
        for (from, to, len) in split.runs(piece) {
            self.memory.write(offset + to, &data[from..][..len])?;
        }
        let from = Staging { memory: self.id, offset };
        self.uploads.push_back((offset, link.submit(&Command::Write { to: piece, from })?));
        Ok(())
    }

    /// Room for an upload, after waiting for those that still use it.
    fn claim(&mut self, link: OwnedLink<'_>, len: usize) -> Result<usize> {
        if self.uploads.back().map_or(Ok(true), |&(_, latest)| link.wait(latest, false))? {
            // Starting over keeps small uploads within the CPU's cache.
            self.uploads.clear();
            self.next = 0;
        }
        let wraps = self.next + len > STAGING_BYTES;
        let start = if wraps { 0 } else { self.next };
        while let Some(&(offset, ticket)) = self.uploads.front() {
            if !((start..start + len).contains(&offset) || (wraps && offset >= self.next)) {
                break;
            }
            link.wait(ticket, true)?;
            self.uploads.pop_front();
        }
        self.next = (start + len).next_multiple_of(256);
        Ok(start)
    }
}
