//! A request in the pool's terms: every way of sharing a card is a claim on a named semaphore.

use std::collections::BTreeMap;

use gpuhost_plugin_api::wire::{Booking, Needs};
use gpuhost_plugin_api::{DeviceId, Error, Result, Scope};
use gpuhost_settings::Settings;

use crate::pool::{Claim, Demand, Entry, Offer, Pool, Reach};
use crate::publications::Publications;
use crate::registry::{Device, bookable};

/// A plain request takes one of a card's shares, and a request for the whole card all of them.
const SHARES: u64 = 1 << 32;
const SHARE: &str = "share:";
const MEMORY: &str = "memory:";
const OF_THE_USER: &str = "named:user:";
/// The key in an entry's `extra` under which `exec` names its program.
pub const PROGRAM: &str = "program";

/// The variables through which a program learns of the lease that it inherits.
pub const DEVICE_VARIABLE: &str = "GPUHOST_DEVICE";
pub const LEASE_VARIABLE: &str = "GPUHOST_LEASE";

/// The lease that this process was started under. Its requests share that out among themselves,
/// instead of waiting for it.
pub struct Inheritance {
    pub device: DeviceId,
    ticket: u64,
    pub booking: Booking,
}

impl Inheritance {
    pub fn of_this_process(pool: &Pool) -> Option<Self> {
        let ticket = std::env::var(LEASE_VARIABLE).ok()?.parse().ok()?;
        let device = std::env::var(DEVICE_VARIABLE).ok()?;
        let is_it = |entry: &Entry| {
            entry.ticket == ticket
                && entry.held
                && entry.demand.offers.iter().any(|it| it.device == device)
        };
        let entry = pool.entries().ok()?.into_iter().find(is_it)?;
        Some(Inheritance { device: device.as_str().into(), ticket, booking: booking_of(&entry) })
    }
}

pub fn offer(
    host: u64,
    device: &Device,
    settings: &Settings,
    needs: &Needs,
    inherited: Option<&Inheritance>,
) -> Result<Offer> {
    let keys =
        inherited.map_or(device.card.clone(), |lease| vec![format!("lease-{}", lease.ticket)]);
    let on_card = |kind: &'static str, amount, capacity| {
        keys.iter().map(move |key| Claim { resource: format!("{kind}{key}"), amount, capacity })
    };
    let shares = if needs.booking == Booking::Whole || device.info.exclusive { SHARES } else { 1 };
    let slot =
        Claim { resource: format!("slot:{host:x}:{}", keys[0]), amount: 1, capacity: device.slots };
    let mut claims: Vec<_> = [slot].into_iter().chain(on_card(SHARE, shares, SHARES)).collect();
    let booking = match (needs.booking, inherited) {
        // All of an inherited booking is that much memory, and must stay so for a program that inherits it.
        (Booking::Whole, Some(lease)) => lease.booking,
        (booking, _) => booking,
    };
    if let Booking::Memory(amount) = booking {
        let capacity = match inherited {
            Some(&Inheritance { booking: Booking::Memory(booked), .. }) => booked,
            _ => bookable(device, settings),
        };
        if amount > capacity {
            let (amount, capacity) = (bytesize::ByteSize(amount), bytesize::ByteSize(capacity));
            return Err(Error::invalid(format!(
                "cannot book {amount} inside an inherited lease of {capacity}"
            )));
        }
        claims.extend(on_card(MEMORY, amount, capacity));
    }
    Ok(Offer { device: device.id.to_string(), claims })
}

/// The claims on registered resources. One that could never be met is an error now.
pub fn named(host: u64, registered: &Publications, needs: &Needs) -> Result<Vec<Claim>> {
    let mut amounts = BTreeMap::<_, u64>::new();
    for (name, amount) in &needs.resources {
        let total = amounts.entry(name).or_default();
        *total = total.saturating_add(*amount);
    }
    let claim = |(name, amount): (&String, u64)| {
        let resource = registered
            .resource(name)
            .ok_or_else(|| Error::invalid(format!("no resource {name} is registered")))?;
        let capacity = resource.capacity;
        if amount > capacity {
            return Err(Error::invalid(format!(
                "cannot take {amount} of the resource {name}, which has {capacity}"
            )));
        }
        let resource = match resource.scope {
            Scope::User => format!("{OF_THE_USER}{name}"),
            _ => format!("named:{host:x}:{name}"),
        };
        Ok(Claim { resource, amount, capacity })
    };
    amounts.into_iter().map(claim).collect()
}

/// Whether a request keeps anything from other processes.
pub fn reach(needs: &Needs, demand: &Demand) -> Reach {
    let is_the_users = |claim: &Claim| claim.resource.starts_with(OF_THE_USER);
    let is_plain = needs.booking == Booking::Shared && !demand.claims.iter().any(is_the_users);
    if is_plain { Reach::Host } else { Reach::User }
}

/// How much of a card an entry takes. A claim on memory, which comes last, says most.
pub fn booking_of(entry: &Entry) -> Booking {
    let booking = |claim: &Claim| match claim.amount {
        SHARES if claim.resource.starts_with(SHARE) => Some(Booking::Whole),
        bytes if claim.resource.starts_with(MEMORY) => Some(Booking::Memory(bytes)),
        _ => None,
    };
    entry.demand.all_claims().filter_map(booking).last().unwrap_or_default()
}

/// The names and amounts of the registered resources that an entry takes.
pub fn resources_of(entry: &Entry) -> Vec<(String, u64)> {
    entry
        .demand
        .claims
        .iter()
        .filter_map(|claim| Some((claim.resource.splitn(3, ':').nth(2)?.into(), claim.amount)))
        .collect()
}
