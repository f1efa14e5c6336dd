//! Has each back end's drivers verified, side by side, and their devices registered.
//!
//! The supervisor never waits for a driver. Each verification has a thread of its own, which sends
//! its verdict back as a message.
//!
//! A *scan* is one round of asking the back ends to *name* their drivers, which loads none, and of
//! getting each driver a verdict. An *outcome* is a verdict, together with the time of its retry if
//! it has a failure.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use gpuhost_plugin_api::backend::{Check, Registrar};
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::{DenyRule, Settings};

use super::{PluginFailure, Scan};
use crate::contexts::{Change, DeviceContexts, Target};
use crate::core::Core;
use crate::drivers::store::{self, Occasion, Outcome};
use crate::drivers::{DriverVerdict, NamedDriver, Retry};
use crate::plugins::Running;
use crate::registry::{Device, DriverEntry, Stage};
use crate::state::{Message, Need, Snapshot};

/// The supervisor's knowledge of the drivers, besides what is in the snapshot.
pub struct Drivers {
    core: Arc<Core>,
    /// Counts the scans, so that a verdict that arrives after a later scan has begun is dropped.
    scan_number: u64,
    last_scan: ScanInputs,
    /// Whether the back ends have checked the machine since the last verdict.
    is_diagnosed: bool,
}

/// What a scan depends on. While this stays the same, a [`Scan::Usual`] has nothing to do.
#[derive(Default)]
struct ScanInputs {
    /// The back ends that are asked for their drivers.
    backends: Vec<Arc<Running>>,
    deny: Vec<DenyRule>,
    /// Whether the drivers are verified, and not only named.
    verifies: bool,
}

impl ScanInputs {
    /// What a scan of this state would depend on. No back end is asked until a caller needs at
    /// least the drivers' names.
    fn of(state: &Snapshot) -> Self {
        let mut backends = Vec::new();
        if state.inputs.need >= Need::DriverNames {
            backends
                .extend(state.running.iter().filter(|plugin| plugin.backend.is_some()).cloned());
        }
        let deny = state.inputs.loaded.settings.deny.clone();
        ScanInputs { backends, deny, verifies: may_verify(state) }
    }

    /// Whether a scan with `other` would ask the same back ends, and treat their drivers alike.
    fn is_same_as(&self, other: &ScanInputs) -> bool {
        // A plugin that has been restarted is another instance, so pointers are compared.
        let own_backends = self.backends.iter().map(Arc::as_ptr);
        let other_backends = other.backends.iter().map(Arc::as_ptr);
        own_backends.eq(other_backends)
            && self.deny == other.deny
            && self.verifies == other.verifies
    }
}

impl Drivers {
    pub fn new(core: Arc<Core>) -> Self {
        Drivers { core, scan_number: 0, last_scan: ScanInputs::default(), is_diagnosed: false }
    }

    /// Begins a scan, unless this is a usual one and nothing has changed since the last.
    ///
    /// It asks the back ends for their drivers, and gets each driver a verdict if devices are
    /// needed. Known verdicts are taken at once. The others arrive later, as messages.
    pub fn reconcile(&mut self, state: &mut Snapshot, scan: Scan) -> Result<(), PluginFailure> {
        let previous_scan = std::mem::replace(&mut self.last_scan, ScanInputs::of(state));
        if scan == Scan::Usual && self.last_scan.is_same_as(&previous_scan) {
            return Ok(());
        }
        let drivers = self.name_drivers()?;
        let verifies = self.last_scan.verifies;

        self.scan_number += 1;
        self.is_diagnosed = false;
        state.first_gpu = None;
        // A process keeps the drivers that it has loaded first. So if they run in the application's
        // process, there is no point in polling for changes.
        let polls = verifies && !self.core.runtime.in_process;
        state.drivers_polled_at = if polls { Some(Instant::now()) } else { None };
        // After a rescan or a change of drivers, every device starts with a clean record.
        if scan != Scan::Usual {
            for contexts in state.registry.contexts() {
                contexts.health.clear_faults();
            }
        }

        let entries = drivers.iter().map(|named| entry_for_new_scan(state, named)).collect();
        self.set_drivers(state, entries);
        if !verifies {
            return Ok(());
        }

        let loaded = state.inputs.loaded.clone();
        let occasion = match scan {
            Scan::Usual => Occasion::Unknown,
            Scan::FromCache => Occasion::Change,
            Scan::Afresh => Occasion::Rescan,
        };
        for named in &drivers {
            match self.known_outcome(named, &loaded.settings, scan) {
                Some(outcome) => self.take_verdict(state, named, self.scan_number, outcome)?,
                None => self.start_verifying(state, named, occasion)?,
            }
        }
        Ok(())
    }

    /// Asks each back end of the current scan for its drivers. Drivers are told apart by name, so a
    /// back end that gives two the same name has failed.
    fn name_drivers(&self) -> Result<Vec<NamedDriver>, PluginFailure> {
        let mut all_drivers = Vec::new();
        for plugin in &self.last_scan.backends {
            let drivers = plugin
                .backend()
                .and_then(|backend| backend.drivers())
                .map_err(|error| PluginFailure::new(plugin, error))?;

            let distinct_names: HashSet<_> = drivers.iter().map(|driver| &driver.name).collect();
            if distinct_names.len() < drivers.len() {
                let error = Error::new(ErrorKind::Plugin, "it gives two drivers one name");
                return Err(PluginFailure::new(plugin, error));
            }

            for driver in drivers {
                all_drivers.push(NamedDriver::new(
                    &self.core.runtime.cache,
                    plugin.clone(),
                    driver,
                ));
            }
        }
        Ok(all_drivers)
    }

    /// A driver's outcome, if that can be had without loading the driver: the settings deny it, its
    /// back end has found a defect in its files, or the cache has its verdict. A rescan ignores the
    /// cache.
    fn known_outcome(
        &self,
        named: &NamedDriver,
        settings: &Settings,
        scan: Scan,
    ) -> Option<Outcome> {
        let refusal = named.denial(settings, None).or_else(|| named.driver.defect.clone());
        if let Some(refusal) = refusal {
            return Some(Outcome { verdict: DriverVerdict::failed(refusal), retry: None });
        }
        if scan == Scan::Afresh {
            return None;
        }
        store::remembered(&self.core.runtime.cache, named, settings)
    }

    /// Whether a new scan is needed: the back ends name other drivers now, or a file that a verdict
    /// depends on has changed. This loads no driver.
    ///
    /// While any driver is being verified, the answer is no. A new scan would drop that verdict.
    pub fn have_changed(&self, state: &Snapshot) -> bool {
        let entries = state.drivers();
        if entries.iter().any(|entry| matches!(entry.stage, Stage::Verifying | Stage::Retrying)) {
            return false;
        }

        let backends = self.last_scan.backends.iter().filter_map(|plugin| plugin.backend().ok());
        let drivers_now: Vec<_> =
            backends.flat_map(|backend| backend.drivers().unwrap_or_default()).collect();
        let drivers_before = entries.iter().map(|entry| &entry.named.driver);
        !drivers_now.iter().eq(drivers_before) || entries.iter().any(has_outdated_verdict)
    }

    /// Verifies again, in the background, each failed driver whose retry is due.
    pub fn start_due_retries(&mut self, state: &mut Snapshot) -> Result<(), PluginFailure> {
        // The loop replaces `state.registry`, so it walks the registry as it was before.
        let registry = state.registry.clone();
        for (index, entry) in registry.drivers.iter().enumerate() {
            if let Stage::Failed(retry) = entry.stage
                && retry.is_due(SystemTime::now())
            {
                Arc::make_mut(&mut state.registry).drivers[index].stage = Stage::Retrying;
                self.start_verifying(state, &entry.named, Occasion::Retry(retry))?;
            }
        }
        Ok(())
    }

    /// Stores a driver's verdict, and has its back end register the devices. A verdict from an
    /// earlier scan, or for a driver that has gone, is dropped.
    pub fn take_verdict(
        &mut self,
        state: &mut Snapshot,
        named: &NamedDriver,
        scan_number: u64,
        outcome: Outcome,
    ) -> Result<(), PluginFailure> {
        if scan_number != self.scan_number {
            return Ok(());
        }
        let mut entries = state.drivers().to_vec();
        let Some(entry) = entries.iter_mut().find(|entry| entry.is_for(named)) else {
            return Ok(());
        };

        let new_verdict = with_failures_explained(outcome.verdict, named);
        let verdict = verdict_to_keep(entry.verdict.take(), new_verdict);
        let devices = verdict.devices.clone();
        entry.verdict = Some(verdict);
        entry.stage = match outcome.retry {
            Some(retry) => Stage::Failed(retry),
            None => Stage::Done,
        };

        // The back end registers the devices by calling the host. `open` lends it `entries` for
        // that call, and returns them with the devices added.
        let plugin = &named.plugin;
        let registrar = Registrar::new(plugin.services.clone());
        let register = || plugin.backend()?.register(&registrar, &named.driver, devices);
        let (registered, entries) = self.core.registration.open(entries, register);
        self.set_drivers(state, entries);
        registered.map_err(|error| PluginFailure::new(plugin, error))?;

        self.record_drivers_of_devices(state);
        // The back ends' checks of the machine depend on the devices, so they must run again.
        self.is_diagnosed = false;
        note_first_gpu(state);
        Ok(())
    }

    /// Notes in the history which driver each registered device has. If that driver later fails or
    /// is switched off, the host can then tell why the device is missing.
    fn record_drivers_of_devices(&self, state: &Snapshot) {
        self.core.runtime.history.update(|history| {
            for contexts in state.registry.contexts() {
                let target = &contexts.target;
                history.drivers.insert(target.id().clone(), target.named.driver.name.clone());
            }
        });
    }

    /// Has each back end check the machine for problems, such as a card without a driver, and keeps
    /// the findings in `state`. This waits for no verdict: it does nothing until every driver has
    /// one, and nothing again until there is a new one.
    pub fn diagnose(&mut self, state: &mut Snapshot) -> Result<(), PluginFailure> {
        if self.is_diagnosed || state.is_verifying() {
            return Ok(());
        }
        let mut checks = Vec::new();
        if may_verify(state) {
            for plugin in &self.last_scan.backends {
                let found = checks_of(plugin, state);
                checks.extend(found.map_err(|error| PluginFailure::new(plugin, error))?);
            }
        }
        state.checks = checks.into();
        self.is_diagnosed = true;
        Ok(())
    }

    /// Replaces the registry with one of these drivers.
    fn set_drivers(&self, state: &mut Snapshot, drivers: Vec<DriverEntry>) {
        let registry = state.registry.with(drivers, |target| self.new_contexts(target));
        state.registry = Arc::new(registry);
    }

    /// Makes the still empty set of contexts for a new device. It sends the supervisor a message
    /// when the device begins or ends a rest, or finds that its driver has been replaced.
    fn new_contexts(&self, target: Target) -> Arc<DeviceContexts> {
        // The state owns the contexts, so a strong reference would be a cycle.
        let state = Arc::downgrade(&self.core.state);
        let on_change = move |change| {
            let message = match change {
                Change::Rest => Message::Refresh,
                Change::OtherDriver => Message::DriverChanged,
            };
            if let Some(state) = state.upgrade() {
                state.send(message);
            }
        };
        DeviceContexts::new(self.core.runtime.clone(), target, Box::new(on_change))
    }

    /// Verifies a driver on a new thread, which sends [`Message::Verified`] at the end.
    fn start_verifying(
        &mut self,
        state: &mut Snapshot,
        named: &NamedDriver,
        occasion: Occasion,
    ) -> Result<(), PluginFailure> {
        let core = self.core.clone();
        let scan_number = self.scan_number;
        let loaded = state.inputs.loaded.clone();
        let driver = Box::new(named.clone());
        let verify = move || {
            let outcome = store::verified(&core.runtime, &driver, &loaded.settings, occasion);
            core.state.send(Message::Verified { driver, scan_number, outcome });
        };

        let thread = std::thread::Builder::new().name("gpuhost-verify".into());
        if let Err(cause) = thread.spawn(verify) {
            // No message will come. Fail the driver now, so that no request waits for it.
            let outcome = Outcome {
                verdict: DriverVerdict::failed(Error::io("start a thread", cause)),
                retry: Some(Retry::after(None, SystemTime::now())),
            };
            self.take_verdict(state, named, scan_number, outcome)?;
        }
        Ok(())
    }
}

/// Whether drivers may be loaded: devices have been asked for, and acceleration is on.
fn may_verify(state: &Snapshot) -> bool {
    state.inputs.need == Need::Devices && state.inputs.loaded.settings.enabled
}

/// A driver's entry at the start of a scan. If drivers may not be loaded, it has no verdict and
/// awaits none. Otherwise it is marked as being verified.
fn entry_for_new_scan(state: &Snapshot, named: &NamedDriver) -> DriverEntry {
    let mut entry = DriverEntry {
        named: named.clone(),
        verdict: None,
        stage: Stage::Done,
        devices: Arc::default(),
    };
    if !may_verify(state) {
        return entry;
    }
    entry.stage = Stage::Verifying;

    // The devices stay usable until the new verdict is in, unless the driver has been replaced.
    if let Some(old) = state.drivers().iter().find(|old| old.is_for(named))
        && old.verdict.as_deref().is_none_or(DriverVerdict::has_same_libraries)
    {
        entry.verdict = old.verdict.clone();
        entry.devices = old.devices.clone();
    }
    entry
}

/// Whether a driver must be verified again, because a file that its verdict depends on has changed.
fn has_outdated_verdict(entry: &DriverEntry) -> bool {
    let Some(verdict) = &entry.verdict else { return false };
    // Only a failure sets a retry. So a verdict without a failure, but with a retry, is an earlier
    // one that `verdict_to_keep` has preferred to a transient failure. The retry will renew it.
    let has_retry = entry.stage != Stage::Done;
    let has_failure = verdict.failures().next().is_some();
    let is_kept_until_retry = has_retry && !has_failure;
    !is_kept_until_retry && !verdict.has_same_inputs()
}

/// The verdict with each failure in the back end's words.
fn with_failures_explained(mut verdict: DriverVerdict, named: &NamedDriver) -> DriverVerdict {
    let explain = |failure| named.explain(failure);
    for device in &mut verdict.devices {
        device.failure = device.failure.take().map(explain);
    }
    verdict.failure = verdict.failure.take().map(explain);
    verdict
}

/// Chooses between a driver's earlier verdict and its new one.
///
/// The new one wins, unless it has a transient failure, the driver's libraries are the same, and
/// the earlier verdict listed devices. For example, a card that admits only one context looks busy
/// to a rescan while this host's own worker uses it. That must not take the card away.
fn verdict_to_keep(earlier: Option<Arc<DriverVerdict>>, new: DriverVerdict) -> Arc<DriverVerdict> {
    if let Some(earlier) = earlier
        && new.is_transient()
        && earlier.fingerprint == new.fingerprint
        && earlier.failure.is_none()
    {
        return earlier;
    }
    Arc::new(new)
}

/// Notes the time if a GPU has become usable while other drivers are still being verified. From
/// then on, a request waits only briefly for those drivers.
fn note_first_gpu(state: &mut Snapshot) {
    if state.first_gpu.is_some() || !state.is_verifying() {
        return;
    }
    // The listing does not have the latest verdict's devices yet.
    state.relist();
    if state.listing.devices.iter().any(Device::is_working_gpu) {
        state.first_gpu = Some(Instant::now());
    }
}

/// Has one back end check the machine, given the devices that it has registered.
fn checks_of(plugin: &Running, state: &Snapshot) -> Result<Vec<Check>, Error> {
    let targets = state.registry.contexts().map(|contexts| &contexts.target);
    let own_targets = targets.filter(|target| target.named.plugin.id() == plugin.id());
    let devices = own_targets.map(|target| target.info().clone()).collect();
    let mut checks = plugin.backend()?.diagnose(&plugin.services, devices)?;

    // A denied driver is not asked for its devices, so its cards seem to have no driver. Which
    // cards those are is unknown, so no card is reported as lacking one.
    let settings = &state.inputs.loaded.settings;
    if state.drivers().iter().any(|entry| entry.named.denial(settings, None).is_some()) {
        checks.retain(|check| check.kind != Some(ErrorKind::NoDriver));
    }
    Ok(checks)
}
