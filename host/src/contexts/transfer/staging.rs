//! A stretch of *pinned* memory, which the host shares with the driver, and through which transfers
//! pass. A transfer is cut into *pieces*, and a [`Split`] says how.
//!
//! The device reads an upload's data some time after it was queued. So each upload keeps its place
//! in the buffer until it has finished.
//!
//! A *link* is the connection to the device, on which commands are queued and waited for.

use std::ops::Range;

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::{Command, ResourceId, Span, Staging};
use gpuhost_worker::protocol::Ticket;

use super::pinned::Pinned;
use super::split::{MAX_PIECE, Split};
use crate::contexts::link::{Link, Submitter};

/// There is room to copy one piece while the device moves another.
pub const STAGING_BYTES: usize = 2 * MAX_PIECE;
/// Each upload starts at a multiple of this.
const UPLOAD_ALIGNMENT: usize = 256;

pub struct StagingBuffer {
    pub id: ResourceId,
    pub memory: Pinned,
    /// Where the next uploads go.
    free: Range<usize>,
    /// The uploads that may be unfinished, oldest first.
    uploads: Vec<Upload>,
}

struct Upload {
    /// Where its data is in the buffer.
    place: Range<usize>,
    ticket: Ticket,
}

impl StagingBuffer {
    pub fn new(id: ResourceId, memory: Pinned) -> Self {
        StagingBuffer { id, memory, free: 0..STAGING_BYTES, uploads: Vec::new() }
    }

    /// Copies the `data` of one `piece` into this buffer, and queues the command that takes it from
    /// there to the device. Returns that command's ticket.
    pub fn upload(
        &mut self,
        submitter: Submitter<'_>,
        split: Split,
        piece: Span,
        data: &[u8],
    ) -> Result<Ticket> {
        let place = self.claim(submitter.link, piece.size().next_multiple_of(UPLOAD_ALIGNMENT))?;
        // This is one copy, or one for each row if the application's rows have gaps between them.
        for run in split.runs(piece) {
            let source = &data[run.application_offset..][..run.len];
            self.memory.write(place.start + run.pinned_offset, source)?;
        }

        let from = Staging { memory: self.id, offset: place.start };
        let ticket = submitter.submit(&Command::Write { to: piece, from })?;
        self.uploads.push(Upload { place, ticket });
        Ok(ticket)
    }

    /// Takes `len` bytes of the buffer for an upload, and returns their place. If there is no room,
    /// it waits for earlier uploads to finish.
    fn claim(&mut self, link: &dyn Link, len: usize) -> Result<Range<usize>> {
        let have_all_finished =
            self.uploads.last().is_some_and(|latest| link.finished() >= latest.ticket);
        if have_all_finished {
            // Starting over keeps small uploads within the CPU's cache.
            self.uploads.clear();
            self.free = 0..STAGING_BYTES;
        }

        let has_finished = |upload: &Upload| link.has_finished(upload.ticket);
        while self.free.len() < len {
            self.uploads.retain(|upload| !has_finished(upload));
            self.free = largest_gap(&self.uploads);
            if self.free.len() < len {
                link.wait_until(&mut || self.uploads.iter().any(has_finished))?;
            }
        }

        let place = self.free.start..self.free.start + len;
        self.free.start = place.end;
        Ok(place)
    }
}

/// The longest range of a staging buffer that none of these uploads uses.
fn largest_gap(uploads: &[Upload]) -> Range<usize> {
    let mut taken: Vec<_> = uploads.iter().map(|upload| upload.place.clone()).collect();
    taken.sort_by_key(|place| place.start);

    // A gap runs from the end of one upload to the start of the next, or to an end of the buffer.
    let gap_starts = std::iter::once(0).chain(taken.iter().map(|place| place.end));
    let gap_ends = taken.iter().map(|place| place.start).chain([STAGING_BYTES]);
    let gaps = gap_starts.zip(gap_ends).map(|(start, end)| start..end);
    gaps.max_by_key(Range::len).unwrap_or_default()
}
