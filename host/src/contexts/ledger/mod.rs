//! The leases on one context: their terms, their memory, which of them a command belongs to, and
//! who must hear that it did not run. It is plain data, and calls nothing.

mod failures;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::Duration;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::{Request, Result};
use gpuhost_worker::protocol::{LeaseId, NotRun, Owner, ThreadKey, Ticket};

pub use self::failures::Waited;
use self::failures::{Failure, Failures};

/// How many commands' leases are remembered while several leases share the context.
const REMEMBERED_TICKETS: usize = 4096;

/// What a lease was granted.
#[derive(Clone, Debug)]
pub struct Terms {
    pub hang_timeout: Duration,
    pub booking: Option<MemoryBooking>,
    /// Whether it lasts for one call on its thread, which meanwhile works for no older lease.
    pub is_scoped: bool,
    /// The request, if cancelling that ends a running kernel.
    pub stopped_by: Option<Request>,
}

/// Booked memory, which nested leases share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryBooking {
    pub id: u64,
    pub bytes: u64,
}

/// Why memory cannot be allocated.
#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub held: u64,
    pub limit: u64,
    pub is_booked: bool,
}

pub struct Ledger {
    device_memory: u64,
    /// For commands that are given while no lease is out.
    usual_hang_timeout: Duration,
    next_id: NonZeroU64,
    leases: BTreeMap<LeaseId, Account>,
    held_bytes: u64,
    owners: VecDeque<(Ticket, Option<LeaseId>)>,
    /// The whole buffer that each view is part of, which stands for the view in all else here.
    wholes: BTreeMap<ResourceId, ResourceId>,
    failures: Failures,
}

struct Account {
    terms: Terms,
    /// The thread that took the lease, and the one that last used it by name.
    threads: [ThreadKey; 2],
    /// How many of its calls are under way.
    calls: usize,
    last_ticket: Option<Ticket>,
    /// Its commands that may be unfinished.
    queued: VecDeque<Ticket>,
    memory: BTreeMap<ResourceId, Use>,
    made_bytes: u64,
}

/// What a lease has done with a buffer or an image.
#[derive(Clone, Copy, Default)]
struct Use {
    is_made: bool,
    /// The latest ticket before it was last copied to the host.
    read_after: Option<Ticket>,
}

impl Ledger {
    pub fn new(device_memory: u64, usual_hang_timeout: Duration) -> Self {
        let (leases, held_bytes, owners, wholes, failures) = Default::default();
        let next_id = NonZeroU64::MIN;
        Ledger {
            device_memory,
            usual_hang_timeout,
            next_id,
            leases,
            held_bytes,
            owners,
            wholes,
            failures,
        }
    }

    pub fn begin_lease(&mut self, terms: Terms, thread: ThreadKey) -> LeaseId {
        let id = LeaseId(self.next_id);
        self.next_id = self.next_id.saturating_add(1);
        let (calls, last_ticket, queued, memory, made_bytes) = Default::default();
        let threads = [thread; 2];
        self.leases
            .insert(id, Account { terms, threads, calls, last_ticket, queued, memory, made_bytes });
        id
    }

    /// Call it once the lease's commands have finished.
    pub fn end_lease(&mut self, id: LeaseId) {
        if let Some(account) = self.leases.remove(&id) {
            self.failures.orphan(id, account.memory.keys().copied());
        }
    }

    pub fn is_held_by(&self, id: LeaseId, thread: ThreadKey) -> bool {
        self.leases.get(&id).is_some_and(|account| account.threads.contains(&thread))
    }

    /// Who makes a call on the context of the lease `named`, which may have ended.
    pub fn caller(&mut self, named: LeaseId, thread: ThreadKey) -> Owner {
        let Some(account) = self.leases.get_mut(&named) else {
            return self.owner(named, thread, std::iter::empty());
        };
        account.threads[1] = thread;
        Owner { lease: Some(named), thread }
    }

    /// Whose a command is. Kernels and buffers outlive leases and pass between them, so the lease
    /// that they were made under, `named`, counts for less than the thread and the memory do.
    pub fn owner(
        &self,
        named: LeaseId,
        thread: ThreadKey,
        memory: impl Iterator<Item = ResourceId> + Clone,
    ) -> Owner {
        let closeness = |&(&id, account): &(&LeaseId, &Account)| {
            let is_made = |it| account.memory.get(&it).is_some_and(|it| it.is_made);
            (
                account.threads.contains(&thread),
                memory.clone().any(is_made).then_some(id),
                id == named,
            )
        };
        let closest = self.leases.iter().max_by_key(closeness).map(|(&id, _)| id);
        let in_scope = |(_, it): &(_, &Account)| it.terms.is_scoped && it.threads[0] == thread;
        Owner { lease: closest.max(self.leases.iter().rfind(in_scope).map(|(&id, _)| id)), thread }
    }

    /// Who waits for a ticket: the lease that queued it, if that is still out.
    pub fn waiter(&self, named: LeaseId, thread: ThreadKey, ticket: Ticket) -> Owner {
        let queued = self.owners.iter().rfind(|it| it.0 == ticket).and_then(|it| it.1);
        match queued.filter(|id| self.leases.contains_key(id)) {
            None => self.owner(named, thread, std::iter::empty()),
            lease => Owner { lease, thread },
        }
    }

    /// Whose launches a cancellation drops. `None`: a thread without a lease cancels everyone's.
    pub fn cancelled_lease(&self, named: LeaseId, thread: ThreadKey) -> Option<LeaseId> {
        let own = || self.leases.keys().copied().rfind(|&id| self.is_held_by(id, thread));
        self.leases.contains_key(&named).then_some(named).or_else(own)
    }

    /// Notes a call that names `memory`. One that copies it to the host gives the latest ticket.
    pub fn begin_call(
        &mut self,
        owner: Owner,
        memory: impl Iterator<Item = ResourceId> + Clone,
        read_after: Option<Ticket>,
    ) {
        self.failures.spread(memory.clone());
        let Some(account) = self.account(owner) else { return };
        account.calls += 1;
        for id in memory {
            let used = account.memory.entry(id).or_default();
            used.read_after = used.read_after.max(read_after);
        }
    }

    /// Notes the end of a call, and a ticket that none of its commands comes after.
    pub fn end_call(&mut self, owner: Owner, ticket: Option<Ticket>) {
        if let Some(account) = self.account(owner) {
            account.calls -= 1;
            account.last_ticket = account.last_ticket.max(ticket);
        }
    }

    /// Notes whose a ticket is, and forgets that owner's tickets up to `finished`.
    pub fn queued(&mut self, owner: Owner, ticket: Ticket, finished: Ticket) {
        if let Some(Account { queued, .. }) = self.account(owner) {
            queued.drain(..queued.iter().take_while(|&&it| it <= finished).count());
            queued.push_back(ticket);
        }
        if self.leases.len() > 1 {
            self.owners.drain(..usize::from(self.owners.len() == REMEMBERED_TICKETS));
            self.owners.push_back((ticket, owner.lease));
        }
    }

    /// The commands that the end of a lease waits for, or `None` if it never used the device.
    pub fn take_queued(&mut self, id: LeaseId) -> Option<VecDeque<Ticket>> {
        let account = self.leases.get_mut(&id)?;
        account.last_ticket.map(|_| std::mem::take(&mut account.queued))
    }

    pub fn add_view(&mut self, id: ResourceId, buffer: ResourceId) {
        self.wholes.insert(id, self.whole(buffer));
    }

    pub fn whole(&self, id: ResourceId) -> ResourceId {
        self.wholes.get(&id).copied().unwrap_or(id)
    }

    /// The terms of the leases that have a call under way, or a command after `finished`.
    pub fn at_work(&self, finished: Ticket) -> impl Iterator<Item = &Terms> {
        let is_at_work = move |it: &&Account| it.calls > 0 || it.last_ticket > Some(finished);
        self.leases.values().filter(is_at_work).map(|account| &account.terms)
    }

    /// A driver that is busy with one command reports no other, so the longest timeout counts.
    pub fn hang_timeout(&self, finished: Ticket) -> Duration {
        self.at_work(finished).map(|it| it.hang_timeout).max().unwrap_or(self.usual_hang_timeout)
    }

    /// The limit that is nearest for `owner`. What was made under another booking counts there,
    /// and whatever else the context holds counts here.
    pub fn nearest_limit(&self, owner: Owner) -> Shortage {
        let device =
            Shortage { held: self.held_bytes, limit: self.device_memory, is_booked: false };
        let own = owner.lease.and_then(|id| self.leases.get(&id)?.terms.booking);
        let Some(booking) = own else { return device };
        let others = self.leases.values().filter(|account| account.terms.booking != own);
        let held = self.held_bytes - others.map(|account| account.made_bytes).sum::<u64>();
        let booked = Shortage { held, limit: booking.bytes, is_booked: true };
        std::cmp::min_by_key(booked, device, Shortage::available)
    }

    pub fn allocate(&mut self, owner: Owner, id: ResourceId, bytes: u64) -> Result<(), Shortage> {
        let limit = self.nearest_limit(owner);
        if bytes > limit.available() {
            return Err(limit);
        }
        self.held_bytes += bytes;
        if let Some(account) = self.account(owner) {
            account.made_bytes += bytes;
            account.memory.insert(id, Use { is_made: true, read_after: None });
        }
        Ok(())
    }

    pub fn release(&mut self, id: ResourceId, bytes: u64) {
        self.held_bytes -= bytes;
        self.wholes.remove(&id);
        for account in self.leases.values_mut() {
            if account.memory.remove(&id).is_some_and(|it| it.is_made) {
                account.made_bytes -= bytes;
            }
        }
        self.failures.release(id);
    }

    pub fn not_run(&mut self, mut report: NotRun) {
        report.memory.iter_mut().for_each(|id| *id = self.whole(*id));
        let is_orphan = !report.owner.lease.is_some_and(|id| self.leases.contains_key(&id));
        self.failures.add(report, is_orphan);
    }

    /// Notes that a thread has cancelled the launches of `lease`, or of all, among some tickets.
    pub fn cancelled(
        &mut self,
        lease: Option<LeaseId>,
        thread: ThreadKey,
        tickets: RangeInclusive<Ticket>,
    ) {
        self.failures.cancelled(lease, thread, &tickets);
    }

    /// The failure that `listener` must be given after a wait, if there is one.
    pub fn outcome(&mut self, listener: Owner, waited: &Waited) -> Result<()> {
        let account = listener.lease.and_then(|id| self.leases.get(&id));
        let concerns = |failure: &Failure| {
            let Some(account) = account else { return failure.is_orphan };
            let mut shared = failure.memory.iter().filter_map(|id| account.memory.get(id));
            // Memory that another thread's lease names too may only be an input of both.
            let depends = failure.is_orphan || failure.owner.thread == listener.thread;
            failure.owner.lease == listener.lease
                || shared.any(|it| depends || it.read_after >= Some(failure.first_ticket()))
        };
        self.failures.hear(listener, waited, concerns)
    }

    fn account(&mut self, owner: Owner) -> Option<&mut Account> {
        self.leases.get_mut(&owner.lease?)
    }
}

impl Shortage {
    pub fn available(&self) -> u64 {
        self.limit.saturating_sub(self.held)
    }
}
