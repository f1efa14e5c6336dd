//! Requests from a caller that holds leases already.
//!
//! If such a request waited for a card that its caller holds, it could be waiting for itself. So it
//! shares the grant of the outer lease where it can, and otherwise leaves that card alone.
//!
//! A request's *preferred context* is one that holds its data. A request has a *fallback* if its
//! caller can run the job in software instead.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{Lease, Request, Wait};
use gpuhost_settings::{Choice, Settings};

use super::Leases;
use super::active::{ActiveLease, DeviceGrant};
use super::waiting::{Taker, Waited};
use crate::registry::{Device, choice, obstacle};
use crate::state::{Need, Snapshot};

/// The leases that the caller of a request holds already.
#[derive(Default)]
pub(super) struct HeldLeases {
    pub all: Vec<Arc<ActiveLease>>,
    /// The leases whose grants serve the request too: one for each card, the best first.
    pub shareable: Vec<Arc<ActiveLease>>,
    /// The `hang_timeout` of the settings. It is zero if nothing is held, and is then not used.
    pub usual_hang_timeout: Duration,
}

impl Leases {
    /// Works out which of the caller's leases, `all`, have a grant that a request with these needs
    /// can share.
    pub(super) fn find_shareable(&self, needs: &Needs, all: Vec<Arc<ActiveLease>>) -> HeldLeases {
        if all.is_empty() {
            return HeldLeases::default();
        }
        let snapshot = self.state.snapshot_under(self.runtime.settings.settled(), Need::Nothing);
        let mut shareable: Vec<_> =
            all.iter().filter(|lease| can_share(&lease.grant, needs, &snapshot)).cloned().collect();

        // Leases on the device of the preferred context go first, since `false` sorts first.
        let has_preferred_context = |lease: &ActiveLease| {
            needs.context.is_some_and(|serial| lease.context.device().has(serial))
        };
        shareable.sort_by_key(|lease| !has_preferred_context(lease));

        // A request for several cards needs different ones, so keep one lease for each card.
        let mut seen_cards = HashSet::new();
        shareable.retain(|lease| seen_cards.insert(lease.grant.device.card.clone()));

        let usual_hang_timeout = snapshot.inputs.loaded.settings.hang_timeout;
        HeldLeases { all, shareable, usual_hang_timeout }
    }

    /// Tries to take a lease on the card of the request's preferred context, when the request would
    /// otherwise share another card that the caller holds, and so be away from its data.
    ///
    /// Returns `None` if that is not the case, or if the preferred card is busy. It never waits,
    /// because that card's holder may be waiting for the caller's card.
    pub(super) fn lease_on_preferred_card(
        &self,
        request: &Request,
        held: &HeldLeases,
    ) -> Option<Lease> {
        let serial = request.needs.context?;
        let best_held = held.shareable.first()?;
        let snapshot = self.state.published();
        let preferred = snapshot.registry.contexts().find(|contexts| contexts.has(serial))?;
        let is_held_already = Arc::ptr_eq(preferred, best_held.context.device());
        if is_held_already || request.needs.device.is_some() {
            return None;
        }

        // Ask the pool for that one device. Nothing is marked as shareable, or the caller's card
        // would count as the one that is wanted.
        let mut narrowed = request.clone().wait(Wait::Never);
        narrowed.needs.device = Some(preferred.target.id().clone());
        let unshared = HeldLeases { all: held.all.clone(), ..HeldLeases::default() };
        let waited = self.wait_for_devices(&narrowed, Cards::ONE, &unshared, Taker::NestedCaller);
        let Ok(Waited::Granted(granted, plan)) = waited else { return None };
        self.lend_granted(request, granted, plan).pop()
    }
}

/// Whether a grant that the caller holds also serves a request with these needs. The settings may
/// have changed since the grant was made, so its device is checked against the current ones.
fn can_share(grant: &DeviceGrant, needs: &Needs, snapshot: &Snapshot) -> bool {
    let settings = &snapshot.inputs.loaded.settings;
    // The grant must have booked enough of the card. Permits of registered resources are never
    // shared, so a request for any goes to the pool.
    if !grant.covers(needs.booking) || !needs.resources.is_empty() || !settings.enabled {
        return false;
    }

    let is_wanted = match &needs.device {
        Some(named) => *named == grant.device.id,
        None => *choice(settings, needs) != Choice::Software,
    };
    if !is_wanted {
        return false;
    }

    let Some(device) = snapshot.listing.device(&grant.device.id) else { return false };
    obstacle(device, settings, needs).is_none() && flaws_allow(device, settings, needs)
}

/// Whether a device that the caller holds may have the request in spite of its flaws, if it has
/// any.
///
/// An *unavoidable* flaw is one that any kernel may meet. A device with one is shared only if the
/// request or the user has named it, or if the request has no fallback.
///
/// [`select`](crate::registry::select) is stricter with devices that are not held: without a
/// fallback, it gives a flawed device only if no other would do.
fn flaws_allow(device: &Device, settings: &Settings, needs: &Needs) -> bool {
    let is_chosen = choice(settings, needs).as_str() == device.id.as_str();
    let is_named = needs.device.is_some() || is_chosen;
    is_named || !needs.has_fallback() || device.unavoidable_flaw().is_none()
}
