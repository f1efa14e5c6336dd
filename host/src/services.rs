//! What the host does when a plugin, or the application, calls its [`Services`](crate::Services).

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::interface::Interface;
use gpuhost_plugin_api::wire::{
    Cards, CheckRecords, HostApi, Object, Placed, Placer, QueuedRequest, RequestWork, Resource,
    Scheduler,
};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Request, Result, Scope};
use gpuhost_system::fork::Origin;

use crate::bars::Bars;
use crate::contexts::Target;
use crate::core::Core;
use crate::leases::WaitLimit;
use crate::placement::SizedWork;
use crate::publications::NamedResource;
use crate::state::{Need, shut_down};

/// The owner of what the application itself registers.
pub const APPLICATION: &str = "application";

/// One plugin's, or the application's, way into the host.
pub struct PluginServices {
    this: Weak<Self>,
    core: Weak<Core>,
    origin: Origin,
    owner: String,
    settings: BTreeMap<String, String>,
    open: AtomicBool,
}

impl PluginServices {
    pub fn new(core: &Arc<Core>, owner: &str, settings: BTreeMap<String, String>) -> Arc<Self> {
        let (core, owner, open) = (Arc::downgrade(core), owner.into(), true.into());
        Arc::new_cyclic(|this| PluginServices {
            this: this.clone(),
            core,
            origin: Origin::here(),
            owner,
            settings,
            open,
        })
    }

    /// Refuses further calls, and withdraws what the owner registered.
    pub fn close(&self) {
        self.open.store(false, SeqCst);
        self.core.upgrade().into_iter().for_each(|core| core.publications.withdraw(&self.owner));
    }

    /// A request for software needs nothing of the parent's.
    fn is_software_in_a_child(&self, request: &Request) -> bool {
        !self.origin.is_here() && request.exact_device().is_some_and(DeviceId::is_software)
    }

    /// The host's own implementation of an interface, if it has one by this name.
    fn own_service(&self, name: &str, revision: u32) -> Option<Object> {
        let this = self.this.upgrade()?;
        match (name, revision) {
            (<dyn Placer>::NAME, <dyn Placer>::REVISION) => {
                Some(Object::new::<dyn Placer>(&(this as _)))
            }
            (<dyn Scheduler>::NAME, <dyn Scheduler>::REVISION) => {
                Some(Object::new::<dyn Scheduler>(&(this as _)))
            }
            (<dyn CheckRecords>::NAME, <dyn CheckRecords>::REVISION) => {
                Some(Object::new::<dyn CheckRecords>(&(this as _)))
            }
            _ => None,
        }
    }

    /// Calls `with` on the request's work and the device, which must be present.
    fn on_named_work<T>(
        &self,
        request: &Request,
        device: &DeviceId,
        with: impl FnOnce(&Bars, &SizedWork, &Target) -> T,
    ) -> Result<T> {
        let (core, work) = (self.core()?, SizedWork::of(&self.owner, request)?);
        let snapshot = core.state.published();
        let gone = || Error::new(ErrorKind::NoDevice, format!("there is no device {device}"));
        let contexts = snapshot.listing.contexts.get(device).ok_or_else(gone)?;
        Ok(with(&core.runtime.bars, &work, &contexts.target))
    }

    fn core(&self) -> Result<Arc<Core>> {
        if !self.origin.is_here() {
            return Err(inherited_host());
        }
        self.core.upgrade().filter(|_| self.open.load(SeqCst)).ok_or_else(shut_down)
    }
}

/// Why a forked child gets no device from its parent's host.
pub fn inherited_host() -> Error {
    let inherited = Error::inherited("host");
    Error::new(ErrorKind::NoDevice, inherited.message()).with_advice_of(&inherited)
}

impl Scheduler for PluginServices {
    fn enqueue(
        &self,
        request: &Request,
        is_job: bool,
        work: Arc<dyn RequestWork>,
    ) -> Result<Arc<dyn QueuedRequest>> {
        self.core()?.requests.enqueue(request, is_job, work)
    }
}

impl Placer for PluginServices {
    fn place(&self, request: &Request) -> Result<Placed> {
        if self.is_software_in_a_child(request) {
            return Ok((None, None));
        }
        self.core()?.placement.place(&self.owner, request)
    }
}

impl CheckRecords for PluginServices {
    fn bars(&self, request: &Request) -> Result<(Vec<DeviceId>, Option<Error>)> {
        let work = SizedWork::of(&self.owner, request)?;
        // Without a host there is no device to bar, and the request will hear why.
        let Ok(core) = self.core() else { return Ok((Vec::new(), None)) };
        let mut devices = core.runtime.bars.ever_barred(&work);
        if devices.is_empty() {
            return Ok((devices, None));
        }
        // Only a device's verdict tells whether its driver has changed. Until then the bar holds.
        let mut limit = WaitLimit::new(request.needs.wait());
        let Ok(plan) = core.leases.plan(request, &request.needs, Cards::ONE, &mut limit) else {
            return Ok((devices, None));
        };
        let listing = &plan.snapshot.listing;
        let mut bars = core.runtime.bars.in_force(listing);
        bars.retain(|bar| bar.work == work.id && bar.revision == work.revision);
        // A job that can go nowhere else gains nothing by failing sooner.
        bars.retain(|bar| !bar.is_for_its_build || request.exact_device().is_none());
        devices.retain(|device| !listing.contexts.contains_key(device));
        devices.extend(bars.iter().map(|bar| bar.device.clone()));
        let first_choice = plan.devices.first().map(|device| &device.id);
        let in_the_way = bars.into_iter().find(|bar| Some(&bar.device) == first_choice);
        Ok((devices, in_the_way.map(|bar| bar.reason)))
    }

    fn ran(&self, request: &Request, device: &DeviceId, failure: Option<Error>) -> Result<()> {
        self.on_named_work(request, device, |all, work, target| match failure {
            None => all.note_success(work, target),
            Some(error) if error.kind() == ErrorKind::BuildFailed => {
                all.note_failed_build(work, target, &error);
            }
            Some(_) => {}
        })
    }

    fn is_due(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<bool> {
        if self.core()?.state.published().inputs.loaded.settings.check_every_job {
            return Ok(true);
        }
        self.on_named_work(request, device, |all, work, target| all.is_due(work, target, seconds))
    }

    fn matched(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<()> {
        self.on_named_work(request, device, |all, work, target| {
            all.note_match(work, target, seconds);
        })
    }

    fn mismatched(&self, request: &Request, device: &DeviceId) -> Result<Option<Error>> {
        self.on_named_work(request, device, Bars::note_mismatch)
    }
}

impl HostApi for PluginServices {
    fn setting(&self, key: &str) -> Result<Option<String>> {
        Ok(self.settings.get(key).cloned())
    }

    fn publish(&self, name: &str, revision: u32, object: &Object) -> Result<()> {
        self.core()?.publications.publish(&self.owner, name, revision, object.clone())
    }

    fn lookup(&self, name: &str, revision: u32) -> Result<Vec<(String, Object)>> {
        let core = self.core()?;
        if let Some(service) = self.own_service(name, revision) {
            return Ok(vec![("host".into(), service)]);
        }
        core.state.started(Need::Plugins);
        Ok(core.publications.lookup(name, revision))
    }

    fn register_resource(&self, name: &str, capacity: u64, scope: Scope) -> Result<()> {
        let resource = NamedResource { owner: self.owner.clone(), capacity, scope };
        self.core()?.publications.register(name, resource)
    }

    fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        self.core()?.leases.take(request)
    }

    fn acquire(&self, request: &Request, count: usize) -> Result<Vec<Lease>> {
        if self.is_software_in_a_child(request) {
            return Ok(Vec::new());
        }
        self.core()?.leases.acquire(request, Cards::from_abi(count))
    }

    fn register_devices(&self, driver: &Driver, devices: Vec<Verdict>) -> Result<Vec<DeviceId>> {
        self.core()?.registration.register(&self.owner, driver, devices)
    }

    fn restore_enabled(&self, devices: Vec<DeviceId>) -> Result<Vec<bool>> {
        let core = self.core()?;
        let loaded = core.runtime.settings.latest();
        let known: BTreeMap<_, _> =
            loaded.settings.devices.iter().map(|it| (it.id.as_str(), it.enabled)).collect();
        let new: Vec<_> = devices.iter().filter(|id| !known.contains_key(id.as_str())).collect();
        if !new.is_empty() && loaded.error.is_none() {
            core.runtime.settings.record(&core.registration.names(&new));
        }
        Ok(devices.iter().map(|id| known.get(id.as_str()).is_none_or(|&enabled| enabled)).collect())
    }
}
