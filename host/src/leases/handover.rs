//! A lease for another program.

use std::process::Command;

use gpuhost_plugin_api::wire::Cards;
use gpuhost_plugin_api::{DeviceId, Request, Result};

use super::Leases;
use super::claims::{DEVICE_VARIABLE, LEASE_VARIABLE};
use super::waiting::{Taker, Waited};
use crate::state::Need;
use crate::workers::set_variables;

/// A lease that [`Host::lend`](crate::Host::lend) has taken for a program. Keep it until that has started.
#[must_use = "on Windows, a program that starts after it is dropped has no lease"]
pub struct Loan {
    device: DeviceId,
    _inherited: Option<gpuhost_system::Inherited>,
}

impl Loan {
    /// The program's device, which may be [`DeviceId::software`].
    pub fn device(&self) -> &DeviceId {
        &self.device
    }

    pub(crate) fn keep(self) -> DeviceId {
        let _kept = std::mem::ManuallyDrop::new(self._inherited);
        self.device
    }
}

impl std::fmt::Debug for Loan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Loan").field(&self.device).finish()
    }
}

impl Leases {
    /// Takes a lease for `command`'s process, and shows that process the leased device alone.
    pub fn hand_over(&self, request: &Request, command: &mut Command) -> Result<Loan> {
        let program = std::path::Path::new(command.get_program()).file_name().unwrap_or_default();
        let taker = Taker::Program(&program.to_string_lossy());
        let leased = self.wait_for_devices(request, Cards::ONE, &Default::default(), taker);
        let leased = leased.map(|waited| match waited {
            Waited::Granted(granted, plan) => Some((granted, plan)),
            Waited::NothingWanted | Waited::Deadlocked(_) => None,
        });
        let loaded = self.runtime.settings.latest();
        let is_off =
            !loaded.settings.enabled && loaded.error.is_none() && request.exact_device().is_none();
        let leased = leased.or_else(|error| if is_off { Ok(None) } else { Err(error) })?;
        let target = leased.as_ref().and_then(|(_, plan)| {
            Some(plan.snapshot.listing.contexts.get(&plan.devices.first()?.id)?.target.clone())
        });
        let Some(((granted, _), target)) = leased.zip(target) else {
            for driver in self.state.started(Need::DriverNames).drivers() {
                command.envs(&driver.named.driver.hiding_environment);
            }
            command
                .env(DEVICE_VARIABLE, DeviceId::software().as_str())
                .env("GPUHOST_SOFTWARE", "1");
            return Ok(Loan { device: DeviceId::software(), _inherited: None });
        };
        set_variables(command, &target.named.driver.environment);
        command
            .envs(&target.raw.mask)
            .env(DEVICE_VARIABLE, target.id().as_str())
            .env(LEASE_VARIABLE, granted.ticket().to_string());
        Ok(Loan { device: target.id().clone(), _inherited: Some(granted.pass_to(command)?) })
    }
}
