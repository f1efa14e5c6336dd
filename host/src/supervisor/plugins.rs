//! Starts the plugins that should run, and stops those that should not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Result, Services};
use gpuhost_settings::PluginSettings;
use gpuhost_system::Deadline;

use super::Scan;
use crate::carried::Carried;
use crate::core::Core;
use crate::drivers::Retry;
use crate::plugins::{self, Candidate, Inspector, PluginState, PluginStatus, Running};
use crate::services::{APPLICATION, PluginServices};
use crate::state::Snapshot;
use crate::text::clean;

/// A plugin has this long to start, or `verify_timeout` if that is longer.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Plugins {
    core: Arc<Core>,
    carried: Vec<&'static Carried>,
    /// In the order in which they start; `None` before the first look.
    candidates: Option<Vec<Candidate>>,
    /// In the order in which they started.
    running: Vec<(Arc<Running>, Arc<PluginServices>)>,
    /// Each stays failed until a rescan or until its settings change.
    failed: HashMap<String, (PluginSettings, Error)>,
}

impl Plugins {
    pub fn new(core: Arc<Core>, carried: Vec<&'static Carried>) -> Self {
        Plugins { core, carried, candidates: None, running: Vec::new(), failed: HashMap::new() }
    }

    pub fn reconcile(&mut self, state: &mut Snapshot, scan: Scan) {
        let settings = &state.inputs.loaded.clone().settings;
        self.failed.retain(|id, (with, _)| scan == Scan::Usual && *with == settings.plugin(id));
        // A file that has changed must be inspected again before this process opens it.
        let is_current = |known: &Vec<Candidate>| known.iter().all(|it| it.file.is_current());
        let known = self.candidates.take().filter(|known| scan == Scan::Usual && is_current(known));
        let candidates = self.discover(state, known, scan);
        let usable: HashMap<_, _> = candidates
            .iter()
            .filter(|it| it.defect.is_none())
            .map(|it| (it.manifest.id.as_str(), it))
            .collect();

        // Dependencies started earlier, so one pass in that order finds all that must stop.
        let mut staying = HashSet::new();
        for (plugin, _) in &self.running {
            if usable.get(plugin.id()).is_some_and(|now| now.file.key() == plugin.file.key())
                && plugin.settings == settings.plugin(plugin.id())
                && !self.failed.contains_key(plugin.id())
                && plugin
                    .manifest
                    .dependencies
                    .iter()
                    .all(|dependency| staying.contains(&dependency.id))
            {
                staying.insert(plugin.manifest.id.clone());
            }
        }
        self.stop(|plugin| !staying.contains(plugin.id()));

        let mut statuses = Vec::new();
        for candidate in &candidates {
            let (id, own) = (&candidate.manifest.id, settings.plugin(&candidate.manifest.id));
            let other =
                |id: &str| Some((usable.get(id)?.manifest.version.as_str(), staying.contains(id)));
            let failure = self.failed.get(id).map(|(_, failure)| failure.clone());
            let failure = failure.or_else(|| plugins::unmet_dependency(&candidate.manifest, other));
            let state = match (candidate.defect.clone(), failure) {
                _ if !own.enabled => PluginState::Disabled,
                (Some(PluginState::Failed(failure)), _) | (None, Some(failure)) => failed(failure),
                (Some(state), _) => state,
                _ if staying.contains(id) => PluginState::Running,
                _ => self
                    .start(candidate, own, settings.verify_timeout)
                    .map_or_else(failed, |()| PluginState::Running),
            };
            staying.extend((state == PluginState::Running).then(|| id.clone()));
            statuses.push(PluginStatus {
                manifest: candidate.manifest.clone(),
                path: candidate.path(),
                state,
            });
        }
        self.candidates = Some(candidates);
        state.running = self.running.iter().map(|(plugin, _)| plugin.clone()).collect();
        // A lack of descriptors, say, is the host's trouble and passes.
        let mut failures =
            statuses.iter().filter(|it| it.path.is_none()).filter_map(|it| it.state.reason());
        let may_pass = failures.any(|it| matches!(it.kind(), ErrorKind::Io | ErrorKind::Plugin));
        state.plugin_retry = may_pass.then(|| Retry::after(state.plugin_retry, SystemTime::now()));
        state.plugins = statuses.into();
    }

    /// Has the next [`Plugins::reconcile`] stop a running plugin, and those that depend on it.
    pub fn mark_failed(&mut self, id: &str, error: Error) {
        if let Some((plugin, _)) = self.running.iter().find(|(plugin, _)| plugin.id() == id) {
            self.failed.insert(id.into(), (plugin.settings.clone(), error));
        }
    }

    pub fn stop_all(&mut self) {
        self.stop(|_| true);
    }

    /// The `known` candidates, or else those that are found now.
    fn discover(
        &self,
        state: &mut Snapshot,
        known: Option<Vec<Candidate>>,
        scan: Scan,
    ) -> Vec<Candidate> {
        let Core { runtime, folders, .. } = &*self.core;
        let folders = folders.named_plugins.iter().chain([&folders.user_plugins]);
        let paths = if known.is_none() { plugins::files(folders) } else { Vec::new() };
        // Before any of their code runs, so that a request that may not wait knows to give up.
        state.has_foreign_plugins |= !paths.is_empty();
        if state.has_foreign_plugins {
            self.core.state.publish(state);
        }
        if let Some(known) = known {
            return known;
        }
        let inspector = Inspector {
            workers: &runtime.workers,
            cache: &runtime.cache,
            timeout: state.inputs.loaded.settings.verify_timeout,
            afresh: scan == Scan::Afresh,
        };
        let found = plugins::discover(&paths, &self.carried, &inspector);
        let (sound, defective): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| it.defect.is_none());
        let order = plugins::start_order(&sound.iter().map(|it| &it.manifest).collect::<Vec<_>>());
        order
            .into_iter()
            .map(|(index, defect)| Candidate {
                defect: defect.map(PluginState::Failed),
                ..sound[index].clone()
            })
            .chain(defective)
            .collect()
    }

    fn start(
        &mut self,
        candidate: &Candidate,
        settings: PluginSettings,
        timeout: Duration,
    ) -> Result<()> {
        let Candidate { manifest, file, .. } = candidate.clone();
        let (id, with) = (manifest.id.clone(), settings.clone());
        let started = (|| {
            if id == APPLICATION {
                return Err(Error::new(ErrorKind::Plugin, "its id is reserved"));
            }
            let values = plugins::setting_values(&manifest.settings, &settings)?;
            let host = PluginServices::new(&self.core, &id, values);
            let (services, is_carried) = (Services::new(host.clone()), file.is_carried());
            let runtime = self.core.runtime.clone();
            let start = move || {
                let entry = plugins::load(&file, &runtime.workers)?;
                let plugin =
                    Running { manifest, file, settings, backend: entry.find()?, entry, services };
                plugin.entry.init(&plugin.services).map_err(|failure| plugin.explain(failure))?;
                Ok(Arc::new(plugin))
            };
            let plugin = if is_carried {
                start()
            } else {
                self.within(timeout.max(START_TIMEOUT), "start", start)
            };
            Ok((plugin.inspect_err(|_| host.close())?, host))
        })();
        self.running
            .push(started.inspect_err(|error| {
                drop(self.failed.insert(id.clone(), (with, error.clone())))
            })?);
        tracing::debug!(plugin = id, version = candidate.manifest.version, "started a plugin");
        Ok(())
    }

    fn stop(&mut self, should_stop: impl Fn(&Running) -> bool) {
        let stopping: Vec<_> =
            self.running.extract_if(.., |(plugin, _)| should_stop(plugin)).collect();
        for (plugin, services) in stopping.into_iter().rev() {
            services.close();
            let entry = plugin.entry.clone();
            let stopped = match plugin.file.is_carried() {
                true => entry.shutdown(),
                false => self.within(SHUTDOWN_TIMEOUT, "stop", move || entry.shutdown()),
            };
            stopped.unwrap_or_else(|error| tracing::warn!(plugin = plugin.id(), "{error}"));
        }
    }

    /// Runs another author's code, which may never return, on a thread that can be left behind.
    fn within<T: Send + 'static>(
        &self,
        timeout: Duration,
        verb: &str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (state, (done, result)) = (self.core.state.clone(), channel());
        let thread = std::thread::Builder::new().name("gpuhost-plugin".into());
        thread
            .spawn(move || drop(done.send(state.awaited(work))))
            .map_err(|it| Error::io("start a thread", it))?;
        let mut deadline = Deadline::after(timeout);
        while let Some(step) = deadline.next_step() {
            match result.recv_timeout(step) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.map_err(Error::other)?,
            }
        }
        let message = format!("it did not {verb} within {}", crate::text::time(timeout));
        let advice = "If it needs that long, raise `verify_timeout`. Otherwise switch it off.";
        Err(Error::new(ErrorKind::Hung, message)
            .with_advice(advice)
            .with_action(ActionKind::Rescan))
    }
}

/// The reason is the plugin's own text, so it is cut to a line.
fn failed(reason: Error) -> PluginState {
    let remedy = reason.remedy();
    let usual = "Report this to the plugin's author, or remove the file.";
    let advice = if reason.advice().is_some() { clean(&remedy.text, 500) } else { usual.into() };
    let brief = Error::new(reason.kind(), clean(reason.message(), 300)).with_advice(advice);
    PluginState::Failed(remedy.actions.into_iter().fold(brief, Error::with_action))
}
