//! Where settings, plugins, the cache and leases are kept.

use std::env;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::identity;

/// The application whose settings the `gpuhost` command acts on by default.
const COMMAND: &str = "gpuhost";

#[derive(Clone, Debug)]
pub struct Folders {
    pub settings_file: PathBuf,
    pub machine_settings_file: PathBuf,
    /// What `GPUHOST_PLUGIN_PATH` and the application name, in the order of search.
    pub named_plugins: Vec<PathBuf>,
    /// The user's own folder, which is searched after those and need not exist.
    pub user_plugins: PathBuf,
    pub cache: PathBuf,
    pub leases: PathBuf,
}

impl Folders {
    pub fn new(app: &str, home: Option<PathBuf>, own_plugins: Vec<PathBuf>) -> Result<Self> {
        let is_plain = |c: char| c.is_alphanumeric() || " ._-".contains(c);
        if app.is_empty() || app.len() > 64 || app.starts_with('.') || !app.chars().all(is_plain) {
            return Err(Error::invalid(format!(
                "{app:?} cannot name an application: use up to 64 letters, digits, spaces, `.`, `_` and `-`"
            )));
        }
        let home = home.or_else(|| variable("GPUHOST_HOME"));
        let [settings, data, cache, leases] = match home.map(absolute) {
            Some(home) => [home.clone(), home.clone(), home.join("cache"), home.join("leases")],
            None => {
                let user = directories::ProjectDirs::from("", "", COMMAND);
                let usual = user.as_ref().map(|it| {
                    [it.config_dir(), it.data_dir(), it.cache_dir(), it.data_local_dir()]
                });
                // With no home, nothing is found, and saving fails with a message that shows why.
                let [settings, data, cache, local] =
                    usual.unwrap_or([Path::new(identity::NOWHERE); 4]);
                let leases = identity::shared_folder().unwrap_or_else(|| local.join("leases"));
                [settings.into(), data.into(), cache.into(), leases]
            }
        };
        let settings = if app == COMMAND { settings } else { settings.join("apps").join(app) };
        let search_path = env::var_os("GPUHOST_PLUGIN_PATH").unwrap_or_default();
        // An empty entry must not mean the working directory, as it does in `PATH`.
        let first = env::split_paths(&search_path)
            .chain(own_plugins)
            .filter(|path| !path.as_os_str().is_empty());
        Ok(Folders {
            settings_file: settings.join("settings.toml"),
            machine_settings_file: variable("GPUHOST_MACHINE_SETTINGS")
                .unwrap_or_else(|| identity::machine_folder().join("settings.toml")),
            named_plugins: first.map(absolute).collect(),
            user_plugins: data.join("plugins"),
            cache,
            leases,
        })
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

/// The application may change its working directory later.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
