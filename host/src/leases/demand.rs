//! Asks the pool for the devices of a plan, less the cards that the caller holds already.

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{Error, ErrorKind, Request, Result};

use super::nesting::Held;
use super::plan::Plan;
use super::waiting::{Taker, Waited};
use super::{Leases, claims};
use crate::pool::Demand;
use crate::registry::Device;

impl Leases {
    /// Waits until the pool grants devices. The plan that comes with a grant lists only those.
    pub(super) fn wait_for_devices(
        &self,
        request: &Request,
        cards: Cards,
        held: &Held,
        taker: Taker<'_>,
    ) -> Result<Waited> {
        let needs = self.within_inherited_lease(&request.needs)?;
        let mut waited = self.wait(&needs, taker, |limit| {
            let mut plan = self.plan(request, &needs, cards, limit)?;
            if plan.devices.is_empty() {
                return Ok(None);
            }
            narrow_to_offers(&mut plan, &needs, cards, held)?;
            let demand = self.demand(&plan, &needs, cards, held)?;
            Ok(Some((demand, plan)))
        })?;

        if let Waited::Granted(granted, plan) = &mut waited {
            let granted_ids = granted.granted().unwrap_or_default();
            plan.devices.retain(|device| granted_ids.iter().any(|id| id == device.id.as_str()));
        }
        Ok(waited)
    }

    /// A copy of `needs` that keeps to the device of the inherited lease, if this process has one.
    fn within_inherited_lease(&self, needs: &Needs) -> Result<Needs> {
        let mut needs = needs.clone();
        let Some(lease) = self.inherited() else { return Ok(needs) };

        let device = needs.device.get_or_insert_with(|| lease.device.clone());
        if *device != lease.device && !device.is_software() {
            let message = format!(
                "this process runs under a lease on {}, and cannot use {device}",
                lease.device
            );
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        Ok(needs)
    }

    /// What to ask of the pool: the registered resources, and enough of the plan's devices to make
    /// up the number of `cards` together with the grants that are shared.
    fn demand(&self, plan: &Plan, needs: &Needs, cards: Cards, held: &Held) -> Result<Demand> {
        let settings = &plan.snapshot.inputs.loaded.settings;
        let claims = claims::named(self.token, &self.publications, needs)?;

        let offer = |device| claims::offer(self.token, device, settings, needs, self.inherited());
        let offers = plan.devices.iter().map(offer).collect::<Result<_>>()?;

        let count = match cards.exactly() {
            Some(count) => count - held.shareable.len(),
            None => plan.devices.len(),
        };
        Ok(Demand { claims, offers, count })
    }
}

/// Leaves the plan with the devices that are to be offered to the pool. Fails if they are too few.
fn narrow_to_offers(plan: &mut Plan, needs: &Needs, cards: Cards, held: &Held) -> Result<()> {
    let Plan { snapshot, devices, .. } = plan;
    let least = cards.exactly().unwrap_or(1);
    if devices.len() < least {
        let message = format!("{least} cards are wanted, and the request allows only one");
        return Err(Error::new(ErrorKind::NoDevice, message));
    }

    // A wait for a card that the caller holds could be a wait for the caller itself.
    let is_held =
        |device: &Device| held.all.iter().any(|lease| lease.grant.device.card == device.card);
    devices.retain(|device| !is_held(device));
    if devices.len() + held.shareable.len() < least {
        return Err(not_covered(needs));
    }

    // A request for one card that prefers a context waits for that context's device alone.
    let has_context = |device: &Device, serial| {
        snapshot.listing.contexts.get(&device.id).is_some_and(|contexts| contexts.has(serial))
    };
    if cards == Cards::ONE
        && let Some(serial) = needs.context
        && let Some(preferred) = devices.iter().find(|device| has_context(device, serial))
    {
        *devices = vec![preferred.clone()];
    }
    Ok(())
}

/// The error for a request that needs a card which is held, by a lease that it cannot share.
fn not_covered(needs: &Needs) -> Error {
    if needs.is_from_thread_pool() {
        let message =
            "a lease that does not cover the request may be waiting for this rayon thread";
        let advice = "Take the lease before the parallel loop and pass it in, \
                      or give every job the same request.";
        Error::new(ErrorKind::Busy, message).with_advice(advice)
    } else {
        let message = "this thread holds a lease that does not cover the request";
        let advice = "Drop that lease first, or ask for everything in one request.";
        Error::new(ErrorKind::Busy, message).with_advice(advice)
    }
}
