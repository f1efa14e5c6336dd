//! Makes a request's *plan*: the list of the devices that it could be given now.
//!
//! The plan may have to wait for verdicts first. A driver is *unknown* until its first verdict is
//! in. A *detour* is the reason why the chosen or the best device was passed over.
//!
//! In *in-process mode* drivers are loaded into the application's own process, and not into a
//! worker. The API's loader then loads all of them, so one bad driver can take the process down.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{Error, ErrorKind, Request, Result, phrase};
use gpuhost_settings::{Choice, Settings};

use super::Leases;
use super::limit::WaitLimit;
use crate::registry::{Device, DriverEntry, Selection, Stage, choice, select};
use crate::state::{Need, Snapshot};

/// How long `auto` waits for a slower driver once a GPU is ready.
const SLOW_DRIVER_GRACE: Duration = Duration::from_millis(500);

/// The devices that would do for a request, and the snapshot from which they were selected.
pub struct Plan {
    pub snapshot: Arc<Snapshot>,
    /// The best first. The list is empty if software is chosen.
    pub devices: Vec<Device>,
    /// Why the user's chosen device, or a better one with a flaw, is not among the devices.
    pub detour: Option<Error>,
}

impl Leases {
    /// Selects devices for `needs`, which may be narrower than the request's own. It first waits,
    /// within `limit`, for the plugins and verdicts that could change the selection.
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

            // Select from the devices that are known so far. Drivers are verified only if the
            // request may go to a device.
            let loaded = self.runtime.settings.settled();
            let needs_driver = needs_driver(&loaded.settings, needs);
            let need = if needs_driver { Need::Devices } else { Need::Nothing };
            let snapshot = self.state.snapshot_under(loaded, need);
            let settings = &snapshot.inputs.loaded.settings;
            let nothing_ready = || snapshot.nothing_ready();
            let selection =
                select(&snapshot.listing.devices, settings, needs, cards, nothing_ready);

            // If the selection may still change, sleep until the next snapshot, and select again.
            let should_wait = needs_driver
                && (snapshot.is_starting
                    || self.awaits_a_verdict(&snapshot, &selection, needs, cards));
            if should_wait {
                let step = if snapshot.is_starting {
                    limit.for_plugins(snapshot.has_foreign_plugins)
                } else {
                    limit.for_detection()
                };
                if let Some(step) = step {
                    self.state.wait(&snapshot, step)?;
                    continue;
                }
                // The time is up, so the devices that are ready must do. In-process mode cannot use
                // them, because it would also load the drivers that have not been verified yet.
                if selection.is_err() || self.runtime.in_process {
                    self.gave_up.store(true, Relaxed);
                    return Err(still_detecting(&snapshot));
                }
            }

            // Make the commands in an error's advice refer to this application.
            let in_application = |error: Error| error.in_application(&self.runtime.application);
            let Selection { devices, detour } = selection.map_err(in_application)?;
            if self.runtime.in_process && !devices.is_empty() {
                ensure_safe_in_process(&snapshot)?;
            }
            let devices = devices.into_iter().cloned().collect();
            return Ok(Plan { devices, detour: detour.map(in_application), snapshot });
        }
    }

    /// Whether the request should wait, because a driver's verdict is on its way that could change
    /// its selection.
    fn awaits_a_verdict(
        &self,
        snapshot: &Snapshot,
        selection: &Result<Selection<'_>>,
        needs: &Needs,
        cards: Cards,
    ) -> bool {
        let has_unknown_driver = snapshot.drivers().iter().any(DriverEntry::is_unknown);
        // In-process mode loads every driver, so every verdict matters.
        if has_unknown_driver && self.runtime.in_process {
            return true;
        }

        let Ok(selection) = selection else {
            // No device will do so far. An unknown driver may bring one, unless the request names a
            // device that is listed already. A driver that is being tried again may bring one too.
            let listed = &snapshot.listing.contexts;
            let names_listed_device =
                needs.device.as_ref().is_some_and(|id| listed.contains_key(id));
            let is_retried =
                |driver: &DriverEntry| driver.stage == Stage::Retrying && driver.is_awaited();
            return (has_unknown_driver && !names_listed_device)
                || snapshot.drivers().iter().any(is_retried);
        };
        if !has_unknown_driver {
            return false;
        }

        let settings = &snapshot.inputs.loaded.settings;
        let is_device_chosen = matches!(*choice(settings, needs), Choice::Device(_));
        if needs.device.is_some() || (is_device_chosen && cards == Cards::ONE) {
            // One particular device is wanted. A detour means that another stands in for it, and
            // the unknown driver may yet bring the wanted one.
            return selection.detour.is_some();
        }

        // A request for all cards needs every verdict. Any other waits for the first GPU, and then
        // gives slower drivers a short time to bring a better one.
        cards == Cards::All
            || snapshot.first_gpu.is_none_or(|ready_at| ready_at.elapsed() < SLOW_DRIVER_GRACE)
    }
}

/// Whether a request may go to a device. If it may not, no driver has to be verified for it.
fn needs_driver(settings: &Settings, needs: &Needs) -> bool {
    let wants_software = match &needs.device {
        Some(named) => named.is_software(),
        None => *choice(settings, needs) == Choice::Software,
    };
    settings.enabled && !wants_software
}

/// The error for a request whose time ran out while drivers were verified or plugins started.
pub fn still_detecting(snapshot: &Snapshot) -> Error {
    let message = match snapshot.drivers().iter().find(|driver| driver.is_awaited()) {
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

/// Fails if in-process mode would load a driver that has crashed, has hung or is denied. In that
/// mode the API's loader loads every driver, and not only the one that is wanted.
fn ensure_safe_in_process(snapshot: &Snapshot) -> Result<()> {
    for driver in snapshot.drivers() {
        // Only the failure of a driver as a whole counts. If just one of its devices fails when it
        // is opened, loading the driver does no harm.
        let Some(verdict) = &driver.verdict else { continue };
        let Some(failure) = &verdict.failure else { continue };
        if !matches!(failure.kind(), ErrorKind::Crashed | ErrorKind::Hung | ErrorKind::Denied) {
            continue;
        }

        let message = phrase!(
            "driver.in_the_way",
            "in-process mode would also load the driver {driver}",
            driver = driver.named.name()
        );
        let advice = phrase!(
            "fix.in_process",
            "Remove that driver, use the default mode, or start the program with `gpuhost exec`."
        );
        return Err(Error::phrased(ErrorKind::Denied, message).because(failure).advised([advice]));
    }
    Ok(())
}
