//! Takes a lease for another program, as `gpuhost exec` does.
//!
//! The program inherits the lease, and gets variables that hide every other device from it.
//!
//! A *plan* lists the devices that would do for a request. After a grant, it lists only the granted
//! ones. *Software* means that the program gets no device.

use std::path::Path;
use std::process::Command;

use gpuhost_plugin_api::wire::Cards;
use gpuhost_plugin_api::{DeviceId, Request, Result};

use super::Leases;
use super::claims::{DEVICE_VARIABLE, LEASE_VARIABLE};
use super::nesting::HeldLeases;
use super::plan::Plan;
use super::waiting::{Taker, Waited};
use crate::contexts::Target;
use crate::state::Need;
use crate::workers::set_variables;

/// A lease that [`Host::lend`](crate::Host::lend) has taken for a program. Keep it until the
/// program has started.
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

    /// Leaks the loan, so that the program may start at any later time, and returns its device.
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
    /// Waits for a lease on one device, and sets up `command` so that its process inherits the
    /// lease and sees no other device. This does not start the process.
    pub fn hand_over(&self, request: &Request, command: &mut Command) -> Result<Loan> {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let taker = Taker::Program(&program.to_string_lossy());
        let waited = self.wait_for_devices(request, Cards::ONE, &HeldLeases::default(), taker);

        // If the user has switched acceleration off, the wait has failed, but the program should
        // still run, in software. The error stands if acceleration is off only because the settings
        // cannot be read, or if the request insists on one device.
        let loaded = self.runtime.settings.latest();
        let is_switched_off =
            !loaded.settings.enabled && loaded.error.is_none() && request.exact_device().is_none();
        let (granted, plan) = match waited {
            Ok(Waited::Granted(granted, plan)) => (granted, plan),
            Err(error) if !is_switched_off => return Err(error),
            // Software is chosen, or acceleration is switched off.
            _ => return Ok(self.hand_over_software(command)),
        };
        let Some(target) = first_target(&plan) else {
            drop(granted);
            return Ok(self.hand_over_software(command));
        };

        // The driver's variables hide the other drivers, and the device's `mask` hides the other
        // cards. The last two variables tell a program that uses gpuhost which lease it has.
        set_variables(command, &target.named.driver.environment);
        command
            .envs(&target.raw.mask)
            .env(DEVICE_VARIABLE, target.id().as_str())
            .env(LEASE_VARIABLE, granted.ticket().to_string());
        let inherited = granted.pass_to(command)?;
        Ok(Loan { device: target.id().clone(), _inherited: Some(inherited) })
    }

    /// Hides every device from `command`'s process, and tells it to run in software.
    fn hand_over_software(&self, command: &mut Command) -> Loan {
        for driver in self.state.started(Need::DriverNames).drivers() {
            command.envs(&driver.named.driver.hiding_environment);
        }
        command.env(DEVICE_VARIABLE, DeviceId::software().as_str()).env("GPUHOST_SOFTWARE", "1");
        Loan { device: DeviceId::software(), _inherited: None }
    }
}

/// The plan's first device, together with its driver. `None` if the plan has no device.
fn first_target(plan: &Plan) -> Option<&Target> {
    let device = plan.devices.first()?;
    let contexts = plan.snapshot.listing.contexts.get(&device.id)?;
    Some(&contexts.target)
}
