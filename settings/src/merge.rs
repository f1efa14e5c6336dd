//! Merges layers into one [`Settings`].
//!
//! A stronger layer overrides single values. Devices and plugins are merged key by key, and the
//! deny rules of all layers apply, so that no layer can take another's rule away.
//!
//! A *layer* is one source of settings. From weakest to strongest they are the machine-wide file,
//! the user's file, and the environment variables.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use config::{Config, ConfigError, Source, Value};

use crate::layer::{Layer, Table};
use crate::{Choice, DenyRule, DeviceSettings, PluginSettings, Settings, deny};

/// The single values of a layer. Lists stay out, since `config` would replace them whole.
impl Source for Layer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Table, ConfigError> {
        Ok(self.top.clone())
    }
}

/// The settings that `layers` make, weakest first.
pub(crate) fn merge(layers: &[Layer]) -> Result<Settings, ConfigError> {
    let config = Config::builder().add_source(layers.to_vec()).build()?;
    let defaults = Settings::default();
    // A layer holds each time as milliseconds.
    let time = |key, default| config.get(key).map_or(default, Duration::from_millis);
    let device = match config.get_string("device") {
        Ok(word) => Choice::from_word(&word),
        Err(_) => defaults.device,
    };
    Ok(Settings {
        enabled: config.get("enabled").unwrap_or(defaults.enabled),
        device,
        learn_timings: config.get("learn_timings").unwrap_or(defaults.learn_timings),
        check_every_job: config.get("check_every_job").unwrap_or(defaults.check_every_job),
        verify_timeout: time("verify_timeout", defaults.verify_timeout),
        hang_timeout: time("hang_timeout", defaults.hang_timeout),
        build_timeout: time("build_timeout", defaults.build_timeout),
        idle_timeout: time("idle_timeout", defaults.idle_timeout),
        memory_headroom: config.get("memory_headroom").unwrap_or(defaults.memory_headroom),
        kernel_cache_size: config.get("kernel_cache_size").unwrap_or(defaults.kernel_cache_size),
        devices: merge_devices(layers)?,
        deny: layers.iter().flat_map(|layer| &layer.deny).map(compile_rule).collect(),
        plugins: merge_plugins(layers)?,
    })
}

/// Merges the `[[devices]]` entries into one for each id, in the order of first mention. A later
/// entry overrides only the keys that it has.
fn merge_devices(layers: &[Layer]) -> Result<Vec<DeviceSettings>, ConfigError> {
    let mut devices = Vec::new();
    let mut index_by_id = HashMap::new();
    for table in layers.iter().flat_map(|layer| &layer.devices) {
        let written_id = table.get("id").map(Value::to_string).unwrap_or_default();
        let id = written_id.trim().to_lowercase();

        let index = *index_by_id.entry(id.clone()).or_insert(devices.len());
        let is_first_mention = index == devices.len();
        if is_first_mention {
            devices.push(DeviceSettings { name: id.clone(), id, enabled: true, slots: 1 });
        }

        let device = &mut devices[index];
        for (key, value) in table.clone() {
            match key.as_str() {
                "name" => device.name = value.into_string()?,
                "enabled" => device.enabled = value.into_bool()?,
                "slots" => device.slots = value.into_uint()?,
                _ => {}
            }
        }
    }
    Ok(devices)
}

/// Merges the `[plugins.ID]` tables into one for each id. A later table overrides only the keys
/// that it has.
fn merge_plugins(layers: &[Layer]) -> Result<BTreeMap<String, PluginSettings>, ConfigError> {
    let mut plugins = BTreeMap::<String, PluginSettings>::new();
    for (id, table) in layers.iter().flat_map(|layer| &layer.plugins) {
        let plugin = plugins.entry(id.clone()).or_default();
        for (key, value) in table.clone() {
            if key == "enabled" {
                plugin.enabled = value.into_bool()?;
            } else {
                plugin.values.insert(key, value.into_string()?);
            }
        }
    }
    Ok(plugins)
}

/// The rule of one `[[deny]]` entry, whose patterns were checked when its layer was read.
fn compile_rule(table: &Table) -> DenyRule {
    let mut patterns = Vec::new();
    for (key, text) in table {
        if key != "reason"
            && let Ok(pattern) = deny::Pattern::new(&text.to_string())
        {
            patterns.push((key.clone(), pattern));
        }
    }
    // A table has no fixed order, and equal rules must compare equal.
    patterns.sort_by(|(key, _), (other_key, _)| key.cmp(other_key));
    DenyRule { patterns, reason: table.get("reason").map(Value::to_string) }
}
