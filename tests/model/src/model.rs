//! What the buffers would hold if every command ran, in order, and what the reads have returned.
//!
//! An error frees gpuhost of the model in one way: a command that is queued after the error was
//! returned makes the memory that it writes good again, whatever the failed command left there.
//! So a read that differs is wrong unless such a write came before it.

use std::ops::Range;

use gpuhost::{Error, ErrorKind};

/// The order of events within a round.
pub type Moment = u64;

/// What the kernels add to a value, for each value of their input.
pub fn mix(value: u32, rounds: u32) -> u32 {
    let step =
        |value: u32, round| (value ^ (value >> 15)).wrapping_mul(2_654_435_761).wrapping_add(round);
    (0..rounds).fold(value, step).wrapping_add(1)
}

/// Whether an error is a simulated driver's refusal, or comes of an actor's cancellation.
pub fn is_provoked(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Cancelled)
}

#[derive(Default)]
pub struct Tally {
    pub right: usize,
    pub errors: usize,
    /// Reads that differ from the model after an error and a later write.
    pub undecided: usize,
    /// The call behind each wrong result.
    pub wrong: Vec<&'static str>,
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.right += other.right;
        self.errors += other.errors;
        self.undecided += other.undecided;
        self.wrong.extend(other.wrong);
    }
}

/// What a read must return, if it succeeds.
pub struct Expectation {
    call: &'static str,
    queued_at: Moment,
    values: Vec<u32>,
}

#[derive(Default)]
pub struct Model {
    buffers: Vec<Vec<u32>>,
    now: Moment,
    writes: Vec<Moment>,
    /// When the first of the calls that returned an error began.
    first_error: Option<Moment>,
    /// Once an error has been returned, what a failed kernel declares `const` can be read again.
    pub has_written_through_const: bool,
    differing: Vec<(&'static str, Moment)>,
    tally: Tally,
}

impl Model {
    pub fn new(buffers: usize, len: usize) -> Self {
        Model { buffers: vec![vec![0; len]; buffers], ..Model::default() }
    }

    pub fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }

    pub fn has_had_an_error(&self) -> bool {
        self.first_error.is_some()
    }

    pub fn values(&self, buffer: usize, range: Range<usize>) -> Vec<u32> {
        self.buffers[buffer][range].to_vec()
    }

    /// The values that a command writes. Call it once that has been queued.
    pub fn write(&mut self, buffer: usize, range: Range<usize>) -> &mut [u32] {
        let now = self.tick();
        self.writes.push(now);
        &mut self.buffers[buffer][range]
    }

    pub fn expect(&mut self, call: &'static str, values: Vec<u32>) -> Expectation {
        Expectation { call, queued_at: self.tick(), values }
    }

    pub fn compare(&mut self, expected: Expectation, got: &[u32]) {
        if got == expected.values {
            self.tally.right += 1;
        } else {
            self.differing.push((expected.call, expected.queued_at));
        }
    }

    /// Compares the result of work on other buffers than the model's, which nothing excuses.
    pub fn compare_unshared(&mut self, call: &'static str, expected: &[u32], got: &[u32]) {
        if got == expected {
            self.tally.right += 1;
        } else {
            self.tally.wrong.push(call);
        }
    }

    /// Notes the error of a call that began at this moment. One that was not provoked is given
    /// back, and ends the run.
    pub fn note_error(&mut self, began_at: Moment, error: Error) -> Result<(), Error> {
        if !is_provoked(&error) {
            return Err(error);
        }
        self.tally.errors += 1;
        self.first_error = Some(self.first_error.map_or(began_at, |first| first.min(began_at)));
        Ok(())
    }

    pub fn conclude(&mut self) -> Tally {
        for &(call, queued_at) in &self.differing {
            let follows_a_retry = self.first_error.is_some_and(|error| {
                let since_error = error..queued_at;
                let has_written = self.writes.iter().any(|write| since_error.contains(write));
                has_written || (self.has_written_through_const && !since_error.is_empty())
            });
            if follows_a_retry {
                self.tally.undecided += 1;
            } else {
                self.tally.wrong.push(call);
            }
        }
        std::mem::take(&mut self.tally)
    }
}
