//! A stream of bytes in shared memory, with one writer and one reader at a time.

use std::cell::UnsafeCell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::de::DeserializeOwned;

use super::Line;
use crate::protocol;

const CAPACITY: usize = 256 << 10;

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

impl Pipe {
    /// How many bytes have ever been written.
    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// How many bytes a writer at `position` can write now.
    pub fn room(&self, position: u64) -> usize {
        CAPACITY.saturating_sub(position.wrapping_sub(self.read.load(SeqCst)) as usize)
    }

    /// Writes as much of `bytes` as fits, advances `position`, and returns the rest.
    pub fn write<'a>(&self, position: &mut u64, bytes: &'a [u8]) -> &'a [u8] {
        let (now, rest) = bytes.split_at(bytes.len().min(self.room(*position)));
        for (ring, offset, len) in self.pieces(*position, now.len()) {
            // SAFETY: `pieces` keeps `len` bytes within the ring and `offset + len` within `now`.
            unsafe { std::ptr::copy_nonoverlapping(now.as_ptr().add(offset), ring, len) };
        }
        *position += now.len() as u64;
        self.written.store(*position, SeqCst);
        rest
    }

    /// The one or two runs that `len <= CAPACITY` bytes at `position` take in the ring.
    fn pieces(&self, position: u64, len: usize) -> [(*mut u8, usize, usize); 2] {
        let (ring, at) = (self.bytes.get().cast::<u8>(), position as usize % CAPACITY);
        let first = len.min(CAPACITY - at);
        [(ring.wrapping_add(at), 0, first), (ring, first, len - first)]
    }
}

/// A reader's private copy of what it has taken from a [`Pipe`].
#[derive(Default)]
pub struct Inbox {
    position: u64,
    bytes: Vec<u8>,
    /// How much of `bytes` has been handed out as messages.
    used: usize,
    /// The position that the writer has been told of.
    told: u64,
}

impl Inbox {
    /// How many bytes it has ever taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether the pipe holds bytes that have not been taken.
    pub fn is_behind(&self, pipe: &Pipe) -> bool {
        // Fetching the next message's line along with the position saves a miss between cores.
        let [(next, ..), _] = pipe.pieces(self.position, 0);
        // SAFETY: `pieces` keeps it within the ring, and the value is not used.
        unsafe { next.read_volatile() };
        pipe.written() != self.position
    }

    /// The next whole message, and the position at which it ends. `took` is called if that made
    /// room in the pipe.
    pub fn next<T: DeserializeOwned>(
        &mut self,
        pipe: &Pipe,
        took: impl FnOnce(),
    ) -> io::Result<Option<(T, u64)>> {
        if self.whole()?.is_none() && self.is_behind(pipe) {
            self.take(pipe)?;
            // Telling the writer costs both sides a cache miss, so it waits until room may matter.
            if self.position - self.told >= CAPACITY as u64 / 4 {
                self.told = self.position;
                pipe.read.store(self.position, SeqCst);
                took();
            }
        }
        let Some(end) = self.whole()? else { return Ok(None) };
        let message = protocol::decode(&self.bytes[self.used + 4..end])?;
        self.used = end;
        Ok(Some((message, self.position - (self.bytes.len() - end) as u64)))
    }

    /// Where the next message ends, if all of it is here.
    fn whole(&self) -> io::Result<Option<usize>> {
        let Some(header) = self.bytes[self.used..].first_chunk() else { return Ok(None) };
        Ok(Some(self.used + 4 + protocol::length(*header)?).filter(|&end| end <= self.bytes.len()))
    }

    fn take(&mut self, pipe: &Pipe) -> io::Result<()> {
        let len = pipe.written().wrapping_sub(self.position) as usize;
        if len > CAPACITY {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its position is impossible"));
        }
        if self.used > 0 {
            self.bytes.drain(..std::mem::take(&mut self.used));
            self.bytes.shrink_to(2 * CAPACITY);
        }
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        for (ring, offset, len) in pipe.pieces(self.position, len) {
            let target = self.bytes[start + offset..][..len].as_mut_ptr();
            // SAFETY: `pieces` keeps `len` bytes within the ring, and `target` is as long.
            unsafe { std::ptr::copy_nonoverlapping(ring, target, len) };
        }
        self.position += len as u64;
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
        fn messages_of_any_size_arrive_whole_and_in_order(sizes in prop::collection::vec(0..700_000usize, 1..5)) {
            let (channel, _) = Channel::create().unwrap();
            let (mut inbox, mut position, mut frame) = (Inbox::default(), 0, Vec::new());
            for size in sizes {
                let text = format!("{size}-").repeat(size / 7);
                protocol::encode(&text, &mut frame).unwrap();
                let (mut rest, mut received) = (&frame[..], None);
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
