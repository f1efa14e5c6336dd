//! Verifying drivers in workers, and remembering the verdicts.

pub mod environment;
mod examination;
mod findings;

use std::sync::Arc;

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind};
use gpuhost_settings::{Candidate, Settings};

pub use self::examination::examine;
pub use self::findings::Findings;
use crate::cache::Key;
use crate::plugins::Running;

/// A driver, with the back end that named it.
#[derive(Clone)]
pub struct Subject {
    pub plugin: Arc<Running>,
    pub driver: Driver,
    /// The name of its verdict in the cache.
    pub key: Key,
}

impl Subject {
    pub fn new(plugin: Arc<Running>, driver: Driver) -> Self {
        Subject { key: findings::key(&plugin.file, &driver), plugin, driver }
    }

    /// The rule's words, if the settings deny this device or, with `None`, the whole driver.
    pub fn denial(&self, settings: &Settings, device: Option<&DeviceInfo>) -> Option<Error> {
        let label = device.map(DeviceInfo::label).unwrap_or_default();
        let candidates = [device.map_or("", |it| &it.name), &label].map(|name| Candidate {
            driver: [&self.driver.name, &self.driver.library],
            device: device
                .map(|it| [&it.platform, &it.vendor, name, &it.driver_version].map(str::trim)),
        });
        let rule =
            settings.deny.iter().find(|rule| candidates.iter().any(|&it| rule.matches(it)))?;
        let reason = rule
            .reason
            .as_ref()
            .map_or(String::new(), |reason| format!(": {}", crate::text::clean(reason, 300)));
        Some(
            Error::new(ErrorKind::Denied, format!("a rule in the settings denies it{reason}"))
                .with_advice("Remove the [[deny]] rule to use it."),
        )
    }
}
