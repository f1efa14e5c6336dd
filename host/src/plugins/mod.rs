//! Finding plugins, learning what they are without risk, and putting them in order.

mod discovery;
mod fields;
mod inspection;
mod log;
mod manifest;
mod order;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuhost_plugin_api::backend::Backend;
use gpuhost_plugin_api::wire::{Entry, LogSink};
use gpuhost_plugin_api::{Error, ErrorKind, Manifest, Result, Services};
use gpuhost_settings::PluginSettings;
use gpuhost_system::process::path_of_version;
use gpuhost_system::sync::Mutex;

pub use self::discovery::{Candidate, discover, files};
pub use self::fields::{field_value, setting_values};
pub use self::inspection::Inspector;
pub use self::order::{Installed, start_order, unmet_dependency};
use crate::cache::Key;
use crate::workers::{PluginFile, Workers};

/// Whether a plugin runs, and why not.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum PluginState {
    /// It has started.
    Running,
    /// It cannot be used, for this reason.
    Failed(Error),
    /// The settings switch it off.
    Disabled,
    /// A file that was found earlier has its id, and takes its place.
    Shadowed(Error),
}

impl PluginState {
    /// `running`, `failed`, `disabled` or `shadowed`.
    pub fn word(&self) -> &'static str {
        match self {
            PluginState::Running => "running",
            PluginState::Failed(_) => "failed",
            PluginState::Disabled => "disabled",
            PluginState::Shadowed(_) => "shadowed",
        }
    }

    /// Why it has failed or is shadowed, with advice.
    pub fn reason(&self) -> Option<&Error> {
        match self {
            PluginState::Failed(reason) | PluginState::Shadowed(reason) => Some(reason),
            _ => None,
        }
    }
}

/// A plugin that the host found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PluginStatus {
    /// What it says of itself. For a file that says nothing, only an id made from its name.
    pub manifest: Manifest,
    /// Its file, unless it is carried inside the program.
    pub path: Option<PathBuf>,
    /// Whether it runs.
    pub state: PluginState,
}

/// A plugin that has started.
pub struct Running {
    pub manifest: Manifest,
    pub file: PluginFile,
    /// The settings that it was started with.
    pub settings: PluginSettings,
    pub entry: Arc<dyn Entry>,
    /// Its back end interface, if it is a back end.
    pub backend: Option<Arc<dyn Backend>>,
    /// The plugin's way of calling the host.
    pub services: Services,
}

impl Running {
    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    pub fn backend(&self) -> Result<&dyn Backend> {
        self.backend
            .as_deref()
            .ok_or_else(|| Error::invalid(format!("{} is not a back end", self.id())))
    }

    /// The plugin's words for a failure, or the failure's own if it has none.
    pub fn explain(&self, failure: Error) -> Error {
        self.entry.failure_message(failure.clone()).unwrap_or(failure)
    }
}

/// Makes an instance of a plugin in this process.
pub fn load(file: &PluginFile, workers: &Workers) -> Result<Arc<dyn Entry>> {
    // Forks wait meanwhile. Loading takes process-wide locks, and a child that was forked while one
    // is held could never load a plugin for a host of its own.
    gpuhost_system::fork::postponed(|| load_now(file, workers))
}

/// Opens the plugin's library, and makes an instance whose log goes to this process's `tracing`. A
/// carried plugin is first made into a file that can be loaded.
fn load_now(file: &PluginFile, workers: &Workers) -> Result<Arc<dyn Entry>> {
    let path = match file {
        PluginFile::Disk(path, _) => path_to_load(path, file.key())?,
        PluginFile::Carried(carried) => carried.file(&workers.programs)?.path().into(),
    };
    let log_sink: Arc<dyn LogSink> = Arc::new(log::ToTracing);
    gpuhost_worker::library::load(&path, &log_sink)
}

/// The path under which to load this `version` of the file at `path`.
///
/// For a path that it has seen, the dynamic linker returns the library that it loaded then. So each
/// new version of a file needs another spelling of its path, which not every system allows.
fn path_to_load(path: &Path, version: Key) -> Result<PathBuf> {
    path_of_version(path, version_index(path, version)).ok_or_else(|| {
        Error::new(ErrorKind::Plugin, "its file has been replaced since this process loaded it")
            .with_advice("Restart the application to use the new one.")
    })
}

/// The position of `version` among the versions of the file at `path` that this process has loaded,
/// from 0. A new version is added at the end, and a known one keeps its position.
fn version_index(path: &Path, version: Key) -> usize {
    // This is process-wide, like the linker's own list.
    static LOADED: Mutex<BTreeMap<PathBuf, Vec<Key>>> = Mutex::new(BTreeMap::new());

    let mut loaded = LOADED.lock();
    let versions = loaded.entry(path.into()).or_default();
    if let Some(index) = versions.iter().position(|known| *known == version) {
        return index;
    }
    versions.push(version);
    versions.len() - 1
}
