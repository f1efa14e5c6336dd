//! The leases on one context: their terms, their memory, and which of them a call belongs to.
//! This is plain data, and never calls the device.
//!
//! A context's handles go on working after their lease has ended, so a call may belong to another
//! lease than the one that made its handle, or to none. That is why leases are optional here.
//!
//! A lease's *account* records what it is doing. Its *booking* is the device memory that its grant
//! allows it. It is *at work* while it has a call under way or an unfinished command. It is
//! *stopped* once the application has cancelled the request in [`Terms::stopped_by`]. A thread
//! *holds* a lease if it has taken it, or was the last to make a call on its context.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::time::Duration;

use gpuhost_plugin_api::Request;
use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::suspects::ProgramsInUse;
use crate::caller::ThreadKey;

/// A lease's timeout and booked memory, and what ends it.
#[derive(Clone, Debug)]
pub struct Terms {
    pub hang_timeout: Duration,
    pub booking: Option<MemoryBooking>,
    /// Whether the lease lasts for just one call on its thread, as the lease of `run` does.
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

/// A limit on device memory, and how much is held against it.
#[derive(Debug, PartialEq)]
pub struct MemoryLimit {
    pub held: u64,
    pub limit: u64,
    /// Whether the limit is the lease's booking, and not the size of the device.
    pub is_booked: bool,
}

/// What a call under way may be waiting for. The watchdog has a clock for each kind.
#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Commands,
    Build,
}

pub struct Accounts {
    pub programs: ProgramsInUse,
    device_memory: u64,
    /// The timeout for commands that belong to no lease.
    usual_hang_timeout: Duration,
    next_id: NonZeroU64,
    leases: BTreeMap<LeaseId, Account>,
    /// The device memory of all the buffers and images in the context.
    held_bytes: u64,
}

/// One lease that has not ended.
struct Account {
    terms: Terms,
    taken_by: ThreadKey,
    /// The thread that last built, allocated or finished under the lease.
    used_by: ThreadKey,
    /// How many of its calls are under way, indexed by [`CallKind`].
    calls: [usize; 2],
    /// A ticket that none of its commands comes after. `None` until it has used the device.
    last_ticket: Option<Ticket>,
    /// The buffers and images that it has made, and that still exist.
    made: BTreeSet<ResourceId>,
    made_bytes: u64,
}

impl Account {
    fn is_held_by(&self, thread: ThreadKey) -> bool {
        thread == self.taken_by || thread == self.used_by
    }

    /// Whether it has a call under way, or a command after `finished`.
    fn is_at_work(&self, finished: Ticket) -> bool {
        let has_call = self.calls.iter().any(|&count| count > 0);
        has_call || self.last_ticket.is_some_and(|last| last > finished)
    }

    fn is_stopped(&self) -> bool {
        self.terms.stopped_by.as_ref().is_some_and(Request::is_cancelled)
    }
}

impl Accounts {
    pub fn new(device_memory: u64, usual_hang_timeout: Duration) -> Self {
        Accounts {
            programs: ProgramsInUse::default(),
            device_memory,
            usual_hang_timeout,
            next_id: NonZeroU64::MIN,
            leases: BTreeMap::new(),
            held_bytes: 0,
        }
    }

    /// Opens an account for a lease that `thread` has taken, and returns the lease's new id.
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

    /// Closes a lease's account, and returns whether the lease has used the device.
    pub fn end_lease(&mut self, id: LeaseId) -> bool {
        self.leases.remove(&id).is_some_and(|account| account.last_ticket.is_some())
    }

    pub fn is_held_by(&self, id: LeaseId, thread: ThreadKey) -> bool {
        self.leases.get(&id).is_some_and(|account| account.is_held_by(thread))
    }

    /// Makes `thread` the only thread that holds the lease.
    pub fn pass_to(&mut self, id: LeaseId, thread: ThreadKey) {
        if let Some(account) = self.leases.get_mut(&id) {
            account.taken_by = thread;
            account.used_by = thread;
        }
    }

    /// Decides which lease a call on the context itself, such as a build, counts for.
    ///
    /// That is `handle_lease`, which gave out the caller's handle, and `thread` becomes one of its
    /// holders. If that lease has ended, the lease is chosen as for a command that uses no memory.
    pub fn lease_of_call(&mut self, handle_lease: LeaseId, thread: ThreadKey) -> Option<LeaseId> {
        let Some(account) = self.leases.get_mut(&handle_lease) else {
            return self.lease_of_command(handle_lease, thread, &[]);
        };
        account.used_by = thread;
        Some(handle_lease)
    }

    /// Decides which lease a command that uses `memory` counts for, and so whose timeout applies to
    /// it and whose `finish` returns its error. `None` only if the context has no lease.
    ///
    /// `handle_lease` is the lease under which the command's kernel or buffer was made. Those
    /// outlive leases and pass between them, so it is only a weak hint. The choice is, in this
    /// order:
    ///
    /// - the latest lease that has made some of the memory, or that belongs to a call of `run`
    ///   which this thread is inside
    /// - a lease that this thread holds: `handle_lease` if possible, and else the latest
    /// - `handle_lease`
    /// - the latest lease
    pub fn lease_of_command(
        &self,
        handle_lease: LeaseId,
        thread: ThreadKey,
        memory: &[ResourceId],
    ) -> Option<LeaseId> {
        for (&id, account) in self.leases.iter().rev() {
            let has_made_memory = memory.iter().any(|used| account.made.contains(used));
            let is_inside_its_run = account.terms.is_scoped && account.taken_by == thread;
            if has_made_memory || is_inside_its_run {
                return Some(id);
            }
        }

        // Among equals, `max_by_key` takes the last, which is the latest lease.
        let (&closest, _) = self
            .leases
            .iter()
            .max_by_key(|&(&id, account)| (account.is_held_by(thread), id == handle_lease))?;
        Some(closest)
    }

    /// The lease whose launches a cancellation drops: `handle_lease` or, if that has ended, the
    /// latest that `thread` holds. `None` means every lease, for a thread that holds none.
    pub fn cancelled_lease(&self, handle_lease: LeaseId, thread: ThreadKey) -> Option<LeaseId> {
        if self.leases.contains_key(&handle_lease) {
            return Some(handle_lease);
        }
        self.leases.keys().copied().rfind(|&id| self.is_held_by(id, thread))
    }

    pub fn begin_call(&mut self, lease: Option<LeaseId>, kind: CallKind) {
        if let Some(account) = self.account_mut(lease) {
            account.calls[kind as usize] += 1;
        }
    }

    /// Notes the end of a call. `ticket` is at or after the call's last command, so the lease stays
    /// at work until the device has finished that ticket.
    pub fn end_call(&mut self, lease: Option<LeaseId>, kind: CallKind, ticket: Option<Ticket>) {
        if let Some(account) = self.account_mut(lease) {
            account.calls[kind as usize] -= 1;
            account.last_ticket = account.last_ticket.max(ticket);
        }
    }

    /// Whether any lease has a call under way, or a command after `finished`.
    pub fn is_at_work(&self, finished: Ticket) -> bool {
        self.leases.values().any(|account| account.is_at_work(finished))
    }

    /// Whether the request that stops this lease has been cancelled.
    pub fn is_stopped(&self, lease: Option<LeaseId>) -> bool {
        lease.and_then(|id| self.leases.get(&id)).is_some_and(Account::is_stopped)
    }

    /// A lease that has been stopped and is still at work, given that the device has finished
    /// everything up to `finished`. Such a lease's work has to be cancelled.
    pub fn stopped_lease(&self, finished: Ticket) -> Option<LeaseId> {
        for (&id, account) in &self.leases {
            if account.is_at_work(finished) && account.is_stopped() {
                return Some(id);
            }
        }
        None
    }

    /// How long a call of this `kind` may wait without progress, given that the device has finished
    /// everything up to `finished`.
    ///
    /// While a driver is busy with one lease's command or build, the others see no progress either.
    /// So the longest timeout among the leases with that kind of work counts.
    pub fn hang_timeout(&self, kind: CallKind, finished: Ticket) -> Duration {
        let has_such_work = |account: &&Account| match kind {
            CallKind::Commands => account.is_at_work(finished),
            CallKind::Build => account.calls[CallKind::Build as usize] > 0,
        };
        let working = self.leases.values().filter(has_such_work);
        let longest = working.map(|account| account.terms.hang_timeout).max();
        longest.unwrap_or(self.usual_hang_timeout)
    }

    /// The limit that leaves a lease less room: its booking, or the size of the device.
    pub fn nearest_limit(&self, lease: Option<LeaseId>) -> MemoryLimit {
        let device =
            MemoryLimit { held: self.held_bytes, limit: self.device_memory, is_booked: false };
        let account = lease.and_then(|id| self.leases.get(&id));
        let Some(booking) = account.and_then(|account| account.terms.booking) else {
            return device;
        };

        // Everything in the context counts against the booking, even buffers that ended leases have
        // left behind. The exception is memory of current leases that do not share this booking.
        let others = self.leases.values().filter(|other| other.terms.booking != Some(booking));
        let made_by_others: u64 = others.map(|other| other.made_bytes).sum();
        let held = self.held_bytes - made_by_others;
        let booked = MemoryLimit { held, limit: booking.bytes, is_booked: true };

        std::cmp::min_by_key(booked, device, MemoryLimit::available)
    }

    /// Counts a new buffer or image. The error is the limit that it would exceed.
    pub fn allocate(
        &mut self,
        lease: Option<LeaseId>,
        id: ResourceId,
        bytes: u64,
    ) -> Result<(), MemoryLimit> {
        let limit = self.nearest_limit(lease);
        if bytes > limit.available() {
            return Err(limit);
        }

        self.held_bytes += bytes;
        if let Some(account) = self.account_mut(lease) {
            account.made_bytes += bytes;
            account.made.insert(id);
        }
        Ok(())
    }

    /// Forgets a resource, which was counted as `bytes` of device memory.
    pub fn release(&mut self, id: ResourceId, bytes: u64) {
        self.programs.loaded.remove(&id);
        self.held_bytes -= bytes;
        for account in self.leases.values_mut() {
            if account.made.remove(&id) {
                account.made_bytes -= bytes;
            }
        }
    }

    fn account_mut(&mut self, lease: Option<LeaseId>) -> Option<&mut Account> {
        self.leases.get_mut(&lease?)
    }
}

impl MemoryLimit {
    /// How many more bytes can be allocated.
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
        let exceeded = MemoryLimit { held: 4, limit: 10, is_booked: true };
        assert_eq!(accounts.allocate(small, ResourceId(3), 7), Err(exceeded));

        for (lease, ticket) in [(large, 1), (small, 2)] {
            accounts.begin_call(lease, CallKind::Commands);
            accounts.end_call(lease, CallKind::Commands, Some(ticket));
        }
        let timeout = |finished| accounts.hang_timeout(CallKind::Commands, finished).as_secs();
        assert_eq!([0, 1, 2].map(timeout), [5, 1, 60]);
    }
}
