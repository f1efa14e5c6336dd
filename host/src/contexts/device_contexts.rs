//! One device's contexts: which a lease gets, and when an idle one ends.
//!
//! A *serial* is the number that identifies a context. A context is *kept* while the application or
//! a plugin has a handle on it, since it may then hold their data. A context's *link* is its way to
//! the open device. An *exclusive* device admits only one context at a time, among all processes.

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
use super::link::{Link, NO_TICKET};
use super::watchdog::Watchdog;
use crate::caller::{ThreadKey, this_thread};
use crate::runtime::Runtime;

pub struct DeviceContexts {
    pub target: Arc<Target>,
    pub health: Arc<Health>,
    /// Dropping a context can wait for a driver, so that never happens under this lock.
    list: Mutex<ContextList>,
}

#[derive(Default)]
struct ContextList {
    entries: Vec<ListedContext>,
    leases_begun: u64,
    leases_ended: u64,
    /// What [`DeviceContexts::activity`] last returned, and when it first returned that.
    last_seen: Option<(Activity, Instant)>,
}

struct ListedContext {
    context: Arc<DeviceContext>,
    /// How many leases are using it.
    leases: usize,
    /// When it was last known to be in use.
    needed_at: Instant,
}

/// Which context a lease should get. If no living context fits, the lease gets a new one.
#[derive(Clone, Copy)]
pub enum Wanted {
    /// The context with the serial `preferred`, which the request asks for. Else `outer`, the
    /// context of the lease in which this one nests. Failing both, one without a lease, and if
    /// possible one that holds the application's data.
    Preferring { preferred: Option<u64>, outer: Option<u64> },
    /// For work that may lose its context: the one with this serial, else one that has no lease and
    /// holds nobody's data.
    PreferredOrEmpty(Option<u64>),
}

/// How well a context fits what is [`Wanted`]. The lowest is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// Its serial has this index among those that were asked for.
    Preferred(usize),
    /// It has no lease, and the application or a plugin has a handle on it.
    HoldsData,
    /// It has no lease, and nobody has a handle on it.
    Empty,
}

impl ListedContext {
    /// How well this context suits a new lease. `None` if the lease must not get it.
    fn fit(&self, wanted: Wanted) -> Option<Fit> {
        if !self.context.is_alive() {
            return None;
        }

        let preferred = match wanted {
            Wanted::Preferring { preferred, outer } => [preferred, outer],
            Wanted::PreferredOrEmpty(preferred) => [preferred, None],
        };
        let own_serial = Some(self.context.serial);
        if let Some(index) = preferred.iter().position(|&serial| serial == own_serial) {
            return Some(Fit::Preferred(index));
        }

        // Leases share a context only if the new one has asked for it by its serial.
        if self.leases > 0 {
            return None;
        }
        if !self.context.is_kept() {
            return Some(Fit::Empty);
        }
        match wanted {
            Wanted::Preferring { .. } => Some(Fit::HoldsData),
            // The work may lose its context, and somebody else's data would be lost with it.
            Wanted::PreferredOrEmpty(_) => None,
        }
    }
}

impl ContextList {
    fn with_serial(&self, serial: u64) -> Option<&DeviceContext> {
        let entry = self.entries.iter().find(|entry| entry.context.serial == serial)?;
        Some(&entry.context)
    }

    /// The index of the context that fits best. Among equals, that is the oldest.
    fn best_fit(&self, wanted: Wanted) -> Option<usize> {
        let fits = self.entries.iter().enumerate().filter_map(|(index, entry)| {
            let fit = entry.fit(wanted)?;
            Some((fit, index))
        });
        let (_, index) = fits.min()?;
        Some(index)
    }

    /// Records the device's current activity, and returns the time since that was first seen. Any
    /// change starts the time again from zero.
    fn note_activity(&mut self, activity: Activity) -> Duration {
        let since = match self.last_seen {
            Some((seen, since)) if seen == activity => since,
            _ => Instant::now(),
        };
        self.last_seen = Some((activity, since));
        since.elapsed()
    }
}

/// What a device has done for this host so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Activity {
    pub leases_begun: u64,
    /// How often the last lease on a context has ended. The end of a nested lease frees nothing,
    /// and is not counted.
    pub leases_ended: u64,
    /// The sum of its contexts' finished tickets, which changes whenever the device makes progress.
    pub commands: Ticket,
    /// Whether a lease has a call under way, or an unfinished command.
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
        self.list.lock().with_serial(serial).is_some_and(DeviceContext::is_alive)
    }

    /// Whether a living context has the device open, so that a lease may not have to start a
    /// worker.
    pub fn is_warm(&self) -> bool {
        let is_open = |entry: &ListedContext| {
            entry.context.connection.opened().is_some() && entry.context.is_alive()
        };
        self.list.lock().entries.iter().any(is_open)
    }

    /// A handle with which to open, or to time the opening of, the context with this serial. `None`
    /// if that context has opened its device already, or is not here.
    pub fn opening(&self, serial: u64) -> Option<Opening> {
        let list = self.list.lock();
        let connection = &list.with_serial(serial)?.connection;
        if connection.opened().is_some() {
            return None;
        }
        Some(Opening(connection.clone()))
    }

    /// Begins a lease for this thread on the context that fits best, or else on a new one. A new
    /// context uses `usual_hang_timeout` for the commands that belong to no lease.
    pub fn lease(
        self: &Arc<Self>,
        wanted: Wanted,
        terms: Terms,
        usual_hang_timeout: Duration,
    ) -> ContextLease {
        let mut list = self.list.lock();
        list.leases_begun += 1;

        let best_fit = list.best_fit(wanted);
        let index = match best_fit {
            Some(index) => index,
            None => {
                let context = Arc::new(self.health.new_context(usual_hang_timeout));
                list.entries.push(ListedContext { context, leases: 0, needed_at: Instant::now() });
                list.entries.len() - 1
            }
        };
        let entry = &mut list.entries[index];
        entry.leases += 1;

        let context = entry.context.clone();
        let id = context.connection.watchdog.accounts().begin_lease(terms, this_thread());
        context.connection.watchdog.ledger().begin_lease(id);
        ContextLease { device: self.clone(), context, id, is_new: best_fit.is_none() }
    }

    /// Counts the end of a lease on `context`. If that was its last lease, the context stays open
    /// for a later one, except on an exclusive device.
    fn end_lease(&self, context: &Arc<DeviceContext>) {
        let mut list = self.list.lock();
        // A lost context may have been taken off the list already.
        let index = list.entries.iter().position(|entry| Arc::ptr_eq(&entry.context, context));
        let Some(index) = index else { return };

        let entry = &mut list.entries[index];
        entry.leases -= 1;
        entry.needed_at = Instant::now();
        if entry.leases > 0 {
            return;
        }
        list.leases_ended += 1;

        // An idle worker would keep every other process off an exclusive device. So it is ended
        // now, unless the context holds somebody's data.
        if self.target.raw.exclusive && !context.is_kept() {
            list.entries.remove(index);
            drop(list);
            if let Some(link) = context.connection.opened() {
                link.close();
            }
        }
    }

    /// What the device has done so far, and for how long that has not changed. A request that waits
    /// for the device uses this to tell whether the present leases are making progress.
    ///
    /// Changes are noticed only here, so the time counts from the first call that saw this
    /// activity.
    pub fn activity(&self) -> (Activity, Duration) {
        let list = self.list.lock();
        let connections: Vec<_> =
            list.entries.iter().map(|entry| entry.context.connection.clone()).collect();
        let mut activity = Activity {
            leases_begun: list.leases_begun,
            leases_ended: list.leases_ended,
            ..Activity::default()
        };
        drop(list);

        for connection in connections.iter().filter(|connection| connection.alive().is_ok()) {
            let finished = connection.opened().map_or(NO_TICKET, Link::finished);
            activity.commands += finished;
            activity.is_working |= connection.watchdog.accounts().is_at_work(finished);
        }

        let unchanged_for = self.list.lock().note_activity(activity);
        (activity, unchanged_for)
    }

    /// Ends the contexts that are lost, and those that nothing has needed for `idle`. Returns
    /// whether any context is left.
    pub fn end_idle(&self, idle: Duration) -> bool {
        let should_end = |entry: &mut ListedContext| {
            let is_used = entry.leases > 0 || entry.context.is_kept();
            if is_used {
                entry.needed_at = Instant::now();
            }
            // An idle context would keep every other process off an exclusive device.
            let has_expired = entry.needed_at.elapsed() >= idle || self.target.raw.exclusive;
            !entry.context.is_alive() || (!is_used && has_expired)
        };

        // The ended contexts are dropped when this function returns, outside the lock.
        let _ended: Vec<_> = self.list.lock().entries.extract_if(.., should_end).collect();
        !self.list.lock().entries.is_empty()
    }
}

/// One lease's use of a context. Dropping it waits for that lease's queued work.
pub struct ContextLease {
    device: Arc<DeviceContexts>,
    context: Arc<DeviceContext>,
    id: LeaseId,
    /// Whether the context was made for this lease.
    pub is_new: bool,
}

/// Tells which threads hold a lease, without keeping the lease from ending. A lease is held by the
/// thread that took it, and by the thread that last made a call on its context.
pub struct Holder {
    watchdog: Arc<Watchdog>,
    lease: LeaseId,
}

impl Holder {
    pub fn includes(&self, thread: ThreadKey) -> bool {
        self.watchdog.accounts().is_held_by(self.lease, thread)
    }

    /// Makes `thread` the only thread that holds the lease.
    pub fn pass_to(&self, thread: ThreadKey) {
        self.watchdog.accounts().pass_to(self.lease, thread);
    }
}

impl ContextLease {
    /// A handle for the application or a plugin. The context is kept for as long as it exists.
    pub fn context(&self) -> Context {
        self.handle(Some(self.context.users.clone()))
    }

    /// A handle for the host itself, which does not count as a user of the context.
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
        Holder { watchdog: self.context.connection.watchdog.clone(), lease: self.id }
    }

    fn handle(&self, user: Option<Arc<()>>) -> Context {
        let handle = ContextHandle::new(self.context.clone(), self.id, user);
        Context::new(Arc::new(handle), self.context.serial, self.device.target.shown.clone())
    }

    /// Waits for the commands of this lease, which is about to end. It fails if the context is
    /// lost.
    fn await_own_work(&self, link: &dyn Link) -> Result<()> {
        let watchdog = &self.context.connection.watchdog;
        let owner = Owner { lease: Some(self.id), thread: this_thread() };
        // The application may have queued work on the driver directly. This gives that a ticket.
        self.context.mark_native_work(link, owner)?;
        let tickets = watchdog.ledger().tickets_of(self.id);

        // Tell the watchdog that this lease is waiting, so that it applies the lease's own hang
        // timeout. No `end_call` is needed, because the watchdog is about to forget the lease.
        watchdog.accounts().begin_call(owner.lease, CallKind::Commands);
        // Commands can finish out of order, so each is waited for. The latest comes first, since
        // the other waits then mostly return at once.
        for ticket in tickets.into_iter().rev() {
            link.wait(ticket)?;
        }
        watchdog.alive()
    }
}

impl Drop for ContextLease {
    /// Waits for the lease's queued work, and ends the lease. If it has used the device without a
    /// fault, that counts as a success for the device and for the programs that it launched.
    fn drop(&mut self) {
        let connection = &self.context.connection;
        let has_survived = match connection.opened() {
            Some(link) => self.await_own_work(link).is_ok(),
            None => false,
        };

        let watchdog = &connection.watchdog;
        watchdog.ledger().end_lease(self.id);
        let has_used_device = watchdog.accounts().end_lease(self.id);
        let programs_with_faults = watchdog.accounts().programs.end_lease(self.id);
        if has_used_device && has_survived {
            self.device.health.note_success(&programs_with_faults);
        }

        self.device.end_lease(&self.context);
    }
}
