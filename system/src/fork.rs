//! Keeping a forked child away from what belongs to its parent.
//!
//! A child has copies of the parent's handles, but none of its threads. Whatever a handle leads to
//! may be locked for good, or be shared with the parent. So the child neither uses nor drops it.

pub use crate::this_system::forks::{ParentOnlyFile, postponed};
use crate::this_system::forks::{generation, start_counting};

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u64);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        start_counting();
        Origin(generation())
    }

    /// Whether it is this process, and not one that this was forked from.
    pub fn is_here(self) -> bool {
        self.0 == generation()
    }
}

/// A value that only the process that made it can reach, or drops.
#[derive(Debug)]
pub struct ProcessLocal<T> {
    origin: Origin,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        ProcessLocal { origin: Origin::here(), value: Some(value) }
    }

    /// The value, unless this process is a forked child.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.origin.is_here())
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            std::mem::forget(self.value.take());
        }
    }
}
