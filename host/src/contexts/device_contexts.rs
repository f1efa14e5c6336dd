//! One device's contexts: which a lease gets, and when an idle one ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::{Context, Result};
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::{LeaseId, Ticket};

use super::Target;
use super::accounts::{CallKind, Terms};
use super::connection::Opening;
use super::context::DeviceContext;
use super::handle::ContextHandle;
use super::health::{Health, OnChange};
use super::ledger::Owner;
use super::link::Link;
use super::watchdog::Watchdog;
use crate::caller::{ThreadKey, this_thread};
use crate::runtime::Runtime;

pub struct DeviceContexts {
    pub target: Arc<Target>,
    pub health: Arc<Health>,
    /// A context is taken out before it is dropped, since that can wait for a driver.
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    entries: Vec<Entry>,
    leases_begun: u64,
    leases_ended: u64,
    /// The activity that was last asked for, and since when that has been the answer.
    last_seen: Option<(Activity, Instant)>,
}

struct Entry {
    context: Arc<DeviceContext>,
    leases: usize,
    needed_at: Instant,
}

/// Which context a lease should get. If there is none such, it gets a new one.
#[derive(Clone, Copy)]
pub enum Wanted {
    /// The first of these serials that is alive, else an unleased one, best one that holds data.
    Preferring([Option<u64>; 2]),
    /// For work that may lose its context: the one with this serial, else one that holds nobody's
    /// data.
    PreferredOrEmpty(Option<u64>),
}

/// What a device has done for this host so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Activity {
    pub leases_begun: u64,
    /// Not counting nested ones, whose end frees nothing.
    pub leases_ended: u64,
    /// The sum of its contexts' finished tickets.
    pub commands: Ticket,
    pub is_working: bool,
}

impl DeviceContexts {
    pub fn new(runtime: Arc<Runtime>, target: Target, on_change: OnChange) -> Arc<Self> {
        let target = Arc::new(target);
        let health = Arc::new(Health::new(runtime, target.clone(), on_change));
        Arc::new(DeviceContexts { target, health, list: Mutex::default() })
    }

    /// Whether the context with this serial is here, and alive.
    pub fn has(&self, serial: u64) -> bool {
        self.list
            .lock()
            .entries
            .iter()
            .any(|it| it.context.serial == serial && it.context.is_alive())
    }

    /// Whether a context has the device open.
    pub fn is_warm(&self) -> bool {
        let is_open =
            |it: &Entry| it.context.connection.opened().is_some() && it.context.is_alive();
        self.list.lock().entries.iter().any(is_open)
    }

    /// The start-up of the context with this serial, if that is still to come.
    pub fn opening(&self, serial: u64) -> Option<Opening> {
        let list = self.list.lock();
        let connection =
            &list.entries.iter().find(|it| it.context.serial == serial)?.context.connection;
        connection.opened().is_none().then(|| Opening(connection.clone()))
    }

    pub fn lease(
        self: &Arc<Self>,
        wanted: Wanted,
        terms: Terms,
        usual_hang_timeout: Duration,
    ) -> ContextLease {
        let rank = |Entry { context, leases, .. }: &Entry| match wanted {
            _ if !context.is_alive() => None,
            Wanted::PreferredOrEmpty(serial) if serial == Some(context.serial) => Some((0, false)),
            Wanted::PreferredOrEmpty(_) => {
                (*leases == 0 && !context.is_kept()).then_some((1, false))
            }
            Wanted::Preferring(serials) => {
                let place = serials.iter().position(|it| *it == Some(context.serial));
                place.or((*leases == 0).then_some(serials.len())).map(|it| (it, !context.is_kept()))
            }
        };
        let List { entries, leases_begun, .. } = &mut *self.list.lock();
        *leases_begun += 1;
        let best = entries.iter().enumerate().filter_map(|(at, it)| Some((rank(it)?, at))).min();
        if best.is_none() {
            let context = Arc::new(self.health.new_context(usual_hang_timeout));
            entries.push(Entry { context, leases: 0, needed_at: Instant::now() });
        }
        let at = best.map_or(entries.len() - 1, |(_, at)| at);
        entries[at].leases += 1;
        let context = entries[at].context.clone();
        let id = context.connection.watchdog.accounts().begin_lease(terms, this_thread());
        context.connection.watchdog.ledger().begin_lease(id);
        ContextLease { device: self.clone(), context, id, is_new: best.is_none() }
    }

    /// What the device has done, and for how long that has been seen not to change.
    pub fn activity(&self) -> (Activity, Duration) {
        let list = self.list.lock();
        let contexts: Vec<_> =
            list.entries.iter().map(|it| it.context.connection.clone()).collect();
        let List { leases_begun, leases_ended, .. } = *list;
        let mut activity = Activity { leases_begun, leases_ended, ..Activity::default() };
        drop(list);
        for connection in contexts.iter().filter(|it| it.alive().is_ok()) {
            let finished = connection.opened().map_or(0, Link::finished);
            activity.commands += finished;
            activity.is_working |= connection.watchdog.accounts().is_at_work(finished);
        }
        let last_seen = &mut self.list.lock().last_seen;
        last_seen.take_if(|(seen, _)| *seen != activity);
        let (_, since) = last_seen.get_or_insert((activity, Instant::now()));
        (activity, since.elapsed())
    }

    /// Ends the contexts that nothing has needed for `idle`, and returns whether any is left.
    pub fn end_idle(&self, idle: Duration) -> bool {
        let is_unneeded = |entry: &mut Entry| {
            let is_used = entry.leases > 0 || entry.context.is_kept();
            if is_used {
                entry.needed_at = Instant::now();
            }
            let has_expired = entry.needed_at.elapsed() >= idle || self.target.raw.exclusive;
            !entry.context.is_alive() || (!is_used && has_expired)
        };
        let _ended: Vec<_> = self.list.lock().entries.extract_if(.., is_unneeded).collect();
        !self.list.lock().entries.is_empty()
    }
}

/// One lease's use of a context. Dropping it waits for that lease's queued work.
pub struct ContextLease {
    device: Arc<DeviceContexts>,
    context: Arc<DeviceContext>,
    id: LeaseId,
    /// Whether the context was made for it.
    pub is_new: bool,
}

/// Tells which threads hold a lease, without keeping it.
pub struct Holder(Arc<Watchdog>, LeaseId);

impl Holder {
    pub fn includes(&self, thread: ThreadKey) -> bool {
        self.0.accounts().is_held_by(self.1, thread)
    }

    pub fn pass_to(&self, thread: ThreadKey) {
        self.0.accounts().pass_to(self.1, thread);
    }
}

impl ContextLease {
    /// The context, for the application or a plugin.
    pub fn context(&self) -> Context {
        self.handle(Some(self.context.users.clone()))
    }

    /// The context, for the host itself.
    pub fn private_context(&self) -> Context {
        self.handle(None)
    }

    pub fn serial(&self) -> u64 {
        self.context.serial
    }

    pub fn device(&self) -> &Arc<DeviceContexts> {
        &self.device
    }

    pub fn holder(&self) -> Holder {
        Holder(self.context.connection.watchdog.clone(), self.id)
    }

    fn handle(&self, user: Option<Arc<()>>) -> Context {
        let handle = ContextHandle::new(self.context.clone(), self.id, user);
        Context::new(Arc::new(handle), self.context.serial, self.device.target.shown.clone())
    }

    /// Waits for its own work.
    fn drain(&self, link: &dyn Link) -> Result<()> {
        let watchdog = &self.context.connection.watchdog;
        let owner = Owner { lease: Some(self.id), thread: this_thread() };
        self.context.mark_native_work(link, owner)?;
        let tickets = watchdog.ledger().tickets_of(self.id);
        watchdog.accounts().begin_call(owner.lease, CallKind::Commands);
        // The latest first, since the others have mostly finished by then.
        tickets.into_iter().rev().try_for_each(|ticket| link.wait(ticket))?;
        watchdog.alive()
    }
}

impl Drop for ContextLease {
    fn drop(&mut self) {
        let connection = &self.context.connection;
        let has_survived = connection.opened().is_some_and(|link| self.drain(link).is_ok());
        connection.watchdog.ledger().end_lease(self.id);
        let has_worked = connection.watchdog.accounts().end_lease(self.id);
        let with_faults = connection.watchdog.accounts().programs.end_lease(self.id);
        if has_worked && has_survived {
            self.device.health.note_success(&with_faults);
        }

        let mut list = self.device.list.lock();
        let Some(at) = list.entries.iter().position(|it| Arc::ptr_eq(&it.context, &self.context))
        else {
            return;
        };
        let entry = &mut list.entries[at];
        (entry.leases, entry.needed_at) = (entry.leases - 1, Instant::now());
        let is_last = entry.leases == 0;
        list.leases_ended += u64::from(is_last);
        // Its worker would keep the next holder off the card.
        if self.device.target.raw.exclusive && is_last && !self.context.is_kept() {
            list.entries.remove(at);
            drop(list);
            connection.opened().into_iter().for_each(Link::close);
        }
    }
}
