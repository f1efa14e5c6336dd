//! The leases on one context: their terms, their memory, and which of them a call belongs to.
//! It is plain data, and calls nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::time::Duration;

use gpuhost_plugin_api::Request;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::suspects::ProgramsInUse;
use crate::caller::ThreadKey;

/// What a lease was granted.
#[derive(Clone, Debug)]
pub struct Terms {
    pub hang_timeout: Duration,
    pub booking: Option<MemoryBooking>,
    /// Whether it lasts for one call on its thread, as that of `run` does.
    pub is_scoped: bool,
    /// The request, if cancelling that stops the lease's work.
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

/// What a call under way may be waiting for. Each has a clock of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Commands,
    Build,
}

pub struct Accounts {
    pub programs: ProgramsInUse,
    device_memory: u64,
    /// For commands that are given while no lease is out.
    usual_hang_timeout: Duration,
    next_id: NonZeroU64,
    leases: BTreeMap<LeaseId, Account>,
    held_bytes: u64,
}

struct Account {
    terms: Terms,
    taken_by: ThreadKey,
    /// The thread that last built, allocated or finished on it.
    used_by: ThreadKey,
    /// How many of its calls are under way, by kind.
    calls: [usize; 2],
    last_ticket: Option<Ticket>,
    /// The buffers and images that it has made.
    made: BTreeSet<ResourceId>,
    made_bytes: u64,
}

impl Account {
    fn is_held_by(&self, thread: ThreadKey) -> bool {
        thread == self.taken_by || thread == self.used_by
    }

    fn is_at_work(&self, finished: Ticket) -> bool {
        self.calls != [0; 2] || self.last_ticket > Some(finished)
    }

    fn is_stopped(&self) -> bool {
        self.terms.stopped_by.as_ref().is_some_and(Request::is_cancelled)
    }
}

impl Accounts {
    pub fn new(device_memory: u64, usual_hang_timeout: Duration) -> Self {
        let (next_id, leases) = (NonZeroU64::MIN, BTreeMap::new());
        let programs = ProgramsInUse::default();
        Accounts { programs, device_memory, usual_hang_timeout, next_id, leases, held_bytes: 0 }
    }

    pub fn begin_lease(&mut self, terms: Terms, thread: ThreadKey) -> LeaseId {
        let id = LeaseId(self.next_id);
        self.next_id = self.next_id.saturating_add(1);
        let account = Account {
            terms,
            taken_by: thread,
            used_by: thread,
            calls: [0; 2],
            last_ticket: None,
            made: BTreeSet::new(),
            made_bytes: 0,
        };
        self.leases.insert(id, account);
        id
    }

    /// Returns whether the lease has used the device.
    pub fn end_lease(&mut self, id: LeaseId) -> bool {
        self.leases.remove(&id).is_some_and(|account| account.last_ticket.is_some())
    }

    pub fn is_held_by(&self, id: LeaseId, thread: ThreadKey) -> bool {
        self.leases.get(&id).is_some_and(|account| account.is_held_by(thread))
    }

    pub fn pass_to(&mut self, id: LeaseId, thread: ThreadKey) {
        if let Some(account) = self.leases.get_mut(&id) {
            account.taken_by = thread;
            account.used_by = thread;
        }
    }

    /// The lease of a call on the context of the lease `named`, which may have ended.
    pub fn lease_of_call(&mut self, named: LeaseId, thread: ThreadKey) -> Option<LeaseId> {
        let Some(account) = self.leases.get_mut(&named) else {
            return self.lease_of_command(named, thread, &[]);
        };
        account.used_by = thread;
        Some(named)
    }

    /// The lease of a command. Kernels and buffers outlive leases and pass between them, so it is
    /// the latest that has made some of the `memory`, or the job inside which it is given. Only if
    /// there is neither does the caller's own lease count, or `named`, which made its handle.
    pub fn lease_of_command(
        &self,
        named: LeaseId,
        thread: ThreadKey,
        memory: &[ResourceId],
    ) -> Option<LeaseId> {
        let has_a_claim = |(_, account): &(&LeaseId, &Account)| {
            memory.iter().any(|id| account.made.contains(id))
                || (account.terms.is_scoped && account.taken_by == thread)
        };
        let closeness =
            |&(&id, account): &(&LeaseId, &Account)| (account.is_held_by(thread), id == named);
        let closest = || self.leases.iter().max_by_key(closeness);
        self.leases.iter().rfind(has_a_claim).or_else(closest).map(|(&id, _)| id)
    }

    /// Whose launches a cancellation drops. `None`: a thread without a lease cancels everyone's.
    pub fn cancelled_lease(&self, named: LeaseId, thread: ThreadKey) -> Option<LeaseId> {
        if self.leases.contains_key(&named) {
            return Some(named);
        }
        self.leases.keys().copied().rfind(|&id| self.is_held_by(id, thread))
    }

    pub fn begin_call(&mut self, lease: Option<LeaseId>, kind: CallKind) {
        if let Some(account) = self.account(lease) {
            account.calls[kind as usize] += 1;
        }
    }

    /// Notes the end of a call, and a ticket that none of its commands comes after.
    pub fn end_call(&mut self, lease: Option<LeaseId>, kind: CallKind, ticket: Option<Ticket>) {
        if let Some(account) = self.account(lease) {
            account.calls[kind as usize] -= 1;
            account.last_ticket = account.last_ticket.max(ticket);
        }
    }

    /// Whether a lease has a call under way, or a command after `finished`.
    pub fn is_at_work(&self, finished: Ticket) -> bool {
        self.leases.values().any(|account| account.is_at_work(finished))
    }

    pub fn is_stopped(&self, lease: Option<LeaseId>) -> bool {
        lease.and_then(|id| self.leases.get(&id)).is_some_and(Account::is_stopped)
    }

    /// A lease that has been stopped, and is still at work.
    pub fn stopped_lease(&self, finished: Ticket) -> Option<LeaseId> {
        let mut leases = self.leases.iter();
        leases.find(|(_, it)| it.is_at_work(finished) && it.is_stopped()).map(|(&id, _)| id)
    }

    /// A driver that is busy with one command or build reports no other, so the longest timeout
    /// among the leases with that kind of call counts.
    pub fn hang_timeout(&self, kind: CallKind, finished: Ticket) -> Duration {
        let takes_part = |account: &&Account| match kind {
            CallKind::Commands => account.is_at_work(finished),
            CallKind::Build => account.calls[kind as usize] > 0,
        };
        let timeouts = self.leases.values().filter(takes_part).map(|it| it.terms.hang_timeout);
        timeouts.max().unwrap_or(self.usual_hang_timeout)
    }

    /// The limit that is nearest for a lease. What was made under another booking counts there,
    /// and whatever else the context holds counts here.
    pub fn nearest_limit(&self, lease: Option<LeaseId>) -> Shortage {
        let device =
            Shortage { held: self.held_bytes, limit: self.device_memory, is_booked: false };
        let own = lease.and_then(|id| self.leases.get(&id)?.terms.booking);
        let Some(booking) = own else { return device };
        let others = self.leases.values().filter(|account| account.terms.booking != own);
        let held = self.held_bytes - others.map(|account| account.made_bytes).sum::<u64>();
        let booked = Shortage { held, limit: booking.bytes, is_booked: true };
        std::cmp::min_by_key(booked, device, Shortage::available)
    }

    pub fn allocate(
        &mut self,
        lease: Option<LeaseId>,
        id: ResourceId,
        bytes: u64,
    ) -> Result<(), Shortage> {
        let limit = self.nearest_limit(lease);
        if bytes > limit.available() {
            return Err(limit);
        }
        self.held_bytes += bytes;
        if let Some(account) = self.account(lease) {
            account.made_bytes += bytes;
            account.made.insert(id);
        }
        Ok(())
    }

    pub fn release(&mut self, id: ResourceId, bytes: u64) {
        self.programs.loaded.remove(&id);
        self.held_bytes -= bytes;
        for account in self.leases.values_mut() {
            if account.made.remove(&id) {
                account.made_bytes -= bytes;
            }
        }
    }

    fn account(&mut self, lease: Option<LeaseId>) -> Option<&mut Account> {
        self.leases.get_mut(&lease?)
    }
}

impl Shortage {
    pub fn available(&self) -> u64 {
        self.limit.saturating_sub(self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lease_keeps_its_own_booking_and_timeout() {
        let mut accounts = Accounts::new(100, Duration::from_secs(60));
        let [small, large] = [1, 5].map(|id| {
            let booking = Some(MemoryBooking { id, bytes: id * 10 });
            let hang_timeout = Duration::from_secs(id);
            let terms = Terms { hang_timeout, booking, is_scoped: false, stopped_by: None };
            Some(accounts.begin_lease(terms, ThreadKey::new()))
        });
        assert_eq!(accounts.allocate(large, ResourceId(1), 50), Ok(()));
        assert_eq!(accounts.allocate(small, ResourceId(2), 4), Ok(()));
        let shortage = Shortage { held: 4, limit: 10, is_booked: true };
        assert_eq!(accounts.allocate(small, ResourceId(3), 7), Err(shortage));
        for (lease, ticket) in [(large, 1), (small, 2)] {
            accounts.begin_call(lease, CallKind::Commands);
            accounts.end_call(lease, CallKind::Commands, Some(ticket));
        }
        let timeout = |finished| accounts.hang_timeout(CallKind::Commands, finished).as_secs();
        assert_eq!([0, 1, 2].map(timeout), [5, 1, 60]);
    }
}
