//! The devices as the settings leave them. A function of the registry, the settings and the history.

use std::collections::HashMap;
use std::sync::Arc;

use gpuhost_plugin_api::wire::{Cards, Needs};
use gpuhost_plugin_api::{
    ActionKind, DeviceId, DeviceInfo, DeviceKind, Error, ErrorKind, Phrase, phrase,
};
use gpuhost_settings::Loaded;

use super::{Device, DeviceState, DriverEntry, Registry, select};
use crate::contexts::{DeviceContexts, Target};
use crate::drivers::NamedDriver;
use crate::history::History;
use crate::settings::switched_off;
use crate::text::clean;

pub struct Listing {
    /// Ranked, with software last.
    pub devices: Vec<Device>,
    /// Where the contexts of each present device are kept.
    pub contexts: HashMap<DeviceId, Arc<DeviceContexts>>,
}

impl Listing {
    pub fn new(registry: &Registry, loaded: &Loaded, history: &History, software: &Device) -> Self {
        let settings = &loaded.settings;
        let known: HashMap<_, _> = settings.devices.iter().map(|it| (it.id.as_str(), it)).collect();
        let mut devices = Vec::new();
        let mut present = HashMap::new();
        let verdicts = registry.drivers.iter().flat_map(|driver| driver.devices.iter());
        for ((contexts, card), verdict) in registry.devices.iter().zip(verdicts) {
            let Target { named, shown, .. } = &*contexts.target;
            let (id, info) = &**shown;
            let is_enabled = known.get(id.as_str()).is_none_or(|known| known.enabled);
            let failed_check =
                verdict.failure.clone().map(|it| with_switch(it, id, is_enabled, named));
            let denial = named.denial(settings, Some(&verdict.device));
            let failure = denial.or(failed_check).or_else(|| contexts.health.resting());
            present.insert(id.clone(), contexts.clone());
            devices.push(Device {
                driver: Some(named.driver.name.clone()),
                card: card.clone(),
                ..Device::new(id.clone(), Arc::new(info.clone()), DeviceState::after(failure))
            });
        }
        for known in &settings.devices {
            let id = DeviceId::from(clean(&known.id, 64).as_str());
            if !present.contains_key(&id) && !id.is_software() {
                devices.push(unlisted(id, &known.name, registry, loaded, history));
            }
        }
        for device in &mut devices {
            if let Some(known) = known.get(device.id.as_str()) {
                device.enabled = known.enabled;
                device.slots = if device.info.exclusive { 1 } else { known.slots };
            }
        }
        devices.push(software.clone());
        devices.sort_by_key(Device::rank);
        let selection =
            select(&devices, settings, &Needs::of_a_job(), Cards::ONE, || absence(loaded));
        let selected =
            selection.unwrap_or_default().devices.first().unwrap_or(&software).id.clone();
        devices.iter_mut().for_each(|device| device.selected = device.id == selected);
        Listing { devices, contexts: present }
    }

    pub fn device(&self, id: &DeviceId) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == *id)
    }
}

/// Adds to the failure of a device's check how to be rid of it.
///
/// A verdict serves all of the user's applications, so it covers the devices that one has switched off.
fn with_switch(failure: Error, id: &DeviceId, is_enabled: bool, named: &NamedDriver) -> Error {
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

/// A device that the settings know and no driver lists, maybe because its driver is denied.
fn unlisted(
    id: DeviceId,
    name: &str,
    registry: &Registry,
    loaded: &Loaded,
    history: &History,
) -> Device {
    let mut info = DeviceInfo::default();
    (info.name, info.kind) = (clean(name, 100), DeviceKind::Unknown);
    let own =
        registry.drivers.iter().find(|it| history.drivers.get(&id) == Some(&it.named.driver.name));
    let (settings, own) = (&loaded.settings, own.filter(|_| loaded.settings.enabled));
    let denied = own.filter(|it| it.named.denial(settings, None).is_some());
    let failure = own.and_then(DriverEntry::failure).filter(|it| it.kind() != ErrorKind::NoDevice);
    let state = match (denied.and_then(|it| it.named.denial(settings, Some(&info))), failure) {
        (Some(denial), _) => DeviceState::Denied(denial),
        (None, Some(_)) => DeviceState::Absent(unseen(phrase!(
            "device.driver_broken",
            "it was seen before, and its driver does not work now"
        ))),
        _ if settings.enabled && registry.drivers.is_empty() => {
            DeviceState::Absent(unseen(phrase!(
                "device.no_plugin",
                "it was seen before, and no running plugin has a driver for it"
            )))
        }
        _ => DeviceState::Absent(absence(loaded)),
    };
    Device {
        driver: own.map(|it| it.named.driver.name.clone()),
        ..Device::new(id, Arc::new(info), state)
    }
}

fn unseen(message: Phrase) -> Error {
    Error::phrased(ErrorKind::NoDevice, message).advised([settings_are_kept()])
}

fn absence(loaded: &Loaded) -> Error {
    switched_off(loaded).unwrap_or_else(|| {
        let check = phrase!(
            "fix.check_absent",
            "If it should be here, check its driver and the variables that hide cards."
        );
        unseen(phrase!("device.absent", "it was seen before, and no driver lists it now"))
            .advised([settings_are_kept(), check])
    })
}

fn settings_are_kept() -> Phrase {
    phrase!("fix.settings_kept", "Its settings are kept.")
}
