//! Moving ordinary memory to and from a device through a bounded amount of pinned memory.
//!
//! A transfer is cut into pieces, which a few threads copy while the device moves others. Each
//! thread brings a [`Lane`] of pinned memory.

mod crew;
mod cut;
mod download;
mod lane;
mod pinned;

use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::backend::Span;
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Result};
use gpuhost_worker::channel::Spin;
use parking_lot::{Mutex, MutexGuard};

use self::crew::Crew;
use self::cut::Cut;
use self::download::Download;
use self::lane::{LANE_BYTES, Lane};
use self::pinned::Pinned;
use super::connection::Connection;

const MAX_THREADS: usize = 12;
/// A thread is worth waking for this much.
const BYTES_PER_THREAD: usize = 512 << 10;
/// Pinning a lane takes as long as copying this much, so a context earns lanes by moving data.
const BYTES_PER_LANE: usize = 16 << 20;
const HELPERS_STAY_AWAKE: Duration = Duration::from_micros(200);

pub struct Transfers {
    connection: Arc<Connection>,
    most_threads: usize,
    is_discrete: bool,
    /// Held for a whole transfer, which bounds the lanes however many threads share the context.
    means: Mutex<Means>,
}

struct Means {
    lanes: Vec<Lane>,
    crew: Crew,
    moved_bytes: usize,
}

impl Transfers {
    pub fn new(connection: Arc<Connection>, device: &DeviceInfo) -> Self {
        // A CPU device copies too, and the worker needs a core of its own.
        let (cores, is_cpu) = (
            std::thread::available_parallelism().map_or(1, usize::from),
            device.kind == DeviceKind::Cpu,
        );
        let most_threads =
            (if is_cpu { cores / 4 } else { (cores * 3).div_ceil(4) }).clamp(1, MAX_THREADS);
        let crew = Crew::new(Spin::suited(is_cpu).at_most(HELPERS_STAY_AWAKE));
        let means = Mutex::new(Means { lanes: Vec::new(), crew, moved_bytes: 0 });
        Transfers { connection, most_threads, is_discrete: !is_cpu && !device.integrated, means }
    }

    pub fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        let (link, (mut means, threads)) = (self.connection.link()?, self.prepare(to)?);
        // Each piece costs a command, so threads that overlap one another take few and large ones.
        let piece = match threads {
            1 => to.size() / 4,
            _ => (to.size() / threads / 2).max(BYTES_PER_THREAD),
        };
        let (cut, Means { lanes, crew, .. }) = (Cut::new(to, pitch, piece)?, &mut *means);
        let pieces = Mutex::new(cut.pieces().zip(data.chunks(cut.stride())));
        let free = Mutex::new(lanes.iter_mut());
        crew.run(threads - 1, || {
            let Some(lane) = free.lock().next() else { return Ok(()) };
            while let Some((piece, data)) = { pieces.lock().next() } {
                lane.upload(link, cut, piece, data)?;
            }
            Ok(())
        })
    }

    pub fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        let (link, (mut means, threads)) = (self.connection.link()?, self.prepare(from)?);
        let (first, dropped) = (link.last() + 1, link.dropped());
        let cut = Cut::new(from, pitch, from.size() / 4)?;
        let download = Download::new(link, cut, cut.pieces().zip(data.chunks_mut(cut.stride())));
        // A card writes slowly to memory that is still in a core's cache, so downloads move along.
        let Means { lanes, crew, moved_bytes } = &mut *means;
        let start = if self.is_discrete { *moved_bytes % (lanes.len() * LANE_BYTES) } else { 0 };
        let copied =
            download.begin(lanes, start).and_then(|()| crew.run(threads - 1, || download.copy()));
        if copied.is_err() {
            // Reads that are still queued would land on the next upload.
            let _ = link.wait(link.last(), true);
        }
        copied?;
        link.outcome(first..=download.latest(), dropped)
    }

    /// Decides how many threads move `span`, and pins a lane for each.
    fn prepare(&self, span: Span) -> Result<(MutexGuard<'_, Means>, usize)> {
        let mut means = self.means.lock();
        means.moved_bytes = means.moved_bytes.saturating_add(span.size());
        let earned = 1 + means.moved_bytes / BYTES_PER_LANE;
        let threads = (span.size() / BYTES_PER_THREAD).min(earned).clamp(1, self.most_threads);
        while means.lanes.len() < threads {
            let (id, memory) = self.connection.share(LANE_BYTES)?;
            means.lanes.push(Lane::new(id, Pinned::new(memory, self.is_discrete)?));
        }
        Ok((means, threads))
    }
}
