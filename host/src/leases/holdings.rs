//! What each thread holds. A request that waited for its own thread's lease would wait for ever.

use std::sync::{Arc, Weak};

use gpuhost_worker::protocol::ThreadKey;
use parking_lot::Mutex;

use super::active::ActiveLease;
use crate::contexts::{Holder, this_thread};
use crate::pool::PoolRequest;

#[derive(Default)]
pub struct Holdings(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    leases: Vec<(Holder, Weak<ActiveLease>)>,
    /// Permits of registered resources, without a device.
    permits: Vec<(ThreadKey, Weak<PoolRequest>)>,
}

impl Holdings {
    pub fn add_lease(&self, lease: &Arc<ActiveLease>) {
        let leases = &mut self.0.lock().leases;
        leases.retain(|(_, lease)| lease.strong_count() > 0);
        leases.push((lease.context.holder(), Arc::downgrade(lease)));
    }

    pub fn add_permit(&self, permit: &Arc<PoolRequest>) {
        let permits = &mut self.0.lock().permits;
        permits.retain(|(_, permit)| permit.strong_count() > 0);
        permits.push((this_thread(), Arc::downgrade(permit)));
    }

    /// The leases that this thread took or has used last, the latest first.
    pub fn leases(&self) -> Vec<Arc<ActiveLease>> {
        let (lists, thread) = (self.0.lock(), this_thread());
        let own = lists.leases.iter().rev().filter(|(holder, _)| holder.includes(thread));
        own.filter_map(|(_, lease)| lease.upgrade()).collect()
    }

    pub fn has_any(&self) -> bool {
        let (lists, thread) = (self.0.lock(), this_thread());
        lists.leases.iter().any(|(holder, _)| holder.includes(thread))
            || lists.permits.iter().any(|(taker, it)| *taker == thread && it.strong_count() > 0)
    }
}
