//! Keeping a forked child away from what belongs to its parent.
//!
//! A child has copies of the parent's handles, but none of its threads. What a handle refers to may
//! be locked by a thread that the child lacks, or may be shared with the parent. So the child must
//! neither use nor drop such a handle.
//!
//! A process's *generation* is a number that changes at a fork, so it tells a child from its
//! parent.

pub use crate::this_system::forks::{ParentOnlyFile, postponed};
use crate::this_system::forks::{generation, start_counting};

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u64);

impl Origin {
    /// This process. It also starts the counting of forks, so that a later fork changes the
    /// generation.
    pub fn here() -> Self {
        start_counting();
        Origin(generation())
    }

    /// Whether the origin is this process, and not an ancestor that this process was forked from.
    pub fn is_here(self) -> bool {
        self.0 == generation()
    }
}

/// A value that only the process that made it can use. A forked child cannot reach the value, and
/// leaks it instead of dropping it.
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
        if self.origin.is_here() { self.value.as_ref() } else { None }
    }
}

impl<T> Drop for ProcessLocal<T> {
    /// Leaks the value in a forked child, where dropping it could hang or disturb the parent.
    fn drop(&mut self) {
        if !self.origin.is_here() {
            std::mem::forget(self.value.take());
        }
    }
}
