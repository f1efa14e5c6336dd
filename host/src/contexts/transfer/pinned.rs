//! Copying between the application's memory and *pinned* memory, which the host shares with the
//! driver.
//!
//! Some copies are *streamed*: they write past the CPU's caches. An upload to a discrete GPU is,
//! since such a GPU is slow to read cache lines that a core holds. A very large download is too,
//! since it would not stay in the caches anyway.

#![allow(unsafe_code)]

use gpuhost_plugin_api::Result;
use gpuhost_plugin_api::backend::SharedMemory;

pub const PAGE_BYTES: usize = 4096;
/// An upload to a discrete GPU is streamed from this size on.
const STREAMED_UPLOAD_BYTES: usize = 4 << 10;
/// A download is streamed from this total size on.
const STREAMED_DOWNLOAD_BYTES: usize = 32 << 20;

/// How a device reaches the host's memory.
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceAccess {
    /// Over a bus, as a discrete card does.
    Bus,
    /// Through the CPU's caches.
    CpuCaches,
}

/// Shared memory that the host reaches through this value alone.
pub struct Pinned {
    memory: SharedMemory,
    device_access: DeviceAccess,
}

impl Pinned {
    /// Takes over `memory`. For a discrete GPU, its pages are mapped in now, and not during the
    /// first transfers.
    pub fn new(memory: SharedMemory, device_access: DeviceAccess) -> Result<Self> {
        let pinned = Pinned { memory, device_access };
        if device_access == DeviceAccess::Bus {
            pinned.touch_pages()?;
        }
        Ok(pinned)
    }

    /// Reads a byte of each page, so that the system maps it in. Otherwise that would happen at the
    /// page's first use, and take as long as a small transfer.
    fn touch_pages(&self) -> Result<()> {
        for offset in (0..self.memory.size()).step_by(PAGE_BYTES) {
            let mut byte = [0];
            let total_bytes = byte.len();
            // `black_box` keeps the compiler from dropping a read whose result is not used.
            self.read(offset, std::hint::black_box(&mut byte), total_bytes)?;
        }
        Ok(())
    }

    /// Fills `target` from `offset` on. `total_bytes` is the size of the whole download that this
    /// copy is part of, which decides whether it is streamed.
    pub fn read(&self, offset: usize, target: &mut [u8], total_bytes: usize) -> Result<()> {
        let len = target.len();
        let source = self.memory.address(offset, len)?;
        // SAFETY: `address` checked the range, and no other thread writes, which needs `&mut self`.
        // The device has finished with it; a faulty one can garble the copy, and no more.
        unsafe {
            if total_bytes >= STREAMED_DOWNLOAD_BYTES {
                copy_streamed(source, target.as_mut_ptr(), len);
            } else {
                std::ptr::copy_nonoverlapping(source, target.as_mut_ptr(), len);
            }
        }
        Ok(())
    }

    /// Copies `source` to `offset`. For a discrete GPU, all but a small copy is streamed.
    pub fn write(&mut self, offset: usize, source: &[u8]) -> Result<()> {
        let len = source.len();
        let target = self.memory.address(offset, len)?;
        // SAFETY: `address` checked the range, and `&mut self` keeps other threads away.
        unsafe {
            if self.device_access == DeviceAccess::Bus && len >= STREAMED_UPLOAD_BYTES {
                copy_streamed(source.as_ptr(), target, len);
            } else {
                std::ptr::copy_nonoverlapping(source.as_ptr(), target, len);
            }
        }
        Ok(())
    }

    /// Fills all of the memory with zeroes.
    pub fn clear(&mut self) -> Result<()> {
        let len = self.memory.size();
        let start = self.memory.address(0, len)?;
        // SAFETY: `address` checked the range, and `&mut self` keeps other threads away.
        unsafe { start.write_bytes(0, len) };
        Ok(())
    }
}

/// Copies bytes without first fetching the target into a cache.
///
/// # Safety
///
/// `from` and `to` hold `len` bytes each, and do not overlap.
#[cfg(target_arch = "x86_64")]
unsafe fn copy_streamed(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    const CACHE_LINE_BYTES: usize = 64;
    const VECTOR_BYTES: usize = 16;
    const VECTORS_PER_BLOCK: usize = 8;
    const BLOCK_BYTES: usize = VECTORS_PER_BLOCK * VECTOR_BYTES;

    // SAFETY: every offset is within `len`. The vectors' target is aligned, every x86-64 has SSE2,
    // and the fence orders their stores before whatever tells another thread or the device of them.
    unsafe {
        // The bytes before the target's first whole cache line are copied in the ordinary way.
        let mut done = to.align_offset(CACHE_LINE_BYTES).min(len);
        to.copy_from_nonoverlapping(from, done);

        while len - done >= BLOCK_BYTES {
            // A whole block is loaded before any of it is stored. A load just after a store to the
            // same offset in another page stalls, which makes a copy to a `Vec` six times as slow
            // on AMD's Zen 2.
            let offsets: [_; VECTORS_PER_BLOCK] =
                std::array::from_fn(|index| done + index * VECTOR_BYTES);
            let vectors = offsets.map(|offset| _mm_loadu_si128(from.add(offset).cast()));
            for (offset, vector) in offsets.into_iter().zip(vectors) {
                _mm_stream_si128(to.add(offset).cast(), vector);
            }
            done += BLOCK_BYTES;
        }
        _mm_sfence();

        // The bytes after the last whole block are copied in the ordinary way too.
        to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
    }
}

/// Other CPUs get an ordinary copy.
///
/// # Safety
///
/// `from` and `to` hold `len` bytes each, and do not overlap.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn copy_streamed(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller promises all that this needs.
    unsafe { std::ptr::copy_nonoverlapping(from, to, len) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_streamed_copy_writes_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..70).flat_map(|start| (0..254).map(move |len| (start, len))) {
            let mut target = vec![0; 400];
            // SAFETY: both vectors are long enough.
            unsafe {
                super::copy_streamed(source[1..].as_ptr(), target[start..].as_mut_ptr(), len)
            };
            let after = vec![0; 400 - start - len];
            assert_eq!(target, [&vec![0; start], &source[1..][..len], &after].concat());
        }
    }
}
