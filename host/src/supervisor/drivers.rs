//! Has each back end's drivers verified, side by side, and their devices registered.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use gpuhost_plugin_api::backend::Registrar;
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::DenyRule;

use super::{Outcome, Scan};
use crate::contexts::{Change, DeviceContexts};
use crate::core::Core;
use crate::drivers::store::{self, Occasion};
use crate::drivers::{DriverVerdict, NamedDriver, Retry};
use crate::plugins::Running;
use crate::registry::{Device, DriverEntry, Stage};
use crate::state::{Message, Need, Snapshot};

pub struct Drivers {
    core: Arc<Core>,
    /// Counts the scans, so that a verdict that a later scan has overtaken is dropped.
    scan: u64,
    /// The plugins and rules of the last scan, and whether it verified.
    scanned: (Vec<Arc<Running>>, Vec<DenyRule>, bool),
    /// Whether the back ends have checked the machine since the last verdict.
    diagnosed: bool,
}

fn may_verify(state: &Snapshot) -> bool {
    state.inputs.need == Need::Devices && state.inputs.loaded.settings.enabled
}

impl Drivers {
    pub fn new(core: Arc<Core>) -> Self {
        Drivers { core, scan: 0, scanned: Default::default(), diagnosed: false }
    }

    pub fn reconcile(&mut self, state: &mut Snapshot, scan: Scan) -> Outcome {
        let (loaded, verifies) = (state.inputs.loaded.clone(), may_verify(state));
        let (settings, is_needed) = (&loaded.settings, state.inputs.need >= Need::DriverNames);
        let backends = state.running.iter().filter(|it| it.backend.is_some() && is_needed);
        let now = (backends.cloned().collect::<Vec<_>>(), settings.deny.clone(), verifies);
        let before = std::mem::replace(&mut self.scanned, now.clone());
        let same_plugins = before.0.iter().map(Arc::as_ptr).eq(now.0.iter().map(Arc::as_ptr));
        if scan == Scan::Usual && same_plugins && (before.1, before.2) == (now.1, now.2) {
            return Ok(());
        }
        let mut drivers = Vec::new();
        for plugin in now.0 {
            let named = plugin
                .backend()
                .and_then(|it| it.drivers())
                .map_err(|it| (plugin.id().into(), it))?;
            if named.iter().map(|it| &it.name).collect::<HashSet<_>>().len() < named.len() {
                return Err((
                    plugin.id().into(),
                    Error::new(ErrorKind::Plugin, "it gives two drivers one name"),
                ));
            }
            for driver in named {
                drivers.push(NamedDriver::new(&self.core.runtime.cache, plugin.clone(), driver));
            }
        }

        (self.scan, self.diagnosed, state.first_gpu) = (self.scan + 1, false, None);
        // The application's own process keeps the drivers that it has loaded first.
        state.looked_at = (verifies && !self.core.runtime.in_process).then(Instant::now);
        if scan != Scan::Usual {
            state.registry.contexts().for_each(|contexts| contexts.health.clear_faults());
        }
        // What a driver had stays usable until its new verdict is in, unless it has been replaced.
        let is_unchanged =
            |old: &&DriverEntry| old.verdict.as_ref().is_none_or(|it| it.has_same_libraries());
        let entry = |named: &NamedDriver| {
            let old = state.drivers().iter().find(|it| verifies && it.is_for(named));
            let old = old.filter(is_unchanged);
            let (verdict, devices) =
                old.map(|it| (it.verdict.clone(), it.devices.clone())).unwrap_or_default();
            let stage = if verifies { Stage::Verifying } else { Stage::Done };
            DriverEntry { named: named.clone(), verdict, stage, devices }
        };
        let entries = drivers.iter().map(entry).collect();
        self.set(state, entries);

        let occasion = match scan {
            Scan::Usual => Occasion::Unknown,
            Scan::FromCache => Occasion::Change,
            Scan::Afresh => Occasion::Rescan,
        };
        for named in drivers.iter().filter(|_| verifies) {
            let refusal = named.denial(settings, None).or(named.driver.defect.clone());
            let remembered = || store::remembered(&self.core.runtime.cache, named, settings);
            match refusal
                .map(|it| (DriverVerdict::failed(it), None))
                .or_else(|| (scan != Scan::Afresh).then(remembered)?)
            {
                Some(outcome) => self.take(state, named, self.scan, outcome)?,
                None => self.verify(state, named, occasion)?,
            }
        }
        Ok(())
    }

    /// Whether the back ends name other drivers now, or a file behind a verdict has changed. It loads
    /// no driver.
    pub fn have_changed(&self, state: &mut Snapshot) -> bool {
        state.looked_at = Some(Instant::now());
        let entries = state.drivers();
        if entries.iter().any(|entry| matches!(entry.stage, Stage::Verifying | Stage::Retrying)) {
            return false;
        }
        let backends = self.scanned.0.iter().filter_map(|plugin| plugin.backend().ok());
        let named: Vec<_> = backends.flat_map(|it| it.drivers().unwrap_or_default()).collect();
        let is_outdated = |entry: &DriverEntry| {
            let Some(verdict) = &entry.verdict else { return false };
            // A verdict that stands in for one that found the card busy has its own retry.
            let stands_in = entry.stage != Stage::Done && verdict.failures().next().is_none();
            !stands_in && !verdict.has_same_inputs()
        };
        !named.iter().eq(entries.iter().map(|entry| &entry.named.driver))
            || entries.iter().any(is_outdated)
    }

    /// Verifies again, in the background, the drivers whose failure has expired.
    pub fn retry_due(&mut self, state: &mut Snapshot) -> Outcome {
        for (index, driver) in state.registry.clone().drivers.iter().enumerate() {
            if let Stage::Failed(retry) = driver.stage
                && retry.is_due(SystemTime::now())
            {
                Arc::make_mut(&mut state.registry).drivers[index].stage = Stage::Retrying;
                self.verify(state, &driver.named, Occasion::Retry(retry))?;
            }
        }
        Ok(())
    }

    /// Has the back end put the failures into words and register the devices.
    pub fn take(
        &mut self,
        state: &mut Snapshot,
        named: &NamedDriver,
        scan: u64,
        (mut verdict, retry): store::Outcome,
    ) -> Outcome {
        let (mut entries, plugin) = (state.drivers().to_vec(), &named.plugin);
        let Some(entry) = entries.iter_mut().find(|it| it.is_for(named) && scan == self.scan)
        else {
            return Ok(());
        };
        let failures =
            verdict.devices.iter_mut().map(|it| &mut it.failure).chain([&mut verdict.failure]);
        failures.for_each(|failure| *failure = failure.take().map(|it| named.explain(it)));
        // In exclusive mode, this host's own worker makes the card look busy to a rescan.
        let earlier = entry.verdict.take().filter(|earlier| {
            verdict.is_transient()
                && earlier.fingerprint == verdict.fingerprint
                && earlier.failure.is_none()
        });
        let devices =
            entry.verdict.insert(earlier.unwrap_or_else(|| Arc::new(verdict))).devices.clone();
        entry.stage = retry.map_or(Stage::Done, Stage::Failed);

        let registrar = Registrar::new(plugin.services.clone());
        let (registered, entries) = self.core.registration.open(entries, || {
            plugin
                .backend()
                .and_then(|backend| backend.register(&registrar, &named.driver, devices))
        });
        self.set(state, entries);
        registered.map_err(|error| (plugin.id().into(), error))?;

        self.core.runtime.history.update(|history| {
            let targets = state.registry.contexts().map(|it| &it.target);
            history
                .drivers
                .extend(targets.map(|it| (it.id().clone(), it.named.driver.name.clone())));
        });
        self.diagnosed = false;
        if state.first_gpu.is_none()
            && state.drivers().iter().any(|it| it.stage == Stage::Verifying)
        {
            state.relist();
            state.first_gpu =
                state.listing.devices.iter().any(Device::is_working_gpu).then(Instant::now);
        }
        Ok(())
    }

    /// Has each back end check the machine, once every driver has its verdict.
    pub fn diagnose(&mut self, state: &mut Snapshot) -> Outcome {
        if self.diagnosed || state.drivers().iter().any(|it| it.stage == Stage::Verifying) {
            return Ok(());
        }
        let mut checks = Vec::new();
        for plugin in self.scanned.0.iter().filter(|_| may_verify(state)) {
            let own =
                state.registry.contexts().filter(|it| it.target.named.plugin.id() == plugin.id());
            let devices = own.map(|it| it.target.shown.1.clone()).collect();
            let found = plugin.backend().and_then(|it| it.diagnose(&plugin.services, devices));
            let mut found = found.map_err(|error| (plugin.id().into(), error))?;
            // A denied driver is not asked for its devices, so any card may be one of them.
            let settings = &state.inputs.loaded.settings;
            if state.drivers().iter().any(|it| it.named.denial(settings, None).is_some()) {
                found.retain(|it| it.kind != Some(ErrorKind::NoDriver));
            }
            checks.extend(found);
        }
        (state.checks, self.diagnosed) = (checks.into(), true);
        Ok(())
    }

    fn set(&self, state: &mut Snapshot, drivers: Vec<DriverEntry>) {
        state.registry = Arc::new(state.registry.with(drivers, |target| {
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
        }));
    }

    fn verify(&mut self, state: &mut Snapshot, named: &NamedDriver, occasion: Occasion) -> Outcome {
        let (core, scan) = (self.core.clone(), self.scan);
        let (loaded, theirs) = (state.inputs.loaded.clone(), Box::new(named.clone()));
        let verification = move || {
            let outcome = store::verified(&core.runtime, &theirs, &loaded.settings, occasion);
            core.state.send(Message::Verified(theirs, scan, outcome));
        };
        let Err(cause) =
            std::thread::Builder::new().name("gpuhost-verify".into()).spawn(verification)
        else {
            return Ok(());
        };
        let verdict = DriverVerdict::failed(Error::io("start a thread", cause));
        self.take(state, named, scan, (verdict, Some(Retry::after(None, SystemTime::now()))))
    }
}
