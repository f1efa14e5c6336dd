//! Lays layers over one another.

use std::collections::HashMap;
use std::time::Duration;

use config::{Config, ConfigError, Source, Value};

use crate::layer::{Layer, Table};
use crate::{Choice, DenyRule, DeviceSettings, Settings, deny};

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
    let time = |key, default| config.get(key).map_or(default, Duration::from_millis);
    let mut settings = Settings {
        enabled: config.get("enabled").unwrap_or(defaults.enabled),
        device: config
            .get_string("device")
            .map_or(defaults.device, |word| Choice::from_word(&word)),
        learn_timings: config.get("learn_timings").unwrap_or(defaults.learn_timings),
        check_every_job: config.get("check_every_job").unwrap_or(defaults.check_every_job),
        verify_timeout: time("verify_timeout", defaults.verify_timeout),
        hang_timeout: time("hang_timeout", defaults.hang_timeout),
        build_timeout: time("build_timeout", defaults.build_timeout),
        idle_timeout: time("idle_timeout", defaults.idle_timeout),
        memory_headroom: config.get("memory_headroom").unwrap_or(defaults.memory_headroom),
        kernel_cache_size: config.get("kernel_cache_size").unwrap_or(defaults.kernel_cache_size),
        devices: devices(layers)?,
        deny: layers.iter().flat_map(|layer| &layer.deny).map(rule).collect(),
        plugins: defaults.plugins,
    };
    for (id, table) in layers.iter().flat_map(|layer| &layer.plugins) {
        let plugin = settings.plugins.entry(id.clone()).or_default();
        for (key, value) in table.clone() {
            match key.as_str() {
                "enabled" => plugin.enabled = value.into_bool()?,
                _ => drop(plugin.values.insert(key, value.into_string()?)),
            }
        }
    }
    Ok(settings)
}

fn devices(layers: &[Layer]) -> Result<Vec<DeviceSettings>, ConfigError> {
    let (mut devices, mut places) = (Vec::new(), HashMap::new());
    for table in layers.iter().flat_map(|layer| &layer.devices) {
        let id = table.get("id").map(Value::to_string).unwrap_or_default().trim().to_lowercase();
        let place = *places.entry(id.clone()).or_insert_with(|| {
            devices.push(DeviceSettings { name: id.clone(), id, enabled: true, slots: 1 });
            devices.len() - 1
        });
        for (key, value) in table.clone() {
            match key.as_str() {
                "name" => devices[place].name = value.into_string()?,
                "enabled" => devices[place].enabled = value.into_bool()?,
                "slots" => devices[place].slots = value.into_uint()?,
                _ => {}
            }
        }
    }
    Ok(devices)
}

fn rule(table: &Table) -> DenyRule {
    let compiled = |(key, text): (&String, &Value)| {
        Some((key.clone(), deny::Pattern::new(&text.to_string()).ok()?))
    };
    let mut patterns: Vec<_> =
        table.iter().filter(|(key, _)| *key != "reason").filter_map(compiled).collect();
    patterns.sort_by(|a, b| a.0.cmp(&b.0));
    DenyRule { patterns, reason: table.get("reason").map(Value::to_string) }
}
