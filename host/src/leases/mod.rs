//! Turns requests into leases: chooses devices, waits in the pool, and lends a context.

mod claims;
mod plan;
mod turn;
mod waiting;

use std::collections::HashSet;
use std::process::Command;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::ThreadId;

use gpuhost_plugin_api::wire::{Booking, Needs, Resource};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Request, Result};
use parking_lot::Mutex;

use self::claims::{DEVICE_VARIABLE, Inheritance, LEASE_VARIABLE};
pub use self::claims::{booking_of, resources_of};
use self::plan::Plan;
pub use self::plan::{nothing_ready, plan};
use self::turn::{Permit, Turn};
use crate::pool::{Demand, Place};
use crate::registry::{Device, obstacle};
use crate::state::Core;

pub struct Lender {
    pub core: Arc<Core>,
    /// The leases that are out, each with the thread that took it.
    out: Mutex<Vec<(ThreadId, Weak<Turn>)>>,
    /// The same for permits of registered resources alone.
    permits: Mutex<Vec<(ThreadId, Weak<Place>)>>,
    inherited: OnceLock<Option<Inheritance>>,
}

impl Lender {
    pub fn new(core: Arc<Core>) -> Arc<Self> {
        let (out, permits, inherited) = Default::default();
        Arc::new(Lender { core, out, permits, inherited })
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
        let mut cards = HashSet::new();
        let is_reused = |turn: &&Arc<Turn>| {
            self.can_reuse(turn, needs) && cards.insert(turn.device.card.clone())
        };
        let mut leases: Vec<_> =
            held.iter().rev().filter(is_reused).map(|turn| turn.nested(needs)).collect();
        if (1..=leases.len()).contains(&count) {
            leases.truncate(count);
            return Ok(leases);
        }
        let Some((place, plan)) = self.wait_for_devices(request, count, &held, leases.len())?
        else {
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
            let permit = Permit::new(workshop.clone(), place.clone(), device.id.clone());
            let turn = Arc::new(Turn {
                visit,
                _permit: permit,
                device,
                booking: needs.booking,
                detour: plan.detour.clone(),
            });
            let mut out = self.out.lock();
            out.retain(|(_, turn)| turn.strong_count() > 0);
            out.push((thread, Arc::downgrade(&turn)));
            Some(turn.lease())
        };
        leases.extend(plan.devices.iter().cloned().filter_map(lend));
        Ok(leases)
    }

    /// Permits of registered resources, without a device.
    pub fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        let claims =
            claims::named(self.core.token, &self.core.started().resources, &request.needs)?;
        let demand = Demand { claims, ..Demand::default() };
        let wanted = || Ok(Some((demand.clone(), ())));
        let taken = waiting::wait(&self.core, &request.needs, self.is_nested(), wanted)?;
        let place = Arc::new(taken.ok_or_else(crate::state::shut_down)?.0);
        let mut permits = self.permits.lock();
        permits.retain(|(_, place)| place.strong_count() > 0);
        permits.push((std::thread::current().id(), Arc::downgrade(&place)));
        Ok(place)
    }

    /// Takes a lease for `command`'s process, and shows that process the leased device alone.
    pub fn bequeath(&self, request: &Request, command: &mut Command) -> Result<DeviceId> {
        let leased = self.wait_for_devices(request, 1, &[], 0)?;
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

    /// Whether this thread holds something already.
    fn is_nested(&self) -> bool {
        let thread = std::thread::current().id();
        self.inherited().is_some()
            || self.out.lock().iter().any(|it| it.0 == thread && it.1.strong_count() > 0)
            || self.permits.lock().iter().any(|it| it.0 == thread && it.1.strong_count() > 0)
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
    /// holds already, of which `reused` serve the request; waiting for those cards could be waiting
    /// for itself.
    fn wait_for_devices(
        &self,
        request: &Request,
        count: usize,
        held: &[Arc<Turn>],
        reused: usize,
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
        let granted = waiting::wait(core, &needs, self.is_nested(), || {
            let mut plan = plan(core, request, &needs, count)?;
            if plan.devices.is_empty() {
                return Ok(None);
            }
            if plan.devices.len() < count {
                let message = format!("{count} cards are wanted, and the request allows only one");
                return Err(Error::new(ErrorKind::NoDevice, message));
            }
            let is_own = |device: &Device| held.iter().any(|turn| turn.device.card == device.card);
            plan.devices.retain(|device| !is_own(device));
            if plan.devices.len() + reused < count.max(1) {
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
                count: if count == 0 { plan.devices.len() } else { count - reused },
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
}
