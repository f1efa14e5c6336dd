//! What came of a context's commands, and which errors have yet to be returned to whom.
//!
//! A queued command fails after its caller has gone on, so its error is returned later: by a wait
//! for that command or for one that depends on it, or by its lease's `finish`. Whether a result is
//! right follows from the memory alone; see `failures.rs`. A command's lease only decides whose
//! `finish` returns its error too.
//!
//! - A command is *settled* once it has finished and its effect on the spoiled memory is recorded.
//! - The *causes* of a wrong result are the failures that it depends on.
//! - A *report* is an error on its way to a caller. The error is *returned* once the caller has it.
//! - A failure is *pending* for a lease while that lease's `finish` has yet to return it.
//! - A *declared input* is a kernel's `const` pointer parameter.

mod failures;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuhost_plugin_api::backend::{Command, ResourceId};
use gpuhost_plugin_api::wire::Access;
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_worker::protocol::{Cause, LeaseId, Ticket};
use gpuhost_worker::views::Views;

use self::failures::{Causes, Failure};
pub use self::queue::Owner;
use self::queue::{Queue, Queued, Role};

#[derive(Default)]
pub struct Ledger {
    queue: Queue,
    /// The ticket of the latest command.
    latest: Ticket,
    /// Everywhere else in the ledger, the whole buffer stands in for a view of it.
    pub views: Views,
    /// For each program, each of its kernels and each parameter, whether it is declared an input.
    pub declared_inputs: BTreeMap<ResourceId, Vec<Vec<bool>>>,
    /// The failures that each lease's `finish` has yet to return, the oldest first.
    pending: BTreeMap<LeaseId, Vec<Arc<PendingFailure>>>,
}

/// A failure that is logged when this is dropped, unless it has been returned to a caller by then.
struct PendingFailure {
    failure: Arc<Failure>,
}

impl Drop for PendingFailure {
    fn drop(&mut self) {
        log_unless_returned(&self.failure);
    }
}

/// Logs a failure if no caller has had its error. This is for when no `finish` can return it.
fn log_unless_returned(failure: &Failure) {
    if !failure.was_returned() {
        tracing::warn!("nobody has read the error of a queued command: {}", failure.error);
    }
}

/// An error on its way to a caller. Once the caller has it, [`Ledger::note_returned`] must be told.
pub struct FailureReport {
    pub error: Error,
    lease: Option<LeaseId>,
    /// All the failures that the error stands for.
    causes: Causes,
    /// Keeps the lease's failures from being logged as unread if the lease ends first.
    _pending: Vec<Arc<PendingFailure>>,
}

impl Ledger {
    /// Whether no memory is spoiled, or about to be.
    pub fn is_clean(&self) -> bool {
        self.queue.unsettled_errors == 0 && self.queue.spoiled.is_empty()
    }

    /// Records a newly queued command, before any failure of it can be noted. Tickets must rise
    /// from call to call.
    pub fn add(&mut self, ticket: Ticket, owner: Owner, command: &Command) {
        let memory = self.memory_used_by(command);
        // The id may be that of a view or of a program. Either way, it will not be used again.
        if let Command::Release(id) = command {
            self.views.remove(*id);
            self.declared_inputs.remove(id);
        }

        let previous = std::mem::replace(&mut self.latest, ticket);
        let queued = Queued { ticket, previous, owner, memory, own_cancel: None, error: None };
        self.queue.unsettled.push_back(queued);
    }

    /// The buffers and images that a command uses, and what it does with each.
    fn memory_used_by(&self, command: &Command) -> Vec<(ResourceId, Role)> {
        let declared_inputs = self.declared_inputs_of(command).unwrap_or_default();
        let is_declared_input = |index: usize| declared_inputs.get(index) == Some(&true);

        let mut memory = Vec::new();
        command.accesses(|id, access| {
            let role = match access {
                Access::Reads => Role::Input,
                Access::Writes => Role::Output,
                Access::Argument(index) if is_declared_input(index) => Role::DeclaredInput,
                Access::Argument(_) => Role::InputAndOutput,
                Access::Frees => Role::Freed,
                // Staging memory, programs and timers cannot be spoiled.
                Access::ReadsOther | Access::WritesOther => return,
            };
            // A use of a view counts as a use of its whole buffer. But freeing a view does not free
            // that buffer, so there the view keeps its own id.
            let id = if role == Role::Freed { id } else { self.views.whole(id) };
            memory.push((id, role));
        });
        memory
    }

    /// If the command is a launch, whether its kernel declares each parameter an input.
    fn declared_inputs_of(&self, command: &Command) -> Option<&[bool]> {
        let Command::Launch(launch) = command else { return None };
        let kernels = self.declared_inputs.get(&launch.program)?;
        kernels.get(launch.kernel).map(Vec::as_slice)
    }

    /// The tickets of a lease's commands that may be unfinished, the oldest first.
    pub fn tickets_of(&self, lease: LeaseId) -> Vec<Ticket> {
        let commands = self.queue.unsettled.iter();
        commands
            .filter(|command| command.owner.lease == Some(lease))
            .map(|command| command.ticket)
            .collect()
    }

    /// Marks a thread's commands as cancelled by that thread itself, just before it cancels them.
    /// It knows that their result is partial, so it will get no error for those that are dropped.
    ///
    /// If the canceller has a lease, only its commands under that lease are marked. A command that
    /// has failed already keeps its error. `up_to` is the last ticket that the cancellation covers.
    pub fn note_own_cancel(&mut self, canceller: Owner, up_to: Ticket) {
        for command in &mut self.queue.unsettled {
            let covers_lease = canceller.lease.is_none() || canceller.lease == command.owner.lease;
            let is_own = command.owner.thread == canceller.thread;
            if covers_lease && is_own && command.error.is_none() {
                command.own_cancel = Some(up_to);
            }
        }
    }

    /// Records the worker's answer that a command did not run. Its memory is spoiled later, when
    /// the command is settled.
    pub fn note_not_run(&mut self, ticket: Ticket, cause: Cause) {
        let Some(index) = self.queue.index_of(ticket) else { return };
        let command = &mut self.queue.unsettled[index];
        if command.error.is_none() {
            self.queue.unsettled_errors += 1;
        }

        match cause {
            Cause::Cancelled => {
                command.error = Some(Error::new(ErrorKind::Cancelled, "the launch was cancelled"));
            }
            Cause::Failed(error) => {
                command.error = Some(error);
                // The driver refused it. Its thread must get that error even if it has cancelled
                // it.
                command.own_cancel = None;
            }
        }
    }

    /// Settles the commands up to `finished`. Each of them that did not run must have been passed
    /// to [`Ledger::note_not_run`] before.
    pub fn settle_up_to(&mut self, finished: Ticket) {
        while self.queue.unsettled.front().is_some_and(|oldest| oldest.ticket <= finished)
            && let Some(command) = self.queue.unsettled.pop_front()
        {
            self.settle(&command);
        }
    }

    /// The report for a finished command whose result is wrong. `None` if the result is right.
    pub fn report_on(&mut self, ticket: Ticket) -> Option<FailureReport> {
        // The command may have finished ahead of earlier ones, and so not be settled yet. It is
        // settled now, after those that it depends on. With no failure about, that can be skipped.
        if !self.is_clean() {
            for command in self.queue.take_with_predecessors(ticket) {
                self.settle(&command);
            }
        }
        // Failed commands are remembered in runs of neighbours that have the same causes.
        let run = self.queue.failed_run_with(ticket)?;
        self.report(run.lease, run.causes.clone())
    }

    /// The report that `finish` returns for a lease: its oldest pending failure, standing for all
    /// of them. A caller without a lease gets any failure that spoils memory and that nobody has
    /// had.
    pub fn report_for(&self, lease: Option<LeaseId>) -> Option<FailureReport> {
        let causes = match lease {
            Some(lease) => {
                let pending = self.pending.get(&lease)?;
                pending.iter().map(|pending| pending.failure.clone()).collect()
            }
            None => {
                let spoiling = self.queue.spoiled.causes();
                spoiling.filter(|cause| !cause.was_returned()).cloned().collect()
            }
        };
        self.report(lease, causes)
    }

    /// Records that a caller has had a report's error. Commands that are queued from now on can
    /// make the spoiled memory good again, and the lease's `finish` does not return the error
    /// again.
    pub fn note_returned(&mut self, report: &FailureReport) {
        for cause in &report.causes {
            // This keeps the ticket of the first return, if there has been one.
            let _ = cause.returned_at.set(self.latest);
            if let Some(lease) = report.lease {
                cause.returned_to.lock().insert(lease);
            }
        }

        if let Some(lease) = report.lease
            && let Some(pending) = self.pending.get_mut(&lease)
        {
            pending.retain(|pending| !pending.failure.returned_to.lock().contains(&lease));
        }
    }

    pub fn begin_lease(&mut self, lease: LeaseId) {
        self.pending.insert(lease, Vec::new());
    }

    /// Forgets a lease, which logs those of its errors that no caller has had.
    pub fn end_lease(&mut self, lease: LeaseId) {
        self.pending.remove(&lease);
    }

    /// A report with the error of the first cause. `None` if there are no causes.
    fn report(&self, lease: Option<LeaseId>, causes: Causes) -> Option<FailureReport> {
        let error = causes.first()?.error.clone();
        let pending = lease.and_then(|lease| self.pending.get(&lease)).cloned().unwrap_or_default();
        Some(FailureReport { error, lease, causes, _pending: pending })
    }

    /// Settles a finished command. If its result is wrong, each cause becomes pending for the
    /// command's lease, unless it is already, or that lease has had it.
    fn settle(&mut self, command: &Queued) {
        for cause in self.queue.settle(command) {
            // A thread is not told of its own cancellation.
            if cause.own_canceller == Some(command.owner.thread) {
                continue;
            }

            if let Some(lease) = command.owner.lease
                && let Some(pending) = self.pending.get_mut(&lease)
            {
                let is_listed =
                    pending.iter().rev().any(|listed| Arc::ptr_eq(&listed.failure, &cause));
                if !is_listed && !cause.returned_to.lock().contains(&lease) {
                    pending.push(Arc::new(PendingFailure { failure: cause }));
                }
            } else if command.error.is_some() {
                // The command itself failed, and has no lease whose `finish` could say so.
                log_unless_returned(&cause);
            }
        }
    }
}
