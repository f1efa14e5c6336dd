//! Copying between the application's memory and pinned memory.

#![allow(unsafe_code)]

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::SharedMemory;

/// Bytes that only a card will read are best written past the CPU's caches from this size on.
const STREAMED_UPLOAD: usize = 4 << 10;
/// So is a download that would not stay in them anyway.
const STREAMED_DOWNLOAD: usize = 32 << 20;

/// Shared memory that is reached through this value alone.
pub struct Pinned {
    memory: SharedMemory,
    /// Whether the device reaches it over a bus, and not through the CPU's caches.
    is_remote: bool,
}

impl Pinned {
    pub fn new(memory: SharedMemory, is_remote: bool) -> Result<Self> {
        let pinned = Pinned { memory, is_remote };
        // Or each page's first use would cost as much as a small transfer.
        for page in (0..pinned.memory.size()).step_by(4096).filter(|_| is_remote) {
            pinned.read(page, std::hint::black_box(&mut [0]), 1)?;
        }
        Ok(pinned)
    }

    /// Fills `target`, which is part of a download of `total` bytes.
    pub fn read(&self, offset: usize, target: &mut [u8], total: usize) -> Result<()> {
        let (source, len) = (self.memory.address(offset, target.len())?, target.len());
        // SAFETY: `address` checked the range, and no other thread writes, which needs `&mut self`.
        // The device has finished with it; a faulty one can garble the copy, and no more.
        unsafe { copy(source, target.as_mut_ptr(), len, total >= STREAMED_DOWNLOAD) };
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        let len = self.memory.size();
        // SAFETY: as in `write`.
        self.memory.address(0, len).map(|start| unsafe { start.write_bytes(0, len) })
    }

    pub fn write(&mut self, offset: usize, source: &[u8]) -> Result<()> {
        let (target, len) = (self.memory.address(offset, source.len())?, source.len());
        // SAFETY: `address` checked the range, and `&mut self` keeps other threads away.
        unsafe { copy(source.as_ptr(), target, len, self.is_remote && len >= STREAMED_UPLOAD) };
        Ok(())
    }
}

/// Copies bytes. If `streamed`, and the CPU can, the target is not first fetched into a cache.
///
/// # Safety
///
/// `from` and `to` hold `len` bytes each, and do not overlap.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_mut, unused_variables))]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize, streamed: bool) {
    let mut done = 0;
    // SAFETY: every offset is within `len`. The vectors' target is aligned, every x86-64 has SSE2,
    // and the fence orders their stores before whatever tells another thread or the device of them.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if streamed {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            done = to.align_offset(64).min(len);
            to.copy_from_nonoverlapping(from, done);
            while len - done >= 128 {
                // All are loaded first: a load just after a store to the same offset in another
                // page stalls, which made a copy to a `Vec` six times as slow on AMD's Zen 2.
                let places: [_; 8] = std::array::from_fn(|vector| done + 16 * vector);
                let vectors = places.map(|at| _mm_loadu_si128(from.add(at).cast()));
                for (at, vector) in places.into_iter().zip(vectors) {
                    _mm_stream_si128(to.add(at).cast(), vector);
                }
                done += 128;
            }
            _mm_sfence();
        }
        to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_streamed_copy_writes_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..70).flat_map(|start| (0..254).map(move |len| (start, len))) {
            let mut target = vec![0; 400];
            // SAFETY: both vectors are long enough.
            unsafe { super::copy(source[1..].as_ptr(), target[start..].as_mut_ptr(), len, true) };
            let after = vec![0; 400 - start - len];
            assert_eq!(target, [&vec![0; start], &source[1..][..len], &after].concat());
        }
    }
}
