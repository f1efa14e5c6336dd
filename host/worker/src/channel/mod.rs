//! The *channel*: shared memory through which a host and a worker talk. It holds a pipe in each
//! direction, and says which commands have finished and which are cancelled.
//!
//! Each side has a *notifier*, through which the other wakes it. That is a pair of counters in the
//! shared memory, and a *signal*: the operating system's object to sleep on.
//!
//! A driver's bug can overwrite any of the memory, so the host trusts none of it. Positions are
//! checked, and bytes are copied out before they are read.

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

/// How many tickets can be published as finished ahead of their turn.
const EARLY_SLOTS: usize = 4096;
/// A ticket is a position in the pipe, counted in bytes. Hardly any instruction is shorter than
/// this, so neighbouring tickets rarely share a slot.
const BYTES_PER_EARLY_SLOT: u64 = 8;
/// The index of the worker's notifier among the counters and the signals.
const WORKER: usize = 0;
/// The index of the host's notifier.
const HOST: usize = 1;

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
    /// Every instruction up to this ticket has finished, and any failure of it is in `answers`. A
    /// build on the build thread does not hold this back: only its reply says that it is over.
    pub finished: Line<AtomicU64>,
    /// How many tenths of a second of CPU time the thread that compiles has had.
    pub compiler_ticks: Line<AtomicU64>,
    /// Which launches are to be dropped.
    pub cancellations: Line<Cancellations>,
    /// The worker's, then the host's.
    counters: [Line<Counters>; 2],
    /// The number by which both processes open the worker's signal. The host's has the next number.
    signal: AtomicU64,
    /// Tickets after `finished` that have finished too. Overwriting one does no harm: the host then
    /// only learns of it once `finished` has passed it.
    early: [AtomicU64; EARLY_SLOTS],
}

impl Shared {
    /// Whether an instruction has finished, either in its turn or ahead of earlier ones. If so, any
    /// failure of it is in `answers`.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished.load(SeqCst) >= ticket || self.early_slot(ticket).load(SeqCst) == ticket
    }

    /// Notes that an instruction has finished, though earlier ones have not.
    pub fn finish_early(&self, ticket: Ticket) {
        self.early_slot(ticket).store(ticket, SeqCst);
    }

    /// The slot of `early` for a ticket.
    fn early_slot(&self, ticket: Ticket) -> &AtomicU64 {
        &self.early[(ticket / BYTES_PER_EARLY_SLOT) as usize % EARLY_SLOTS]
    }
}

/// A mapped channel.
pub struct Channel {
    mapping: Mapping,
    /// The worker's, then the host's.
    signals: [Signal; 2],
}

impl Channel {
    /// Makes a channel, and the handle by which a worker opens it. The signals get a unique number,
    /// which is stored in the channel so that the worker opens the same ones.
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
        Notifier(&self.counters[WORKER], &self.signals[WORKER])
    }

    /// Notified when the host has something to look at.
    pub fn host(&self) -> Notifier<'_> {
        Notifier(&self.counters[HOST], &self.signals[HOST])
    }

    /// Maps the memory, which must be exactly the size of [`Shared`], since it is used as one. The
    /// channel is not usable until [`Channel::with_signals`] has run.
    fn map(memory: &Handle) -> io::Result<Self> {
        let mapping = memory.map()?;
        if mapping.len() != size_of::<Shared>() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Channel { mapping, signals: Default::default() })
    }

    /// Opens the worker's signal and the host's. Both processes find them by the number that is in
    /// the shared memory.
    fn with_signals(self) -> io::Result<Self> {
        let number = self.signal.load(SeqCst);
        let worker = Signal::shared(number)?;
        let host = Signal::shared(number.wrapping_add(1))?;
        Ok(Channel { mapping: self.mapping, signals: [worker, host] })
    }
}

impl std::ops::Deref for Channel {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned, of the right size, sealed against shrinking, and
        // lives as long as `self`. `Shared` is only atomics and cells, valid whatever their bits.
        unsafe { &*self.mapping.as_mut_ptr().cast() }
    }
}
