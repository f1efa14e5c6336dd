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
use crate::text::{NAME_LIMIT, SENTENCE_LIMIT, clean};

/// A driver, with the back end that named it.
#[derive(Clone)]
pub struct NamedDriver {
    pub plugin: Arc<Running>,
    pub driver: Driver,
    environment: Arc<Environment>,
    /// A hash of what its verdict depends on, apart from files and ordinary variables: the driver's
    /// description, the variables that choose among cards, the user's groups, and the boot.
    circumstances: Key,
}

impl NamedDriver {
    /// Joins a driver to its back end, and notes what its verdict depends on in this process.
    pub fn new(cache: &Cache, plugin: Arc<Running>, driver: Driver) -> Self {
        let environment = Arc::new(Environment::now(cache, &plugin, &driver));
        // The groups decide which device nodes can be opened. The boot's id also tells apart
        // machines that share a home folder, and so a cache.
        let process = (identity::groups(), identity::boot_id());
        let circumstances = Key::of(&(&driver, environment.masks, process));
        NamedDriver { plugin, driver, environment, circumstances }
    }

    /// The key of its verdict in the cache. Files are not part of it: the verdict lists those.
    fn key(&self) -> Key {
        Key::of(&(self.circumstances, self.environment.key()))
    }

    /// Its name, made fit to show.
    pub fn name(&self) -> String {
        clean(&self.driver.name, NAME_LIMIT)
    }

    /// The `[[deny]]` rules that deny this device or, with `None`, the whole driver.
    pub fn rules<'a>(
        &self,
        settings: &'a Settings,
        device: Option<&DeviceInfo>,
    ) -> Vec<&'a DenyRule> {
        let label = device.map(DeviceInfo::label).unwrap_or_default();
        let driver = [self.driver.name.as_str(), self.driver.library.as_str()];
        let denies = |rule: &DenyRule| {
            let Some(device) = device else {
                return rule.matches(Candidate { driver, device: None });
            };
            // A rule may give the name as the driver reports it, or as gpuhost shows it.
            [device.name.as_str(), label.as_str()].into_iter().any(|name| {
                let properties = [&device.platform, &device.vendor, name, &device.driver_version];
                rule.matches(Candidate { driver, device: Some(properties.map(str::trim)) })
            })
        };
        settings.deny.iter().filter(|rule| denies(rule)).collect()
    }

    /// Why the settings deny this device or, with `None`, the whole driver. The first of the
    /// matching [`rules`](Self::rules) gives the error. `None` if no rule matches.
    pub fn denial(&self, settings: &Settings, device: Option<&DeviceInfo>) -> Option<Error> {
        let rule = *self.rules(settings, device).first()?;
        let denied = |message| Error::phrased(ErrorKind::Denied, message);
        // gpuhost wrote this rule when the user switched the driver off, so the error speaks of
        // that switch and not of a rule.
        if rule.is_switch() {
            let message = match device {
                Some(_) => phrase!("device.driver_off", "its driver is switched off"),
                None => phrase!("driver.off", "it is switched off"),
            };
            return Some(denied(message).with_action(ActionKind::EnableDriver.on(self.name())));
        }

        let mut denial = denied(phrase!("settings.denied", "a rule in the settings denies it"));
        if let Some(reason) = &rule.reason {
            denial = denial.because(&Error::invalid(clean(reason, SENTENCE_LIMIT)));
        }
        Some(denial.advised([phrase!("fix.remove_rule", "Remove the [[deny]] rule to use it.")]))
    }

    /// A failure in the back end's words, with the actions that may help: a rescan and, if the
    /// driver itself has misbehaved, switching it off.
    pub fn explain(&self, failure: Error) -> Error {
        let failure = self.plugin.explain(failure);
        match failure.kind() {
            // The driver is not to blame for these.
            ErrorKind::Denied | ErrorKind::Busy | ErrorKind::OutOfMemory | ErrorKind::Cancelled => {
                failure
            }
            ErrorKind::Crashed | ErrorKind::Hung | ErrorKind::DriverError => failure
                .with_action(ActionKind::Rescan)
                .with_action(ActionKind::DisableDriver.on(self.name())),
            _ => failure.with_action(ActionKind::Rescan),
        }
    }
}
