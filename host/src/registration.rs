//! What a back end registers during one call of its `register`.
//!
//! The supervisor calls the back end, and the back end calls back into the host's services. Those
//! cannot reach the supervisor's state. So the supervisor leaves its drivers here for that call.

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_system::sync::Mutex;

use crate::registry::{DriverEntry, targets};

/// The supervisor's drivers while a back end's `register` runs. At other times the list is empty.
#[derive(Default)]
pub struct Registration(Mutex<Vec<DriverEntry>>);

impl Registration {
    /// Leaves `drivers` here while it calls `register`, so that the back end's calls can add
    /// devices to them. Returns the result of `register`, and `drivers` with those devices.
    pub fn open<T>(
        &self,
        drivers: Vec<DriverEntry>,
        register: impl FnOnce() -> T,
    ) -> (T, Vec<DriverEntry>) {
        *self.0.lock() = drivers;
        let result = register();
        let drivers = std::mem::take(&mut *self.0.lock());
        (result, drivers)
    }

    /// Sets the devices of one of a plugin's drivers, and returns their ids.
    pub fn register(
        &self,
        plugin: &str,
        driver: &Driver,
        devices: Vec<Verdict>,
    ) -> Result<Vec<DeviceId>> {
        let mut drivers = self.0.lock();
        let found = drivers.iter().position(|entry| {
            entry.named.plugin.id() == plugin && entry.named.driver.name == driver.name
        });
        let Some(index) = found else {
            return Err(Error::invalid(format!(
                "the back end has named no driver {}",
                driver.name
            )));
        };
        let device_count = devices.len();
        drivers[index].devices = devices.into();

        // A device's id can depend on the other devices, so the ids are made for all drivers. They
        // come in the order of the drivers, and this driver's are then picked out.
        let all_devices = targets(&drivers);
        let devices_before = drivers[..index].iter().map(|entry| entry.devices.len()).sum();
        let own_devices = all_devices.iter().skip(devices_before).take(device_count);
        Ok(own_devices.map(|(target, _)| target.id().clone()).collect())
    }

    /// The id and the name of each registered device that is among `wanted`, for recording new
    /// devices in the user's settings.
    pub fn names(&self, wanted: &[&DeviceId]) -> Vec<(String, String)> {
        let all_devices = targets(&self.0.lock());
        all_devices
            .into_iter()
            .filter(|(target, _)| wanted.contains(&target.id()))
            .map(|(target, _)| (target.id().to_string(), target.name()))
            .collect()
    }
}
