//! A request in the pool's terms: every way of sharing a card is a claim on a named semaphore.

use std::collections::{BTreeMap, HashMap};

use gpuhost_plugin_api::wire::{Booking, Needs};
use gpuhost_plugin_api::{DeviceId, Error, Result, Scope};
use gpuhost_settings::Settings;

use crate::pool::{Claim, Entry, Offer, Pool};
use crate::registry::{Device, bookable};
use crate::state::NamedResource;

/// A plain request takes one of a card's shares, and a request for the whole card all of them.
const SHARES: u64 = 1 << 32;
const SHARE: &str = "share:";
const MEMORY: &str = "memory:";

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
    let card = inherited.map_or(device.card.clone(), |lease| format!("lease-{}", lease.ticket));
    let shares = if needs.booking == Booking::Whole || device.info.exclusive { SHARES } else { 1 };
    let mut claims = vec![
        Claim { resource: format!("slot:{host:x}:{card}"), amount: 1, capacity: device.slots },
        Claim { resource: format!("{SHARE}{card}"), amount: shares, capacity: SHARES },
    ];
    let booking = match (needs.booking, inherited) {
        // All of an inherited booking is that much memory, and must stay so for the next heir.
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
        claims.push(Claim { resource: format!("{MEMORY}{card}"), amount, capacity });
    }
    Ok(Offer { device: device.id.to_string(), claims })
}

/// The claims on registered resources. One that could never be met is an error now.
pub fn named(
    host: u64,
    registered: &HashMap<String, NamedResource>,
    needs: &Needs,
) -> Result<Vec<Claim>> {
    let mut amounts = BTreeMap::<_, u64>::new();
    for (name, amount) in &needs.resources {
        let total = amounts.entry(name).or_default();
        *total = total.saturating_add(*amount);
    }
    let claim = |(name, amount): (&String, u64)| {
        let resource = registered
            .get(name)
            .ok_or_else(|| Error::invalid(format!("no resource {name} is registered")))?;
        let capacity = resource.capacity;
        if amount > capacity {
            return Err(Error::invalid(format!(
                "cannot take {amount} of the resource {name}, which has {capacity}"
            )));
        }
        let sharers =
            if resource.scope == Scope::User { "user".into() } else { format!("{host:x}") };
        Ok(Claim { resource: format!("named:{sharers}:{name}"), amount, capacity })
    };
    amounts.into_iter().map(claim).collect()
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
