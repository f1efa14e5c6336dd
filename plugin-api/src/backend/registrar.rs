//! The services that only a back end uses.

use std::ops::Deref;

use super::{Driver, Verdict};
use crate::{DeviceId, Result, Services};

/// The host as [`Backend::register`](super::Backend::register) sees it.
#[derive(Debug)]
pub struct Registrar(Services);

crate::__crosses_as!([] Registrar, "Services", |registrar| registrar.0, |host| Ok(Registrar(host)));

impl Registrar {
    #[doc(hidden)]
    pub fn new(host: Services) -> Self {
        Registrar(host)
    }

    /// Makes `devices` the driver's entries in the GPU registry. Each device that passed its check
    /// gets its permits in the semaphore. Returns the devices' ids, in order.
    pub fn register_devices(&self, driver: &Driver, devices: &[Verdict]) -> Result<Vec<DeviceId>> {
        self.0.api.register_devices(driver, devices.to_vec())
    }

    /// Returns whether the user has each device enabled. A device that the settings do not know yet
    /// is recorded there as enabled.
    pub fn restore_enabled(&self, devices: &[DeviceId]) -> Result<Vec<bool>> {
        self.0.api.restore_enabled(devices.to_vec())
    }
}

impl Deref for Registrar {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}
