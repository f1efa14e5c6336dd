//! The one thread that starts and stops plugins, registers drivers' verdicts and ends idle workers.
//!
//! A start, a change of settings and a rescan all take the same path: compare what runs with what
//! should, and mend the difference.

mod drivers;
mod plugins;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use self::drivers::Drivers;
use self::plugins::Plugins;
use crate::carried::Carried;
use crate::leases::Lender;
use crate::state::{Core, Order};

/// How often settings and idle workers are looked at, while there is a subscriber or a context.
const ROUND: Duration = Duration::from_millis(250);

pub fn supervise(lender: &Arc<Lender>, carried: Vec<&'static Carried>, orders: &Receiver<Order>) {
    let core = &lender.core;
    core.supervisor.get_or_init(|| std::thread::current().id());
    let _end = Stopped(core);
    let (mut plugins, mut drivers) = (Plugins::new(lender, carried), Drivers::new(core));
    loop {
        let order = match orders.recv_timeout(if round(core) { ROUND } else { Duration::MAX }) {
            Ok(Order::Wake) | Err(RecvTimeoutError::Timeout) => continue,
            Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Ok(order) => order,
        };
        let outcome = match order {
            Order::Verified(subject, scan, findings) => drivers.take(&subject, scan, findings),
            Order::PluginFailed(id, error) => Err((id, error)),
            order => {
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
    }
    let bays: Vec<_> = core.state.lock().registry.bays().cloned().collect();
    bays.iter().for_each(|bay| bay.clear());
    plugins.stop_all();
}

/// Does the housekeeping, and returns whether there will be more.
fn round(core: &Core) -> bool {
    let (watched, bays) = (
        core.workshop.events.has_subscribers(),
        core.state.lock().registry.bays().cloned().collect::<Vec<_>>(),
    );
    let loaded = if watched { core.settings() } else { core.workshop.preferences.current() };
    bays.iter().fold(watched, |more, bay| bay.reap(loaded.settings.idle_timeout) | more)
}

/// Lets every waiter go when the supervisor ends, even by a panic.
struct Stopped<'a>(&'a Core);

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.changed.notify_all();
        self.0.workshop.events.close();
    }
}
