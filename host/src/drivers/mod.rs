//! Verifying drivers in workers, and remembering the verdicts.

mod environment;
mod files;
mod mentions;
mod retry;
pub mod store;
mod verdict;
mod verification;

use std::sync::Arc;

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{ActionKind, DeviceInfo, Error, ErrorKind, phrase};
use gpuhost_settings::{Candidate, DenyRule, Settings};
use gpuhost_system::identity;

pub use self::environment::Environment;
pub use self::retry::Retry;
pub use self::verdict::DriverVerdict;
pub use self::verification::verify;
use crate::cache::{Cache, Key};
use crate::plugins::Running;
use crate::text::clean;

/// A driver, with the back end that named it.
#[derive(Clone)]
pub struct NamedDriver {
    pub plugin: Arc<Running>,
    pub driver: Driver,
    environment: Arc<Environment>,
    /// Of what its verdict depends on besides files and ordinary variables.
    circumstances: Key,
}

impl NamedDriver {
    pub fn new(cache: &Cache, plugin: Arc<Running>, driver: Driver) -> Self {
        let environment = Arc::new(Environment::now(cache, &plugin, &driver));
        let process = (identity::groups(), identity::boot_id());
        let circumstances = Key::of(&(&driver, environment.masks, process));
        NamedDriver { plugin, driver, environment, circumstances }
    }

    /// Of all that its verdict depends on besides files.
    fn key(&self) -> Key {
        Key::of(&(self.circumstances, self.environment.key()))
    }

    /// Its name, made fit to show.
    pub fn name(&self) -> String {
        clean(&self.driver.name, 64)
    }

    /// The rules that deny this device or, with `None`, the whole driver.
    pub fn rules<'a>(
        &self,
        settings: &'a Settings,
        device: Option<&DeviceInfo>,
    ) -> Vec<&'a DenyRule> {
        let label = device.map(DeviceInfo::label).unwrap_or_default();
        let candidates = [device.map_or("", |it| &it.name), &label].map(|name| Candidate {
            driver: [&self.driver.name, &self.driver.library],
            device: device
                .map(|it| [&it.platform, &it.vendor, name, &it.driver_version].map(str::trim)),
        });
        settings.deny.iter().filter(|rule| candidates.iter().any(|&it| rule.matches(it))).collect()
    }

    /// What the first of those rules says.
    pub fn denial(&self, settings: &Settings, device: Option<&DeviceInfo>) -> Option<Error> {
        let rule = *self.rules(settings, device).first()?;
        let denied = |message| Error::phrased(ErrorKind::Denied, message);
        if rule.is_switch() {
            let message = match device {
                Some(_) => phrase!("device.driver_off", "its driver is switched off"),
                None => phrase!("driver.off", "it is switched off"),
            };
            return Some(denied(message).with_action(ActionKind::EnableDriver.on(self.name())));
        }
        let mut denial = denied(phrase!("settings.denied", "a rule in the settings denies it"));
        if let Some(reason) = &rule.reason {
            denial = denial.because(&Error::invalid(clean(reason, 300)));
        }
        Some(denial.advised([phrase!("fix.remove_rule", "Remove the [[deny]] rule to use it.")]))
    }

    /// A failure in the back end's words, with the steps that gpuhost can take about it.
    pub fn explain(&self, failure: Error) -> Error {
        use ErrorKind::*;
        let failure = self.plugin.explain(failure);
        match failure.kind() {
            Denied | Busy | OutOfMemory | Cancelled => failure,
            Crashed | Hung | DriverError => failure
                .with_action(ActionKind::Rescan)
                .with_action(ActionKind::DisableDriver.on(self.name())),
            _ => failure.with_action(ActionKind::Rescan),
        }
    }
}
