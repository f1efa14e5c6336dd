//! The commands that have been queued on a context, and what came of those that failed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpuhost_plugin_api::Error;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::failures::{Causes, Spoiled};
use crate::caller::ThreadKey;

/// Past this many, the two oldest runs become one. A wait for a ticket between them then fails too.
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

pub struct Queued {
    pub ticket: Ticket,
    /// The ticket of the command before it.
    pub previous: Ticket,
    pub owner: Owner,
    pub memory: Vec<(ResourceId, Role)>,
    /// How far a cancel by its own thread reaches, if there has been one.
    pub own_cancel: Option<Ticket>,
    /// Why it did not run.
    pub error: Option<Error>,
}

/// Commands in a row, after the ticket `previous`, that have the same lease and causes.
pub struct FailedRun {
    previous: Ticket,
    pub lease: Option<LeaseId>,
    pub causes: Causes,
}

#[derive(Default)]
pub struct Queue {
    /// The commands that have not been applied to `spoiled`, the oldest first.
    pub unsettled: VecDeque<Queued>,
    /// How many of them did not run.
    pub errors: usize,
    pub spoiled: Spoiled,
    /// By the last ticket of each.
    failed: BTreeMap<Ticket, FailedRun>,
}

impl Queue {
    pub fn index_of(&self, ticket: Ticket) -> Option<usize> {
        self.unsettled.binary_search_by_key(&ticket, |command| command.ticket).ok()
    }

    /// Takes out a command that has finished ahead of its turn, and those that it waited for.
    pub fn take_with_predecessors(&mut self, ticket: Ticket) -> Vec<Queued> {
        let Some(place) = self.index_of(ticket) else { return Vec::new() };
        // The memory of those taken so far, with whether one of them may write it.
        let (mut taken, mut used) = (Vec::new(), BTreeMap::<ResourceId, bool>::new());
        for index in (0..=place).rev() {
            let conflicts = |&(id, role): &(ResourceId, Role)| {
                used.get(&id).is_some_and(|&is_written| is_written || role != Role::Input)
            };
            if index == place || self.unsettled[index].memory.iter().any(conflicts) {
                for &(id, role) in &self.unsettled[index].memory {
                    *used.entry(id).or_default() |= role != Role::Input;
                }
                taken.extend(self.unsettled.remove(index));
            }
        }
        taken.reverse();
        taken
    }

    /// Applies a command that was taken out, and returns why it is not to be believed.
    pub fn settle(&mut self, command: &Queued) -> Causes {
        self.errors -= usize::from(command.error.is_some());
        let causes = self.spoiled.apply(command);
        if causes.is_empty() {
            return causes;
        }
        let mut run = FailedRun {
            previous: command.previous,
            lease: command.owner.lease,
            causes: causes.clone(),
        };
        if let Some(before) = self.failed.get(&command.previous)
            && before.lease == run.lease
            && before.causes.iter().map(Arc::as_ptr).eq(causes.iter().map(Arc::as_ptr))
        {
            run.previous = before.previous;
            self.failed.remove(&command.previous);
        }
        self.failed.insert(command.ticket, run);
        if self.failed.len() > MOST_RUNS
            && let Some((_, oldest)) = self.failed.pop_first()
            && let Some(next) = self.failed.values_mut().next()
        {
            next.previous = oldest.previous;
        }
        causes
    }

    pub fn failed_run_with(&self, ticket: Ticket) -> Option<&FailedRun> {
        let (_, run) = self.failed.range(ticket..).next()?;
        (run.previous < ticket).then_some(run)
    }
}
