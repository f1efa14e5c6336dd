//! Turns a request into *claims*, each of which asks for some permits of one of the pool's
//! semaphores. An *offer* is a device that would do, with the claims that taking it makes.
//!
//! Hosts of different releases share the pool, so they must all name the semaphores alike:
//!
//! | Name | Counts |
//! |---|---|
//! | `slot:HOST:CARD` | one host's leases on a card |
//! | `share:CARD` | all leases on a card |
//! | `memory:CARD` | the bytes that are booked on a card |
//! | `named:HOST:NAME`, `named:user:NAME` | the permits of a registered resource |
//!
//! `HOST` is a random *token* that tells one host from others. `CARD` is one of the card's *keys*,
//! such as its UUID or its PCI address. A *registered resource* is a semaphore that the application
//! or a plugin has named. A request's *booking* is what it keeps from other processes: nothing,
//! some of the card's memory, or the whole card. A process that `gpuhost exec` has started runs
//! under an *inherited* lease.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use gpuhost_plugin_api::wire::{Booking, Needs};
use gpuhost_plugin_api::{DeviceId, Error, Result, Scope};
use gpuhost_settings::Settings;

use crate::pool::{Claim, Demand, Entry, Offer, Pool, Reach};
use crate::publications::Publications;
use crate::registry::{Device, bookable};

/// A plain request takes one of a card's shares, and a request for the whole card all of them.
const SHARES: u64 = 1 << 32;
const SHARE_PREFIX: &str = "share:";
const MEMORY_PREFIX: &str = "memory:";
const USER_RESOURCE_PREFIX: &str = "named:user:";
/// The key in an entry's `extra` under which `exec` names its program.
pub const PROGRAM: &str = "program";

/// The variables through which a program learns of the lease that it inherits.
pub const DEVICE_VARIABLE: &str = "GPUHOST_DEVICE";
pub const LEASE_VARIABLE: &str = "GPUHOST_LEASE";

/// The lease that this process was started under. The process's requests share that lease among
/// themselves, instead of waiting for it.
pub struct Inheritance {
    pub device: DeviceId,
    ticket: u64,
    pub booking: Booking,
}

impl Inheritance {
    /// The lease that `gpuhost exec` has named in this process's environment, if any. The variables
    /// can outlive the lease, so it counts only if the pool still lists it as held.
    pub fn of_this_process(pool: &Pool) -> Option<Self> {
        let ticket = std::env::var(LEASE_VARIABLE).ok()?.parse().ok()?;
        let device = std::env::var(DEVICE_VARIABLE).ok()?;

        let is_the_lease = |entry: &Entry| {
            entry.ticket == ticket
                && entry.held
                && entry.demand.offers.iter().any(|offer| offer.device == device)
        };
        let entry = pool.entries().ok()?.into_iter().find(is_the_lease)?;
        Some(Inheritance { device: device.as_str().into(), ticket, booking: booking_of(&entry) })
    }
}

/// The claims that a lease on `device` makes: one of this host's slots, shares of the card, and any
/// booked memory. `host` is the token of the host that asks.
///
/// A plain lease takes one share of very many. A lease on the whole card takes them all, which
/// keeps every other lease out.
pub fn offer(
    host: u64,
    device: &Device,
    settings: &Settings,
    needs: &Needs,
    inherited: Option<&Inheritance>,
) -> Result<Offer> {
    // An inherited lease holds the real card already, so a claim on the card could wait for that
    // very lease. Claims are made on a stand-in card instead, which is named after the lease.
    let card_keys = match inherited {
        Some(lease) => vec![format!("lease-{}", lease.ticket)],
        None => device.card.clone(),
    };
    // Another process may know the card by only some of its keys, so each key is claimed.
    let claims_on_card = |prefix: &'static str, amount, capacity| {
        let resources = card_keys.iter().map(move |key| format!("{prefix}{key}"));
        resources.map(move |resource| Claim { resource, amount, capacity })
    };

    let slot = format!("slot:{host:x}:{}", card_keys[0]);
    let mut claims = Vec::with_capacity(1 + card_keys.len());
    claims.push(Claim { resource: slot, amount: 1, capacity: device.slots });

    let takes_whole_card = needs.booking == Booking::Whole || device.info.exclusive;
    let shares = if takes_whole_card { SHARES } else { 1 };
    claims.extend(claims_on_card(SHARE_PREFIX, shares, SHARES));

    let booking = match (needs.booking, inherited) {
        // Inside an inherited lease that has booked memory, the whole card means all of that
        // memory. It is claimed explicitly, so that a program which inherits the new lease in turn
        // finds the same limit.
        (Booking::Whole, Some(lease)) => lease.booking,
        (booking, _) => booking,
    };
    if let Booking::Memory(amount) = booking {
        let capacity = match inherited {
            Some(&Inheritance { booking: Booking::Memory(booked), .. }) => booked,
            _ => bookable(device, settings),
        };
        // Selection has checked the device's own limit, so only an inherited one can be exceeded.
        if amount > capacity {
            return Err(Error::invalid(format!(
                "cannot book {} inside an inherited lease of {}",
                ByteSize(amount),
                ByteSize(capacity)
            )));
        }
        claims.extend(claims_on_card(MEMORY_PREFIX, amount, capacity));
    }
    Ok(Offer { device: device.id.to_string(), claims })
}

/// The request's claims on registered resources. `host` is the token of the host that asks.
///
/// Fails if a resource is unknown or has fewer permits than are wanted, since the request would
/// otherwise wait for ever.
pub fn named(host: u64, registered: &Publications, needs: &Needs) -> Result<Vec<Claim>> {
    // Add up the amounts for each name. A request may name a resource several times, but the pool
    // checks each claim on its own, so it must get a single one.
    let mut amounts = BTreeMap::<_, u64>::new();
    for (name, amount) in &needs.resources {
        let total = amounts.entry(name).or_default();
        *total = total.saturating_add(*amount);
    }

    let mut claims = Vec::new();
    for (name, amount) in amounts {
        let Some(registration) = registered.resource(name) else {
            return Err(Error::invalid(format!("no resource {name} is registered")));
        };
        let capacity = registration.capacity;
        if amount > capacity {
            return Err(Error::invalid(format!(
                "cannot take {amount} of the resource {name}, which has {capacity}"
            )));
        }
        let resource = match registration.scope {
            Scope::User => format!("{USER_RESOURCE_PREFIX}{name}"),
            _ => format!("named:{host:x}:{name}"),
        };
        claims.push(Claim { resource, amount, capacity });
    }
    Ok(claims)
}

/// Whether a request must be visible to all of the user's processes, or only to this host. They all
/// must see one that keeps something from them: a booking, or a resource that they share.
pub fn reach(needs: &Needs, demand: &Demand) -> Reach {
    let takes_user_resource =
        demand.claims.iter().any(|claim| claim.resource.starts_with(USER_RESOURCE_PREFIX));
    if needs.booking != Booking::Shared || takes_user_resource { Reach::User } else { Reach::Host }
}

/// Reads back from the claims of an entry in the pool's table what its request has booked.
pub fn booking_of(entry: &Entry) -> Booking {
    // An entry may claim both all shares and memory. The claim on memory comes last, and wins.
    let mut booking = Booking::Shared;
    for claim in entry.demand.all_claims() {
        if claim.resource.starts_with(SHARE_PREFIX) && claim.amount == SHARES {
            booking = Booking::Whole;
        } else if claim.resource.starts_with(MEMORY_PREFIX) {
            booking = Booking::Memory(claim.amount);
        }
    }
    booking
}

/// The names and amounts of the registered resources that an entry takes.
pub fn resources_of(entry: &Entry) -> Vec<(String, u64)> {
    let name_and_amount = |claim: &Claim| {
        // The semaphore is called `named:SCOPE:NAME`, and the name may have colons of its own.
        let name = claim.resource.splitn(3, ':').nth(2)?;
        Some((name.into(), claim.amount))
    };
    entry.demand.claims.iter().filter_map(name_and_amount).collect()
}
