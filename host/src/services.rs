//! What the host does when a plugin, or the application, calls its [`Services`](crate::Services).
//!
//! A plugin may keep its services for as long as it likes. They therefore do not keep the host
//! alive, and they return an error once the host has ended or has stopped the plugin.
//!
//! *Named work* is work whose request has a name, under which the host remembers its timings, the
//! checks of its results, and its bars. A check compares a device's result with that of software.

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

/// The host's services for one owner: a plugin, or the application.
pub struct PluginServices {
    /// A reference to itself, for handing itself out as an interface.
    this: Weak<Self>,
    core: Weak<Core>,
    /// The process that made it. A forked child must not use its parent's host.
    origin: Origin,
    /// The plugin's id, or [`APPLICATION`].
    owner: String,
    /// The value of each setting that the plugin declares.
    settings: BTreeMap<String, String>,
    /// False after [`PluginServices::close`].
    is_open: AtomicBool,
}

impl PluginServices {
    /// The services for `owner`. `settings` has the value of each setting that the plugin declares.
    pub fn new(core: &Arc<Core>, owner: &str, settings: BTreeMap<String, String>) -> Arc<Self> {
        Arc::new_cyclic(|this| PluginServices {
            this: this.clone(),
            core: Arc::downgrade(core),
            origin: Origin::here(),
            owner: owner.into(),
            settings,
            is_open: AtomicBool::new(true),
        })
    }

    /// Refuses further calls, and withdraws what the owner registered.
    pub fn close(&self) {
        self.is_open.store(false, SeqCst);
        if let Some(core) = self.core.upgrade() {
            core.publications.withdraw(&self.owner);
        }
    }

    /// Whether a forked child is asking for software. That needs nothing of the parent's host, so
    /// it is allowed.
    fn is_software_in_a_child(&self, request: &Request) -> bool {
        !self.origin.is_here() && request.exact_device().is_some_and(DeviceId::is_software)
    }

    /// The host's own implementation of an interface, if it has one by this name and revision. This
    /// object implements them all, so it hands itself out.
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

    /// Looks up what [`Bars`] needs to know of a job, and calls `action` with it: the host's bars,
    /// the request's named work, and the device with its driver. Fails if the device is not
    /// present.
    fn with_bars<T>(
        &self,
        request: &Request,
        device: &DeviceId,
        action: impl FnOnce(&Bars, &SizedWork, &Target) -> T,
    ) -> Result<T> {
        let core = self.core()?;
        let work = SizedWork::of(&self.owner, request)?;
        let snapshot = core.state.published();
        let Some(contexts) = snapshot.listing.contexts.get(device) else {
            return Err(Error::new(ErrorKind::NoDevice, format!("there is no device {device}")));
        };
        Ok(action(&core.runtime.bars, &work, &contexts.target))
    }

    /// The host, if the owner may still use it. That ends when the host does or the plugin is
    /// stopped, and a forked child may never use it.
    fn core(&self) -> Result<Arc<Core>> {
        if !self.origin.is_here() {
            return Err(inherited_host());
        }
        match self.core.upgrade() {
            Some(core) if self.is_open.load(SeqCst) => Ok(core),
            _ => Err(shut_down()),
        }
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
    /// Chooses between the devices and software for a request, and takes the lease if it is a
    /// device.
    fn place(&self, request: &Request) -> Result<Placed> {
        if self.is_software_in_a_child(request) {
            // Software needs no lease, and this job is not timed.
            return Ok((None, None));
        }
        self.core()?.placement.place(&self.owner, request)
    }
}

impl CheckRecords for PluginServices {
    /// The devices that the request's named work is barred from. If the device that the request
    /// would have got is among them, this also returns the reason for its bar.
    fn bars(&self, request: &Request) -> Result<(Vec<DeviceId>, Option<Error>)> {
        let work = SizedWork::of(&self.owner, request)?;
        // Without a host there is no device to bar. The request itself will fail with the reason.
        let Ok(core) = self.core() else { return Ok((Vec::new(), None)) };
        let mut barred_devices = core.runtime.bars.ever_barred(&work);
        if barred_devices.is_empty() {
            return Ok((barred_devices, None));
        }

        // A bar ends when the device's driver changes, and only the driver's verdict shows that. So
        // the request is planned, which waits for the verdicts and ranks the devices, but takes no
        // lease. If that fails, every bar holds.
        let mut limit = WaitLimit::new(request.needs.wait());
        let Ok(plan) = core.leases.plan(request, &request.needs, Cards::ONE, &mut limit) else {
            return Ok((barred_devices, None));
        };
        let listing = &plan.snapshot.listing;

        // This work's bars on devices that are present, and whose drivers have not changed since.
        let mut bars = core.runtime.bars.in_force(listing);
        bars.retain(|bar| bar.work == work.id && bar.revision == work.revision);
        // A bar for a failed build only saves time. A job that can go to no other device gains
        // nothing by failing sooner, so it may try the build again.
        if request.exact_device().is_some() {
            bars.retain(|bar| !bar.is_for_its_build);
        }

        // A device that is not listed yet has no verdict to lift its bar, so it stays barred. A
        // listed device is barred only if its bar is still in force.
        barred_devices.retain(|device| !listing.contexts.contains_key(device));
        barred_devices.extend(bars.iter().map(|bar| bar.device.clone()));

        let first_choice = plan.devices.first().map(|device| &device.id);
        let bar_on_first_choice = bars.into_iter().find(|bar| Some(&bar.device) == first_choice);
        Ok((barred_devices, bar_on_first_choice.map(|bar| bar.reason)))
    }

    /// Notes how a job's attempt on a device has ended. Of the failures, only a failed build counts
    /// here towards a bar.
    fn ran(&self, request: &Request, device: &DeviceId, failure: Option<Error>) -> Result<()> {
        self.with_bars(request, device, |bars, work, target| match failure {
            None => bars.note_success(work, target),
            Some(error) if error.kind() == ErrorKind::BuildFailed => {
                bars.note_failed_build(work, target, &error);
            }
            Some(_) => {}
        })
    }

    /// Whether the result of a job that took `seconds` is to be compared with that of software.
    fn is_due(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<bool> {
        if self.core()?.state.published().inputs.loaded.settings.check_every_job {
            return Ok(true);
        }
        self.with_bars(request, device, |bars, work, target| bars.is_due(work, target, seconds))
    }

    /// Notes that a device's result has matched that of software. The comparison took `seconds`.
    fn matched(&self, request: &Request, device: &DeviceId, seconds: f64) -> Result<()> {
        self.with_bars(request, device, |bars, work, target| {
            bars.note_match(work, target, seconds);
        })
    }

    /// Notes that a device's result has failed its check. Returns the reason if that bars the work.
    fn mismatched(&self, request: &Request, device: &DeviceId) -> Result<Option<Error>> {
        self.with_bars(request, device, Bars::note_mismatch)
    }
}

impl HostApi for PluginServices {
    fn setting(&self, key: &str) -> Result<Option<String>> {
        Ok(self.settings.get(key).cloned())
    }

    fn publish(&self, name: &str, revision: u32, object: &Object) -> Result<()> {
        self.core()?.publications.publish(&self.owner, name, revision, object.clone())
    }

    /// Each implementation of an interface, with its owner. The host's own interfaces are found at
    /// once, without starting any plugin.
    fn lookup(&self, name: &str, revision: u32) -> Result<Vec<(String, Object)>> {
        let core = self.core()?;
        if let Some(service) = self.own_service(name, revision) {
            return Ok(vec![("host".into(), service)]);
        }
        // Plugins publish their interfaces as they start, so wait for that.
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

    /// Takes leases on `count` cards, or on all that suit if it is 0. No lease means software.
    fn acquire(&self, request: &Request, count: usize) -> Result<Vec<Lease>> {
        if self.is_software_in_a_child(request) {
            return Ok(Vec::new());
        }
        self.core()?.leases.acquire(request, Cards::from_abi(count))
    }

    fn register_devices(&self, driver: &Driver, devices: Vec<Verdict>) -> Result<Vec<DeviceId>> {
        self.core()?.registration.register(&self.owner, driver, devices)
    }

    /// Tells a back end whether the settings enable each of its devices. A device that they do not
    /// know yet is added to them as enabled.
    fn restore_enabled(&self, devices: Vec<DeviceId>) -> Result<Vec<bool>> {
        let core = self.core()?;
        let loaded = core.runtime.settings.latest();
        let saved = loaded.settings.devices.iter();
        let enabled_by_id: BTreeMap<_, _> =
            saved.map(|device| (device.id.as_str(), device.enabled)).collect();

        // Add new devices to the user's file, so that the user can find their switches there. That
        // is left out while the settings have an error.
        let new_devices: Vec<_> =
            devices.iter().filter(|id| !enabled_by_id.contains_key(id.as_str())).collect();
        if !new_devices.is_empty() && loaded.error.is_none() {
            core.runtime.settings.record(&core.registration.names(&new_devices));
        }

        // A new device is enabled.
        let is_enabled = |id: &DeviceId| enabled_by_id.get(id.as_str()).copied().unwrap_or(true);
        Ok(devices.iter().map(is_enabled).collect())
    }
}
