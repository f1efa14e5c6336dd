//! The GPU registry: each driver's devices, under stable ids, ranked, with the settings applied.
//!
//! A back end first *names* its drivers. Once a driver has its verdict, the back end *registers*
//! that driver's devices. A *denial* is a failure that says that the settings forbid a driver or a
//! device. A *target* is a device together with all that is needed to open it.

mod device;
mod identity;
mod listing;
mod lookup;
mod selection;

use std::sync::Arc;

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, phrase};

pub use self::device::{Device, DeviceState, explain_flaw, unavoidable_flaw};
use self::identity::{Card, Identity};
pub use self::listing::Listing;
pub use self::lookup::{find_device, find_driver};
pub use self::selection::{Selection, bookable, choice, obstacle, select};
use crate::contexts::{DeviceContexts, Target};
use crate::drivers::{DriverVerdict, NamedDriver, Retry};
use crate::text::clean;

/// The most that is shown of a name, a version or another short text from a driver.
const MAX_TEXT_LEN: usize = 100;
/// The most that is shown of the description of a flaw.
const MAX_FLAW_LEN: usize = 300;

/// A driver that a back end has named.
#[derive(Clone)]
pub struct DriverEntry {
    pub named: NamedDriver,
    /// The latest verdict, in the back end's words. `None` until the first has arrived.
    pub verdict: Option<Arc<DriverVerdict>>,
    pub stage: Stage,
    /// The devices that the back end has registered for this driver.
    pub devices: Arc<[Verdict]>,
}

/// Where a driver's verification stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Nothing is to be done: the driver has passed, is denied, or is not needed yet.
    Done,
    Verifying,
    /// The verdict has a failure, so the driver is verified again when the retry is due.
    Failed(Retry),
    /// The driver is being verified again after a failure.
    Retrying,
}

impl DriverEntry {
    /// Whether this is the entry of that driver.
    pub fn is_for(&self, named: &NamedDriver) -> bool {
        Arc::ptr_eq(&self.named.plugin, &named.plugin)
            && self.named.driver.name == named.driver.name
    }

    /// Whether it is not yet known which working devices the driver has. That is so until its first
    /// verdict. It is so again while a driver is verified whose last verdict has a denial, since
    /// what was denied has never been checked.
    pub fn is_unknown(&self) -> bool {
        self.verdict.is_none()
            || (self.stage == Stage::Verifying && self.has_failure(ErrorKind::Denied))
    }

    /// Whether a verdict is on its way that is worth waiting for. A driver that has hung would
    /// probably hang again, so its retry is not waited for.
    pub fn is_awaited(&self) -> bool {
        match self.stage {
            Stage::Verifying => true,
            Stage::Retrying => !self.has_failure(ErrorKind::Hung),
            Stage::Done | Stage::Failed(_) => false,
        }
    }

    /// Whether the verdict has a failure of this kind, for the driver or for one of its devices.
    fn has_failure(&self, kind: ErrorKind) -> bool {
        let Some(verdict) = &self.verdict else { return false };
        verdict.failures().any(|failure| failure.kind() == kind)
    }

    /// The failure of the driver as a whole, if its verdict has one. The driver's name is put
    /// before the message, unless the cause lies with the machine, such as a missing loader
    /// library.
    pub fn failure(&self) -> Option<Error> {
        let failure = self.verdict.as_ref()?.failure.clone()?;
        let is_about_the_machine = match failure.kind() {
            ErrorKind::NoLibrary => true,
            // An entry's variables make a worker see its driver alone. With none set, the worker
            // could see every driver, so finding none means that the machine has none.
            ErrorKind::NoDriver => self.named.driver.environment.values().all(Option::is_none),
            _ => false,
        };
        if is_about_the_machine {
            return Some(failure);
        }
        let driver = self.named.name();
        Some(failure.after(phrase!("driver.named", "the driver {driver}", driver)))
    }
}

/// The drivers that back ends have named, and their registered devices.
#[derive(Clone, Default)]
pub struct Registry {
    pub drivers: Vec<DriverEntry>,
    /// One for each registered device, in the order of `drivers`.
    pub devices: Vec<(Arc<DeviceContexts>, Card)>,
}

impl Registry {
    /// Makes the registry that follows this one, for a new list of drivers.
    ///
    /// A device that has not changed keeps its contexts, so that its workers and their data live
    /// on. `new_contexts` is called for each of the other devices.
    pub fn with(
        &self,
        drivers: Vec<DriverEntry>,
        new_contexts: impl Fn(Target) -> Arc<DeviceContexts>,
    ) -> Self {
        let mut devices = Vec::new();
        for (target, card) in targets(&drivers) {
            let contexts = match self.contexts().find(|old| old.target.can_serve(&target)) {
                Some(unchanged) => unchanged.clone(),
                None => new_contexts(target),
            };
            devices.push((contexts, card));
        }
        Registry { drivers, devices }
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Arc<DeviceContexts>> {
        self.devices.iter().map(|(contexts, _)| contexts)
    }
}

/// A registered device that has no id yet.
struct Unidentified<'a> {
    driver_index: usize,
    /// As its driver describes it.
    raw: &'a DeviceInfo,
    /// As people see it.
    shown: DeviceInfo,
}

/// Gives each of the drivers' devices an id, and works out which card it is. The devices are
/// returned in the order of `drivers`.
pub fn targets(drivers: &[DriverEntry]) -> Vec<(Target, Card)> {
    let mut devices = Vec::new();
    for (driver_index, driver) in drivers.iter().enumerate() {
        for verdict in driver.devices.iter() {
            let raw = &verdict.device;
            devices.push(Unidentified { driver_index, raw, shown: presentable(raw) });
        }
    }

    // A device's id and card can depend on the other devices, so all are identified together.
    let descriptions: Vec<_> =
        devices.iter().map(|device| (device.driver_index, &device.shown)).collect();
    let identities = identity::identify(&descriptions);

    let mut targets = Vec::new();
    for (device, Identity { id, card }) in devices.into_iter().zip(identities) {
        let driver = &drivers[device.driver_index];
        let target = Target {
            named: driver.named.clone(),
            verdict: driver.verdict.clone().unwrap_or_default(),
            raw: device.raw.clone(),
            shown: Arc::new((id, device.shown)),
        };
        targets.push((target, card));
    }
    targets
}

/// A copy of a driver's description of a device that is safe to show. A driver may return any text,
/// so each one is cleaned and cut to length.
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
    for text in texts.into_iter().chain(&mut info.extensions) {
        *text = clean(text, MAX_TEXT_LEN);
    }
    let optional_texts = [&mut info.product_name, &mut info.uuid, &mut info.pci_address];
    for text in optional_texts.into_iter().flatten() {
        *text = clean(text, MAX_TEXT_LEN);
    }
    for flaw in &mut info.flaws {
        flaw.message = clean(&flaw.message, MAX_FLAW_LEN);
        flaw.feature = flaw.feature.as_ref().map(|feature| clean(feature, MAX_TEXT_LEN));
    }

    if info.name.is_empty() {
        info.name = "Unnamed device".into();
    }
    info
}
