//! Asks the pool for the devices of a plan, less the cards that the caller holds already.
//!
//! A *plan* lists the devices that would do for a request. A *demand* is what the request asks of
//! the pool. It has one *offer* for each of those devices, and says how many of the offers it
//! needs.
//!
//! `held` is the leases that the caller has already. Those whose grants also serve the new request
//! are *shareable*, and count towards its cards. A process that `gpuhost exec` has started runs
//! under an *inherited* lease.

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{Error, ErrorKind, Request, Result};

use super::nesting::HeldLeases;
use super::plan::Plan;
use super::waiting::{Taker, Waited};
use super::{Leases, claims};
use crate::pool::Demand;
use crate::registry::Device;

impl Leases {
    /// Waits until the pool grants the cards that a request needs beyond those that it can share
    /// from `held`. The plan that is returned with a grant lists only the granted devices.
    pub(super) fn wait_for_devices(
        &self,
        request: &Request,
        cards: Cards,
        held: &HeldLeases,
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

    /// A copy of `needs` that names the device of the inherited lease, if this process has one.
    /// Such a process may use only that device or software, so naming another is an error.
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

    /// Makes the demand for a plan: an offer for each of its devices, and a claim on each
    /// registered resource that the request names.
    fn demand(
        &self,
        plan: &Plan,
        needs: &Needs,
        cards: Cards,
        held: &HeldLeases,
    ) -> Result<Demand> {
        let settings = &plan.snapshot.inputs.loaded.settings;
        let claims = claims::named(self.token, &self.publications, needs)?;

        let offer = |device| claims::offer(self.token, device, settings, needs, self.inherited());
        let offers = plan.devices.iter().map(offer).collect::<Result<_>>()?;

        // Each shared grant supplies one card, so the pool is asked only for the rest. A request
        // for all cards needs every offer.
        let count = match cards.exactly() {
            Some(count) => count - held.shareable.len(),
            None => plan.devices.len(),
        };
        Ok(Demand { claims, offers, count })
    }
}

/// Removes from the plan the devices that the request must not wait for. Fails if too few are left
/// for the number of `cards`.
fn narrow_to_offers(plan: &mut Plan, needs: &Needs, cards: Cards, held: &HeldLeases) -> Result<()> {
    let Plan { snapshot, devices, .. } = plan;
    let least = cards.exactly().unwrap_or(1);
    // The selection has checked the number already, unless it was made for one named device.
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

    // A request that prefers a context has its data there. So if it wants one card, it waits for
    // that context's device, even while others are free.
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

/// The error for a request that needs a card which its own caller holds, under a lease that it
/// cannot share. That lease has booked too little, for example. Waiting for it would never end.
fn not_covered(needs: &Needs) -> Error {
    // On a rayon thread, the lease may be another job's, which is waiting for this thread.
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
