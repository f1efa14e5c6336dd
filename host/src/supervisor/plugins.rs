//! Starts the plugins that should run, and stops those that should not.
//!
//! A plugin runs only while all its dependencies do. So plugins start in the order of their
//! dependencies, and stop in the reverse of the order in which they started.
//!
//! A *candidate* is a plugin file that was found. A *defect* is a reason why it can never start,
//! such as a bad manifest. A *foreign* plugin is one that is not carried.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Remedy, Result, Services};
use gpuhost_settings::{PluginSettings, Settings};
use gpuhost_system::Deadline;

use super::Scan;
use crate::carried::Carried;
use crate::core::Core;
use crate::drivers::Retry;
use crate::plugins::{self, Candidate, Inspector, Installed, PluginState, PluginStatus, Running};
use crate::services::{APPLICATION, PluginServices};
use crate::state::Snapshot;
use crate::text::{SENTENCE_LIMIT, clean};

/// A plugin has this long to start, or `verify_timeout` if that is longer.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The most characters that are shown of a failed plugin's advice.
const ADVICE_LIMIT: usize = 500;

/// The supervisor's knowledge of the plugins.
pub struct Plugins {
    core: Arc<Core>,
    carried: Vec<&'static Carried>,
    /// The plugins that were found, in the order in which they start. `None` before the first
    /// search.
    candidates: Option<Vec<Candidate>>,
    /// In the order in which they started.
    running: Vec<Started>,
    /// The plugins that have failed, by id. Each stays failed until its settings change, or until
    /// a rescan or a retry.
    failed: HashMap<String, Failure>,
}

struct Started {
    plugin: Arc<Running>,
    /// The host's side of the plugin's services, which is closed when the plugin stops.
    services: Arc<PluginServices>,
}

struct Failure {
    /// The settings with which the plugin failed.
    settings: PluginSettings,
    error: Error,
}

/// The candidates that have no defect, by id.
type Usable<'a> = HashMap<&'a str, &'a Candidate>;

impl Plugins {
    pub fn new(core: Arc<Core>, carried: Vec<&'static Carried>) -> Self {
        Plugins { core, carried, candidates: None, running: Vec::new(), failed: HashMap::new() }
    }

    /// Stops and starts plugins to match the files and the settings, and lists them in `state`.
    pub fn reconcile(&mut self, state: &mut Snapshot, scan: Scan) {
        let loaded = state.inputs.loaded.clone();
        let settings = &loaded.settings;
        // A failed plugin gets another try if its settings have changed, or if this is a rescan or
        // a retry.
        self.failed
            .retain(|id, failure| scan == Scan::Usual && failure.settings == settings.plugin(id));

        let candidates = self.take_or_discover_candidates(state, scan);
        let usable: Usable<'_> = candidates
            .iter()
            .filter(|candidate| candidate.defect.is_none())
            .map(|candidate| (candidate.manifest.id.as_str(), candidate))
            .collect();

        let mut running_ids = self.ids_that_keep_running(&usable, settings);
        self.stop(|plugin| !running_ids.contains(plugin.id()));

        let mut statuses = Vec::new();
        for candidate in &candidates {
            let plugin_state = self.ensure_started(candidate, &usable, &running_ids, settings);
            if plugin_state == PluginState::Running {
                running_ids.insert(candidate.manifest.id.clone());
            }
            statuses.push(PluginStatus {
                manifest: candidate.manifest.clone(),
                path: candidate.path(),
                state: plugin_state,
            });
        }
        self.candidates = Some(candidates);

        state.running = self.running.iter().map(|started| started.plugin.clone()).collect();
        state.plugin_retry = if statuses.iter().any(is_worth_retrying) {
            Some(Retry::after(state.plugin_retry, SystemTime::now()))
        } else {
            None
        };
        state.plugins = statuses.into();
    }

    /// Notes that a running plugin has failed. The next [`Plugins::reconcile`] stops it, and those
    /// that depend on it.
    pub fn mark_failed(&mut self, id: &str, error: Error) {
        if let Some(started) = self.running.iter().find(|started| started.plugin.id() == id) {
            let settings = started.plugin.settings.clone();
            self.failed.insert(id.into(), Failure { settings, error });
        }
    }

    pub fn stop_all(&mut self) {
        self.stop(|_| true);
    }

    /// The candidates, in the order in which they start. A usual scan takes those of the last
    /// search out of `self`, if none of their files has changed. Otherwise the folders are searched
    /// again.
    fn take_or_discover_candidates(&mut self, state: &mut Snapshot, scan: Scan) -> Vec<Candidate> {
        // A file that has changed must be inspected again before this process opens it.
        if let Some(known) = self.candidates.take()
            && scan == Scan::Usual
            && known.iter().all(|candidate| candidate.file.is_current())
        {
            self.publish_before_foreign_code(state);
            return known;
        }

        let Core { runtime, folders, .. } = &*self.core;
        let paths = plugins::files(folders.named_plugins.iter().chain([&folders.user_plugins]));
        if !paths.is_empty() {
            state.has_foreign_plugins = true;
        }
        self.publish_before_foreign_code(state);

        let inspector = Inspector {
            workers: &runtime.workers,
            cache: &runtime.cache,
            timeout: state.inputs.loaded.settings.verify_timeout,
            afresh: scan == Scan::Afresh,
        };
        in_start_order(plugins::discover(&paths, &self.carried, &inspector))
    }

    /// Publishes a snapshot that says that there are foreign plugins, if there are. Their code may
    /// take any time, so a request that may not wait must learn of them before any of it runs.
    fn publish_before_foreign_code(&self, state: &mut Snapshot) {
        if state.has_foreign_plugins {
            self.core.state.publish(state);
        }
    }

    /// The ids of the running plugins that need neither a stop nor a restart.
    ///
    /// Such a plugin has the same file and settings as at its start, has not failed, and depends
    /// only on plugins that keep running too.
    fn ids_that_keep_running(&self, usable: &Usable<'_>, settings: &Settings) -> HashSet<String> {
        let mut ids = HashSet::new();
        // A plugin's dependencies started before it did, so one pass is enough.
        for Started { plugin, .. } in &self.running {
            let id = plugin.id();
            let has_same_file =
                usable.get(id).is_some_and(|now| now.file.key() == plugin.file.key());
            let has_same_settings = plugin.settings == settings.plugin(id);
            let has_failed = self.failed.contains_key(id);
            let keeps_dependencies =
                plugin.manifest.dependencies.iter().all(|dependency| ids.contains(&dependency.id));

            if has_same_file && has_same_settings && !has_failed && keeps_dependencies {
                ids.insert(id.to_owned());
            }
        }
        ids
    }

    /// Starts a candidate, unless it runs already or something rules it out. Returns its state.
    fn ensure_started(
        &mut self,
        candidate: &Candidate,
        usable: &Usable<'_>,
        running_ids: &HashSet<String>,
        settings: &Settings,
    ) -> PluginState {
        let id = &candidate.manifest.id;
        let own_settings = settings.plugin(id);
        if !own_settings.enabled {
            return PluginState::Disabled;
        }
        match &candidate.defect {
            Some(PluginState::Failed(defect)) => return failed_state(defect),
            Some(state) => return state.clone(),
            None => {}
        }
        if let Some(failure) = self.failed.get(id) {
            return failed_state(&failure.error);
        }

        let find_installed = |id: &str| {
            let version = &usable.get(id)?.manifest.version;
            Some(Installed { version, is_running: running_ids.contains(id) })
        };
        if let Some(unmet) = plugins::unmet_dependency(&candidate.manifest, find_installed) {
            return failed_state(&unmet);
        }
        if running_ids.contains(id) {
            return PluginState::Running;
        }

        match self.start(candidate, own_settings.clone(), settings.verify_timeout) {
            Ok(started) => {
                self.running.push(started);
                let version = &candidate.manifest.version;
                tracing::debug!(plugin = id, version, "started a plugin");
                PluginState::Running
            }
            Err(error) => {
                let state = failed_state(&error);
                self.failed.insert(id.clone(), Failure { settings: own_settings, error });
                state
            }
        }
    }

    /// Loads a plugin into this process, and calls its `init`. A foreign plugin may hang in either,
    /// so it gets a timeout.
    fn start(
        &self,
        candidate: &Candidate,
        settings: PluginSettings,
        verify_timeout: Duration,
    ) -> Result<Started> {
        let Candidate { manifest, file, .. } = candidate.clone();
        // That id marks what the application itself registers.
        if manifest.id == APPLICATION {
            return Err(Error::new(ErrorKind::Plugin, "its id is reserved"));
        }
        let values = plugins::setting_values(&manifest.settings, &settings)?;
        let host_side = PluginServices::new(&self.core, &manifest.id, values);

        let services = Services::new(host_side.clone());
        let runtime = self.core.runtime.clone();
        let load_and_init = move || {
            let entry = plugins::load(&file, &runtime.workers)?;
            let backend = entry.find()?;
            let plugin = Running { manifest, file, settings, entry, backend, services };
            plugin.entry.init(&plugin.services).map_err(|failure| plugin.explain(failure))?;
            Ok(Arc::new(plugin))
        };
        let result = if candidate.file.is_carried() {
            load_and_init()
        } else {
            self.run_with_timeout(verify_timeout.max(START_TIMEOUT), "start", load_and_init)
        };

        match result {
            Ok(plugin) => Ok(Started { plugin, services: host_side }),
            Err(error) => {
                // The plugin may have published something, or may still be in its `init`. Closing
                // withdraws what it has published, and refuses its further calls.
                host_side.close();
                Err(error)
            }
        }
    }

    /// Stops the plugins that `should_stop` picks. The latest to start stops first, so that a
    /// plugin stops before those that it depends on. A foreign plugin may hang, so it gets a
    /// timeout.
    fn stop(&mut self, should_stop: impl Fn(&Running) -> bool) {
        let stopping: Vec<_> =
            self.running.extract_if(.., |started| should_stop(&started.plugin)).collect();
        for Started { plugin, services } in stopping.into_iter().rev() {
            services.close();

            let entry = plugin.entry.clone();
            let stopped = if plugin.file.is_carried() {
                entry.shutdown()
            } else {
                self.run_with_timeout(SHUTDOWN_TIMEOUT, "stop", move || entry.shutdown())
            };
            if let Err(error) = stopped {
                tracing::warn!(plugin = plugin.id(), "{error}");
            }
        }
    }

    /// Runs a foreign plugin's code. That may never return, so it gets a thread of its own, which
    /// is abandoned after `timeout`. `verb` is "start" or "stop", for the error's message.
    fn run_with_timeout<T: Send + 'static>(
        &self,
        timeout: Duration,
        verb: &str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.core.state.clone();
        let (sender, receiver) = channel();
        let run = move || {
            // The supervisor waits for this thread, so `work` must not wait for the supervisor.
            let result = state.while_supervisor_waits(work);
            // After the timeout there is no receiver.
            let _ = sender.send(result);
        };
        std::thread::Builder::new()
            .name("gpuhost-plugin".into())
            .spawn(run)
            .map_err(|cause| Error::io("start a thread", cause))?;

        let mut deadline = Deadline::after(timeout);
        while let Some(step) = deadline.next_step() {
            match receiver.recv_timeout(step) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {}
                Err(disconnected) => return Err(Error::other(disconnected)),
            }
        }

        let message = format!("it did not {verb} within {}", crate::text::time(timeout));
        let advice = "If it needs that long, raise `verify_timeout`. Otherwise switch it off.";
        Err(Error::new(ErrorKind::Hung, message)
            .with_advice(advice)
            .with_action(ActionKind::Rescan))
    }
}

/// Sorts candidates so that each comes after its dependencies. Those that have a defect already
/// come last. Those whose dependencies form a circle get that as their defect.
fn in_start_order(found: Vec<Candidate>) -> Vec<Candidate> {
    let (without_defect, defective): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|candidate| candidate.defect.is_none());
    let manifests: Vec<_> = without_defect.iter().map(|candidate| &candidate.manifest).collect();

    let mut ordered = Vec::new();
    for (index, circle) in plugins::start_order(&manifests) {
        ordered.push(Candidate {
            defect: circle.map(PluginState::Failed),
            ..without_defect[index].clone()
        });
    }
    ordered.extend(defective);
    ordered
}

/// Whether a plugin's failure may go away by itself. That is so if a carried plugin has failed with
/// the kind of error that loading gives. Its file is known to be good, so the cause lies in the
/// process, such as a lack of descriptors.
fn is_worth_retrying(status: &PluginStatus) -> bool {
    let is_carried = status.path.is_none();
    let kind = status.state.reason().map(Error::kind);
    is_carried && matches!(kind, Some(ErrorKind::Io | ErrorKind::Plugin))
}

/// The state of a plugin that has failed for this `reason`.
///
/// The reason may be the plugin's own text, of any length. So it is copied with its message and its
/// advice each cut to one line. A reason without advice gets a general one.
fn failed_state(reason: &Error) -> PluginState {
    // An error's advice has two parts: some text, and actions such as a rescan. `remedy` gives them
    // apart, so that only the text is cut and the actions stay whole.
    let Remedy { text: advice_text, actions, .. } = reason.remedy();
    let has_advice = reason.advice().is_some();
    let advice = if has_advice {
        clean(&advice_text, ADVICE_LIMIT)
    } else {
        "Report this to the plugin's author, or remove the file.".into()
    };

    let message = clean(reason.message(), SENTENCE_LIMIT);
    let mut shortened = Error::new(reason.kind(), message).with_advice(advice);
    for action in actions {
        shortened = shortened.with_action(action);
    }
    PluginState::Failed(shortened)
}
