//! Copying a stream's inputs and results on several threads. One core copies memory much more
//! slowly than a card can transfer it, and so would hold the stream up.
//!
//! The host keeps threads for its own transfers. This code also runs inside plugins, which cannot
//! reach those, so it starts threads for each copy. It does so only for copies that are large
//! enough to pay for that.

use std::sync::Mutex;
use std::thread;

use bytemuck::Pod;

const MAX_THREADS: usize = 8;
/// A further thread is worth starting only for this much data.
const BYTES_PER_THREAD: usize = 2 << 20;
/// How much a thread copies before it takes its next chunk.
const CHUNK_BYTES: usize = 1 << 20;

/// How many threads a copy may use on this machine: half of its cores, within limits.
pub(super) fn copy_thread_limit() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    (cores / 2).clamp(1, MAX_THREADS)
}

/// Copies `source` to `target`, which has the same length, on up to `max_threads` threads.
///
/// The calling thread is one of them. Each takes the next chunk that is left, until none is.
pub(super) fn parallel_copy<T: Pod>(target: &mut [T], source: &[T], max_threads: usize) {
    let target = bytemuck::cast_slice_mut::<T, u8>(target);
    let source = bytemuck::cast_slice::<T, u8>(source);
    let threads = (source.len() / BYTES_PER_THREAD).clamp(1, max_threads);

    // The lock is held while a chunk is taken, and not while that chunk is copied.
    let chunks = Mutex::new(target.chunks_mut(CHUNK_BYTES).zip(source.chunks(CHUNK_BYTES)));
    let next_chunk = || chunks.lock().ok().and_then(|mut chunks| chunks.next());
    let copy_chunks = || {
        while let Some((target, source)) = next_chunk() {
            target.copy_from_slice(source);
        }
    };

    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread cannot be started, the others copy its share.
            let _ = thread::Builder::new().spawn_scoped(scope, copy_chunks);
        }
        copy_chunks();
    });
}
