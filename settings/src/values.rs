//! The settings as plain data.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::DenyRule;

const MIB: u64 = 1 << 20;

/// Every setting, with all layers applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Whether drivers may be loaded at all.
    pub enabled: bool,
    /// Where work should go.
    pub device: Choice,
    /// Whether, under `auto`, named work goes where it has proved fastest.
    pub learn_timings: bool,
    /// Whether checked work is compared with its software version at every job.
    pub check_every_job: bool,
    /// How long each step of a driver's verification may take.
    pub verify_timeout: Duration,
    /// How long a device may make no progress before it is taken as hung.
    pub hang_timeout: Duration,
    /// How long a compiler that is at work counts as making progress.
    pub build_timeout: Duration,
    /// How long a worker that no context needs is kept.
    pub idle_timeout: Duration,
    /// The bytes of a card's memory that bookings leave free.
    pub memory_headroom: u64,
    /// The bytes that the kernel cache may take.
    pub kernel_cache_size: u64,
    /// Every device that a layer names, in the order of first mention.
    pub devices: Vec<DeviceSettings>,
    /// The rules of all layers.
    pub deny: Vec<DenyRule>,
    /// The table of each plugin that has one, by id.
    pub plugins: BTreeMap<String, PluginSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            enabled: true,
            device: Choice::Auto,
            learn_timings: true,
            check_every_job: false,
            verify_timeout: Duration::from_secs(30),
            hang_timeout: Duration::from_secs(120),
            build_timeout: Duration::from_secs(3600),
            idle_timeout: Duration::from_secs(30),
            memory_headroom: 256 * MIB,
            kernel_cache_size: 512 * MIB,
            devices: Vec::new(),
            deny: Vec::new(),
            plugins: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// What the settings say of a device, if they name it.
    pub fn device(&self, id: &str) -> Option<&DeviceSettings> {
        self.devices.iter().find(|device| device.id == id)
    }

    /// What the settings say of a plugin.
    pub fn plugin(&self, id: &str) -> PluginSettings {
        self.plugins.get(id).cloned().unwrap_or_default()
    }
}

/// Where work should go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// To the best free device.
    Auto,
    /// To the caller's own CPU code.
    Software,
    /// To the device with this id.
    Device(String),
}

impl Choice {
    /// Reads the word or id, in any letter case.
    pub fn from_word(word: &str) -> Self {
        match word.trim().to_lowercase().as_str() {
            "auto" | "" => Choice::Auto,
            "software" => Choice::Software,
            id => Choice::Device(id.into()),
        }
    }

    /// The word or id that the file holds.
    pub fn as_str(&self) -> &str {
        match self {
            Choice::Auto => "auto",
            Choice::Software => "software",
            Choice::Device(id) => id,
        }
    }
}

/// One `[[devices]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceSettings {
    /// The device's id, in lower case.
    pub id: String,
    /// Its name when it was first seen.
    pub name: String,
    /// Whether it may be lent.
    pub enabled: bool,
    /// How many leases on it one host may give at once.
    pub slots: u64,
}

/// One `[plugins.ID]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PluginSettings {
    /// Whether the plugin is started.
    pub enabled: bool,
    /// Its other keys, as text.
    pub values: BTreeMap<String, String>,
}

impl Default for PluginSettings {
    fn default() -> Self {
        PluginSettings { enabled: true, values: BTreeMap::new() }
    }
}
