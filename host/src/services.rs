//! What the host does when a plugin, or the application, calls its [`Services`].

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use gpuhost_plugin_api::backend::{Driver, Verdict};
use gpuhost_plugin_api::wire::{HostApi, Object, Resource};
use gpuhost_plugin_api::{DeviceId, Error, Lease, Request, Result, Scope};
use gpuhost_settings::Change;

use crate::events::Event;
use crate::leases::Lender;
use crate::state::{Core, NamedResource, Publication, shut_down};

/// The owner of what the application itself registers.
pub const APPLICATION: &str = "application";

/// One plugin's, or the application's, way into the host.
pub struct Desk {
    lender: Weak<Lender>,
    owner: String,
    settings: BTreeMap<String, String>,
    open: AtomicBool,
}

impl Desk {
    pub fn new(lender: &Arc<Lender>, owner: &str, settings: BTreeMap<String, String>) -> Arc<Self> {
        Arc::new(Desk {
            lender: Arc::downgrade(lender),
            owner: owner.into(),
            settings,
            open: true.into(),
        })
    }

    /// Refuses further calls, and withdraws what the owner registered, the latest first.
    pub fn close(&self, core: &Core) {
        self.open.store(false, SeqCst);
        let mut state = core.state.lock();
        state.registry.change(&core.workshop, |drivers| {
            drivers.retain(|it| it.subject.plugin.id() != self.owner)
        });
        state.resources.retain(|_, resource| resource.owner != self.owner);
        let withdrawn: Vec<_> =
            state.published.extract_if(.., |it| it.owner == self.owner).collect();
        // Dropping runs the plugin's code, which may call the host.
        drop(state);
        withdrawn.into_iter().rev().for_each(drop);
    }

    fn lender(&self) -> Result<Arc<Lender>> {
        self.lender.upgrade().filter(|_| self.open.load(SeqCst)).ok_or_else(shut_down)
    }

    fn core(&self) -> Result<Arc<Core>> {
        Ok(self.lender()?.core.clone())
    }
}

impl HostApi for Desk {
    fn setting(&self, key: &str) -> Result<Option<String>> {
        Ok(self.settings.get(key).cloned())
    }

    fn publish(&self, name: &str, revision: u32, object: &Object) -> Result<()> {
        if name.starts_with("gpuhost.") {
            let message =
                format!("cannot publish {name}: such names are kept for the host's services");
            return Err(Error::invalid(message));
        }
        let publication = Publication {
            owner: self.owner.clone(),
            name: name.into(),
            revision,
            object: object.clone(),
        };
        self.core()?.state.lock().published.push(publication);
        Ok(())
    }

    fn lookup(&self, name: &str, revision: u32) -> Result<Vec<(String, Object)>> {
        let core = self.core()?;
        let state = core.started();
        let found =
            state.published.iter().filter(|it| (it.name.as_str(), it.revision) == (name, revision));
        Ok(found.map(|it| (it.owner.clone(), it.object.clone())).collect())
    }

    fn register_resource(&self, name: &str, capacity: u64, scope: Scope) -> Result<()> {
        if name.is_empty() || name.len() > 100 || name.contains(char::is_control) {
            return Err(Error::invalid(
                "a resource's name is 1 to 100 bytes, with no control character",
            ));
        }
        let core = self.core()?;
        let mut state = core.state.lock();
        if let Some(taken) = state.resources.get(name) {
            return Err(Error::invalid(format!(
                "the resource {name} is already registered by {}",
                taken.owner
            )));
        }
        state
            .resources
            .insert(name.into(), NamedResource { owner: self.owner.clone(), capacity, scope });
        Ok(())
    }

    fn take(&self, request: &Request) -> Result<Arc<dyn Resource>> {
        self.lender()?.take(request)
    }

    fn acquire(&self, request: &Request, count: usize) -> Result<Vec<Lease>> {
        self.lender()?.acquire(request, count)
    }

    fn register_devices(&self, driver: &Driver, devices: Vec<Verdict>) -> Result<Vec<DeviceId>> {
        let core = self.core()?;
        let registry = &mut core.state.lock().registry;
        let is_it = |it: &crate::registry::DriverEntry| {
            it.subject.plugin.id() == self.owner && it.subject.driver.name == driver.name
        };
        let unknown =
            || Error::invalid(format!("the back end has named no driver {}", driver.name));
        let index = registry.drivers().iter().position(is_it).ok_or_else(unknown)?;
        registry.change(&core.workshop, |drivers| drivers[index].devices = devices);
        core.workshop.events.emit(Event::DevicesChanged);
        Ok(registry.ids_of(index))
    }

    fn restore_enabled(&self, devices: Vec<DeviceId>) -> Result<Vec<bool>> {
        let core = self.core()?;
        let loaded = core.settings();
        let known: BTreeMap<_, _> =
            loaded.settings.devices.iter().map(|it| (it.id.as_str(), it.enabled)).collect();
        let mut new: Vec<_> =
            devices.iter().filter(|id| !known.contains_key(id.as_str())).collect();
        if !new.is_empty() {
            let listing = core.listing(&mut core.state.lock(), &loaded);
            let record = |id: &DeviceId| {
                Some(Change::Record {
                    id: id.to_string(),
                    name: listing.bays.get(id)?.target.name(),
                })
            };
            core.workshop.preferences.record(&new.drain(..).filter_map(record).collect::<Vec<_>>());
        }
        Ok(devices.iter().map(|id| known.get(id.as_str()).is_none_or(|&enabled| enabled)).collect())
    }
}
