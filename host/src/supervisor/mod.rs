//! Starts and stops plugins, registers drivers' verdicts and ends idle workers, one order at a time.
//!
//! A start, a change of settings and a rescan all take the same path: compare what runs with what
//! should, and mend the difference.

mod drivers;
mod plugins;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use self::drivers::Drivers;
use self::plugins::Plugins;
use crate::carried::Carried;
use crate::leases::Lender;
use crate::post::Duty;
use crate::state::{Core, Order};

/// How often the settings are looked at for a subscriber, and idle workers at the most.
const ROUND: Duration = Duration::from_millis(250);

pub struct Supervisor {
    core: Arc<Core>,
    orders: Receiver<Order>,
    plugins: Plugins,
    drivers: Drivers,
    /// Last, so that the plugins are gone before anyone is told so.
    _stopped: Stopped,
}

impl Supervisor {
    pub fn new(
        lender: Arc<Lender>,
        carried: Vec<&'static Carried>,
        orders: Receiver<Order>,
    ) -> Self {
        let core = lender.core.clone();
        let (plugins, drivers) = (Plugins::new(lender, carried), Drivers::new(core.clone()));
        Supervisor { _stopped: Stopped(core.clone()), core, orders, plugins, drivers }
    }

    /// Returns whether more orders may follow.
    fn obey(&mut self, order: Order) -> bool {
        let Supervisor { core, plugins, drivers, .. } = self;
        let outcome = match order {
            Order::Wake => return true,
            Order::Stop => {
                let bays: Vec<_> = core.state.lock().registry.bays().cloned().collect();
                bays.iter().for_each(|bay| bay.clear());
                plugins.stop_all();
                return false;
            }
            Order::Verified(subject, scan, findings) => drivers.take(&subject, scan, findings),
            Order::PluginFailed(id, error) => Err((id, error)),
            Order::Reconcile | Order::Rescan => {
                let afresh = matches!(order, Order::Rescan);
                plugins.reconcile(afresh);
                drivers.reconcile(afresh)
            }
        };
        let mut outcome = outcome.and_then(|()| drivers.diagnose());
        while let Err((id, error)) = outcome {
            plugins.fail(&id, error);
            outcome = drivers.reconcile(false).and_then(|()| drivers.diagnose());
        }
        core.state.lock().unfinished -= 1;
        core.changed.notify_all();
        true
    }
}

impl Duty for Supervisor {
    fn catch_up(&mut self) -> bool {
        let orders: Vec<_> = self.orders.try_iter().collect();
        // A host that is dropped unused need not start its plugins first.
        let last = orders.iter().position(|order| matches!(order, Order::Stop)).unwrap_or(0);
        orders.into_iter().skip(last).all(|order| self.obey(order))
    }

    fn stay(&mut self) {
        loop {
            if self.orders.recv_timeout(round(&self.core)).is_ok_and(|order| !self.obey(order)) {
                return;
            }
        }
    }
}

/// Does the housekeeping, and returns how soon there will be more.
fn round(core: &Core) -> Duration {
    let (watched, bays) = (
        core.workshop.events.has_subscribers(),
        core.state.lock().registry.bays().cloned().collect::<Vec<_>>(),
    );
    let loaded = if watched { core.settings() } else { core.workshop.preferences.current() };
    let idle = loaded.settings.idle_timeout;
    match bays.iter().fold(false, |any_left, bay| bay.reap(idle) | any_left) {
        _ if watched => ROUND,
        true => (idle / 8).max(ROUND),
        false => Duration::MAX,
    }
}

/// Lets every waiter go when the supervisor ends, even by a panic.
struct Stopped(Arc<Core>);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.changed.notify_all();
        self.0.workshop.events.close();
    }
}
