//! A stream of bytes in shared memory, with one writer and one reader at a time.
//!
//! The bytes lie in a *ring*, a buffer that wraps around. A *position* counts all the bytes that
//! have ever gone through the pipe, so it does not wrap. Each side keeps its own position, and
//! *publishes* it by storing it in the shared memory. The other side may publish nonsense, but that
//! never makes an access leave the ring.
//!
//! The reader copies the bytes into its own [`Inbox`] before it decodes them, so that the writer
//! cannot change them meanwhile. Each message starts with a header that gives its length.

use std::cell::UnsafeCell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::de::DeserializeOwned;

use super::Line;
use crate::protocol::{self, HEADER_BYTES};

const CAPACITY: usize = 256 << 10;
/// Publishing the reader's position costs both sides a cache miss. So the reader does it only after
/// taking this many bytes, when the writer may soon need the room.
const PUBLISH_AFTER_BYTES: u64 = CAPACITY as u64 / 4;
/// An inbox that has grown for a large message shrinks back to this size.
const KEPT_INBOX_BYTES: usize = 2 * CAPACITY;

/// A ring of bytes. Each side keeps its own position, and only publishes it here.
#[repr(C)]
pub struct Pipe {
    written: Line<AtomicU64>,
    read: Line<AtomicU64>,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

// SAFETY: the bytes are only ever copied, through raw pointers and within bounds, and the positions
// keep a well-behaved reader and writer apart. A faulty worker can garble them, and no more.
unsafe impl Sync for Pipe {}

/// A part of a copy that is contiguous in the ring.
struct Run {
    in_ring: *mut u8,
    /// Where the run starts within the bytes that are being copied.
    offset: usize,
    len: usize,
}

impl Pipe {
    /// How many bytes have ever been written.
    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// How many bytes a writer at `position` can write now. It is zero if the reader has published
    /// an impossible position.
    pub fn room(&self, position: u64) -> usize {
        let unread = position.wrapping_sub(self.read.load(SeqCst));
        CAPACITY.saturating_sub(unread as usize)
    }

    /// Writes as much of `bytes` as fits, advances `position`, and returns the rest.
    pub fn write<'a>(&self, position: &mut u64, bytes: &'a [u8]) -> &'a [u8] {
        let (fitting, rest) = bytes.split_at(bytes.len().min(self.room(*position)));
        for Run { in_ring, offset, len } in self.runs(*position, fitting.len()) {
            // SAFETY: `runs` keeps `len` bytes within the ring and `offset + len` within `fitting`.
            unsafe { std::ptr::copy_nonoverlapping(fitting.as_ptr().add(offset), in_ring, len) };
        }

        *position += fitting.len() as u64;
        self.written.store(*position, SeqCst);
        rest
    }

    /// Where `len` bytes at `position` lie in the ring. The second run is empty unless they wrap
    /// around its end. `len` must be at most [`CAPACITY`].
    fn runs(&self, position: u64, len: usize) -> [Run; 2] {
        debug_assert!(len <= CAPACITY);
        let ring = self.bytes.get().cast::<u8>();
        let start = position as usize % CAPACITY;
        let first_len = len.min(CAPACITY - start);
        [
            Run { in_ring: ring.wrapping_add(start), offset: 0, len: first_len },
            Run { in_ring: ring, offset: first_len, len: len - first_len },
        ]
    }
}

/// A reader's private copy of what it has taken from a [`Pipe`].
#[derive(Default)]
pub struct Inbox {
    /// The position in the pipe at which `bytes` ends.
    position: u64,
    bytes: Vec<u8>,
    /// How much of `bytes` has been handed out as messages.
    used: usize,
    /// The position that the writer has last been told of.
    published_position: u64,
}

impl Inbox {
    /// How many bytes it has ever taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the pipe holds bytes that have not been taken.
    pub fn is_behind(&self, pipe: &Pipe) -> bool {
        // This read is a prefetch. Fetching the next message's cache line along with the position
        // saves a later cache miss between cores.
        let [next, _] = pipe.runs(self.position, 0);
        // SAFETY: `runs` keeps the pointer within the ring, and the value is not used.
        unsafe { next.in_ring.read_volatile() };

        pipe.written() != self.position
    }

    /// The next whole message, and the position at which it ends. `None` if it has not all arrived.
    /// `on_room` is called if this made room in the pipe, so that the caller can wake the writer.
    pub fn next<T: DeserializeOwned>(
        &mut self,
        pipe: &Pipe,
        on_room: impl FnOnce(),
    ) -> io::Result<Option<(T, u64)>> {
        if self.end_of_next_message()?.is_none() && self.is_behind(pipe) {
            self.take_from(pipe)?;
            // Publishing the position costs both sides a cache miss, so it is done only now and
            // then.
            if self.position - self.published_position >= PUBLISH_AFTER_BYTES {
                self.published_position = self.position;
                pipe.read.store(self.position, SeqCst);
                on_room();
            }
        }

        let Some(end) = self.end_of_next_message()? else { return Ok(None) };
        let message = protocol::decode(&self.bytes[self.used + HEADER_BYTES..end])?;
        self.used = end;

        let bytes_after_message = self.bytes.len() - end;
        Ok(Some((message, self.position - bytes_after_message as u64)))
    }

    /// The index in `bytes` at which the next message ends. `None` until all of it has been taken.
    fn end_of_next_message(&self) -> io::Result<Option<usize>> {
        let Some(header) = self.bytes[self.used..].first_chunk() else { return Ok(None) };
        let end = self.used + HEADER_BYTES + protocol::length(*header)?;
        if end > self.bytes.len() {
            return Ok(None);
        }
        Ok(Some(end))
    }

    /// Discards the messages that were handed out, and copies in all that the pipe holds.
    fn take_from(&mut self, pipe: &Pipe) -> io::Result<()> {
        let available = pipe.written().wrapping_sub(self.position) as usize;
        // The writer's position comes from shared memory, which a driver's bug can overwrite.
        if available > CAPACITY {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its position is impossible"));
        }

        if self.used > 0 {
            self.bytes.drain(..self.used);
            self.used = 0;
            self.bytes.shrink_to(KEPT_INBOX_BYTES);
        }

        let start = self.bytes.len();
        self.bytes.resize(start + available, 0);
        for Run { in_ring, offset, len } in pipe.runs(self.position, available) {
            let target = self.bytes[start + offset..][..len].as_mut_ptr();
            // SAFETY: `runs` keeps `len` bytes within the ring, and `target` is as long.
            unsafe { std::ptr::copy_nonoverlapping(in_ring, target, len) };
        }
        self.position += available as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::channel::Channel;
    use crate::protocol::Answer;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn messages_of_any_size_arrive_whole_and_in_order(
            sizes in prop::collection::vec(0..700_000usize, 1..5),
        ) {
            let (channel, _) = Channel::create().unwrap();
            let mut inbox = Inbox::default();
            let mut position = 0;
            let mut frame = Vec::new();
            for size in sizes {
                let text = format!("{size}-").repeat(size / 7);
                protocol::encode(&text, &mut frame).unwrap();
                let mut rest = &frame[..];
                let mut received = None;
                while received.is_none() {
                    rest = channel.instructions.write(&mut position, rest);
                    received = inbox.next::<String>(&channel.instructions, || ()).unwrap();
                }
                prop_assert_eq!(received, Some((text, position)));
            }
        }

        #[test]
        fn garbage_is_an_error_or_a_message_within_what_was_written(
            bytes in prop::collection::vec(0..4u8, 0..200),
            written in prop_oneof![0..200u64, any::<u64>()],
        ) {
            let (channel, _) = Channel::create().unwrap();
            channel.answers.write(&mut 0, &bytes);
            channel.answers.written.store(written, SeqCst);
            let mut inbox = Inbox::default();
            while let Ok(Some((_, end))) = inbox.next::<Answer>(&channel.answers, || ()) {
                prop_assert!(end <= written && written <= CAPACITY as u64);
            }
        }
    }
}
