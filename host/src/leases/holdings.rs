//! What each caller holds. A request that waited for its own caller's lease would wait for ever.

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
    /// Permits of registered resources, without a device.
    permits: Vec<(ThreadKey, Weak<PoolRequest>)>,
}

struct Holding {
    holder: Holder,
    /// The executor's task that has awaited it. Such a task moves between threads, and shares each
    /// with others.
    task: Option<u64>,
    lease: Weak<ActiveLease>,
}

impl Holding {
    fn belongs_to(&self, awaiter: Awaiter) -> bool {
        match self.task.zip(awaiter.task) {
            Some((holder, asker)) => holder == asker && self.lease.strong_count() > 0,
            None => self.holder.includes(awaiter.thread),
        }
    }
}

impl Holdings {
    pub fn add_lease(&self, lease: &Arc<ActiveLease>) {
        let leases = &mut self.0.lock().leases;
        leases.retain(|holding| holding.lease.strong_count() > 0);
        leases.push(Holding {
            holder: lease.context.holder(),
            task: None,
            lease: Arc::downgrade(lease),
        });
    }

    pub fn add_permit(&self, permit: &Arc<PoolRequest>) {
        let permits = &mut self.0.lock().permits;
        permits.retain(|(_, permit)| permit.strong_count() > 0);
        permits.push((this_thread(), Arc::downgrade(permit)));
    }

    /// Hands the leases that a queued request has taken to whoever has its result.
    pub fn pass_on(&self, from: ThreadKey, to: Awaiter) {
        for holding in self.0.lock().leases.iter_mut().filter(|it| it.holder.includes(from)) {
            holding.holder.pass_to(to.thread);
            holding.task = to.task;
        }
    }

    /// The leases that this thread took or has used last, the latest first.
    pub fn leases(&self) -> Vec<Arc<ActiveLease>> {
        self.leases_of(Awaiter { thread: this_thread(), task: None })
    }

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
        let is_own =
            |(taker, permit): &(ThreadKey, Weak<_>)| *taker == thread && permit.strong_count() > 0;
        self.has_lease(Awaiter { thread, task: None }) || self.0.lock().permits.iter().any(is_own)
    }

    fn leases_where(&self, wanted: impl Fn(&Holding) -> bool) -> Vec<Arc<ActiveLease>> {
        let lists = self.0.lock();
        lists
            .leases
            .iter()
            .rev()
            .filter(|it| wanted(it))
            .filter_map(|it| it.lease.upgrade())
            .collect()
    }
}
