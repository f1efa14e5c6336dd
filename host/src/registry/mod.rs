//! The GPU registry: each driver's devices, under stable ids, ranked, with the settings applied.

mod device;
mod identity;
mod listing;
mod lookup;
mod selection;

use std::sync::Arc;

use gpuhost_plugin_api::backend::Verdict;
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, phrase};

pub use self::device::{Device, DeviceState, explain_flaw, unavoidable_flaw};
use self::identity::Card;
pub use self::listing::Listing;
pub use self::lookup::{find_device, find_driver};
pub use self::selection::{Selection, bookable, choice, obstacle, select};
use crate::contexts::{DeviceContexts, Target};
use crate::drivers::{DriverVerdict, NamedDriver, Retry};
use crate::text::clean;

/// A driver that a back end has named.
#[derive(Clone)]
pub struct DriverEntry {
    pub named: NamedDriver,
    /// In the back end's words. `None` until the first.
    pub verdict: Option<Arc<DriverVerdict>>,
    pub stage: Stage,
    /// What its back end has registered.
    pub devices: Arc<[Verdict]>,
}

/// Where a driver's verification stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Nothing is to be done: it has passed, is denied, or is not needed yet.
    Done,
    Verifying,
    /// It has a failure, which is tried again.
    Failed(Retry),
    Retrying,
}

impl DriverEntry {
    pub fn is_for(&self, named: &NamedDriver) -> bool {
        Arc::ptr_eq(&self.named.plugin, &named.plugin)
            && self.named.driver.name == named.driver.name
    }

    /// Whether its first verdict is yet to come, or its first for what was denied until now.
    pub fn is_unknown(&self) -> bool {
        let was_denied =
            |it: &DriverVerdict| it.failures().any(|it| it.kind() == ErrorKind::Denied);
        self.verdict.as_deref().is_none_or(|it| self.stage == Stage::Verifying && was_denied(it))
    }

    /// Whether a verdict is on its way that is worth waiting for. After a hang, a retry's is not.
    pub fn is_awaited(&self) -> bool {
        let has_hung = || {
            self.verdict.iter().flat_map(|it| it.failures()).any(|it| it.kind() == ErrorKind::Hung)
        };
        self.stage == Stage::Verifying || (self.stage == Stage::Retrying && !has_hung())
    }

    /// Why it lists no device. The message names the driver, unless the cause is the machine's.
    pub fn failure(&self) -> Option<Error> {
        let failure = self.verdict.as_ref()?.failure.clone()?;
        let is_general = failure.kind() == ErrorKind::NoLibrary
            || (failure.kind() == ErrorKind::NoDriver
                && self.named.driver.environment.values().all(Option::is_none));
        Some(if is_general {
            failure
        } else {
            failure.after(phrase!(
                "driver.named",
                "the driver {driver}",
                driver = self.named.name()
            ))
        })
    }
}

#[derive(Clone, Default)]
pub struct Registry {
    pub drivers: Vec<DriverEntry>,
    /// One for each registered device, in the order of `drivers`.
    pub devices: Vec<(Arc<DeviceContexts>, Card)>,
}

impl Registry {
    /// A registry of these drivers. A device that is as it was keeps its contexts.
    pub fn with(
        &self,
        drivers: Vec<DriverEntry>,
        new: impl Fn(Target) -> Arc<DeviceContexts>,
    ) -> Self {
        let contexts = |(target, card): (Target, Card)| {
            let kept = self.contexts().find(|it| it.target.is_same_as(&target));
            (kept.cloned().unwrap_or_else(|| new(target)), card)
        };
        Registry { devices: targets(&drivers).into_iter().map(contexts).collect(), drivers }
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Arc<DeviceContexts>> {
        self.devices.iter().map(|(contexts, _)| contexts)
    }
}

/// The drivers' devices, in order, each with its id.
pub fn targets(drivers: &[DriverEntry]) -> Vec<(Target, Card)> {
    let numbered = drivers.iter().enumerate();
    let devices: Vec<_> = numbered
        .flat_map(|(number, it)| it.devices.iter().map(move |it| (number, &it.device)))
        .map(|(number, raw)| (number, raw, presentable(raw)))
        .collect();
    let identities =
        identity::identify(&devices.iter().map(|it| (it.0, &it.2)).collect::<Vec<_>>());
    let target =
        |((number, raw, shown), identity): ((usize, &DeviceInfo, _), identity::Identity)| {
            let DriverEntry { named, verdict, .. } = &drivers[number];
            let (named, verdict) = (named.clone(), verdict.clone().unwrap_or_default());
            let shown = Arc::new((identity.id, shown));
            (Target { named, verdict, raw: raw.clone(), shown }, identity.card)
        };
    devices.into_iter().zip(identities).map(target).collect()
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
    for flaw in &mut info.flaws {
        flaw.message = clean(&flaw.message, 300);
        flaw.feature = flaw.feature.as_ref().map(|feature| clean(feature, 100));
    }
    if info.name.is_empty() {
        info.name = "Unnamed device".into();
    }
    info
}
