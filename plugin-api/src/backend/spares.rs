//! Freed memory that is kept for the next allocation of the same size.
//!
//! A frame's scratch buffers are made and freed over and over, and new memory is slow at its first use.

/// How much is kept. Bookings leave this much of a card's memory free.
const MOST_BYTES: usize = 256 << 20;
const MOST_BLOCKS: usize = 64;

/// Blocks of memory with their sizes, the oldest first. It never holds more than its limits.
#[derive(Debug)]
pub struct Spares<T>(Vec<(usize, T)>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Spares(Vec::new())
    }
}

impl<T> Spares<T> {
    /// Keeps a block, for which the oldest may have to go.
    pub fn keep(&mut self, size: usize, block: T) {
        if size <= MOST_BYTES {
            self.0.push((size, block));
            self.trim_to(MOST_BYTES);
        }
    }

    /// The latest block of exactly this size that `is_usable`.
    pub fn take(&mut self, size: usize, is_usable: impl Fn(&T) -> bool) -> Option<T> {
        let index = self.0.iter().rposition(|(own, block)| *own == size && is_usable(block))?;
        Some(self.0.remove(index).1)
    }

    /// Frees the oldest blocks, until that makes up `bytes` or none is left.
    pub fn free(&mut self, bytes: usize) {
        self.trim_to(self.bytes().saturating_sub(bytes));
    }

    /// The size of all the blocks.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(size, _)| size).sum()
    }

    fn trim_to(&mut self, bytes: usize) {
        while self.bytes() > bytes || self.0.len() > MOST_BLOCKS {
            self.0.remove(0);
        }
    }
}
