//! Changing the user's choices. Each change is saved at once, and reaches every running host.

use gpuhost_plugin_api::{DeviceId, Error, Result};
use gpuhost_settings::{Change, Choice, PluginValue};

use super::Host;
use crate::plugins::field_value;
use crate::registry::Device;
use crate::settings::{switched_off, unreadable};
use crate::state::Need;

impl Host {
    /// Sets the master switch. While it is off, no driver is loaded.
    pub fn set_acceleration(&self, on: bool) -> Result<()> {
        self.save(&[Change::Enabled(on)])
    }

    /// Sets whether named work is timed, and goes where it has proved fastest. While that is off, it
    /// goes to the best device, and what was learned is kept.
    pub fn set_learning(&self, on: bool) -> Result<()> {
        self.save(&[Change::LearnTimings(on)])
    }

    /// Switches a device on or off. One that is in use finishes its lease, and gets no other.
    pub fn set_device_enabled(&self, id: &DeviceId, enabled: bool) -> Result<()> {
        if id.is_software() {
            return Err(Error::invalid("software is the last resort, so it is always enabled"));
        }
        // A device that is only remembered can be switched too, without waiting for a hung driver.
        let listed = self.core().state.snapshot(Need::Nothing).listing.device(id).cloned();
        self.save(&[switch(&listed.map_or_else(|| self.known(id), Ok)?, enabled)])
    }

    /// Sends work to this device, which may be software, or with `None` to the best one.
    ///
    /// A disabled device is enabled too. One that is not ready is refused, and nothing changes.
    pub fn choose_device(&self, id: Option<&DeviceId>) -> Result<()> {
        let mut changes =
            vec![Change::Choose(id.map_or(Choice::Auto, |id| Choice::from_word(id.as_str())))];
        if let Some(id) = id.filter(|id| !id.is_software()) {
            let device = self.known(id)?;
            if let Some(reason) = switched_off(&self.core().runtime.settings.latest())
                .or(device.state.reason().cloned())
            {
                return Err(reason.about(format_args!("cannot use {}", device.info.label())));
            }
            changes.extend((!device.enabled).then(|| switch(&device, true)));
        }
        self.save(&changes)
    }

    /// Switches a plugin on or off, and starts or stops it with those that depend on it.
    pub fn set_plugin_enabled(&self, plugin: &str, enabled: bool) -> Result<()> {
        self.manifest(plugin)?;
        self.save(&[Change::Plugin {
            id: plugin.into(),
            key: "enabled".into(),
            value: Some(PluginValue::Switch(enabled)),
        }])
    }

    /// Sets one of the settings that a plugin declares, or with `None` removes it. The plugin restarts.
    pub fn set_plugin_setting(&self, plugin: &str, key: &str, value: Option<&str>) -> Result<()> {
        let field = self.manifest(plugin)?.settings.into_iter().find(|field| field.name == key);
        let field = field
            .ok_or_else(|| Error::invalid(format!("the plugin {plugin} has no setting `{key}`")))?;
        let value =
            value.map(|text| field_value(&field, text)).transpose()?.map(|(value, _)| value);
        self.save(&[Change::Plugin { id: plugin.into(), key: key.into(), value }])
    }

    /// The user's choices as a text to save, if the host has [`own_settings`](crate::Builder::own_settings).
    pub fn own_settings(&self) -> Option<String> {
        self.core().runtime.settings.own_text()
    }

    /// Why a settings file cannot be read, if one cannot. The host then goes by the last settings
    /// that it could read, or without any, runs in software.
    pub fn settings_error(&self) -> Option<Error> {
        unreadable(&self.core().runtime.settings.latest())
    }

    pub(super) fn save(&self, changes: &[Change]) -> Result<()> {
        self.core().runtime.settings.change(changes)?;
        self.core().state.snapshot(Need::Nothing);
        Ok(())
    }

    /// The device with exactly this id.
    fn known(&self, id: &DeviceId) -> Result<Device> {
        let device = self.find_device(id.as_str()).ok().filter(|device| device.id == *id);
        let unknown = || Error::invalid(format!("there is no device {id}"));
        device.ok_or_else(|| self.settings_error().unwrap_or_else(unknown))
    }

    fn manifest(&self, id: &str) -> Result<gpuhost_plugin_api::Manifest> {
        let plugin = self.plugins().into_iter().find(|plugin| plugin.manifest.id == id);
        plugin
            .map(|plugin| plugin.manifest)
            .ok_or_else(|| Error::invalid(format!("there is no plugin {id}")))
    }
}

fn switch(device: &Device, enabled: bool) -> Change {
    Change::Device { id: device.id.to_string(), name: device.info.label(), enabled }
}
