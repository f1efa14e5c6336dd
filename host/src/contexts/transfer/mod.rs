//! Moving ordinary memory to and from a device through a bounded amount of pinned memory.
//!
//! The device cannot reach the application's memory. So data is *staged*: it is copied through a
//! [`StagingBuffer`] of *pinned* memory, which the host shares with the driver. A transfer is cut
//! into *pieces*, each with a command of its own. A few threads copy pieces while the device moves
//! others.
//!
//! A *lane* is the staging buffers and helper threads that one transfer uses, with one buffer for
//! each thread. A context has a few lanes, and keeps them from transfer to transfer.
//!
//! Where the device's memory is the host's, large buffers are *direct*, and need no staging; see
//! `direct.rs`. A *span* is the part of a buffer or an image that is transferred.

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
use self::pinned::{DeviceAccess, Pinned};
use self::split::Split;
use self::staging::{STAGING_BYTES, StagingBuffer};
use super::connection::Connection;
use super::link::{NO_TICKET, Submitter};

const MAX_THREADS: usize = 12;
/// Waking a thread pays off only if it has this much to copy.
const BYTES_PER_THREAD: usize = 512 << 10;
/// Pinning a staging buffer takes as long as copying this much. So a lane gets another buffer, and
/// with it another thread, only each time that it has moved this much more.
const BYTES_PER_BUFFER: usize = 16 << 20;
/// How long the copying threads spin after a transfer, in case another follows.
const HELPERS_STAY_AWAKE: Duration = Duration::from_micros(200);
/// A transfer aims at this many pieces, so that the copying overlaps the device's work.
const OVERLAPPING_PIECES: usize = 4;
/// Each piece costs a command. The threads of an upload overlap one another anyway, so each takes
/// only this many.
const PIECES_PER_THREAD: usize = 2;

/// The transfers of one context.
pub struct Transfers {
    connection: Arc<Connection>,
    /// These exist only if the device shares the host's memory and is in a worker. A direct copy
    /// needs to know that the device is idle. With a driver in this process, that is never known,
    /// since the application may queue work on it that has no ticket.
    pub direct: Option<DirectBuffers>,
    most_threads: usize,
    device_access: DeviceAccess,
    /// A transfer holds a lane from start to end. That bounds the pinned memory, however many
    /// threads share the context. There are several, since a transfer may wait for a kernel.
    uploads: [Mutex<Lane>; 2],
    downloads: [Mutex<Lane>; 3],
}

/// The staging buffers and threads that one transfer uses at a time.
struct Lane {
    buffers: Vec<StagingBuffer>,
    helpers: CopyThreads,
    /// The size of all the transfers that have used this lane.
    moved_bytes: usize,
}

impl Lane {
    fn new(is_cpu: bool) -> Self {
        let spin = Spin::suited(is_cpu).at_most(HELPERS_STAY_AWAKE);
        Lane { buffers: Vec::new(), helpers: CopyThreads::new(spin), moved_bytes: 0 }
    }
}

impl Transfers {
    /// Chooses how transfers to this device are made. No memory is pinned until one needs it.
    pub fn new(connection: Arc<Connection>, device: &DeviceInfo, in_process: bool) -> Self {
        let is_cpu = device.kind == DeviceKind::Cpu;
        let device_access =
            if is_cpu || device.integrated { DeviceAccess::CpuCaches } else { DeviceAccess::Bus };
        // A direct copy needs to know that the device is idle. A driver in this process may have
        // work that the application gave it behind the host's back.
        let direct = if device.shares_memory && !in_process {
            Some(DirectBuffers::new(connection.clone(), device))
        } else {
            None
        };

        Transfers {
            connection,
            direct,
            most_threads: most_threads(is_cpu),
            device_access,
            uploads: std::array::from_fn(|_| Mutex::new(Lane::new(is_cpu))),
            downloads: std::array::from_fn(|_| Mutex::new(Lane::new(is_cpu))),
        }
    }

    /// Uploads `data`, in which the rows of an image lie `pitch` bytes apart. This returns once all
    /// of `data` has been copied, with the highest ticket among its pieces.
    pub fn write(
        &self,
        submitter: Submitter<'_>,
        to: Span,
        data: &[u8],
        pitch: usize,
    ) -> Result<Ticket> {
        if let Some(direct) = &self.direct
            && let Some(ticket) = direct.write(submitter, to, data)?
        {
            return Ok(ticket);
        }

        let mut lane = take_lane(&self.uploads);
        let threads = self.prepare_lane(&mut lane, to)?;
        // A single thread needs several pieces, to copy one while the device moves another. Several
        // threads overlap one another anyway, so each takes few, since every piece costs a command.
        let piece_bytes = match threads {
            1 => to.size() / OVERLAPPING_PIECES,
            _ => (to.size() / threads / PIECES_PER_THREAD).max(BYTES_PER_THREAD),
        };
        let split = Split::new(to, pitch, piece_bytes)?;

        // Each thread takes a buffer for itself, and then pieces until none is left.
        let Lane { buffers, helpers, .. } = &mut *lane;
        let free_buffers = Mutex::new(buffers.iter_mut());
        let pieces = Mutex::new(split.pieces().zip(data.chunks(split.stride())));
        let next_piece = || pieces.lock().next();
        let last_ticket = AtomicU64::new(NO_TICKET);
        // This thread copies too, so it needs one helper less.
        helpers.run(threads - 1, || {
            let Some(buffer) = free_buffers.lock().next() else { return Ok(()) };
            while let Some((piece, data)) = next_piece() {
                let ticket = buffer.upload(submitter, split, piece, data)?;
                last_ticket.fetch_max(ticket, Relaxed);
            }
            Ok(())
        })?;
        Ok(last_ticket.into_inner())
    }

    /// Downloads into `data`, in which the rows of an image lie `pitch` apart. Returns the tickets
    /// of the commands that brought the data. The caller must ask the ledger whether they failed.
    pub fn read(
        &self,
        submitter: Submitter<'_>,
        from: Span,
        data: &mut [u8],
        pitch: usize,
    ) -> Result<Vec<Ticket>> {
        if let Some(direct) = &self.direct
            && let Some(tickets) = direct.read(submitter, from, data)?
        {
            return Ok(tickets);
        }

        let mut lane = take_lane(&self.downloads);
        let threads = self.prepare_lane(&mut lane, from)?;
        let split = Split::new(from, pitch, from.size() / OVERLAPPING_PIECES)?;
        let pieces = split.pieces().zip(data.chunks_mut(split.stride()));
        let download = Download::new(submitter, split, pieces);

        // A discrete GPU writes slowly to memory that is still in a core's cache. So each download
        // starts further along the buffers than the one before.
        let Lane { buffers, helpers, moved_bytes } = &mut *lane;
        let start = match self.device_access {
            DeviceAccess::Bus => *moved_bytes % (buffers.len() * STAGING_BYTES),
            DeviceAccess::CpuCaches => 0,
        };

        let copied = download
            .begin(buffers, start)
            .and_then(|()| helpers.run(threads - 1, || download.copy()));
        if let Err(error) = copied {
            // Reads that are still queued would overwrite the data of the lane's next download.
            let _ = submitter.link.wait_all(submitter.link.last());
            return Err(error);
        }
        Ok(download.tickets())
    }

    /// Returns how many threads should copy `span`, after giving the lane a staging buffer for
    /// each.
    ///
    /// Pinning a buffer is slow. So a lane earns its buffers bit by bit, as it moves more data.
    fn prepare_lane(&self, lane: &mut Lane, span: Span) -> Result<usize> {
        lane.moved_bytes = lane.moved_bytes.saturating_add(span.size());
        let allowed_buffers = 1 + lane.moved_bytes / BYTES_PER_BUFFER;
        let useful_threads = span.size() / BYTES_PER_THREAD;
        let threads = useful_threads.min(allowed_buffers).clamp(1, self.most_threads);

        while lane.buffers.len() < threads {
            let (id, memory) = self.connection.share(STAGING_BYTES)?;
            let pinned = Pinned::new(memory, self.device_access)?;
            lane.buffers.push(StagingBuffer::new(id, pinned));
        }
        Ok(threads)
    }
}

/// Locks a free lane. If all are in use, it waits for the first.
fn take_lane(lanes: &[Mutex<Lane>]) -> MutexGuard<'_, Lane> {
    lanes.iter().find_map(Mutex::try_lock).unwrap_or_else(|| lanes[0].lock())
}

/// How many threads may copy for one transfer. With a GPU, that is three quarters of the cores,
/// since the worker needs one too. With a CPU device it is only a quarter, since the driver does
/// its half of the transfer on the same cores.
fn most_threads(is_cpu: bool) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = if is_cpu { cores / 4 } else { (cores * 3).div_ceil(4) };
    share.clamp(1, MAX_THREADS)
}
