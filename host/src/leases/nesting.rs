//! Requests from a caller that holds leases already.
//!
//! If such a request waited for a card that its caller holds, it could be waiting for itself. So it
//! shares the grant of the outer lease where it can, and otherwise leaves that card alone.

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
pub(super) struct Held {
    pub all: Vec<Arc<ActiveLease>>,
    /// The leases whose grants serve the request too: one for each card, the best first.
    pub shareable: Vec<Arc<ActiveLease>>,
    /// The `hang_timeout` of the settings. It is zero if nothing is held, and is then not used.
    pub usual_hang_timeout: Duration,
}

impl Leases {
    /// Works out which of the caller's leases, `all`, can serve a request with these needs.
    pub(super) fn held(&self, needs: &Needs, all: Vec<Arc<ActiveLease>>) -> Held {
        if all.is_empty() {
            return Held::default();
        }
        let snapshot = self.state.snapshot_under(self.runtime.settings.settled(), Need::Nothing);
        let mut shareable: Vec<_> =
            all.iter().filter(|lease| can_share(&lease.grant, needs, &snapshot)).cloned().collect();

        // Leases on the device of the preferred context go first, since `false` sorts first.
        let has_preferred_context = |lease: &ActiveLease| {
            needs.context.is_some_and(|serial| lease.context.device().has(serial))
        };
        shareable.sort_by_key(|lease| !has_preferred_context(lease));

        let mut seen_cards = HashSet::new();
        shareable.retain(|lease| seen_cards.insert(lease.grant.device.card.clone()));

        let usual_hang_timeout = snapshot.inputs.loaded.settings.hang_timeout;
        Held { all, shareable, usual_hang_timeout }
    }

    /// Takes a lease on the card of the request's preferred context, if the caller holds another
    /// card that the request would otherwise share.
    ///
    /// The holder of the preferred card may be waiting for the caller's card. So this never waits,
    /// and returns `None` if the preferred card is busy.
    pub(super) fn lease_on_preferred_card(&self, request: &Request, held: &Held) -> Option<Lease> {
        let serial = request.needs.context?;
        let best_held = held.shareable.first()?;
        let snapshot = self.state.published();
        let preferred = snapshot.registry.contexts().find(|contexts| contexts.has(serial))?;
        let is_held_already = Arc::ptr_eq(preferred, best_held.context.device());
        if is_held_already || request.needs.device.is_some() {
            return None;
        }

        let mut narrowed = request.clone().wait(Wait::Never);
        narrowed.needs.device = Some(preferred.target.id().clone());
        let unshared = Held { all: held.all.clone(), ..Held::default() };
        let waited = self.wait_for_devices(&narrowed, Cards::ONE, &unshared, Taker::NestedCaller);
        let Ok(Waited::Granted(granted, plan)) = waited else { return None };
        self.lend_granted(request, granted, plan).pop()
    }
}

/// Whether a grant that the caller holds also serves a request with these needs, under the settings
/// as they are now.
fn can_share(grant: &DeviceGrant, needs: &Needs, snapshot: &Snapshot) -> bool {
    let settings = &snapshot.inputs.loaded.settings;
    if !grant.covers(needs.booking) || !needs.resources.is_empty() || !settings.enabled {
        return false;
    }

    let is_wanted = match &needs.device {
        Some(named) => *named == grant.device.id,
        None => settings.device != Choice::Software,
    };
    if !is_wanted {
        return false;
    }

    let Some(device) = snapshot.listing.device(&grant.device.id) else { return false };
    obstacle(device, settings, needs).is_none() && is_trusted(device, settings, needs)
}

/// Whether a held device may have the request, as far as its flaws go. A device with a flaw that
/// any kernel may meet is shared only if it is named, or if the caller has no fallback.
///
/// [`select`](crate::registry::select) has a similar rule for devices that are not held, but it is
/// stricter. It gives a flawed device to a caller without a fallback only if no other would do.
fn is_trusted(device: &Device, settings: &Settings, needs: &Needs) -> bool {
    let is_chosen = choice(settings, needs).as_str() == device.id.as_str();
    let is_named = needs.device.is_some() || is_chosen;
    is_named || !needs.has_fallback() || device.unavoidable_flaw().is_none()
}
