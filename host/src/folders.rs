//! Where settings, plugins, the cache and leases are kept.

use std::env;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::identity;

/// The application whose settings the `gpuhost` command acts on by default.
const COMMAND: &str = "gpuhost";

/// The most bytes in an application's name.
const MAX_NAME_LEN: usize = 64;

/// The paths that one application uses.
#[derive(Clone, Debug)]
pub struct Folders {
    pub settings_file: PathBuf,
    pub machine_settings_file: PathBuf,
    /// The plugin folders and files that `GPUHOST_PLUGIN_PATH` and the application give, in the
    /// order of search.
    pub named_plugins: Vec<PathBuf>,
    /// The user's own folder, which is searched after those and need not exist.
    pub user_plugins: PathBuf,
    pub cache: PathBuf,
    pub leases: PathBuf,
}

impl Folders {
    /// The paths for the application `app`. With `home`, or else `GPUHOST_HOME`, the user's files
    /// are all under that one folder. `own_plugins` are the plugin files and folders that the
    /// application names.
    pub fn new(app: &str, home: Option<PathBuf>, own_plugins: Vec<PathBuf>) -> Result<Self> {
        check_application_name(app)?;

        let base = match home.or_else(|| path_in("GPUHOST_HOME")) {
            Some(home) => BaseFolders::under(absolute(home)),
            None => BaseFolders::of_user(),
        };
        // Each application has its own settings. The other folders are shared.
        let settings_folder =
            if app == COMMAND { base.settings } else { base.settings.join("apps").join(app) };
        let machine_settings_file = path_in("GPUHOST_MACHINE_SETTINGS")
            .unwrap_or_else(|| identity::machine_folder().join("settings.toml"));

        let search_path = env::var_os("GPUHOST_PLUGIN_PATH").unwrap_or_default();
        let named_plugins = env::split_paths(&search_path)
            .chain(own_plugins)
            // An empty entry must not mean the working directory, as it does in `PATH`.
            .filter(|path| !path.as_os_str().is_empty())
            .map(absolute)
            .collect();

        Ok(Folders {
            settings_file: settings_folder.join("settings.toml"),
            machine_settings_file,
            named_plugins,
            user_plugins: base.data.join("plugins"),
            cache: base.cache,
            leases: base.leases,
        })
    }
}

/// The folders that all of a user's applications have in common.
struct BaseFolders {
    settings: PathBuf,
    data: PathBuf,
    cache: PathBuf,
    leases: PathBuf,
}

impl BaseFolders {
    /// The folders for a `home` that holds everything.
    fn under(home: PathBuf) -> Self {
        BaseFolders {
            settings: home.clone(),
            data: home.clone(),
            cache: home.join("cache"),
            leases: home.join("leases"),
        }
    }

    /// The places that are usual on this operating system.
    fn of_user() -> Self {
        let usual = directories::ProjectDirs::from("", "", COMMAND);
        let [settings, data, cache, local_data] = match &usual {
            Some(usual) => {
                [usual.config_dir(), usual.data_dir(), usual.cache_dir(), usual.data_local_dir()]
            }
            // The user has no home folder. Nothing will be found, and saving will fail with a
            // message that shows why.
            None => [Path::new(identity::NOWHERE); 4],
        };
        BaseFolders {
            settings: settings.into(),
            data: data.into(),
            cache: cache.into(),
            // Where the system has no folder for what processes share, the user's own is used.
            leases: identity::shared_folder().unwrap_or_else(|| local_data.join("leases")),
        }
    }
}

/// Checks an application's name. It becomes the name of a folder, so it must be safe as one.
fn check_application_name(app: &str) -> Result<()> {
    let is_allowed = |character: char| character.is_alphanumeric() || " ._-".contains(character);
    let has_valid_length = (1..=MAX_NAME_LEN).contains(&app.len());
    if !has_valid_length || app.starts_with('.') || !app.chars().all(is_allowed) {
        return Err(Error::invalid(format!(
            "{app:?} cannot name an application: \
             use up to {MAX_NAME_LEN} letters, digits, spaces, `.`, `_` and `-`, \
             and do not start with `.`"
        )));
    }
    Ok(())
}

/// The path in an environment variable, unless that is unset or empty.
fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}

/// Makes a path absolute, because the application may change its working directory later.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
