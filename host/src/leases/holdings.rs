//! Records which leases and permits each caller holds.
//!
//! A request that waited for its own caller's lease would wait for ever, so each request looks here
//! first. The records are weak references, and never keep a lease alive.
//!
//! A *caller* is a thread, or an async task. A *queued* request is an async one: it runs on one of
//! the host's threads, while its caller, the *awaiter*, waits for the result. A *permit* here is a
//! share of a registered resource, which is taken without a device.

use std::sync::{Arc, Weak};

use gpuhost_system::sync::Mutex;

use super::active::ActiveLease;
use crate::caller::{Awaiter, ThreadKey, this_thread};
use crate::contexts::Holder;
use crate::pool::PoolRequest;

#[derive(Default)]
pub struct Holdings(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    leases: Vec<Holding>,
    permits: Vec<HeldPermit>,
}

/// Permits of registered resources, without a device, and the thread that took them.
struct HeldPermit {
    taker: ThreadKey,
    permit: Weak<PoolRequest>,
}

/// A lease, and the caller that holds it.
struct Holding {
    holder: Holder,
    /// The executor's task that has awaited the lease, if any. Such a task moves between threads
    /// and shares each with other tasks, so the thread does not identify it.
    task: Option<u64>,
    lease: Weak<ActiveLease>,
}

impl Holding {
    /// Whether `awaiter` holds this lease. Tasks are compared if both sides have one, since a task
    /// may move between threads. Otherwise threads are compared.
    fn belongs_to(&self, awaiter: Awaiter) -> bool {
        match (self.task, awaiter.task) {
            (Some(holder), Some(asker)) => holder == asker && self.lease.strong_count() > 0,
            _ => self.holder.includes(awaiter.thread),
        }
    }
}

impl Holdings {
    /// Records a new lease, and forgets those that have ended.
    pub fn add_lease(&self, lease: &Arc<ActiveLease>) {
        let leases = &mut self.0.lock().leases;
        leases.retain(|holding| holding.lease.strong_count() > 0);
        leases.push(Holding {
            holder: lease.context.holder(),
            task: None,
            lease: Arc::downgrade(lease),
        });
    }

    /// Records a permit that this thread has taken, and forgets those that have been given back.
    pub fn add_permit(&self, permit: &Arc<PoolRequest>) {
        let permits = &mut self.0.lock().permits;
        permits.retain(|held| held.permit.strong_count() > 0);
        permits.push(HeldPermit { taker: this_thread(), permit: Arc::downgrade(permit) });
    }

    /// Hands the leases that a queued request has taken to the caller that collects its result, so
    /// that this caller's later requests can share them. `from` is the key under which the queued
    /// request ran.
    pub fn pass_on(&self, from: ThreadKey, to: Awaiter) {
        let mut lists = self.0.lock();
        for holding in &mut lists.leases {
            if holding.holder.includes(from) {
                holding.holder.pass_to(to.thread);
                holding.task = to.task;
            }
        }
    }

    /// The leases that this thread holds, the latest first. A thread holds a lease if it took it,
    /// or was the last to use it.
    pub fn leases(&self) -> Vec<Arc<ActiveLease>> {
        self.leases_of(Awaiter { thread: this_thread(), task: None })
    }

    /// The leases that `awaiter` holds, the latest first.
    pub fn leases_of(&self, awaiter: Awaiter) -> Vec<Arc<ActiveLease>> {
        self.leases_where(|holding| holding.belongs_to(awaiter))
    }

    pub fn all_leases(&self) -> Vec<Arc<ActiveLease>> {
        self.leases_where(|_| true)
    }

    pub fn has_lease(&self, awaiter: Awaiter) -> bool {
        self.0.lock().leases.iter().any(|holding| holding.belongs_to(awaiter))
    }

    /// Whether this thread holds a lease or a permit.
    pub fn has_any(&self) -> bool {
        let thread = this_thread();
        if self.has_lease(Awaiter { thread, task: None }) {
            return true;
        }
        let lists = self.0.lock();
        lists.permits.iter().any(|held| held.taker == thread && held.permit.strong_count() > 0)
    }

    /// The leases that have not ended and whose record is `wanted`, the latest first.
    fn leases_where(&self, wanted: impl Fn(&Holding) -> bool) -> Vec<Arc<ActiveLease>> {
        let lists = self.0.lock();
        let latest_first = lists.leases.iter().rev();
        latest_first
            .filter(|holding| wanted(holding))
            .filter_map(|holding| holding.lease.upgrade())
            .collect()
    }
}
