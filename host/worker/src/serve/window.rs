//! The *window*: how many commands the device's main queue may hold at a time.
//!
//! A driver cannot take a launch back. So it gets only enough to stay busy, and the other launches
//! are *held* in the worker, where they can still be cancelled. The window is narrow while commands
//! are slow, and widens while they are quick.

use std::time::{Duration, Instant};

const NARROWEST: usize = 2;
const WIDEST: usize = 32;
const WIDENING_STEP: usize = 2;
/// Commands count as slow if the queue takes longer than this to finish one.
const SLOW: Duration = Duration::from_millis(1);

pub struct Window {
    size: usize,
    /// When the main queue last finished something, or was last found empty.
    advanced_at: Instant,
}

impl Window {
    pub fn new() -> Self {
        Window { size: NARROWEST, advanced_at: Instant::now() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_narrowest(&self) -> bool {
        self.size == NARROWEST
    }

    pub fn make_narrowest(&mut self) {
        self.size = NARROWEST;
    }

    /// Restarts the clock, so that idle time does not make the next command look slow.
    pub fn note_empty_queue(&mut self) {
        self.advanced_at = Instant::now();
    }

    /// Adapts the size after the main queue has finished a command. A slow command makes the window
    /// as narrow as it gets. A quick one widens it, but only if a launch is waiting for room.
    pub fn note_progress(&mut self, is_launch_held: bool) {
        let previous_advance = std::mem::replace(&mut self.advanced_at, Instant::now());
        if previous_advance.elapsed() > SLOW {
            self.make_narrowest();
        } else if is_launch_held {
            self.size = (self.size + WIDENING_STEP).min(WIDEST);
        }
    }
}
