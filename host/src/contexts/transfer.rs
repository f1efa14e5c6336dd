//! Moving ordinary memory to and from a device through a bounded amount of pinned memory.
//!
//! A transfer is cut into pieces. Each of a few threads has a *lane* of pinned memory and copies
//! its pieces through that, while the device moves the pieces before.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, ResourceId, SharedMemory, Span, Staging};
use gpuhost_plugin_api::{Area, DeviceKind, Error, Result};
use gpuhost_worker::channel::Spin;
use parking_lot::Mutex;

use super::connection::Connection;
use super::crew::Crew;
use super::link::{Link, Ticket};

const LANE_BYTES: usize = 4 << 20;
const MAX_PIECE: usize = LANE_BYTES / 2;
const MIN_PIECE: usize = 128 << 10;
const MAX_THREADS: usize = 12;
/// A thread is worth waking for this much.
const BYTES_PER_THREAD: usize = 512 << 10;
/// Pinning a lane takes as long as copying this much, so a context earns lanes by moving data.
const BYTES_PER_LANE: usize = 16 << 20;
const HELPERS_STAY_AWAKE: Duration = Duration::from_micros(200);

pub struct Transfers {
    connection: Arc<Connection>,
    most_threads: usize,
    moved_bytes: AtomicUsize,
    /// Held for a whole transfer, which bounds the lanes however many threads share the context.
    lanes: Mutex<(Vec<Lane>, Crew)>,
}

struct Lane {
    id: ResourceId,
    memory: SharedMemory,
    /// Where the next upload goes.
    next: usize,
    /// Where each upload that may be unfinished starts, oldest first.
    uploads: VecDeque<(usize, Ticket)>,
}

impl Transfers {
    pub fn new(connection: Arc<Connection>, kind: DeviceKind) -> Self {
        // A CPU device copies too, and the worker needs a core of its own.
        let (cores, is_cpu) =
            (std::thread::available_parallelism().map_or(1, usize::from), kind == DeviceKind::Cpu);
        let most_threads = (if is_cpu { cores / 4 } else { cores * 3 / 4 }).clamp(1, MAX_THREADS);
        let lanes =
            Mutex::new((Vec::new(), Crew::new(Spin::suited(is_cpu).at_most(HELPERS_STAY_AWAKE))));
        Transfers { connection, most_threads, moved_bytes: 0.into(), lanes }
    }

    pub fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        let (link, cut) = (self.connection.link()?, self.cut(to, pitch)?);
        let pieces = Mutex::new(cut.pieces().zip(data.chunks(cut.stride())));
        self.in_lanes(cut.threads, |lane| {
            while let Some((span, data)) = { pieces.lock().next() } {
                let offset = lane.claim(link, span.size())?;
                let mut rows =
                    data.chunks(cut.pitch(span)).zip((0..span.size()).step_by(cut.row(span)));
                rows.try_for_each(|(row, at)| {
                    lane.memory.write(offset + at, &row[..cut.row(span)])
                })?;
                let ticket = link.submit(&Command::Write {
                    to: span,
                    from: Staging { memory: lane.id, offset },
                })?;
                lane.uploads.push_back((offset, ticket));
            }
            Ok(())
        })
    }

    pub fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        let (link, cut) = (self.connection.link()?, self.cut(from, pitch)?);
        let (first, dropped) = (link.last() + 1, link.dropped());
        let pieces = Mutex::new(cut.pieces().zip(data.chunks_mut(cut.stride())));
        let (slot, latest) =
            (cut.piece_bytes().next_multiple_of(4096).min(MAX_PIECE), Mutex::new(first));
        // With several threads, one that looked further ahead would take the others' pieces.
        let ahead = if cut.threads == 1 { LANE_BYTES / slot } else { 2 };
        let copied = self.in_lanes(cut.threads, |lane| {
            // The queue is in order, so earlier uploads leave the lane before these reads reach it.
            let (mut asked, mut offsets) =
                (VecDeque::new(), (0..ahead).map(|index| index * slot).cycle());
            loop {
                while asked.len() < ahead {
                    let Some(((span, data), offset)) = pieces.lock().next().zip(offsets.next())
                    else {
                        break;
                    };
                    let ticket = link.submit(&Command::Read {
                        from: span,
                        to: Staging { memory: lane.id, offset },
                    })?;
                    asked.push_back((span, data, offset, ticket));
                }
                let Some((span, data, offset, ticket)) = asked.pop_front() else { return Ok(()) };
                link.wait(ticket, true)?;
                let mut rows =
                    data.chunks_mut(cut.pitch(span)).zip((0..span.size()).step_by(cut.row(span)));
                rows.try_for_each(|(row, at)| {
                    lane.memory.read(offset + at, &mut row[..cut.row(span)])
                })?;
                let mut latest = latest.lock();
                *latest = ticket.max(*latest);
            }
        });
        if copied.is_err() {
            // Reads that are still queued would land on the next upload.
            let _ = link.wait(link.last(), true);
        }
        copied?;
        link.outcome(first..=latest.into_inner(), dropped)
    }

    fn cut(&self, span: Span, pitch: usize) -> Result<Cut> {
        let moved = self.moved_bytes.fetch_add(span.size(), Relaxed) + span.size();
        let threads = (span.size() / BYTES_PER_THREAD)
            .min(1 + moved / BYTES_PER_LANE)
            .clamp(1, self.most_threads);
        // Each piece costs a command, so threads that overlap one another take few and large ones.
        let piece = if threads == 1 {
            span.size() / 4
        } else {
            (span.size() / threads / 2).max(BYTES_PER_THREAD)
        };
        let piece = piece.clamp(MIN_PIECE, MAX_PIECE);
        let (unit, pitch) = match span {
            Span::Bytes { .. } => (1, 1),
            Span::Pixels { area, pixel_bytes, .. } => (area.width * pixel_bytes, pitch),
        };
        if unit > MAX_PIECE {
            return Err(Error::invalid(format!(
                "a row of {unit} bytes is over the limit of {MAX_PIECE}"
            )));
        }
        Ok(Cut { span, unit, pitch, units_per_piece: (piece / unit).max(1), threads })
    }

    fn in_lanes(
        &self,
        threads: usize,
        work: impl Fn(&mut Lane) -> Result<()> + Sync,
    ) -> Result<()> {
        let (lanes, crew) = &mut *self.lanes.lock();
        while lanes.len() < threads {
            let (id, memory) = self.connection.share(LANE_BYTES)?;
            lanes.push(Lane { id, memory, next: 0, uploads: VecDeque::new() });
        }
        let (free, failure) = (Mutex::new(lanes.iter_mut()), Mutex::new(None));
        crew.run(threads - 1, &|| {
            let lane = free.lock().next();
            if let Some(Err(error)) = lane.map(&work) {
                failure.lock().get_or_insert(error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Lane {
    /// Room for an upload, after waiting for those that still use it.
    fn claim(&mut self, link: &dyn Link, len: usize) -> Result<usize> {
        if self.uploads.back().map_or(Ok(true), |&(_, latest)| link.wait(latest, false))? {
            // Starting over keeps small uploads within the CPU's cache.
            self.uploads.clear();
            self.next = 0;
        }
        let wraps = self.next + len > LANE_BYTES;
        let start = if wraps { 0 } else { self.next };
        while let Some(&(offset, ticket)) = self.uploads.front() {
            if !((start..start + len).contains(&offset) || (wraps && offset >= self.next)) {
                break;
            }
            link.wait(ticket, true)?;
            self.uploads.pop_front();
        }
        self.next = (start + len).next_multiple_of(256);
        Ok(start)
    }
}

/// How a span is cut into pieces of whole units: bytes of a buffer, or rows of an image.
struct Cut {
    span: Span,
    unit: usize,
    /// The distance between units in the application's memory.
    pitch: usize,
    units_per_piece: usize,
    threads: usize,
}

impl Cut {
    fn pieces(&self) -> impl Iterator<Item = Span> + Send + '_ {
        let units = self.span.size() / self.unit;
        (0..units).step_by(self.units_per_piece).map(move |first| {
            let count = self.units_per_piece.min(units - first);
            match self.span {
                Span::Bytes { buffer, offset, .. } => {
                    Span::Bytes { buffer, offset: offset + first, len: count }
                }
                Span::Pixels { image, area, pixel_bytes } => Span::Pixels {
                    image,
                    area: Area { y: area.y + first, height: count, ..area },
                    pixel_bytes,
                },
            }
        })
    }

    fn piece_bytes(&self) -> usize {
        self.units_per_piece * self.unit
    }

    /// How much of the application's memory a piece covers.
    fn stride(&self) -> usize {
        self.units_per_piece.saturating_mul(self.pitch)
    }

    /// How many bytes of a piece lie together in the application's memory.
    fn row(&self, piece: Span) -> usize {
        if self.pitch == self.unit { piece.size() } else { self.unit }
    }

    /// How far apart such runs start.
    fn pitch(&self, piece: Span) -> usize {
        if self.pitch == self.unit { piece.size() } else { self.pitch }
    }
}
