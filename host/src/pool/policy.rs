//! Who gets what next: a pure function over the table's entries.
//!
//! Each entry has a *demand*, which is what its request needs. A demand lists the devices that
//! would do as *offers*, and needs some number of them. Each offer has *claims*, and a claim asks
//! for some permits of one semaphore. An entry is a *waiter* until it is *served*, which means that
//! its demand is granted. From then on it is a *holder*.
//!
//! The serialised types here are the table's format, which hosts of different releases share.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A background request queues as if it had been made this much later. It therefore yields to
/// interactive requests, but never starves.
const BACKGROUND_HANDICAP: Duration = Duration::from_secs(5);

/// A number of permits of one named semaphore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub resource: String,
    pub amount: u64,
    /// How many permits the semaphore has in all, according to the maker of this claim.
    pub capacity: u64,
}

/// A device that would do, and what taking it claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub device: String,
    pub claims: Vec<Claim>,
}

/// What a request needs, all or nothing. No resource is named twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// The claims that the request makes whichever devices it gets.
    pub claims: Vec<Claim>,
    /// The devices that would do, the best first. Once the request is held, only those granted.
    pub offers: Vec<Offer>,
    /// How many of the offers the request needs.
    pub count: usize,
}

/// What decides a waiter's place, besides its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Precedence {
    pub background: bool,
    /// Whether the caller holds something already. Earlier waiters may be waiting for what it
    /// holds, so such a request goes ahead of them.
    pub nested: bool,
}

/// A holder or a waiter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub ticket: u64,
    pub pid: u32,
    pub application: String,
    /// When it began to wait or to hold, on the machine's monotonic clock.
    pub since: Duration,
    pub precedence: Precedence,
    pub demand: Demand,
    /// Whether the demand has been granted.
    pub held: bool,
    /// Named values that later releases add. Releases share one table, and each writes back the
    /// others' entries, so the rest of the format is frozen.
    pub extra: Vec<(String, Vec<u8>)>,
}

impl Demand {
    /// The claims of every offer, and then those that need no device.
    pub fn all_claims(&self) -> impl Iterator<Item = &Claim> {
        self.offers.iter().flat_map(|offer| &offer.claims).chain(&self.claims)
    }
}

/// Serves every waiter that can be served, in order, and returns their tickets.
///
/// A waiter that cannot be served sets aside what it waits for, so later ones get only what it
/// would leave over. That is why nobody starves, a request for a whole card included.
pub fn grant(entries: &mut [Entry], now: Duration) -> Vec<u64> {
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&index| queue_position(&entries[index]));

    // Go through the queue and decide. `taken` borrows from the entries, so they are changed only
    // afterwards.
    let mut taken = Taken::default();
    let mut grants = Vec::new();
    for index in order {
        let Entry { demand, held, .. } = &entries[index];
        if !held && let Some(offers) = taken.offers_to_grant(demand) {
            for &offer in &offers {
                taken.add(&demand.offers[offer].claims);
            }
            taken.add(&demand.claims);
            grants.push((index, offers));
        } else {
            // A holder has all that it claims, and a waiter sets all of it aside.
            taken.add(demand.all_claims());
        }
    }

    // Make each served waiter a holder, with only the offers that it was granted.
    let mut served = Vec::new();
    for (index, offers) in grants {
        let entry = &mut entries[index];
        let granted = offers.into_iter().map(|offer| entry.demand.offers[offer].clone());
        entry.demand.offers = granted.collect();
        entry.held = true;
        entry.since = now;
        served.push(entry.ticket);
    }
    served
}

/// The key by which entries are sorted for serving. Within each of these groups, the earliest comes
/// first:
///
/// 1. Holders, so that their permits are counted before any waiter is served.
/// 2. Nested waiters. Their callers hold something already, which others may be waiting for.
/// 3. All other waiters.
///
/// A background request counts as made later than it was, so that it yields without starving.
fn queue_position(entry: &Entry) -> impl Ord + use<> {
    let queued_at = if entry.precedence.background {
        entry.since.saturating_add(BACKGROUND_HANDICAP)
    } else {
        entry.since
    };
    // `false` sorts before `true`.
    (!entry.held, !entry.precedence.nested, queued_at, entry.ticket)
}

/// How many permits of each semaphore are held or set aside by the entries seen so far.
#[derive(Default)]
struct Taken<'a>(HashMap<&'a str, u64>);

impl<'a> Taken<'a> {
    fn add(&mut self, claims: impl IntoIterator<Item = &'a Claim>) {
        for claim in claims {
            let total = self.0.entry(&claim.resource).or_default();
            *total = total.saturating_add(claim.amount);
        }
    }

    /// Whether each of these claims fits in what is left of its semaphore.
    fn has_room_for(&self, claims: &[Claim]) -> bool {
        claims.iter().all(|claim| {
            let taken = self.0.get(claim.resource.as_str()).copied().unwrap_or(0);
            taken.saturating_add(claim.amount) <= claim.capacity
        })
    }

    /// The indices of the offers to grant: the first ones that there is room for, as many as the
    /// demand needs. `None` unless the whole demand can be met, since nothing is granted in part.
    fn offers_to_grant(&self, demand: &Demand) -> Option<Vec<usize>> {
        let offers: Vec<_> = (0..demand.offers.len())
            .filter(|&offer| self.has_room_for(&demand.offers[offer].claims))
            .take(demand.count)
            .collect();
        if offers.len() < demand.count || !self.has_room_for(&demand.claims) {
            return None;
        }
        Some(offers)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: u64 = 4;

    /// A waiter for `amount` permits on each of `count` of these cards. It has waited since second
    /// number `ticket`.
    fn entry(ticket: u64, cards: &[u8], count: usize, amount: u64, background: bool) -> Entry {
        let offer = |card: &u8| Offer {
            device: card.to_string(),
            claims: vec![Claim { resource: card.to_string(), amount, capacity: CAPACITY }],
        };
        let demand =
            Demand { claims: Vec::new(), offers: cards.iter().map(offer).collect(), count };
        Entry {
            ticket,
            pid: 1,
            application: String::new(),
            since: Duration::from_secs(ticket),
            precedence: Precedence { background, nested: false },
            demand,
            held: false,
            extra: Vec::new(),
        }
    }

    fn requests() -> impl Strategy<Value = Vec<Entry>> {
        let request = (
            prop::sample::subsequence(vec![0, 1, 2], 1..=3),
            any::<prop::sample::Index>(),
            1..=CAPACITY,
            any::<bool>(),
        );
        prop::collection::vec(request, 1..20).prop_map(|requests| {
            let numbered = (0..).zip(requests);
            numbered
                .map(|(ticket, (cards, count, amount, background))| {
                    entry(ticket, &cards, count.index(cards.len()) + 1, amount, background)
                })
                .collect()
        })
    }

    proptest! {
        #[test]
        fn nothing_is_overbooked_or_half_granted_and_everyone_is_served(
            mut entries in requests(),
            pick: prop::sample::Index,
        ) {
            while !entries.is_empty() {
                grant(&mut entries, Duration::ZERO);
                let holders: Vec<_> = entries.iter().filter(|entry| entry.held).collect();
                prop_assert!(!holders.is_empty(), "deadlock");
                for holder in &holders {
                    prop_assert_eq!(holder.demand.offers.len(), holder.demand.count);
                }
                for card in ["0", "1", "2"] {
                    let claims = holders.iter().flat_map(|holder| holder.demand.all_claims());
                    let on_card = claims.filter(|claim| claim.resource == card);
                    prop_assert!(on_card.map(|claim| claim.amount).sum::<u64>() <= CAPACITY);
                }
                let leaving = pick.get(&holders).ticket;
                entries.retain(|entry| entry.ticket != leaving);
            }
        }

        #[test]
        fn a_stream_of_small_interactive_requests_starves_nobody(mut entries in requests()) {
            let first_late = entries.len() as u64;
            for ticket in first_late..first_late + 100 {
                entries.push(entry(ticket, &[0, 1, 2], 1, 1, false));
                grant(&mut entries, Duration::ZERO);
                let oldest = entries.iter().position(|entry| entry.held).unwrap();
                entries.remove(oldest);
            }
            prop_assert!(entries.iter().all(|entry| entry.ticket >= first_late));
        }
    }

    #[test]
    fn interactive_requests_go_first_unless_a_background_one_has_waited_long() {
        let served = |later| {
            grant(
                &mut [entry(0, &[0], 1, CAPACITY, true), entry(later, &[0], 1, CAPACITY, false)],
                Duration::ZERO,
            )
        };
        assert_eq!((served(4), served(6)), (vec![4], vec![0]));
    }

    #[test]
    fn a_waiter_holds_up_only_those_who_need_what_it_waits_for() {
        let mut entries = [
            entry(0, &[0], 1, 1, false),
            entry(1, &[0], 1, CAPACITY, false),
            entry(2, &[0, 1], 1, 1, false),
        ];
        assert_eq!(grant(&mut entries, Duration::ZERO), [0, 2]);
        assert_eq!(entries[2].demand.offers[0].device, "1");
    }
}
