//! Lists the registry's devices with the settings applied.
//!
//! A device that cannot be used stays listed, with its reason. That includes a device which the
//! settings know and no driver lists any more.
//!
//! A device is *present* if a driver lists it, and otherwise *unlisted*. A *denial* is a rule or a
//! switch in the settings that forbids a driver or a device. A device's *check* is the known answer
//! that it computes when its driver is verified.

use std::collections::HashMap;
use std::sync::Arc;

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{
    ActionKind, DeviceId, DeviceInfo, DeviceKind, Error, ErrorKind, Phrase, phrase,
};
use gpuhost_settings::{Loaded, Settings};

use super::identity::Card;
use super::{Device, DeviceState, DriverEntry, MAX_TEXT_LEN, Registry, select};
use crate::contexts::{DeviceContexts, Target};
use crate::drivers::NamedDriver;
use crate::history::History;
use crate::settings::switched_off;
use crate::text::clean;

/// The most that is shown of an id from the settings, which a person may have edited.
const MAX_ID_LEN: usize = 64;

/// Every device that the host knows, under one version of the settings.
pub struct Listing {
    /// Ranked, with software last.
    pub devices: Vec<Device>,
    /// Where the contexts of each present device are kept.
    pub contexts: HashMap<DeviceId, Arc<DeviceContexts>>,
}

impl Listing {
    /// Lists the devices that drivers have registered, those that only the settings know, and
    /// software. It applies each one's settings, and sorts them with the best first.
    pub fn new(registry: &Registry, loaded: &Loaded, history: &History, software: &Device) -> Self {
        let settings = &loaded.settings;
        let settings_by_id: HashMap<_, _> =
            settings.devices.iter().map(|known| (known.id.as_str(), known)).collect();

        // List the devices that drivers have registered. The registry keeps them in the order of
        // its drivers, so they line up with those drivers' verdicts.
        let mut devices = Vec::new();
        let mut present = HashMap::new();
        let verdicts = registry.drivers.iter().flat_map(|driver| driver.devices.iter());
        for ((contexts, card), verdict) in registry.devices.iter().zip(verdicts) {
            let id = contexts.target.id();
            let is_enabled = settings_by_id.get(id.as_str()).is_none_or(|known| known.enabled);
            devices.push(present_device(contexts, card, verdict, is_enabled, settings));
            present.insert(id.clone(), contexts.clone());
        }

        // Add those that only the settings know.
        for known in &settings.devices {
            let id = DeviceId::from(clean(&known.id, MAX_ID_LEN).as_str());
            if !present.contains_key(&id) && !id.is_software() {
                devices.push(unlisted_device(id, &known.name, registry, loaded, history));
            }
        }

        // Apply each device's own settings. A card in exclusive mode admits one context at a time,
        // so it has one slot whatever the settings say.
        for device in &mut devices {
            if let Some(known) = settings_by_id.get(device.id.as_str()) {
                device.enabled = known.enabled;
                device.slots = if device.info.exclusive { 1 } else { known.slots };
            }
        }
        devices.push(software.clone());
        devices.sort_by_key(Device::rank);
        mark_selected(&mut devices, loaded, software);
        Listing { devices, contexts: present }
    }

    pub fn device(&self, id: &DeviceId) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == *id)
    }
}

/// Marks the one device that the next job would get on an idle machine, which may be software.
fn mark_selected(devices: &mut [Device], loaded: &Loaded, software: &Device) {
    let needs = Needs::of_a_job();
    // Any error just means software, so it does not matter which one `select` is given to return.
    let selection = select(devices, &loaded.settings, &needs, Cards::ONE, || absence(loaded));
    let suitable = selection.unwrap_or_default().devices;
    let selected = suitable.first().unwrap_or(&software).id.clone();
    for device in devices {
        device.selected = device.id == selected;
    }
}

/// The entry for a device that a driver has registered.
///
/// If the device cannot be used, its state gives the first of these reasons that applies: the
/// settings deny it, it has failed its check, or it is resting.
fn present_device(
    contexts: &DeviceContexts,
    card: &Card,
    verdict: &Verdict,
    is_enabled: bool,
    settings: &Settings,
) -> Device {
    let Target { named, shown, .. } = &*contexts.target;
    let (id, info) = &**shown;

    let denial = named.denial(settings, Some(&verdict.device));
    let failed_check = verdict
        .failure
        .clone()
        .map(|failure| with_switch_off_action(failure, id, is_enabled, named));
    let failure = denial.or(failed_check).or_else(|| contexts.health.resting());
    Device {
        driver: Some(named.driver.name.clone()),
        card: card.clone(),
        ..Device::new(id.clone(), Arc::new(info.clone()), DeviceState::after(failure))
    }
}

/// Adds an action to the failure of a device's check, with which the user can stop seeing that
/// failure: switching the device off.
///
/// A device that is switched off already is still checked, because a verdict serves all of the
/// user's applications. For such a device the action is to switch off its driver.
fn with_switch_off_action(
    failure: Error,
    id: &DeviceId,
    is_enabled: bool,
    named: &NamedDriver,
) -> Error {
    // These failures do not show that anything is wrong with the device.
    if matches!(failure.kind(), ErrorKind::Denied | ErrorKind::Busy | ErrorKind::OutOfMemory) {
        return failure;
    }
    if is_enabled {
        return failure.with_action(ActionKind::DisableDevice.on(id));
    }
    let advice = phrase!(
        "fix.still_checked",
        "It is switched off and gets no work, but it is still checked with its driver. Only the driver's switch stops that."
    );
    failure.advised([advice]).with_action(ActionKind::DisableDriver.on(named.name()))
}

/// The entry for a device that the settings know and no driver lists, maybe because its driver is
/// denied.
fn unlisted_device(
    id: DeviceId,
    name: &str,
    registry: &Registry,
    loaded: &Loaded,
    history: &History,
) -> Device {
    let mut info = DeviceInfo::default();
    info.name = clean(name, MAX_TEXT_LEN);
    info.kind = DeviceKind::Unknown;

    // The history remembers which driver used to list the device.
    let mut driver = None;
    if loaded.settings.enabled
        && let Some(driver_name) = history.drivers.get(&id)
    {
        driver = registry.drivers.iter().find(|entry| entry.named.driver.name == *driver_name);
    }

    let state = unlisted_state(&info, driver, registry, loaded);
    Device {
        driver: driver.map(|driver| driver.named.driver.name.clone()),
        ..Device::new(id, Arc::new(info), state)
    }
}

/// Works out why no driver lists a device that the settings know, and gives the most specific
/// reason. `driver` is the one that used to list it, if a back end still names that driver.
fn unlisted_state(
    info: &DeviceInfo,
    driver: Option<&DriverEntry>,
    registry: &Registry,
    loaded: &Loaded,
) -> DeviceState {
    let settings = &loaded.settings;
    if let Some(driver) = driver {
        // A denied driver lists nothing. The first call asks about the driver as a whole, and the
        // second words the denial for the device.
        let is_driver_denied = driver.named.denial(settings, None).is_some();
        if is_driver_denied && let Some(denial) = driver.named.denial(settings, Some(info)) {
            return DeviceState::Denied(denial);
        }
        // A driver that merely finds no device is not broken.
        if driver.failure().is_some_and(|failure| failure.kind() != ErrorKind::NoDevice) {
            return DeviceState::Absent(absent_because(phrase!(
                "device.driver_broken",
                "it was seen before, and its driver does not work now"
            )));
        }
    }
    if settings.enabled && registry.drivers.is_empty() {
        return DeviceState::Absent(absent_because(phrase!(
            "device.no_plugin",
            "it was seen before, and no running plugin has a driver for it"
        )));
    }
    DeviceState::Absent(absence(loaded))
}

/// The error for a device that is absent for the reason in `message`.
fn absent_because(message: Phrase) -> Error {
    Error::phrased(ErrorKind::NoDevice, message).advised([settings_are_kept()])
}

/// The error for an absent device when nothing is known to be wrong with its driver: either
/// acceleration is switched off, or the device has simply gone.
fn absence(loaded: &Loaded) -> Error {
    if let Some(reason) = switched_off(loaded) {
        return reason;
    }
    let message = phrase!("device.absent", "it was seen before, and no driver lists it now");
    let check = phrase!(
        "fix.check_absent",
        "If it should be here, check its driver and the variables that hide cards."
    );
    absent_because(message).advised([settings_are_kept(), check])
}

fn settings_are_kept() -> Phrase {
    phrase!("fix.settings_kept", "Its settings are kept.")
}
