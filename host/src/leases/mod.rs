//! Turns requests into leases: chooses devices, waits in the pool, and lends a context.

mod claims;
mod plan;

use std::process::Command;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_plugin_api::wire::{Booking, LeaseApi, Needs, Resource};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Priority, Request, Result, Wait};
use parking_lot::Mutex;

use self::claims::{DEVICE_VARIABLE, Inheritance, LEASE_VARIABLE};
pub use self::claims::{booking_of, resources_of};
use self::plan::Plan;
pub use self::plan::{nothing_ready, plan};
use crate::contexts::{Visit, Workshop};
use crate::events::Event;
use crate::pool::{Demand, Place};
use crate::registry::{Device, obstacle};
use crate::state::Core;

/// How often a waiter looks up, to see whether it is cancelled or the settings have changed.
const TICK: Duration = Duration::from_millis(50);

pub struct Lender {
    pub core: Arc<Core>,
    /// The leases that are out, each with the thread that took it.
    out: Mutex<Vec<(ThreadId, Weak<Turn>)>>,
    inherited: OnceLock<Option<Inheritance>>,
}

/// One lease. The visit is dropped first, so the queued work ends before the permit goes back.
struct Turn {
    visit: Visit,
    _place: Arc<Place>,
    device: Device,
    booking: Booking,
    detour: Option<Error>,
    _farewell: Farewell,
}

struct Farewell(Arc<Workshop>, DeviceId);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.events.emit(Event::LeaseReleased(self.1.clone()));
    }
}

impl LeaseApi for Turn {
    fn detour(&self) -> Result<Option<Error>> {
        Ok(self.detour.clone())
    }
}

impl Resource for Place {
    fn id(&self) -> Result<ResourceId> {
        Ok(ResourceId(self.ticket()))
    }
}

fn lease(turn: Arc<Turn>) -> Lease {
    let context = turn.visit.context();
    Lease::new(turn, context)
}

impl Lender {
    pub fn new(core: Arc<Core>) -> Arc<Self> {
        Arc::new(Lender { core, out: Mutex::default(), inherited: OnceLock::new() })
    }

    /// `count` leases, or with 0 one for each suitable device. None: software is chosen.
    pub fn acquire(&self, request: &Request, count: usize) -> Result<Vec<Lease>> {
        let (needs, thread) = (&request.needs, std::thread::current().id());
        let held: Vec<_> = self
            .out
            .lock()
            .iter()
            .filter(|it| it.0 == thread && !needs.separate)
            .filter_map(|it| it.1.upgrade())
            .collect();
        if let Some(turn) = held.iter().rev().find(|turn| count == 1 && self.can_reuse(turn, needs))
        {
            return Ok(vec![lease(turn.clone())]);
        }
        let Some((place, plan)) = self.wait_for_devices(request, count, &held)? else {
            return Ok(Vec::new());
        };
        let (place, workshop) = (Arc::new(place), &self.core.workshop);
        let hang_timeout = needs.hang_timeout.unwrap_or(plan.loaded.settings.hang_timeout);
        let booked =
            |booking| if let Booking::Memory(bytes) = booking { Some(bytes) } else { None };
        let booked = booked(needs.booking).or_else(|| booked(self.inherited()?.booking));
        let lend = |device: Device| {
            let visit =
                plan.listing.bays.get(&device.id)?.visit(needs.context, hang_timeout, booked);
            if visit.is_new {
                self.core.wake();
            }
            workshop.events.emit(Event::LeaseTaken(device.id.clone()));
            let (_place, _farewell) =
                (place.clone(), Farewell(workshop.clone(), device.id.clone()));
            let turn = Arc::new(Turn {
                visit,
                _place,
                device,
                booking: needs.booking,
                detour: plan.detour.clone(),
                _farewell,
            });
            let mut out = self.out.lock();
            out.retain(|(_, turn)| turn.strong_count() > 0);
            out.push((thread, Arc::downgrade(&turn)));
            Some(lease(turn))
        };
        Ok(plan.devices.iter().cloned().filter_map(lend).collect())
    }

    /// Permits of registered resources, without a device.
    pub fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        let claims =
            claims::named(self.core.token, &self.core.started().resources, &request.needs)?;
        let demand = Demand { claims, ..Demand::default() };
        let taken = self.wait(request, || Ok(Some((demand.clone(), ()))))?;
        taken.map(|(place, ())| Arc::new(place) as _).ok_or_else(crate::state::shut_down)
    }

    /// Takes a lease for `command`'s process, and shows that process the leased device alone.
    pub fn bequeath(&self, request: &Request, command: &mut Command) -> Result<DeviceId> {
        let leased = self.wait_for_devices(request, 1, &[])?;
        let target = leased.as_ref().and_then(|(_, plan)| {
            Some(plan.listing.bays.get(&plan.devices.first()?.id)?.target.clone())
        });
        let Some(((place, _), target)) = leased.zip(target) else {
            command
                .env(DEVICE_VARIABLE, DeviceId::software().as_str())
                .env("GPUHOST_SOFTWARE", "1");
            return Ok(DeviceId::software());
        };
        for (name, value) in &target.subject.driver.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
            .envs(&target.raw.mask)
            .env(DEVICE_VARIABLE, target.id().as_str())
            .env(LEASE_VARIABLE, place.ticket().to_string());
        place.bequeath(command).map(|()| target.id().clone())
    }

    fn inherited(&self) -> Option<&Inheritance> {
        self.inherited.get_or_init(|| Inheritance::of_this_process(&self.core.pool)).as_ref()
    }

    fn can_reuse(&self, turn: &Turn, needs: &Needs) -> bool {
        let is_covered = match (turn.booking, needs.booking) {
            (_, Booking::Shared) | (Booking::Whole, _) => true,
            (Booking::Memory(held), Booking::Memory(wanted)) => held >= wanted,
            _ => false,
        };
        is_covered
            && needs.resources.is_empty()
            && !turn.visit.is_lost()
            && needs.device.as_ref().is_none_or(|id| *id == turn.device.id)
            && obstacle(&turn.device, &self.core.workshop.preferences.current().settings, needs)
                .is_none()
    }

    /// The permits, and a plan that is down to the devices granted. `held` is what this thread
    /// holds already and cannot reuse; waiting for those cards could be waiting for itself.
    fn wait_for_devices(
        &self,
        request: &Request,
        count: usize,
        held: &[Arc<Turn>],
    ) -> Result<Option<(Place, Plan)>> {
        let (core, inherited, mut needs) = (&self.core, self.inherited(), request.needs.clone());
        match (&needs.device, inherited) {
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
        let granted = self.wait(request, || {
            let mut plan = plan(core, request, &needs, count)?;
            if plan.devices.is_empty() {
                return Ok(None);
            }
            let is_own = |device: &Device| held.iter().any(|turn| turn.device.card == device.card);
            plan.devices.retain(|device| !is_own(device));
            if plan.devices.len() < count.max(1) {
                return Err(Error::new(
                    ErrorKind::Busy,
                    "this thread holds a lease that is lost or does not cover the request",
                )
                .with_advice("Drop that lease first, or ask for everything in one request."));
            }
            let has_context = |device: &Device| {
                needs
                    .context
                    .zip(plan.listing.bays.get(&device.id))
                    .is_some_and(|(it, bay)| bay.has(it))
            };
            if let Some(home) = plan.devices.iter().find(|device| count == 1 && has_context(device))
            {
                plan.devices = vec![home.clone()];
            }
            let offer = |device| {
                claims::offer(core.token, device, &plan.loaded.settings, &needs, inherited)
            };
            let demand = Demand {
                claims: claims::named(core.token, &core.state.lock().resources, &needs)?,
                offers: plan.devices.iter().map(offer).collect::<Result<_>>()?,
                count: if count == 0 { plan.devices.len() } else { count },
            };
            Ok(Some((demand, plan)))
        })?;
        Ok(granted.map(|(place, mut plan)| {
            plan.devices.retain(|device| {
                place.granted().is_some_and(|ids| ids.iter().any(|id| id == device.id.as_str()))
            });
            (place, plan)
        }))
    }

    /// Waits in the pool for whatever `wanted` says, asking it again after each sleep, so that a
    /// waiter follows the settings and is never given a device that was disabled meanwhile.
    fn wait<T>(
        &self,
        request: &Request,
        wanted: impl Fn() -> Result<Option<(Demand, T)>>,
    ) -> Result<Option<(Place, T)>> {
        let Some((mut demand, mut extra)) = wanted()? else { return Ok(None) };
        let mut place = self.core.pool.request(
            &self.core.application,
            request.needs.priority == Priority::Background,
            &demand,
        )?;
        let start = Instant::now();
        while place.granted().is_none() {
            let left = match request.needs.wait {
                Some(Wait::Never) => Duration::ZERO,
                Some(Wait::For(limit)) => limit.saturating_sub(start.elapsed()),
                _ => Duration::MAX,
            };
            if left.is_zero() {
                return Err(busy(&demand));
            }
            place.wait(left.min(TICK))?;
            let Some((now, now_extra)) = wanted()? else { return Ok(None) };
            if now != demand {
                place.revise(&now)?;
            }
            (demand, extra) = (now, now_extra);
        }
        Ok(Some((place, extra)))
    }
}

fn busy(demand: &Demand) -> Error {
    let what = match (&demand.offers[..], demand.claims.is_empty()) {
        ([], _) => "the resource is".into(),
        (_, false) => "a device or a resource that the request needs is".into(),
        ([only], _) => format!("{} is", only.device),
        _ if demand.count > 1 => "too many devices are".into(),
        _ => "every suitable device is".to_owned(),
    };
    Error::new(ErrorKind::Busy, format!("{what} busy"))
        .with_advice("`gpuhost leases` shows who holds and who waits.")
}
