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
use gpuhost_plugin_api::{ActionKind, DeviceInfo, Error, ErrorKind};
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
        let denied = |message: &str| Error::new(ErrorKind::Denied, message);
        if rule.is_switch() {
            let what = if device.is_some() { "its driver" } else { "it" };
            let enable = ActionKind::EnableDriver.on(self.name());
            return Some(denied(&format!("{what} is switched off")).with_action(enable));
        }
        let reason = rule.reason.as_ref().map(|reason| format!(": {}", clean(reason, 300)));
        let message = format!("a rule in the settings denies it{}", reason.unwrap_or_default());
        Some(denied(&message).with_advice("Remove the [[deny]] rule to use it."))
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
