//! Has each back end's drivers verified, side by side, and their devices registered.

use std::sync::Arc;
use std::time::Instant;

use gpuhost_plugin_api::backend::Registrar;
use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_settings::{DenyRule, Loaded, Settings};

use crate::cache::{SMALL_SHELF, Shelf};
use crate::drivers::{Findings, Subject, examine};
use crate::events::Event;
use crate::plugins::Running;
use crate::registry::{Device, DriverEntry};
use crate::state::{Core, Order};

/// The error is a back end's own failure, with its plugin's id.
type Outcome = Result<(), (String, Error)>;

pub struct Drivers {
    core: Arc<Core>,
    /// Counts the scans, so that a verdict that a later scan has overtaken is dropped.
    scan: u64,
    /// The plugins and rules of the last scan.
    scanned: (Vec<Arc<Running>>, Vec<DenyRule>),
    /// Whether the back ends have checked the machine since the last scan.
    diagnosed: bool,
}

impl Drivers {
    pub fn new(core: Arc<Core>) -> Self {
        Drivers { core, scan: 0, scanned: Default::default(), diagnosed: false }
    }

    pub fn reconcile(&mut self, afresh: bool) -> Outcome {
        let (core, loaded) = (&self.core.clone(), self.core.workshop.preferences.current());
        let running = match core.state.lock() {
            state if state.wants_devices && loaded.settings.enabled => state.running.clone(),
            _ => Vec::new(),
        };
        // A start can bring two orders, and the second must not verify everything again.
        let (plugins, rules) =
            std::mem::replace(&mut self.scanned, (running.clone(), loaded.settings.deny.clone()));
        let same_plugins = plugins.iter().map(Arc::as_ptr).eq(running.iter().map(Arc::as_ptr));
        if !afresh && same_plugins && rules == loaded.settings.deny {
            return Ok(());
        }
        let mut subjects = Vec::new();
        for plugin in running {
            let Some(backend) = &plugin.backend else { continue };
            let drivers = backend.drivers().map_err(|error| (plugin.id().into(), error))?;
            subjects.extend(drivers.into_iter().map(|driver| Subject::new(plugin.clone(), driver)));
        }

        (self.scan, self.diagnosed) = (self.scan + 1, false);
        let mut state = core.state.lock();
        state.first_gpu = None;
        state.registry.bays().filter(|_| afresh).for_each(|bay| bay.pardon());
        // What a driver had stays usable until its new verdict is in.
        state.registry.change(&core.workshop, |entries| {
            let mut old = std::mem::take(entries);
            entries.extend(subjects.iter().map(|subject| {
                let kept = old.extract_if(.., |it| it.is_for(subject)).next();
                let (findings, devices) =
                    kept.map(|it| (it.findings, it.devices)).unwrap_or_default();
                DriverEntry { subject: subject.clone(), findings, checking: true, devices }
            }));
        });
        drop(state);
        core.workshop.events.emit(Event::DevicesChanged);

        for subject in subjects {
            let refusal = subject.denial(&loaded.settings, None).or(subject.driver.defect.clone());
            match refusal
                .map(Findings::failed)
                .or_else(|| remembered(core, &subject, &loaded.settings).filter(|_| !afresh))
            {
                Some(findings) => self.take(&subject, self.scan, findings)?,
                None => self.verify(subject, loaded.clone(), afresh)?,
            }
        }
        Ok(())
    }

    /// Has the back end put the failures into words and register the devices.
    pub fn take(&mut self, subject: &Subject, scan: u64, mut findings: Findings) -> Outcome {
        let (core, plugin) = (&self.core.clone(), &subject.plugin);
        let failures = findings
            .devices
            .iter_mut()
            .map(|device| &mut device.failure)
            .chain([&mut findings.failure]);
        failures
            .for_each(|failure| *failure = failure.take().map(|failure| plugin.explain(failure)));
        let findings = core.state.lock().registry.change(&core.workshop, |entries| {
            let entry = entries.iter_mut().find(|it| it.is_for(subject) && scan == self.scan)?;
            entry.checking = false;
            // In exclusive mode, this host's own worker makes the card look busy to a rescan.
            let earlier = entry
                .findings
                .take()
                .filter(|it| findings.is_fleeting() && it.fingerprint == findings.fingerprint);
            Some(entry.findings.insert(earlier.unwrap_or_else(|| Arc::new(findings))).clone())
        });
        let Some(findings) = findings else { return Ok(()) };
        let registered = plugin.backend().and_then(|backend| {
            backend.register(
                &Registrar::new(plugin.services.clone()),
                &subject.driver,
                findings.devices.clone(),
            )
        });
        registered.map_err(|error| (plugin.id().into(), error))?;

        let (loaded, mut state) = (core.workshop.preferences.current(), core.state.lock());
        let is_pending = state.registry.drivers().iter().any(|driver| driver.checking);
        if is_pending
            && core.listing(&mut state, &loaded).devices.iter().any(Device::is_working_gpu)
        {
            state.first_gpu.get_or_insert_with(Instant::now);
        }
        core.workshop.events.emit(Event::DriverChecked { driver: subject.driver.name.clone() });
        Ok(())
    }

    /// Has each back end check the machine, once every driver has its verdict.
    pub fn diagnose(&mut self) -> Outcome {
        let (loaded, state) = (self.core.workshop.preferences.current(), self.core.state.lock());
        if self.diagnosed || state.registry.drivers().iter().any(|driver| driver.checking) {
            return Ok(());
        }
        let backends = state
            .running
            .iter()
            .filter(|it| it.backend.is_some() && state.wants_devices && loaded.settings.enabled);
        let with_devices = |plugin: &Arc<Running>| {
            let bays =
                state.registry.bays().filter(|bay| bay.target.subject.plugin.id() == plugin.id());
            (plugin.clone(), bays.map(|bay| bay.target.shown.1.clone()).collect())
        };
        let backends: Vec<_> = backends.map(with_devices).collect();
        drop(state);
        let mut checks = Vec::new();
        for (plugin, devices) in backends {
            let found =
                plugin.backend().and_then(|backend| backend.diagnose(&plugin.services, devices));
            checks.extend(found.map_err(|error| (plugin.id().into(), error))?);
        }
        (self.core.state.lock().checks, self.diagnosed) = (checks, true);
        Ok(())
    }

    fn verify(&mut self, subject: Subject, loaded: Arc<Loaded>, afresh: bool) -> Outcome {
        self.core
            .workshop
            .events
            .emit(Event::DriverChecking { driver: subject.driver.name.clone() });
        let (core, scan, theirs) = (self.core.clone(), self.scan, subject.clone());
        let verification = move || {
            let findings = verified(&core, &theirs, &loaded.settings, afresh);
            core.order(Order::Verified(Box::new(theirs), scan, findings));
        };
        match std::thread::Builder::new().name("gpuhost-verify".into()).spawn(verification) {
            Ok(_) => Ok(()),
            Err(cause) => {
                self.take(&subject, scan, Findings::failed(Error::io("start a thread", cause)))
            }
        }
    }
}

fn remembered(core: &Core, subject: &Subject, settings: &Settings) -> Option<Findings> {
    core.workshop
        .cache
        .read::<Findings>(Shelf::Verdicts, subject.key)
        .filter(|findings| findings.hold(subject, settings))
}

/// Processes that start together take turns, so that one verifies and the rest read its verdict.
fn verified(core: &Core, subject: &Subject, settings: &Settings, afresh: bool) -> Findings {
    let cache = &core.workshop.cache;
    let _turn = cache.turn(Shelf::Verdicts, subject.key, settings.verify_timeout.saturating_mul(2));
    if let Some(findings) = remembered(core, subject, settings).filter(|_| !afresh) {
        return findings;
    }
    let findings = examine(&core.workshop.workers, subject, settings.verify_timeout, |device| {
        subject.denial(settings, Some(device))
    });
    // A panic in `verify` is the plugin's fault, and says nothing of the driver.
    if findings.is_fleeting()
        || findings
            .failures()
            .any(|failure| matches!(failure.kind(), ErrorKind::Plugin | ErrorKind::Panicked))
    {
        cache.remove(Shelf::Verdicts, subject.key);
    } else {
        cache.write(Shelf::Verdicts, subject.key, &findings, SMALL_SHELF);
    }
    findings
}
