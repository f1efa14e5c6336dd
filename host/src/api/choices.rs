//! Changing the user's choices. Each change is saved at once, and reaches every running host.

use gpuhost_plugin_api::{DeviceId, Error, Manifest, Result};
use gpuhost_settings::{Change, Choice, PluginValue};

use super::Host;
use crate::plugins::field_value;
use crate::registry::Device;
use crate::settings::{switched_off, unreadable};
use crate::state::Need;

impl Host {
    /// Sets the master switch. While it is off, no driver is loaded.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// host.set_acceleration(false)?;
    /// assert!(host.status().next_device.is_software());
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn set_acceleration(&self, on: bool) -> Result<()> {
        self.save(&[Change::Enabled(on)])
    }

    /// Sets whether [named work](crate::Request::work) is timed, and goes where it has proved
    /// fastest. While that is off, work goes to the best device, and what was learned is kept.
    pub fn set_learning(&self, on: bool) -> Result<()> {
        self.save(&[Change::LearnTimings(on)])
    }

    /// Switches a device on or off. One that is in use finishes its lease, and gets no other.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// // Leave the built-in graphics to the desktop.
    /// for device in host.devices() {
    ///     if device.info.integrated && !device.id.is_software() {
    ///         host.set_device_enabled(&device.id, false)?;
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn set_device_enabled(&self, id: &DeviceId, enabled: bool) -> Result<()> {
        if id.is_software() {
            return Err(Error::invalid("software is the last resort, so it is always enabled"));
        }

        // Look in the current list first, which also has the devices that were seen before and are
        // absent now. `device_with_id` would wait for the drivers' verdicts, and a driver may hang.
        let listed = self.core().state.snapshot(Need::Nothing).listing.device(id).cloned();
        let device = match listed {
            Some(device) => device,
            None => self.device_with_id(id)?,
        };
        self.save(&[switch_device(&device, enabled)])
    }

    /// Sends work to this device, which may be software, or with `None` to the best one.
    ///
    /// A disabled device is enabled too. One that is not ready is refused, and nothing changes.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// let card = host.find_device("nvidia")?;
    /// host.choose_device(Some(&card.id))?;
    ///
    /// // Let the host choose again.
    /// host.choose_device(None)?;
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn choose_device(&self, id: Option<&DeviceId>) -> Result<()> {
        let choice = match id {
            Some(id) => Choice::from_word(id.as_str()),
            None => Choice::Auto,
        };
        let mut changes = vec![Change::Choose(choice)];

        if let Some(id) = id
            && !id.is_software()
        {
            let device = self.device_with_id(id)?;
            // The device cannot be used if acceleration is off, or if it is not ready.
            let acceleration_off = switched_off(&self.core().runtime.settings.latest());
            if let Some(reason) = acceleration_off.or(device.state.reason().cloned()) {
                return Err(reason.about(format_args!("cannot use {}", device.info.label())));
            }
            if !device.enabled {
                changes.push(switch_device(&device, true));
            }
        }
        self.save(&changes)
    }

    /// Switches a plugin on or off, and starts or stops it with those that depend on it.
    pub fn set_plugin_enabled(&self, plugin: &str, enabled: bool) -> Result<()> {
        // This refuses a plugin that does not exist.
        self.manifest(plugin)?;
        self.save(&[Change::Plugin {
            id: plugin.into(),
            key: "enabled".into(),
            value: Some(PluginValue::Switch(enabled)),
        }])
    }

    /// Sets one of the settings that a plugin declares, or with `None` removes it. The plugin
    /// restarts.
    ///
    /// ```no_run
    /// # let host = gpuhost::Host::start("photo-lab")?;
    /// host.set_plugin_setting("opencl_support", "platform", Some("NVIDIA CUDA"))?;
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn set_plugin_setting(&self, plugin: &str, key: &str, value: Option<&str>) -> Result<()> {
        let manifest = self.manifest(plugin)?;
        let Some(field) = manifest.settings.iter().find(|field| field.name == key) else {
            return Err(Error::invalid(format!("the plugin {plugin} has no setting `{key}`")));
        };
        let value = match value {
            Some(text) => {
                // This refuses a text that does not suit the setting's type.
                let (parsed, _text) = field_value(field, text)?;
                Some(parsed)
            }
            None => None,
        };
        self.save(&[Change::Plugin { id: plugin.into(), key: key.into(), value }])
    }

    /// The user's choices as a text to save, if the host has
    /// [`own_settings`](crate::Builder::own_settings).
    pub fn own_settings(&self) -> Option<String> {
        self.core().runtime.settings.own_text()
    }

    /// Why a settings file cannot be read, if one cannot. The host then goes by the last settings
    /// that it could read. If it never read any, it runs in software.
    pub fn settings_error(&self) -> Option<Error> {
        unreadable(&self.core().runtime.settings.latest())
    }

    /// Saves changes to the settings, and makes this host follow them.
    pub(super) fn save(&self, changes: &[Change]) -> Result<()> {
        self.core().runtime.settings.change(changes)?;
        // Taking a snapshot tells the supervisor that the settings have changed.
        self.core().state.snapshot(Need::Nothing);
        Ok(())
    }

    /// The device with exactly this id, or an error if there is none. Like
    /// [`Host::find_device`], it may wait until the drivers have been verified.
    fn device_with_id(&self, id: &DeviceId) -> Result<Device> {
        // `find_device` also takes a part of an id or of a name, so its answer is compared.
        if let Ok(device) = self.find_device(id.as_str())
            && device.id == *id
        {
            return Ok(device);
        }
        // A broken settings file may be why the device is not listed.
        match self.settings_error() {
            Some(unreadable) => Err(unreadable),
            None => Err(Error::invalid(format!("there is no device {id}"))),
        }
    }

    /// The manifest of the plugin with this id, whether it runs or not.
    fn manifest(&self, id: &str) -> Result<Manifest> {
        match self.plugins().into_iter().find(|plugin| plugin.manifest.id == id) {
            Some(plugin) => Ok(plugin.manifest),
            None => Err(Error::invalid(format!("there is no plugin {id}"))),
        }
    }
}

/// The change that switches a device on or off.
fn switch_device(device: &Device, enabled: bool) -> Change {
    Change::Device { id: device.id.to_string(), name: device.info.label(), enabled }
}
