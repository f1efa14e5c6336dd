//! Freed memory that is kept for the next allocation of the same size.
//!
//! A frame's scratch buffers are made and freed over and over, and new memory is slow at its first
//! use.

/// How many bytes are kept at most. Bookings leave this much of a card's memory free.
const MAX_BYTES: usize = 256 << 20;
/// How many blocks are kept at most.
const MAX_BLOCKS: usize = 64;

/// Freed blocks of memory, the oldest first. It never holds more than its limits.
#[derive(Debug)]
pub struct Spares<T>(Vec<Spare<T>>);

#[derive(Debug)]
struct Spare<T> {
    /// The size of the block in bytes.
    size: usize,
    block: T,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Spares(Vec::new())
    }
}

impl<T> Spares<T> {
    /// Keeps a block of `size` bytes for reuse, and frees the oldest ones if the limits are then
    /// exceeded. A block that is over the limit by itself is not kept, and so is freed at once.
    pub fn keep(&mut self, size: usize, block: T) {
        if size <= MAX_BYTES {
            self.0.push(Spare { size, block });
            self.trim_to(MAX_BYTES);
        }
    }

    /// Takes out the newest block that has exactly this size, and for which `is_usable` is true.
    pub fn take(&mut self, size: usize, is_usable: impl Fn(&T) -> bool) -> Option<T> {
        let index =
            self.0.iter().rposition(|spare| spare.size == size && is_usable(&spare.block))?;
        Some(self.0.remove(index).block)
    }

    /// Frees the oldest blocks, until at least `bytes` have been freed or none is left. That makes
    /// room for a new allocation which no kept block can serve.
    pub fn free(&mut self, bytes: usize) {
        self.trim_to(self.bytes().saturating_sub(bytes));
    }

    /// The size of all the blocks.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|spare| spare.size).sum()
    }

    /// Frees the oldest blocks, until the rest fit both `max_bytes` and the limit on their number.
    fn trim_to(&mut self, max_bytes: usize) {
        while self.bytes() > max_bytes || self.0.len() > MAX_BLOCKS {
            self.0.remove(0);
        }
    }
}
