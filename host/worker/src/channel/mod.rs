//! The shared memory through which a host and a worker talk: a pipe each way, and two counters.
//!
//! The host trusts none of it. Positions are checked, and bytes are copied out before they are read.

#![allow(unsafe_code)]

mod bell;
mod pipe;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;

pub use bell::{Bell, Spin};
use memmap2::MmapRaw;
pub use pipe::{Inbox, Pipe};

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
    pub orders: Pipe,
    /// From the worker.
    pub answers: Pipe,
    /// Every order up to this ticket has finished, and any failure of it is in `answers`.
    pub finished: Line<AtomicU64>,
    /// Launches up to this ticket are to be dropped.
    pub cancelled: Line<AtomicU64>,
    /// Rung when the worker has something to do.
    pub worker: Line<Bell>,
    /// Rung when the host has something to look at.
    pub host: Line<Bell>,
}

/// A mapped channel.
pub struct Channel(MmapRaw);

impl Channel {
    /// Makes a channel, and the descriptor by which a worker opens it.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let file = crate::memory::create(size_of::<Shared>())?;
        Ok((Self::open(&file)?, file))
    }

    /// Maps a descriptor from [`Channel::create`].
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        if map.len() == size_of::<Shared>() {
            Ok(Channel(map))
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }
}

impl std::ops::Deref for Channel {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned, of the right size, sealed against shrinking, and
        // lives as long as `self`. `Shared` is only atomics and cells, valid whatever their bits.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
