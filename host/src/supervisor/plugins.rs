//! Starts the plugins that should run, and stops those that should not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gpuhost_plugin_api::{Error, ErrorKind, Result, Services};
use gpuhost_settings::{PluginSettings, Settings};

use crate::carried::Carried;
use crate::events::Event;
use crate::leases::Lender;
use crate::plugins::{self, Candidate, Inspector, PluginState, PluginStatus, Running};
use crate::services::{APPLICATION, Desk};
use crate::text::clean;

const SHUTDOWN_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

pub struct Plugins {
    lender: Arc<Lender>,
    carried: Vec<&'static Carried>,
    /// In the order in which they start; `None` before the first look.
    candidates: Option<Vec<Candidate>>,
    /// In the order in which they started.
    running: Vec<(Arc<Running>, Arc<Desk>)>,
    /// Each stays failed until a rescan or until its settings change.
    failed: HashMap<String, (PluginSettings, Error)>,
}

impl Plugins {
    pub fn new(lender: Arc<Lender>, carried: Vec<&'static Carried>) -> Self {
        Plugins { lender, carried, candidates: None, running: Vec::new(), failed: HashMap::new() }
    }

    pub fn reconcile(&mut self, afresh: bool) {
        let core = self.lender.core.clone();
        let settings = &core.workshop.preferences.current().settings;
        self.failed.retain(|id, (with, _)| !afresh && *with == settings.plugin(id));
        // A file that has changed must be inspected again before this process opens it.
        let candidates = self
            .candidates
            .take()
            .filter(|known| !afresh && known.iter().all(|it| it.file.is_current()))
            .unwrap_or_else(|| self.discover(settings, afresh));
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
            let obstacle =
                candidate.defect.clone().or_else(|| Some(self.failed.get(id)?.1.clone()));
            let state = match obstacle
                .or_else(|| plugins::unmet_dependency(&candidate.manifest, other))
            {
                _ if !own.enabled => PluginState::Disabled,
                Some(obstacle) => failed(obstacle),
                None if staying.contains(id) => PluginState::Running,
                None => self.start(candidate, own).map_or_else(failed, |()| PluginState::Running),
            };
            staying.extend((state == PluginState::Running).then(|| id.clone()));
            statuses.push(PluginStatus {
                manifest: candidate.manifest.clone(),
                path: candidate.path(),
                state,
            });
        }
        self.candidates = Some(candidates);
        let mut state = core.state.lock();
        state.running = self.running.iter().map(|(plugin, _)| plugin.clone()).collect();
        if std::mem::replace(&mut state.plugins, statuses) != state.plugins {
            core.workshop.events.emit(Event::PluginsChanged);
        }
    }

    /// Stops a plugin that has failed while running, and those that depend on it.
    pub fn fail(&mut self, id: &str, error: Error) {
        if let Some((plugin, _)) = self.running.iter().find(|(plugin, _)| plugin.id() == id) {
            self.failed.insert(id.into(), (plugin.settings.clone(), error));
        }
        self.reconcile(false);
    }

    pub fn stop_all(&mut self) {
        let published = std::mem::take(&mut self.lender.core.state.lock().running);
        drop(published);
        self.stop(|_| true);
    }

    fn discover(&self, settings: &Settings, afresh: bool) -> Vec<Candidate> {
        let core = &self.lender.core;
        let inspector = Inspector {
            workers: &core.workshop.workers,
            cache: &core.workshop.cache,
            patience: settings.verify_timeout,
            afresh,
        };
        let folders = core.folders.named_plugins.iter().chain([&core.folders.user_plugins]);
        let found = plugins::discover(folders, &self.carried, &inspector);
        let (sound, defective): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| it.defect.is_none());
        let order = plugins::start_order(&sound.iter().map(|it| &it.manifest).collect::<Vec<_>>());
        order
            .into_iter()
            .map(|(index, defect)| Candidate { defect, ..sound[index].clone() })
            .chain(defective)
            .collect()
    }

    fn start(&mut self, candidate: &Candidate, settings: PluginSettings) -> Result<()> {
        let Candidate { manifest, file, .. } = candidate;
        let started = (|| {
            if manifest.id == APPLICATION {
                return Err(Error::new(ErrorKind::Plugin, "its id is reserved"));
            }
            let (desk, entry) = (
                Desk::new(
                    &self.lender,
                    &manifest.id,
                    plugins::setting_values(&manifest.settings, &settings)?,
                ),
                plugins::load(file)?,
            );
            let (manifest, file, settings, services) =
                (manifest.clone(), file.clone(), settings.clone(), Services::new(desk.clone()));
            let plugin =
                Running { manifest, file, settings, backend: entry.find()?, entry, services };
            match plugin.entry.init(&plugin.services) {
                Ok(()) => Ok((Arc::new(plugin), desk)),
                Err(failure) => {
                    desk.close(&self.lender.core);
                    Err(plugin.explain(failure))
                }
            }
        })();
        self.running.push(started.inspect_err(|error| {
            drop(self.failed.insert(manifest.id.clone(), (settings, error.clone())))
        })?);
        tracing::debug!(plugin = manifest.id, version = manifest.version, "started a plugin");
        Ok(())
    }

    fn stop(&mut self, should_stop: impl Fn(&Running) -> bool) {
        let stopping: Vec<_> =
            self.running.extract_if(.., |(plugin, _)| should_stop(plugin)).collect();
        for (plugin, desk) in stopping.into_iter().rev() {
            desk.close(&self.lender.core);
            if let Err(error) = shut_down(&plugin) {
                tracing::warn!(plugin = plugin.id(), "{error}");
            }
            self.lender.core.workshop.events.emit(Event::DevicesChanged);
        }
    }
}

/// Another author's plugin may wait for a thread of its own that waits for the supervisor.
fn shut_down(plugin: &Running) -> Result<()> {
    if plugin.file.is_carried() {
        return plugin.entry.shutdown();
    }
    let (entry, (done, result)) = (plugin.entry.clone(), std::sync::mpsc::channel());
    let _ = std::thread::Builder::new().spawn(move || done.send(entry.shutdown()));
    let late = |_| Err(Error::new(ErrorKind::Hung, "going on without its shutdown"));
    result.recv_timeout(SHUTDOWN_PATIENCE).unwrap_or_else(late)
}

/// The reason is the plugin's own text, so it is cut to a line.
fn failed(reason: Error) -> PluginState {
    let advice =
        reason.advice().unwrap_or("Report this to the plugin's author, or remove the file.");
    let brief = Error::new(reason.kind(), clean(reason.message(), 300));
    PluginState::Failed(brief.with_advice(clean(advice, 500)))
}
