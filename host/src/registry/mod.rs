//! The GPU registry: each driver's devices, under stable ids, ranked, with the settings applied.

mod device;
mod identity;
mod lookup;
mod selection;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::wire::Needs;
use gpuhost_plugin_api::{DeviceId, DeviceInfo, DeviceKind, Error, ErrorKind};
use gpuhost_settings::Loaded;

pub use self::device::{Device, DeviceState};
pub use self::lookup::find;
pub use self::selection::{bookable, obstacle, select};
use crate::contexts::{Bay, Target, Workshop};
use crate::drivers::{Findings, Subject};
use crate::text::clean;

/// A driver that a back end has named.
pub struct DriverEntry {
    pub subject: Subject,
    /// In the back end's words. `None` until the first verdict.
    pub findings: Option<Arc<Findings>>,
    /// Whether a worker is verifying it now.
    pub checking: bool,
    /// What its back end has registered.
    pub devices: Vec<Verdict>,
}

impl DriverEntry {
    pub fn is_for(&self, subject: &Subject) -> bool {
        Arc::ptr_eq(&self.subject.plugin, &subject.plugin)
            && self.subject.driver.name == subject.driver.name
    }

    /// Why it lists no device. The message names the driver, unless the cause is the machine's.
    pub fn failure(&self) -> Option<Error> {
        let (failure, driver) = (self.findings.as_ref()?.failure.clone()?, &self.subject.driver);
        let is_general = failure.kind() == ErrorKind::NoLibrary
            || (failure.kind() == ErrorKind::NoDriver && driver.environment.is_empty());
        Some(if is_general {
            failure
        } else {
            failure.about(format_args!("the driver {}", clean(&driver.name, 64)))
        })
    }
}

/// The devices at one moment.
#[derive(Default)]
pub struct Listing {
    /// Ranked, with software last.
    pub devices: Vec<Device>,
    /// Where the contexts of each present device are kept.
    pub bays: HashMap<DeviceId, Arc<Bay>>,
}

#[derive(Default)]
pub struct Registry {
    drivers: Vec<DriverEntry>,
    /// One for each registered device, in the order of `drivers`, with its card.
    bays: Vec<(Arc<Bay>, String)>,
    /// Kept, since counting the cores reads several files.
    software: OnceLock<Device>,
    /// The last listing, with the settings and the count of health changes that it was made from.
    listed: Option<(Arc<Loaded>, u64, Arc<Listing>)>,
}

impl Registry {
    pub fn drivers(&self) -> &[DriverEntry] {
        &self.drivers
    }

    pub fn bays(&self) -> impl Iterator<Item = &Arc<Bay>> {
        self.bays.iter().map(|(bay, _)| bay)
    }

    /// Changes the drivers, and gives ids anew. A device that is as it was keeps its contexts.
    pub fn change<T>(
        &mut self,
        workshop: &Arc<Workshop>,
        change: impl FnOnce(&mut Vec<DriverEntry>) -> T,
    ) -> T {
        let result = change(&mut self.drivers);
        let devices = || {
            self.drivers.iter().enumerate().flat_map(|(number, it)| {
                it.devices.iter().map(move |verdict| (number, &verdict.device))
            })
        };
        let shown: Vec<_> =
            devices().map(|(number, device)| (number, presentable(device))).collect();
        let identities = identity::identify(
            &shown.iter().map(|(number, device)| (*number, device)).collect::<Vec<_>>(),
        );
        let mut old: HashMap<_, _> =
            self.bays.drain(..).map(|(bay, _)| (bay.target.id().clone(), bay)).collect();
        for (((number, raw), (_, shown)), identity) in devices().zip(shown).zip(identities) {
            let driver = &self.drivers[number];
            let fingerprint =
                driver.findings.as_ref().map(|findings| findings.fingerprint).unwrap_or_default();
            let target = Target {
                subject: driver.subject.clone(),
                fingerprint,
                raw: raw.clone(),
                shown: Arc::new((identity.id, shown)),
            };
            let kept = old.remove(target.id()).filter(|bay| bay.target.is_same_as(&target));
            self.bays
                .push((kept.unwrap_or_else(|| Bay::new(workshop.clone(), target)), identity.card));
        }
        self.listed = None;
        result
    }

    /// The ids of one driver's devices, in its order.
    pub fn ids_of(&self, driver: usize) -> Vec<DeviceId> {
        let before = self.drivers[..driver].iter().map(|it| it.devices.len()).sum();
        self.bays()
            .skip(before)
            .take(self.drivers[driver].devices.len())
            .map(|bay| bay.target.id().clone())
            .collect()
    }

    /// The devices under these settings. `health` is [`Workshop::health_changes`].
    pub fn listing(&mut self, loaded: &Arc<Loaded>, health: u64) -> Arc<Listing> {
        match &self.listed {
            Some((from, at, listing)) if Arc::ptr_eq(from, loaded) && *at == health => {
                listing.clone()
            }
            _ => {
                self.listed.insert((loaded.clone(), health, Arc::new(self.list(loaded)))).2.clone()
            }
        }
    }

    fn list(&self, loaded: &Loaded) -> Listing {
        let settings = &loaded.settings;
        let known: HashMap<_, _> =
            settings.devices.iter().map(|device| (device.id.as_str(), device)).collect();
        let mut listing = Listing::default();
        for ((bay, card), verdict) in
            self.bays.iter().zip(self.drivers.iter().flat_map(|driver| &driver.devices))
        {
            let Target { subject, shown, .. } = &*bay.target;
            let failure = subject
                .denial(settings, Some(&verdict.device))
                .or(verdict.failure.clone())
                .or_else(|| bay.resting());
            let mut device = Device::new(
                shown.0.clone(),
                Arc::new(shown.1.clone()),
                DeviceState::after(failure),
            );
            (device.driver, device.card) = (Some(subject.driver.name.clone()), card.clone());
            listing.bays.insert(device.id.clone(), bay.clone());
            listing.devices.push(device);
        }
        for remembered in &settings.devices {
            let id = DeviceId::from(clean(&remembered.id, 64).as_str());
            if !listing.bays.contains_key(&id) && !id.is_software() {
                let mut info = DeviceInfo::default();
                (info.name, info.kind) = (clean(&remembered.name, 100), DeviceKind::Unknown);
                listing.devices.push(Device::new(
                    id,
                    Arc::new(info),
                    DeviceState::Absent(absence(loaded)),
                ));
            }
        }
        for device in &mut listing.devices {
            known
                .get(device.id.as_str())
                .into_iter()
                .for_each(|it| (device.enabled, device.slots) = (it.enabled, it.slots));
            if device.info.exclusive {
                device.slots = 1;
            }
        }
        listing.devices.push(self.software.get_or_init(Device::software).clone());
        listing.devices.sort_by_key(Device::rank);
        let selection =
            select(&listing.devices, settings, &Needs::default(), 1, || absence(loaded))
                .unwrap_or_default();
        let selected =
            selection.devices.first().map_or(DeviceId::software(), |device| device.id.clone());
        listing.devices.iter_mut().for_each(|device| device.selected = device.id == selected);
        listing
    }
}

/// Why no driver may be loaded, if none may.
pub fn switched_off(loaded: &Loaded) -> Option<Error> {
    let off = |advice: String| {
        Error::new(ErrorKind::Denied, "acceleration is switched off").with_advice(advice)
    };
    match (&loaded.error, loaded.fixed.get("enabled")) {
        (Some(error), _) => Some(crate::preferences::to_error(error)),
        _ if loaded.settings.enabled => None,
        (None, Some(variable)) => Some(off(format!("Unset {variable} to use it."))),
        (None, None) => Some(off("Run `gpuhost acceleration on` to use it.".into())),
    }
}

fn absence(loaded: &Loaded) -> Error {
    switched_off(loaded).unwrap_or_else(|| {
        Error::new(ErrorKind::NoDevice, "it was seen before, and no driver lists it now")
            .with_advice("Its settings are kept. If it should be here, check its driver and the variables that hide cards.")
    })
}

/// The description with every text made fit to show.
fn presentable(raw: &DeviceInfo) -> DeviceInfo {
    let mut info = raw.clone();
    let texts = [
        &mut info.name,
        &mut info.vendor,
        &mut info.platform,
        &mut info.device_version,
        &mut info.driver_version,
        &mut info.language_version,
    ];
    for text in texts
        .into_iter()
        .chain(&mut info.extensions)
        .chain(&mut info.product_name)
        .chain(&mut info.uuid)
        .chain(&mut info.pci_address)
    {
        *text = clean(text, 100);
    }
    if info.name.is_empty() {
        info.name = "Unnamed device".into();
    }
    info
}
