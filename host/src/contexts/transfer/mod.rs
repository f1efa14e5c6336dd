//! Moving ordinary memory to and from a device through a bounded amount of pinned memory.
//!
//! A transfer is cut into pieces, which a few threads copy while the device moves others. Each
//! thread brings a [`StagingBuffer`] of pinned memory.

mod copy_threads;
mod direct;
mod download;
mod pinned;
mod split;
mod staging;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gpuhost_plugin_api::backend::Span;
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Result};
use gpuhost_system::sync::{Mutex, MutexGuard};
use gpuhost_worker::channel::Spin;
use gpuhost_worker::protocol::Ticket;

use self::copy_threads::CopyThreads;
use self::direct::DirectBuffers;
use self::download::Download;
use self::pinned::Pinned;
use self::split::Split;
use self::staging::{STAGING_BYTES, StagingBuffer};
use super::connection::Connection;
use super::link::OwnedLink;

const MAX_THREADS: usize = 12;
/// A thread is worth waking for this much.
const BYTES_PER_THREAD: usize = 512 << 10;
/// Pinning a buffer takes as long as copying this much, so a context earns buffers by moving data.
const BYTES_PER_BUFFER: usize = 16 << 20;
const HELPERS_STAY_AWAKE: Duration = Duration::from_micros(200);

pub struct Transfers {
    connection: Arc<Connection>,
    /// Only in a worker: in this process the application may queue work that no ticket stands for.
    pub direct: Option<DirectBuffers>,
    most_threads: usize,
    is_discrete: bool,
    /// Each is held for a whole transfer, which bounds the buffers however many threads share the
    /// context. There are several, since a transfer may hold one while it waits for a kernel.
    uploads: [Mutex<Resources>; 2],
    downloads: [Mutex<Resources>; 3],
}

struct Resources {
    buffers: Vec<StagingBuffer>,
    helpers: CopyThreads,
    moved_bytes: usize,
}

impl Transfers {
    pub fn new(connection: Arc<Connection>, device: &DeviceInfo, in_process: bool) -> Self {
        // A CPU device copies too, and the worker needs a core of its own.
        let (cores, is_cpu) = (
            std::thread::available_parallelism().map_or(1, usize::from),
            device.kind == DeviceKind::Cpu,
        );
        let most_threads =
            (if is_cpu { cores / 4 } else { (cores * 3).div_ceil(4) }).clamp(1, MAX_THREADS);
        let resources = |_| {
            let helpers = CopyThreads::new(Spin::suited(is_cpu).at_most(HELPERS_STAY_AWAKE));
            Mutex::new(Resources { buffers: Vec::new(), helpers, moved_bytes: 0 })
        };
        Transfers {
            direct: (device.shares_memory && !in_process)
                .then(|| DirectBuffers::new(connection.clone(), device)),
            connection,
            most_threads,
            is_discrete: !is_cpu && !device.integrated,
            uploads: std::array::from_fn(resources),
            downloads: std::array::from_fn(resources),
        }
    }

    /// Returns the ticket of the piece that finishes last.
    pub fn write(
        &self,
        link: OwnedLink<'_>,
        to: Span,
        data: &[u8],
        pitch: usize,
    ) -> Result<Ticket> {
        if let Some(ticket) =
            self.direct.as_ref().map_or(Ok(None), |it| it.write(link, to, data))?
        {
            return Ok(ticket);
        }
        let (mut resources, threads) = self.prepare(&self.uploads, to)?;
        // Each piece costs a command, so threads that overlap one another take few and large ones.
        let piece = match threads {
            1 => to.size() / 4,
            _ => (to.size() / threads / 2).max(BYTES_PER_THREAD),
        };
        let (split, Resources { buffers, helpers, .. }) =
            (Split::new(to, pitch, piece)?, &mut *resources);
        let pieces = Mutex::new(split.pieces().zip(data.chunks(split.stride())));
        let (free, last) = (Mutex::new(buffers.iter_mut()), AtomicU64::new(0));
        helpers.run(threads - 1, || {
            let Some(buffer) = free.lock().next() else { return Ok(()) };
            while let Some((piece, data)) = { pieces.lock().next() } {
                last.fetch_max(buffer.upload(link, split, piece, data)?, Relaxed);
            }
            Ok(())
        })?;
        Ok(last.into_inner())
    }

    /// Returns the tickets of the commands that have brought the data, and may have failed.
    pub fn read(
        &self,
        link: OwnedLink<'_>,
        from: Span,
        data: &mut [u8],
        pitch: usize,
    ) -> Result<Vec<Ticket>> {
        if let Some(direct) = &self.direct
            && let Some(tickets) = direct.read(link, from, data)?
        {
            return Ok(tickets);
        }
        let (mut resources, threads) = self.prepare(&self.downloads, from)?;
        let split = Split::new(from, pitch, from.size() / 4)?;
        let download =
            Download::new(link, split, split.pieces().zip(data.chunks_mut(split.stride())));
        // A card writes slowly to memory that is still in a core's cache, so downloads move along.
        let Resources { buffers, helpers, moved_bytes } = &mut *resources;
        let start =
            if self.is_discrete { *moved_bytes % (buffers.len() * STAGING_BYTES) } else { 0 };
        let copied = download
            .begin(buffers, start)
            .and_then(|()| helpers.run(threads - 1, || download.copy()));
        if copied.is_err() {
            // Reads that are still queued would land on the next download.
            let _ = link.link.wait_all(link.link.last());
        }
        copied.map(|()| download.tickets())
    }

    /// Decides how many threads move `span`, and pins a buffer for each.
    fn prepare<'a>(
        &self,
        among: &'a [Mutex<Resources>],
        span: Span,
    ) -> Result<(MutexGuard<'a, Resources>, usize)> {
        let mut resources =
            among.iter().find_map(Mutex::try_lock).unwrap_or_else(|| among[0].lock());
        resources.moved_bytes = resources.moved_bytes.saturating_add(span.size());
        let earned = 1 + resources.moved_bytes / BYTES_PER_BUFFER;
        let threads = (span.size() / BYTES_PER_THREAD).min(earned).clamp(1, self.most_threads);
        while resources.buffers.len() < threads {
            let (id, memory) = self.connection.share(STAGING_BYTES)?;
            resources.buffers.push(StagingBuffer::new(id, Pinned::new(memory, self.is_discrete)?));
        }
        Ok((resources, threads))
    }
}
