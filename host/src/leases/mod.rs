//! Turns requests into leases: chooses devices, waits in the pool, and lends a context.
//!
//! A request passes through these steps:
//!
//! 1. `nesting` looks for a lease of the caller's whose grant the request can share.
//! 2. `plan` selects the devices that would do. That list is the request's *plan*.
//! 3. `demand` and `claims` turn the request into a *demand*: the permits that it asks of the pool.
//! 4. `waiting` waits until the pool grants it.
//! 5. `lending` joins the grant to a context, which makes a lease.
//!
//! A request never waits for a card that its own caller holds, because that wait would never end.
//!
//! A process that `gpuhost exec` has started runs under an *inherited* lease, and keeps to that
//! lease's device. A *registered resource* is a semaphore that the application or a plugin has
//! named. *Detection* is the finding and verifying of drivers.

mod active;
mod claims;
mod deadlocks;
mod demand;
mod gate;
mod handover;
mod holdings;
mod lending;
mod limit;
mod nesting;
mod plan;
mod waiting;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::wire::{Cards, Needs, Resource};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Request, Result};
use gpuhost_system::fork::ProcessLocal;
use gpuhost_system::identity::now;
use gpuhost_system::unique;

use self::active::PermitHandle;
use self::claims::Inheritance;
pub use self::claims::{PROGRAM, booking_of, resources_of};
use self::gate::Gate;
pub use self::handover::Loan;
use self::holdings::Holdings;
pub use self::limit::{TICK, WaitLimit};
use self::nesting::HeldLeases;
pub use self::plan::Plan;
use self::plan::still_detecting;
use self::waiting::{Taker, Waited};
use crate::pool::{self, Demand, Entry, Pool};
use crate::publications::Publications;
use crate::registry::select;
use crate::runtime::Runtime;
use crate::state::{Need, Snapshot, State, shut_down};

/// The part of a host that gives out leases and permits.
pub struct Leases {
    pub pool: Pool,
    pub gate: Gate,
    pub holdings: Holdings,
    /// Whether a request from a thread pool has ever had to share an idle lease.
    thread_pool_has_stalled: AtomicBool,
    /// Whether a request has ever run out of time while it waited for detection.
    gave_up: AtomicBool,
    runtime: Arc<Runtime>,
    state: Arc<State>,
    publications: Arc<Publications>,
    /// Tells this host's own resources from other hosts' in the pool.
    token: u64,
    /// The lease that this process was started under, if any. It is looked up at its first use.
    inherited: OnceLock<Option<Inheritance>>,
}

impl Leases {
    pub fn new(
        pool: Pool,
        runtime: Arc<Runtime>,
        state: Arc<State>,
        publications: Arc<Publications>,
    ) -> Self {
        Leases {
            pool,
            gate: Gate::default(),
            holdings: Holdings::default(),
            thread_pool_has_stalled: AtomicBool::new(false),
            gave_up: AtomicBool::new(false),
            runtime,
            state,
            publications,
            token: unique(),
            inherited: OnceLock::new(),
        }
    }

    /// Takes a lease on each of `cards` cards. The list is empty if software is chosen.
    pub fn acquire(&self, request: &Request, cards: Cards) -> Result<Vec<Lease>> {
        // A `separate` request has asked for a grant of its own, so it shares none.
        let own_leases = if request.needs.separate { Vec::new() } else { self.holdings.leases() };
        let held = self.find_shareable(&request.needs, own_leases);
        self.acquire_while_holding(request, cards, held, Taker::Caller)
    }

    /// Takes the leases for a caller that holds the leases in `held` already. It shares those of
    /// their grants that serve the request, and waits in the pool for any further cards.
    fn acquire_while_holding(
        &self,
        request: &Request,
        cards: Cards,
        held: HeldLeases,
        taker: Taker<'_>,
    ) -> Result<Vec<Lease>> {
        // The card with the caller's preferred context is better than a shared one, if it is free.
        if cards == Cards::ONE
            && let Some(lease) = self.lease_on_preferred_card(request, &held)
        {
            return Ok(vec![lease]);
        }

        // If the shared grants are enough, the pool is not asked at all.
        if cards.exactly().is_some_and(|count| count <= held.shareable.len()) {
            return Ok(self.lend_nested(request, cards, &held));
        }

        match self.wait_for_devices(request, cards, &held, taker)? {
            Waited::Granted(granted, plan) => {
                let newly_granted = self.lend_granted(request, granted, plan);
                let mut leases = self.lend_nested(request, cards, &held);
                leases.extend(newly_granted);
                Ok(leases)
            }
            Waited::NothingWanted => Ok(Vec::new()),
            Waited::Deadlocked(mut in_the_way) => {
                // The request waits for leases whose holders are waiting for it. Start over, and
                // treat those leases as the caller's own, so that their grants are shared. A
                // `NestedCaller` is not checked for deadlocks, so this happens only once.
                in_the_way.all.extend(held.all);
                let held = self.find_shareable(&request.needs, in_the_way.all);
                self.acquire_while_holding(request, cards, held, Taker::NestedCaller)
            }
        }
    }

    /// Waits for the permits of registered resources that the request names, and takes no device.
    /// Dropping the result gives them back.
    pub fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        let needs = &request.needs;
        let wanted = |limit: &mut WaitLimit| self.demand_for_resources(needs, limit).map(Some);
        let waited = self.wait(needs, Taker::Caller, wanted)?;
        // The other outcomes concern devices, so they do not arise here.
        let Waited::Granted(permit, _) = waited else { return Err(shut_down()) };

        let permit = Arc::new(permit);
        self.holdings.add_permit(&permit);
        Ok(Arc::new(PermitHandle(ProcessLocal::new(permit))))
    }

    /// The demand for a request that wants only registered resources. It comes with a plan that has
    /// no devices, because [`Leases::wait`] takes a plan.
    ///
    /// If a resource is unknown, a plugin that is still starting may yet register it. So this waits
    /// for the plugins, within `limit`, before it fails.
    fn demand_for_resources(&self, needs: &Needs, limit: &mut WaitLimit) -> Result<(Demand, Plan)> {
        loop {
            let snapshot = self.state.snapshot(Need::Plugins);
            let refusal = match claims::named(self.token, &self.publications, needs) {
                Ok(claims) => {
                    let demand = Demand { claims, ..Demand::default() };
                    let plan = Plan { snapshot, devices: Vec::new(), detour: None };
                    return Ok((demand, plan));
                }
                Err(refusal) => refusal,
            };
            if !snapshot.is_starting {
                return Err(refusal);
            }

            let Some(step) = limit.for_plugins(snapshot.has_foreign_plugins) else {
                return Err(still_detecting(&snapshot));
            };
            if self.state.wait(&snapshot, step).is_err() {
                // This thread cannot wait for the plugins, so the refusal stands.
                return Err(refusal);
            }
        }
    }

    /// Predicts where a request would go now: to the best device that no other host is keeping from
    /// it, or else to software. This is for display, so it takes nothing and does not wait.
    pub fn next_device(&self, snapshot: &Snapshot, needs: &Needs) -> DeviceId {
        let settings = &snapshot.inputs.loaded.settings;
        // Any error just means software, so there is no need to explain why no device is ready.
        let unexplained = || Error::new(ErrorKind::NoDevice, "no device is ready");
        let selection = select(&snapshot.listing.devices, settings, needs, Cards::ONE, unexplained);
        let devices = selection.unwrap_or_default().devices;
        if devices.is_empty() {
            return DeviceId::software();
        }
        if let Some(lease) = self.inherited() {
            return lease.device.clone();
        }

        // This host's own leases must not make a device look busy, since they will end. The pool
        // tells hosts apart by a random number, so ask under a new one, as a host with no leases.
        let offers = devices
            .iter()
            .filter_map(|device| claims::offer(unique(), device, settings, needs, None).ok())
            .collect();
        let demand = Demand { offers, count: 1, ..Demand::default() };

        // Add the request to a copy of the table, and see what the pool would grant it.
        let mut entries = self.pool.glance();
        entries.push(Entry { demand, since: now(), ..Entry::default() });
        pool::grant(&mut entries, now());
        if let Some(entry) = entries.last()
            && entry.held
            && let Some(offer) = entry.demand.offers.last()
        {
            return offer.device.as_str().into();
        }
        DeviceId::software()
    }

    /// Whether this thread's work is on a device already, because the thread holds a lease or its
    /// process has inherited one.
    pub fn is_bound(&self) -> bool {
        self.inherited().is_some() || !self.holdings.leases().is_empty()
    }

    /// Whether a request has ever run out of time while it waited for detection. If so, drivers may
    /// still be under verification with no request waiting for them.
    pub fn has_given_up(&self) -> bool {
        self.gave_up.load(Relaxed)
    }

    /// The lease that this process was started under, if any.
    fn inherited(&self) -> Option<&Inheritance> {
        self.inherited.get_or_init(|| Inheritance::of_this_process(&self.pool)).as_ref()
    }
}
