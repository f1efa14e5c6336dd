//! What the host does when a plugin, or the application, calls its [`Services`](crate::Services).

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::interface::Interface;
use gpuhost_plugin_api::wire::{
    Cards, HostApi, Object, Placed, Placer, QueuedRequest, RequestWork, Resource, Scheduler,
};
use gpuhost_plugin_api::{DeviceId, Error, ErrorKind, Lease, Request, Result, Scope};
use gpuhost_system::fork::Origin;

use crate::core::Core;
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
            _ => None,
        }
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
        crate::placement::place(&self.core()?, &self.owner, request)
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
