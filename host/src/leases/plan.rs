//! What a request could be given now, once the verdicts that it depends on are in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{Error, ErrorKind, Request, Result, phrase};
use gpuhost_settings::Choice;

use super::Leases;
use super::limit::WaitLimit;
use crate::registry::{Device, DriverEntry, Selection, Stage, choice, select};
use crate::state::{Need, Snapshot};

/// How long `auto` waits for a slower driver once a GPU is ready.
const GRACE: Duration = Duration::from_millis(500);

pub struct Plan {
    pub snapshot: Arc<Snapshot>,
    /// The best first. None: software is chosen.
    pub devices: Vec<Device>,
    pub detour: Option<Error>,
}

impl Leases {
    /// Plans for `needs`, which may be narrower than the request's own.
    pub fn plan(
        &self,
        request: &Request,
        needs: &Needs,
        cards: Cards,
        limit: &mut WaitLimit,
    ) -> Result<Plan> {
        loop {
            if request.is_cancelled() {
                return Err(Error::new(ErrorKind::Cancelled, "the request was cancelled"));
            }
            let loaded = self.runtime.settings.settled();
            let is_software = needs
                .device
                .as_ref()
                .map_or(*choice(&loaded.settings, needs) == Choice::Software, |it| {
                    it.is_software()
                });
            let needs_driver = loaded.settings.enabled && !is_software;
            let snapshot = self
                .state
                .snapshot_under(loaded, if needs_driver { Need::Devices } else { Need::Nothing });
            let (devices, settings) = (&snapshot.listing.devices, &snapshot.inputs.loaded.settings);
            let selection = select(devices, settings, needs, cards, || snapshot.nothing_ready());

            let step = match () {
                () if !needs_driver => None,
                () if snapshot.is_starting => Some(limit.for_plugins(snapshot.has_foreign_plugins)),
                () if self.awaits_a_verdict(&snapshot, &selection, needs, cards) => {
                    Some(limit.for_detection())
                }
                () => None,
            };
            match step {
                Some(Some(step)) => {
                    self.state.wait(&snapshot, step)?;
                    continue;
                }
                Some(None) if selection.is_err() || self.runtime.in_process => {
                    self.gave_up.store(true, Relaxed);
                    return Err(still_detecting(&snapshot));
                }
                _ => {}
            }
            let for_user = |error: Error| error.in_application(&self.runtime.application);
            let Selection { devices, detour } = selection.map_err(for_user)?;
            if self.runtime.in_process && !devices.is_empty() {
                safe_in_process(&snapshot)?;
            }
            let devices = devices.into_iter().cloned().collect();
            return Ok(Plan { devices, detour: detour.map(for_user), snapshot });
        }
    }

    fn awaits_a_verdict(
        &self,
        snapshot: &Snapshot,
        selection: &Result<Selection<'_>>,
        needs: &Needs,
        cards: Cards,
    ) -> bool {
        let is_pending = snapshot.drivers().iter().any(DriverEntry::is_unknown);
        let is_retried = |it: &DriverEntry| it.stage == Stage::Retrying && it.is_awaited();
        let is_chosen =
            matches!(*choice(&snapshot.inputs.loaded.settings, needs), Choice::Device(_));
        match selection {
            _ if is_pending && self.runtime.in_process => true,
            Ok(it) if needs.device.is_some() || (is_chosen && cards == Cards::ONE) => {
                is_pending && it.detour.is_some()
            }
            Ok(_) => {
                is_pending
                    && (cards == Cards::All
                        || snapshot.first_gpu.is_none_or(|it| it.elapsed() < GRACE))
            }
            Err(_) => {
                let has_failed = needs
                    .device
                    .as_ref()
                    .is_some_and(|id| snapshot.listing.contexts.contains_key(id));
                (is_pending && !has_failed) || snapshot.drivers().iter().any(is_retried)
            }
        }
    }
}

pub fn still_detecting(snapshot: &Snapshot) -> Error {
    let message = match snapshot.drivers().iter().find(|it| it.is_awaited()) {
        Some(entry) => phrase!(
            "driver.checking",
            "the driver {driver} is still being verified",
            driver = entry.named.name()
        ),
        None => phrase!("plugin.starting", "the plugins are still starting"),
    };
    Error::phrased(ErrorKind::Busy, message)
        .advised([phrase!("fix.wait_longer", "Try again shortly, or wait for longer.")])
}

/// In the application's own process the API's loader loads every driver, not only the one wanted.
fn safe_in_process(snapshot: &Snapshot) -> Result<()> {
    for driver in snapshot.drivers() {
        // A driver that fails only once a device of its own is opened does no harm to the others.
        let Some(failure) = driver.verdict.as_ref().and_then(|it| it.failure.as_ref()) else {
            continue;
        };
        if matches!(failure.kind(), ErrorKind::Crashed | ErrorKind::Hung | ErrorKind::Denied) {
            let name = driver.named.name();
            let message = phrase!(
                "driver.in_the_way",
                "in-process mode would also load the driver {driver}",
                driver = name
            );
            return Err(Error::phrased(ErrorKind::Denied, message).because(failure)
                .advised([phrase!("fix.in_process", "Remove that driver, use the default mode, or start the program with `gpuhost exec`.")]));
        }
    }
    Ok(())
}
