//! What a request could be given now, once the verdicts that it depends on are in.

use std::sync::Arc;
use std::time::Duration;

use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{Error, ErrorKind, Request, Result};
use gpuhost_settings::{Choice, Loaded};

use super::waiting::TICK;
use crate::registry::{Device, Listing, select, switched_off};
use crate::state::{Core, State};

/// How long `auto` waits for a slower driver once a GPU is ready.
const GRACE: Duration = Duration::from_millis(500);

pub struct Plan {
    pub loaded: Arc<Loaded>,
    pub listing: Arc<Listing>,
    /// The best first. None: software is chosen.
    pub devices: Vec<Device>,
    pub detour: Option<Error>,
}

/// Plans for `needs`, which may be narrower than the request's own.
pub fn plan(core: &Core, request: &Request, needs: &Needs, count: usize) -> Result<Plan> {
    loop {
        if request.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the request was cancelled"));
        }
        let loaded = core.settings();
        let mut state = core.state.lock();
        let listing = core.listing(&mut state, &loaded);
        let selection = select(&listing.devices, &loaded.settings, needs, count, || {
            nothing_ready(&state, &loaded, &listing)
        });
        let needs_no_driver =
            !loaded.settings.enabled || selection.as_ref().is_ok_and(|it| it.devices.is_empty());
        if !needs_no_driver {
            core.want_devices(&mut state);
        }
        let is_pending = state.registry.drivers().iter().any(|driver| driver.findings.is_none());
        let is_good_enough = selection.as_ref().is_ok_and(|selection| {
            let is_named = needs.device.is_some()
                || (matches!(loaded.settings.device, Choice::Device(_)) && count == 1);
            match is_named {
                true => selection.detour.is_none(),
                false => count > 0 && state.first_gpu.is_some_and(|since| since.elapsed() > GRACE),
            }
        });
        let has_failed = needs.device.as_ref().is_some_and(|id| listing.bays.contains_key(id));
        if needs_no_driver
            || (state.unfinished == 0 && (!is_pending || is_good_enough || has_failed))
        {
            let selection = selection?;
            if core.workshop.in_process && !selection.devices.is_empty() {
                match is_pending {
                    true => {
                        core.await_change(&mut state, TICK)?;
                        continue;
                    }
                    false => safe_in_process(&state)?,
                }
            }
            let devices = selection.devices.into_iter().cloned().collect();
            return Ok(Plan { devices, detour: selection.detour, loaded, listing });
        }
        core.await_change(&mut state, TICK)?;
    }
}

/// Why no device at all can be lent.
pub fn nothing_ready(state: &State, loaded: &Loaded, listing: &Listing) -> Error {
    let present = listing.devices.iter().filter(|device| listing.bays.contains_key(&device.id));
    let of_devices = present
        .filter_map(|device| Some(device.state.reason()?.clone().about(device.info.label())));
    let of_drivers = state.registry.drivers().iter().filter_map(|driver| driver.failure());
    // A driver for a card that the machine lacks explains least.
    let most_telling =
        of_devices.chain(of_drivers).min_by_key(|failure| failure.kind() == ErrorKind::NoDevice);
    switched_off(loaded).or(most_telling).unwrap_or_else(|| {
        Error::new(ErrorKind::NoDevice, "no running plugin offers a device")
            .with_advice("`gpuhost plugins` shows why one is not running.")
    })
}

/// In the application's own process the API's loader loads every driver, not only the one wanted.
fn safe_in_process(state: &State) -> Result<()> {
    for driver in state.registry.drivers() {
        let Some(findings) = &driver.findings else { continue };
        let is_fatal =
            |failure: &&Error| matches!(failure.kind(), ErrorKind::Crashed | ErrorKind::Hung);
        let is_ruled_out = |failure: &&Error| failure.kind() == ErrorKind::Denied;
        if let Some(failure) =
            findings.failures().find(is_fatal).or(findings.failure.as_ref().filter(is_ruled_out))
        {
            let name = &driver.subject.driver.name;
            let message =
                format!("in-process mode would also load the driver {name}: {}", failure.message());
            return Err(Error::new(ErrorKind::Denied, message)
                .with_advice("Remove that driver, use the default mode, or start the program with `gpuhost exec`."));
        }
    }
    Ok(())
}
