//! Turns requests into leases: chooses devices, waits in the pool, and lends a context.

mod active;
mod claims;
mod deadlocks;
mod gate;
mod handover;
mod holdings;
mod limit;
mod plan;
mod waiting;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gpuhost_plugin_api::wire::{Booking, Cards, Needs, Resource};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Request, Result, Wait};
use gpuhost_settings::Choice;
use gpuhost_system::fork::ProcessLocal;
use gpuhost_system::identity::now;
use gpuhost_system::unique;

use self::active::{ActiveLease, DeviceGrant, LeaseHandle, PermitHandle};
use self::claims::Inheritance;
pub use self::claims::{PROGRAM, booking_of, resources_of};
use self::gate::Gate;
pub use self::handover::Loan;
use self::holdings::Holdings;
pub use self::limit::{TICK, WaitLimit};
pub use self::plan::Plan;
use self::plan::still_detecting;
use self::waiting::{Taker, Waited};
use crate::contexts::{DeviceContexts, MemoryBooking, Terms, Wanted};
use crate::events::Event;
use crate::pool::{self, Demand, Entry, Pool, PoolRequest};
use crate::publications::Publications;
use crate::registry::{Device, obstacle, select};
use crate::runtime::Runtime;
use crate::state::{Message, Need, Snapshot, State, shut_down};

pub struct Leases {
    pub pool: Pool,
    pub gate: Gate,
    pub holdings: Holdings,
    /// Whether a thread pool's request has had to share an idle lease.
    pool_has_stalled: AtomicBool,
    /// Whether a request has given up on detection.
    gave_up: AtomicBool,
    runtime: Arc<Runtime>,
    state: Arc<State>,
    publications: Arc<Publications>,
    /// Tells this host's own resources from other hosts' in the pool.
    token: u64,
    inherited: OnceLock<Option<Inheritance>>,
}

/// What the requesting thread holds already. Waiting for those cards could be waiting for itself.
#[derive(Default)]
struct Held {
    all: Vec<Arc<ActiveLease>>,
    /// Those whose grants serve the request too, one for each card, the best first.
    shared: Vec<Arc<ActiveLease>>,
    usual_hang_timeout: Duration,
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
            pool_has_stalled: AtomicBool::new(false),
            gave_up: AtomicBool::new(false),
            runtime,
            state,
            publications,
            token: unique(),
            inherited: OnceLock::new(),
        }
    }

    /// No lease: software is chosen.
    pub fn acquire(&self, request: &Request, cards: Cards) -> Result<Vec<Lease>> {
        let own = if request.needs.separate { Vec::new() } else { self.holdings.leases() };
        self.acquire_beside(request, cards, self.held(&request.needs, own), Taker::Caller)
    }

    fn acquire_beside(
        &self,
        request: &Request,
        cards: Cards,
        held: Held,
        taker: Taker<'_>,
    ) -> Result<Vec<Lease>> {
        if cards == Cards::ONE
            && let Some(lease) = self.preferred_elsewhere(request, &held)
        {
            return Ok(vec![lease]);
        }
        let shared = held.shared.iter().take(cards.exactly().unwrap_or(usize::MAX));
        let nested = shared.map(|outer| {
            let (contexts, grant) = (outer.context.device(), outer.grant.clone());
            self.lend(request, contexts, grant, Some(outer), held.usual_hang_timeout)
        });
        if cards.exactly().is_some_and(|count| count <= held.shared.len()) {
            return Ok(nested.collect());
        }
        match self.wait_for_devices(request, cards, &held, taker)? {
            Waited::Granted(granted, plan) => {
                Ok(nested.chain(self.lend_granted(request, granted, plan)).collect())
            }
            Waited::NothingWanted => Ok(Vec::new()),
            Waited::Deadlocked(mut others) => {
                others.all.extend(held.all);
                let held = self.held(&request.needs, others.all);
                self.acquire_beside(request, cards, held, Taker::NestedCaller)
            }
        }
    }

    /// Permits of registered resources, without a device.
    pub fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        let taken = self.wait(&request.needs, Taker::Caller, |limit| {
            loop {
                let snapshot = self.state.snapshot(Need::Plugins);
                let claims = claims::named(self.token, &self.publications, &request.needs);
                if claims.is_ok() || !snapshot.is_starting {
                    let plan = Plan { snapshot, devices: Vec::new(), detour: None };
                    return Ok(Some((Demand { claims: claims?, ..Demand::default() }, plan)));
                }
                let step = limit.for_plugins(snapshot.has_foreign_plugins);
                self.state
                    .wait(&snapshot, step.ok_or_else(|| still_detecting(&snapshot))?)
                    .or(claims.map(drop))?;
            }
        })?;
        let Waited::Granted(permit, _) = taken else { return Err(shut_down()) };
        let permit = Arc::new(permit);
        self.holdings.add_permit(&permit);
        Ok(Arc::new(PermitHandle(ProcessLocal::new(permit))))
    }

    /// Where a request would go now: a device that no other host has taken, or software.
    pub fn next_device(&self, snapshot: &Snapshot, needs: &Needs) -> DeviceId {
        let settings = &snapshot.inputs.loaded.settings;
        let selection = select(&snapshot.listing.devices, settings, needs, Cards::ONE, shut_down);
        let devices = selection.unwrap_or_default().devices;
        if devices.is_empty() {
            return DeviceId::software();
        } else if let Some(lease) = self.inherited() {
            return lease.device.clone();
        }
        // Under a token of its own, it waits for none of this host's slots.
        let offers =
            devices.iter().flat_map(|it| claims::offer(unique(), it, settings, needs, None));
        let demand = Demand { offers: offers.collect(), count: 1, ..Demand::default() };
        let mut entries = self.pool.glance();
        entries.push(Entry { demand, since: now(), ..Entry::default() });
        pool::grant(&mut entries, now());
        let granted = entries.pop().filter(|it| it.held).and_then(|mut it| it.demand.offers.pop());
        granted.map_or(DeviceId::software(), |offer| offer.device.as_str().into())
    }

    /// Whether this thread's work is on a device already: it holds a lease, or its process has one.
    pub fn is_bound(&self) -> bool {
        self.inherited().is_some() || !self.holdings.leases().is_empty()
    }

    pub fn has_given_up(&self) -> bool {
        self.gave_up.load(Relaxed)
    }

    fn inherited(&self) -> Option<&Inheritance> {
        self.inherited.get_or_init(|| Inheritance::of_this_process(&self.pool)).as_ref()
    }

    fn held(&self, needs: &Needs, all: Vec<Arc<ActiveLease>>) -> Held {
        if all.is_empty() {
            return Held::default();
        }
        let snapshot = self.state.snapshot_under(self.runtime.settings.settled(), Need::Nothing);
        let settings = &snapshot.inputs.loaded.settings;
        let is_trusted = |device: &Device| {
            let is_named = needs.device.is_some() || settings.device.as_str() == device.id.as_str();
            is_named || !needs.has_fallback() || device.unavoidable_flaw().is_none()
        };
        let can_share = |lease: &&Arc<ActiveLease>| {
            let id = &lease.grant.device.id;
            lease.grant.covers(needs.booking)
                && needs.resources.is_empty()
                && settings.enabled
                && needs.device.as_ref().map_or(settings.device != Choice::Software, |it| it == id)
                && snapshot
                    .listing
                    .device(id)
                    .is_some_and(|it| obstacle(it, settings, needs).is_none() && is_trusted(it))
        };
        let (mut shared, mut cards) =
            (all.iter().filter(can_share).cloned().collect::<Vec<_>>(), HashSet::new());
        shared
            .sort_by_key(|it| !needs.context.is_some_and(|serial| it.context.device().has(serial)));
        shared.retain(|it| cards.insert(it.grant.device.card.clone()));
        Held { all, shared, usual_hang_timeout: settings.hang_timeout }
    }

    /// A lease on the card of the preferred context, where the thread holds another card. It is not
    /// waited for, since its holder may be waiting for that other card.
    fn preferred_elsewhere(&self, request: &Request, held: &Held) -> Option<Lease> {
        let (serial, best) = (request.needs.context?, held.shared.first()?);
        let snapshot = self.state.published();
        let home = snapshot.registry.contexts().find(|it| it.has(serial))?;
        if Arc::ptr_eq(home, best.context.device()) || request.needs.device.is_some() {
            return None;
        }
        let mut narrowed = request.clone().wait(Wait::Never);
        narrowed.needs.device = Some(home.target.id().clone());
        let held = Held { all: held.all.clone(), ..Held::default() };
        let waited = self.wait_for_devices(&narrowed, Cards::ONE, &held, Taker::NestedCaller);
        let Ok(Waited::Granted(granted, plan)) = waited else { return None };
        self.lend_granted(request, granted, plan).pop()
    }

    fn lend_granted(&self, request: &Request, granted: PoolRequest, plan: Plan) -> Vec<Lease> {
        let (granted, booking) = (Arc::new(granted), request.needs.booking);
        let bytes = |booking| if let Booking::Memory(bytes) = booking { Some(bytes) } else { None };
        let bytes = bytes(booking).or_else(|| bytes(self.inherited()?.booking));
        let lend = |device: Device| {
            let contexts = plan.snapshot.listing.contexts.get(&device.id)?;
            self.runtime.events.emit(Event::LeaseTaken { device: device.id.clone() });
            let memory = bytes.map(|bytes| MemoryBooking { id: granted.ticket(), bytes });
            let (runtime, detour) = (self.runtime.clone(), plan.detour.clone());
            let grant = DeviceGrant {
                runtime,
                request: Some(granted.clone()),
                device,
                booking,
                memory,
                detour,
            };
            Some(self.lend(
                request,
                contexts,
                Arc::new(grant),
                None,
                plan.snapshot.inputs.loaded.settings.hang_timeout,
            ))
        };
        plan.devices.iter().cloned().filter_map(lend).collect()
    }

    /// A lease with the request's own terms, under a new grant or under that of an `outer` lease.
    fn lend(
        &self,
        request: &Request,
        contexts: &Arc<DeviceContexts>,
        grant: Arc<DeviceGrant>,
        outer: Option<&ActiveLease>,
        usual: Duration,
    ) -> Lease {
        let needs = &request.needs;
        let hang_timeout =
            needs.hang_timeout.unwrap_or(outer.map_or(usual, |it| it.hang_timeout.max(usual)));
        let stopped_by = needs.is_stoppable().then(|| request.clone());
        let wanted = match stopped_by {
            Some(_) => Wanted::PreferredOrEmpty(needs.context),
            None => Wanted::Preferring([needs.context, outer.map(|it| it.context.serial())]),
        };
        let terms =
            Terms { hang_timeout, booking: grant.memory, is_scoped: needs.is_scoped(), stopped_by };
        let context = contexts.lease(wanted, terms, usual);
        if context.is_new {
            self.state.send(Message::Refresh);
        }
        let lease = Arc::new(ActiveLease { context, grant, hang_timeout });
        self.holdings.add_lease(&lease);
        let context = lease.context.context();
        Lease::new(Arc::new(LeaseHandle(ProcessLocal::new(lease))), context)
    }

    /// What the pool has granted, and a plan that is down to those devices.
    fn wait_for_devices(
        &self,
        request: &Request,
        cards: Cards,
        held: &Held,
        taker: Taker<'_>,
    ) -> Result<Waited> {
        let mut needs = request.needs.clone();
        match (&needs.device, self.inherited()) {
            (None, Some(lease)) => needs.device = Some(lease.device.clone()),
            (Some(other), Some(lease)) if *other != lease.device && !other.is_software() => {
                let message = format!(
                    "this process runs under a lease on {}, and cannot use {other}",
                    lease.device
                );
                return Err(Error::new(ErrorKind::NoDevice, message));
            }
            _ => {}
        }
        let mut waited = self.wait(&needs, taker, |limit| {
            let mut plan = self.plan(request, &needs, cards, limit)?;
            let demand =
                (!plan.devices.is_empty()).then(|| self.demand(&mut plan, &needs, cards, held));
            Ok(demand.transpose()?.zip(Some(plan)))
        })?;
        if let Waited::Granted(granted, plan) = &mut waited {
            let ids = granted.granted().unwrap_or_default();
            plan.devices.retain(|device| ids.iter().any(|id| id == device.id.as_str()));
        }
        Ok(waited)
    }

    /// What to ask of the pool. The plan is left with the devices that are offered.
    fn demand(
        &self,
        Plan { snapshot, devices, .. }: &mut Plan,
        needs: &Needs,
        cards: Cards,
        held: &Held,
    ) -> Result<Demand> {
        let least = cards.exactly().unwrap_or(1);
        if devices.len() < least {
            let message = format!("{least} cards are wanted, and the request allows only one");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        devices.retain(|device| held.all.iter().all(|it| it.grant.device.card != device.card));
        if devices.len() + held.shared.len() < least {
            return Err(not_covered(needs));
        }
        let has_context = |device: &&Device| {
            needs
                .context
                .zip(snapshot.listing.contexts.get(&device.id))
                .is_some_and(|(serial, it)| it.has(serial))
        };
        if let Some(home) = devices.iter().find(has_context).filter(|_| cards == Cards::ONE) {
            *devices = vec![home.clone()];
        }
        let settings = &snapshot.inputs.loaded.settings;
        let offer = |device| claims::offer(self.token, device, settings, needs, self.inherited());
        Ok(Demand {
            claims: claims::named(self.token, &self.publications, needs)?,
            offers: devices.iter().map(offer).collect::<Result<_>>()?,
            count: cards.exactly().map_or(devices.len(), |count| count - held.shared.len()),
        })
    }
}

fn not_covered(needs: &Needs) -> Error {
    if !needs.is_from_thread_pool() {
        return Error::new(
            ErrorKind::Busy,
            "this thread holds a lease that does not cover the request",
        )
        .with_advice("Drop that lease first, or ask for everything in one request.");
    }
    let message = "a lease that does not cover the request may be waiting for this rayon thread";
    Error::new(ErrorKind::Busy, message).with_advice(
        "Take the lease before the parallel loop and pass it in, or give every job the same request.",
    )
}
