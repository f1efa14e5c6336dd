//! Commands that did not run, and who has heard of each.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_worker::protocol::{Cause, LeaseId, NotRun, Owner, ThreadKey, Ticket};

/// Past this many, known failures are forgotten and the others are merged.
const REMEMBERED: usize = 64;

/// A wait that has ended.
pub struct Waited {
    /// What had finished when it began.
    pub began_at: Ticket,
    pub up_to: Ticket,
    /// The commands that it was for, if it was not just for all before.
    pub own: Option<RangeInclusive<Ticket>>,
}

/// A command that failed, or the launches of one owner that one cancellation dropped.
pub struct Failure {
    pub owner: Owner,
    /// Whether its lease has ended, or it had none.
    pub is_orphan: bool,
    /// What may be wrong because of it.
    pub memory: BTreeSet<ResourceId>,
    /// Ascending, and never empty.
    tickets: Vec<Ticket>,
    cause: Cause,
    heard_by: Vec<Owner>,
    /// Whether whoever queued it knows. From then on it fails only waits for itself.
    is_known: bool,
    /// Whether it is an orphan that another thread has heard of. It is then news to its own alone.
    is_passed_on: bool,
}

/// The oldest first.
#[derive(Default)]
pub struct Failures(Vec<Failure>);

impl Failure {
    pub fn first_ticket(&self) -> Ticket {
        self.tickets[0]
    }

    fn is_among(&self, tickets: &RangeInclusive<Ticket>) -> bool {
        let next = self.tickets.get(self.tickets.partition_point(|it| it < tickets.start()));
        next.is_some_and(|ticket| tickets.contains(ticket))
    }

    fn error(&self) -> Error {
        match &self.cause {
            Cause::Failed(error) => error.clone(),
            Cause::Cancelled(_) => Error::new(ErrorKind::Cancelled, "the launch was cancelled"),
        }
    }
}

impl Failures {
    pub fn add(&mut self, NotRun { ticket, owner, memory, cause }: NotRun, is_orphan: bool) {
        let is_full = self.0.iter().filter(|it| !it.is_known).count() >= REMEMBERED;
        let takes_it = |it: &&mut Failure| {
            let is_unheard = it.heard_by.is_empty() && !it.is_known;
            it.owner == owner
                && match (&it.cause, &cause) {
                    (Cause::Failed(_), Cause::Failed(_)) => is_full && is_unheard,
                    (earlier, cause) => earlier == cause,
                }
        };
        if let Some(failure) = self.0.iter_mut().rfind(takes_it) {
            failure.tickets.insert(failure.tickets.partition_point(|&it| it < ticket), ticket);
            return failure.memory.extend(memory);
        }
        if self.0.iter().filter(|it| it.is_known).count() >= REMEMBERED {
            self.0.extract_if(.., |it| it.is_known).next();
        }
        let (memory, tickets, heard_by) = (memory.into_iter().collect(), vec![ticket], Vec::new());
        self.0.push(Failure {
            owner,
            is_orphan,
            memory,
            tickets,
            cause,
            heard_by,
            is_known: false,
            is_passed_on: false,
        });
    }

    /// The first failure that is the wait's own, or that `concerns` the listener and is news to it.
    pub fn hear(
        &mut self,
        listener: Owner,
        waited: &Waited,
        concerns: impl Fn(&Failure) -> bool,
    ) -> Result<()> {
        let mut first = None;
        for failure in self.0.iter_mut().filter(|it| it.first_ticket() <= waited.up_to) {
            let was_awaited = failure.tickets.last() > Some(&waited.began_at);
            let is_new_to_it = !failure.heard_by.contains(&listener);
            let is_queuer = listener.thread == failure.owner.thread;
            let is_old = failure.is_known || (failure.is_passed_on && !is_queuer);
            let is_news = is_new_to_it && (!is_old || was_awaited) && concerns(failure);
            if is_news || waited.own.as_ref().is_some_and(|own| failure.is_among(own)) {
                first.get_or_insert_with(|| failure.error());
                failure.heard_by.extend(is_new_to_it.then_some(listener));
                failure.is_known |= listener == failure.owner || (failure.is_orphan && is_queuer);
                failure.is_passed_on |= failure.is_orphan;
            }
        }
        first.map_or(Ok(()), Err)
    }

    pub fn cancelled(
        &mut self,
        lease: Option<LeaseId>,
        thread: ThreadKey,
        tickets: &RangeInclusive<Ticket>,
    ) {
        for failure in self.0.iter_mut().filter(|it| matches!(it.cause, Cause::Cancelled(_))) {
            failure.is_known |= failure.owner.thread == thread
                && (lease.is_none() || lease == failure.owner.lease)
                && failure.is_among(tickets);
        }
    }

    /// A lease has ended. What it has not heard of may have spread to all the memory that it used.
    pub fn orphan(&mut self, lease: LeaseId, memory: impl Iterator<Item = ResourceId> + Clone) {
        for failure in self.0.iter_mut().filter(|it| it.owner.lease == Some(lease)) {
            failure.is_orphan = true;
            failure.memory = memory.clone().collect();
            failure.is_known |= failure.memory.is_empty()
                || failure.heard_by.iter().any(|it| it.lease == Some(lease));
        }
    }

    /// A command that names an orphan's memory passes what is wrong on to the rest that it names.
    pub fn spread(&mut self, memory: impl Iterator<Item = ResourceId> + Clone) {
        for failure in self.0.iter_mut().filter(|it| it.is_orphan && !it.is_known) {
            if memory.clone().any(|id| failure.memory.contains(&id)) {
                failure.memory.extend(memory.clone());
            }
        }
    }

    pub fn release(&mut self, id: ResourceId) {
        for failure in &mut self.0 {
            let was_last = failure.memory.remove(&id) && failure.memory.is_empty();
            failure.is_known |= was_last && failure.is_orphan;
        }
    }
}
