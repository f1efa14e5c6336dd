//! The shared memory through which a host and a worker talk: a pipe each way, and what has finished or is cancelled.
//!
//! The host trusts none of it. Positions are checked, and bytes are copied out before they are read.

#![allow(unsafe_code)]

mod cancellations;
mod notifier;
mod pipe;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub use cancellations::{Cancellation, Cancellations};
use gpuhost_system::wake::Signal;
use gpuhost_system::{Handle, Mapping};
pub use notifier::{Counters, Notifier, Spin, poll_interval};
pub use pipe::{Inbox, Pipe};

use crate::protocol::Ticket;

const EARLY_SLOTS: usize = 4096;

/// A value with a cache line to itself, so that its writer does not slow its neighbours' readers.
#[repr(C, align(128))]
pub struct Line<T>(T);

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The contents of a channel. All zeroes is the state in which it starts.
#[repr(C)]
pub struct Shared {
    /// From the host.
    pub instructions: Pipe,
    /// From the worker.
    pub answers: Pipe,
    /// Every instruction up to this ticket has finished, and any failure of it is in `answers`.
    pub finished: Line<AtomicU64>,
    /// How many tenths of a second of CPU time the thread that compiles has had.
    pub compiler_ticks: Line<AtomicU64>,
    /// Which launches are to be dropped.
    pub cancellations: Line<Cancellations>,
    /// The worker's, then the host's.
    counters: [Line<Counters>; 2],
    /// The number of the first signal, which the second follows.
    signal: AtomicU64,
    /// Later tickets that have finished. One that is overwritten is only seen later.
    early: [AtomicU64; EARLY_SLOTS],
}

impl Shared {
    /// Whether an instruction has finished, so that any failure of it is in `answers`.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished.load(SeqCst) >= ticket || self.early_slot(ticket).load(SeqCst) == ticket
    }

    /// Notes that an instruction has finished, though earlier ones have not.
    pub fn finish_early(&self, ticket: Ticket) {
        self.early_slot(ticket).store(ticket, SeqCst);
    }

    /// An instruction takes at least 8 bytes, so neighbours get different slots.
    fn early_slot(&self, ticket: Ticket) -> &AtomicU64 {
        &self.early[(ticket / 8) as usize % EARLY_SLOTS]
    }
}

/// A mapped channel.
pub struct Channel(Mapping, [Signal; 2]);

impl Channel {
    /// Makes a channel, and the handle by which a worker opens it.
    pub fn create() -> io::Result<(Self, Handle)> {
        let file = Handle::shared_memory(size_of::<Shared>())?;
        let channel = Self::map(&file)?;
        channel.signal.store(gpuhost_system::unique(), SeqCst);
        Ok((channel.with_signals()?, file))
    }

    /// Maps a handle from [`Channel::create`].
    pub fn open(memory: &Handle) -> io::Result<Self> {
        Self::map(memory)?.with_signals()
    }

    /// Notified when the worker has something to do.
    pub fn worker(&self) -> Notifier<'_> {
        Notifier(&self.counters[0], &self.1[0])
    }

    /// Notified when the host has something to look at.
    pub fn host(&self) -> Notifier<'_> {
        Notifier(&self.counters[1], &self.1[1])
    }

    fn map(memory: &Handle) -> io::Result<Self> {
        let map = Some(memory.map()?).filter(|map| map.len() == size_of::<Shared>());
        Ok(Channel(map.ok_or(io::ErrorKind::InvalidData)?, Default::default()))
    }

    fn with_signals(self) -> io::Result<Self> {
        let first = self.signal.load(SeqCst);
        Ok(Channel(self.0, [Signal::shared(first)?, Signal::shared(first.wrapping_add(1))?]))
    }
}

impl std::ops::Deref for Channel {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned, of the right size, sealed against shrinking, and
        // lives as long as `self`. `Shared` is only atomics and cells, valid whatever their bits.
        unsafe { &*self.0.as_mut_ptr().cast() }
    }
}
