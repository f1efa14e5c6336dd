//! What a back end registers during one call of its `register`.

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_system::sync::Mutex;

use crate::registry::{DriverEntry, targets};

/// The supervisor's copy of the drivers, for as long as that call lasts.
#[derive(Default)]
pub struct Registration(Mutex<Vec<DriverEntry>>);

impl Registration {
    /// Calls `register`, and returns the drivers as it has left them.
    pub fn open<T>(
        &self,
        drivers: Vec<DriverEntry>,
        register: impl FnOnce() -> T,
    ) -> (T, Vec<DriverEntry>) {
        *self.0.lock() = drivers;
        let result = register();
        (result, std::mem::take(&mut self.0.lock()))
    }

    /// Sets the devices of one of a plugin's drivers, and returns their ids.
    pub fn register(
        &self,
        plugin: &str,
        driver: &Driver,
        devices: Vec<Verdict>,
    ) -> Result<Vec<DeviceId>> {
        let mut drivers = self.0.lock();
        let is_it = |it: &DriverEntry| {
            it.named.plugin.id() == plugin && it.named.driver.name == driver.name
        };
        let unknown =
            || Error::invalid(format!("the back end has named no driver {}", driver.name));
        let index = drivers.iter().position(is_it).ok_or_else(unknown)?;
        let (before, count) =
            (drivers[..index].iter().map(|it| it.devices.len()).sum(), devices.len());
        drivers[index].devices = devices.into();
        Ok(targets(&drivers)
            .iter()
            .skip(before)
            .take(count)
            .map(|(it, _)| it.id().clone())
            .collect())
    }

    /// The ids and names of the registered devices that are `wanted`.
    pub fn names(&self, wanted: &[&DeviceId]) -> Vec<(String, String)> {
        let targets = targets(&self.0.lock()).into_iter().map(|(target, _)| target);
        targets
            .filter(|it| wanted.contains(&it.id()))
            .map(|it| (it.id().to_string(), it.name()))
            .collect()
    }
}
