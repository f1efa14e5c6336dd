//! The commands that have been queued on a context, and what came of those that failed.
//!
//! A command is *settled* once it has finished and its effect on the spoiled memory is recorded.
//! After that, a command that succeeded is forgotten. One that failed is remembered with its
//! *causes*, the failures that make its result wrong, since a caller may ask about it at any time.
//!
//! One failure can spoil thousands of commands in a row. So neighbours with the same lease and
//! causes are remembered together, as a *run*: a range of tickets.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuhost_plugin_api::Error;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::failures::{Causes, SpoiledMemory};
use crate::caller::ThreadKey;

/// Past this many runs of failed commands, the two oldest become one. A wait for a ticket between
/// them then fails too, which is safer than forgetting a failure.
const MOST_RUNS: usize = 1 << 14;

/// Who queued a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub lease: Option<LeaseId>,
    pub thread: ThreadKey,
}

/// What a command does with a buffer or an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Input,
    /// A kernel's `const` pointer. The kernel may write it all the same, so a failure spoils it,
    /// but only until the error has been returned.
    DeclaredInput,
    InputAndOutput,
    Output,
    Freed,
}

impl Role {
    pub fn writes(self) -> bool {
        matches!(self, Role::InputAndOutput | Role::Output)
    }
}

/// A command that has not been settled.
pub struct Queued {
    pub ticket: Ticket,
    /// The ticket of the command before it.
    pub previous: Ticket,
    pub owner: Owner,
    /// The buffers and images that it uses.
    pub memory: Vec<(ResourceId, Role)>,
    /// If its own thread has cancelled it, the last ticket that the cancellation covers.
    pub own_cancel: Option<Ticket>,
    /// Why it did not run.
    pub error: Option<Error>,
}

/// Failed commands in a row that have the same lease and the same causes.
pub struct FailedRun {
    /// The ticket just before the run's first command.
    previous: Ticket,
    pub lease: Option<LeaseId>,
    pub causes: Causes,
}

impl FailedRun {
    /// Whether the two could be one run. The causes must be the very same failures, and not only
    /// equal errors.
    fn has_same_lease_and_causes(&self, other: &FailedRun) -> bool {
        let own_causes = self.causes.iter().map(Arc::as_ptr);
        let other_causes = other.causes.iter().map(Arc::as_ptr);
        self.lease == other.lease && own_causes.eq(other_causes)
    }
}

#[derive(Default)]
pub struct Queue {
    /// The commands that have not been settled, the oldest first.
    pub unsettled: VecDeque<Queued>,
    /// How many of the unsettled commands did not run.
    pub unsettled_errors: usize,
    pub spoiled: SpoiledMemory,
    /// Each run is listed under the ticket of its last command.
    failed_runs: BTreeMap<Ticket, FailedRun>,
}

impl Queue {
    /// The index of a command in `unsettled`.
    pub fn index_of(&self, ticket: Ticket) -> Option<usize> {
        self.unsettled.binary_search_by_key(&ticket, |command| command.ticket).ok()
    }

    /// Removes a finished command from `unsettled`, together with the earlier commands that it had
    /// to wait for, and returns them oldest first.
    ///
    /// This lets a command be settled while unrelated earlier ones are still running. Those that it
    /// waited for must have finished too, and may have spoiled its memory.
    pub fn take_with_predecessors(&mut self, ticket: Ticket) -> Vec<Queued> {
        let Some(own_index) = self.index_of(ticket) else { return Vec::new() };
        let mut taken = Vec::new();
        // For each piece of memory that the taken commands use, whether one of them may write it.
        let mut may_be_written = BTreeMap::<ResourceId, bool>::new();

        // Going back in time, a command is taken if one that is taken already had to wait for it.
        for index in (0..=own_index).rev() {
            // Two uses of the same memory run in order unless both only read it.
            let conflicts = |&(id, role): &(ResourceId, Role)| match may_be_written.get(&id) {
                Some(&is_written) => is_written || role != Role::Input,
                None => false,
            };
            let memory = &self.unsettled[index].memory;
            if index != own_index && !memory.iter().any(conflicts) {
                continue;
            }

            for &(id, role) in memory {
                let is_written = may_be_written.entry(id).or_default();
                *is_written |= role != Role::Input;
            }
            if let Some(command) = self.unsettled.remove(index) {
                taken.push(command);
            }
        }
        taken.reverse();
        taken
    }

    /// Settles a command that was taken out of `unsettled`, and returns the causes of its failure.
    pub fn settle(&mut self, command: &Queued) -> Causes {
        if command.error.is_some() {
            self.unsettled_errors -= 1;
        }
        let causes = self.spoiled.apply(command);
        if !causes.is_empty() {
            self.record_failure(command, causes.clone());
        }
        causes
    }

    /// Adds a failed command to the run that ends just before it, or else starts a new run.
    fn record_failure(&mut self, command: &Queued, causes: Causes) {
        let mut run = FailedRun { previous: command.previous, lease: command.owner.lease, causes };
        if let Some(run_before) = self.failed_runs.get(&command.previous)
            && run_before.has_same_lease_and_causes(&run)
        {
            run.previous = run_before.previous;
            self.failed_runs.remove(&command.previous);
        }
        self.failed_runs.insert(command.ticket, run);

        if self.failed_runs.len() > MOST_RUNS {
            self.merge_oldest_runs();
        }
    }

    /// Saves memory by stretching the second oldest run back over the oldest. The commands between
    /// the two then count as failed too, which is safer than forgetting a failure.
    fn merge_oldest_runs(&mut self) {
        let Some((_, oldest)) = self.failed_runs.pop_first() else { return };
        if let Some(second_oldest) = self.failed_runs.values_mut().next() {
            second_oldest.previous = oldest.previous;
        }
    }

    /// The run that a settled command is part of. `None` if the command succeeded.
    pub fn failed_run_with(&self, ticket: Ticket) -> Option<&FailedRun> {
        // This is the first run that ends at or after the ticket. It may also begin after it.
        let (_, run) = self.failed_runs.range(ticket..).next()?;
        if run.previous < ticket { Some(run) } else { None }
    }
}
