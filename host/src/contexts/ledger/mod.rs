//! What came of a context's commands, and who has yet to be told.
//!
//! Whether a result is right follows from the memory alone; see `failures.rs`. A command's lease
//! only decides whose `finish` returns its error too.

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

use self::failures::{Causes, Failure};
pub use self::queue::Owner;
use self::queue::{Queue, Queued, Role};

#[derive(Default)]
pub struct Ledger {
    queue: Queue,
    latest: Ticket,
    /// The whole buffer that each view is part of, which stands for the view in all else here.
    pub wholes: BTreeMap<ResourceId, ResourceId>,
    /// For each program, which parameters its kernels declare as inputs.
    pub inputs: BTreeMap<ResourceId, Vec<Vec<bool>>>,
    /// The failures that each lease's `finish` has yet to return, the oldest first.
    untold: BTreeMap<LeaseId, Vec<Arc<Untold>>>,
}

/// A failure that is logged in the end, unless it has been returned to a caller by then.
struct Untold(Arc<Failure>);

impl Drop for Untold {
    fn drop(&mut self) {
        if self.0.returned_at.get().is_none() {
            tracing::warn!("nobody has read the error of a queued command: {}", self.0.error);
        }
    }
}

/// An error on its way to a caller, with the others that it stands for.
pub struct Report {
    pub error: Error,
    lease: Option<LeaseId>,
    causes: Causes,
    /// So that they are not logged when their lease ends first.
    _untold: Vec<Arc<Untold>>,
}

impl Ledger {
    pub fn whole(&self, id: ResourceId) -> ResourceId {
        self.wholes.get(&id).copied().unwrap_or(id)
    }

    /// Whether no memory is spoiled, or about to be.
    pub fn is_clean(&self) -> bool {
        self.queue.errors == 0 && self.queue.spoiled.0.is_empty()
    }

    /// Notes a command, before the device can run it. Tickets rise from call to call.
    pub fn add(&mut self, ticket: Ticket, owner: Owner, command: &Command) {
        let inputs = match command {
            Command::Launch(it) => self.inputs.get(&it.program).and_then(|all| all.get(it.kernel)),
            _ => None,
        };
        let is_input = |index| inputs.and_then(|inputs| inputs.get(index)) == Some(&true);
        let mut memory = Vec::new();
        command.accesses(|id, access| match access {
            Access::Reads => memory.push((self.whole(id), Role::Input)),
            Access::Writes => memory.push((self.whole(id), Role::Output)),
            Access::Argument(index) if is_input(index) => {
                memory.push((self.whole(id), Role::DeclaredInput));
            }
            Access::Argument(_) => memory.push((self.whole(id), Role::InputAndOutput)),
            Access::Frees => memory.push((id, Role::Freed)),
            Access::ReadsOther | Access::WritesOther => {}
        });
        if let Command::Release(id) = command {
            self.wholes.remove(id);
            self.inputs.remove(id);
        }
        let previous = std::mem::replace(&mut self.latest, ticket);
        let queued = Queued { ticket, previous, owner, memory, own_cancel: None, error: None };
        self.queue.unsettled.push_back(queued);
    }

    /// The tickets of a lease's commands that may be unfinished.
    pub fn tickets_of(&self, lease: LeaseId) -> Vec<Ticket> {
        let own = self.queue.unsettled.iter().filter(|it| it.owner.lease == Some(lease));
        own.map(|command| command.ticket).collect()
    }

    /// Notes that a thread is about to cancel its own launches, of one lease or of all.
    pub fn note_own_cancel(&mut self, canceller: Owner, up_to: Ticket) {
        for Queued { owner, own_cancel, error, .. } in &mut self.queue.unsettled {
            let is_covered = canceller.lease.is_none() || canceller.lease == owner.lease;
            if is_covered && owner.thread == canceller.thread && error.is_none() {
                *own_cancel = Some(up_to);
            }
        }
    }

    pub fn note_not_run(&mut self, ticket: Ticket, cause: Cause) {
        let Some(index) = self.queue.index_of(ticket) else { return };
        let command = &mut self.queue.unsettled[index];
        self.queue.errors += usize::from(command.error.is_none());
        command.error = Some(match cause {
            Cause::Cancelled => Error::new(ErrorKind::Cancelled, "the launch was cancelled"),
            Cause::Failed(error) => {
                command.own_cancel = None;
                error
            }
        });
    }

    /// Call it once every command up to `finished` that did not run has been noted.
    pub fn settle_up_to(&mut self, finished: Ticket) {
        while self.queue.unsettled.front().is_some_and(|oldest| oldest.ticket <= finished)
            && let Some(command) = self.queue.unsettled.pop_front()
        {
            self.settle(&command);
        }
    }

    /// Why the result of a finished command is not to be believed, if it is not.
    pub fn report_on(&mut self, ticket: Ticket) -> Option<Report> {
        if !self.is_clean() {
            for command in self.queue.take_with_predecessors(ticket) {
                self.settle(&command);
            }
        }
        let run = self.queue.failed_run_with(ticket)?;
        self.report(run.lease, run.causes.clone())
    }

    /// What `finish` returns. Without a lease, that is any error that nobody has had.
    pub fn report_for(&self, lease: Option<LeaseId>) -> Option<Report> {
        let Some(id) = lease else {
            let causes = self.queue.spoiled.0.values().flat_map(|spoil| &spoil.causes);
            let unread = causes.filter(|cause| cause.returned_at.get().is_none());
            return self.report(None, unread.cloned().collect());
        };
        self.report(lease, self.untold.get(&id)?.iter().map(|it| it.0.clone()).collect())
    }

    /// Notes that a report's error has been returned to a caller.
    pub fn note_returned(&mut self, report: &Report) {
        for cause in &report.causes {
            let _ = cause.returned_at.set(self.latest);
            cause.told.lock().extend(report.lease);
        }
        if let Some(lease) = report.lease
            && let Some(untold) = self.untold.get_mut(&lease)
        {
            untold.retain(|it| !it.0.told.lock().contains(&lease));
        }
    }

    pub fn begin_lease(&mut self, lease: LeaseId) {
        self.untold.insert(lease, Vec::new());
    }

    pub fn end_lease(&mut self, lease: LeaseId) {
        self.untold.remove(&lease);
    }

    fn report(&self, lease: Option<LeaseId>, causes: Causes) -> Option<Report> {
        let error = causes.first()?.error.clone();
        let untold = lease.and_then(|lease| self.untold.get(&lease)).cloned().unwrap_or_default();
        Some(Report { error, lease, causes, _untold: untold })
    }

    fn settle(&mut self, command: &Queued) {
        for cause in self.queue.settle(command) {
            let Owner { lease, thread } = command.owner;
            match lease.and_then(|lease| Some((lease, self.untold.get_mut(&lease)?))) {
                _ if cause.own_canceller == Some(thread) => {}
                Some((lease, untold)) => {
                    let is_listed = untold.iter().rev().any(|it| Arc::ptr_eq(&it.0, &cause));
                    if !is_listed && !cause.told.lock().contains(&lease) {
                        untold.push(Arc::new(Untold(cause)));
                    }
                }
                None if command.error.is_some() => drop(Untold(cause)),
                None => {}
            }
        }
    }
}
