//! Reading and saving the user's settings, with their errors turned into the host's [`Error`].

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Result, phrase};
use gpuhost_settings::{Change, InMemory, LiveSettings, Loaded, SettingsError, Store};

use crate::folders::Folders;

/// What errors call the settings that the application keeps itself.
const OWN_SETTINGS: &str = "the application's own settings";

/// One host's access to the settings.
pub struct SettingsFiles {
    live: LiveSettings,
    /// The first failure to record new devices.
    trouble: OnceLock<Error>,
}

impl SettingsFiles {
    /// Sets up access to the settings, and reads no file yet. `own_text` takes the place of the
    /// user's file, for an application that stores the user's settings itself.
    pub fn new(folders: &Folders, own_text: Option<&str>) -> Self {
        let user_file = match own_text {
            Some(_) => OWN_SETTINGS.into(),
            None => folders.settings_file.clone(),
        };
        let store = Store {
            machine_file: folders.machine_settings_file.clone(),
            user_file,
            in_memory: own_text.map(InMemory::new),
            variables: gpuhost_variables(),
        };
        SettingsFiles { live: LiveSettings::new(store), trouble: OnceLock::new() }
    }

    /// The settings to decide by. While a file is being saved, this waits a moment for its end.
    pub fn settled(&self) -> Arc<Loaded> {
        self.live.settled()
    }

    /// The text of the user's choices, if the application keeps that itself.
    pub fn own_text(&self) -> Option<String> {
        self.live.store().in_memory.as_ref().map(InMemory::text)
    }

    /// The settings to show.
    pub fn latest(&self) -> Arc<Loaded> {
        self.live.latest()
    }

    /// Saves changes. A change that an environment variable would override is refused, because it
    /// would seem to have no effect.
    pub fn change(&self, changes: &[Change]) -> Result<()> {
        let loaded = self.latest();
        for key in changes.iter().filter_map(Change::key) {
            if let Some(variable) = loaded.fixed.get(&key) {
                return Err(fixed_by_variable(&key, variable));
            }
        }
        self.live.store().change(changes).map_err(|error| to_error(&error))
    }

    /// Adds newly found devices, by id and name, to the user's file. The user did not ask for that,
    /// so a failure is not returned. The first one is logged, and kept for
    /// [`SettingsFiles::trouble`].
    pub fn record(&self, devices: &[(String, String)]) {
        if let Err(error) = self.live.store().record(devices) {
            self.trouble.get_or_init(|| {
                tracing::warn!("{error}");
                to_error(&error)
            });
        }
    }

    /// Why [`SettingsFiles::record`] failed, if it has.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.get()
    }
}

/// The names and values of the environment variables that are meant for gpuhost.
fn gpuhost_variables() -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in std::env::vars_os() {
        if let Ok(name) = name.into_string()
            && name.starts_with("GPUHOST_")
        {
            variables.push((name, value.to_string_lossy().into_owned()));
        }
    }
    variables
}

/// The error for an attempt to change a `key` that the environment variable `variable` overrides.
fn fixed_by_variable(key: &str, variable: &str) -> Error {
    let message =
        phrase!("settings.fixed", "`{key}` is fixed by the variable {variable}", key, variable);
    let advice = phrase!("fix.unset_first", "Unset {variable} first.", variable);
    Error::phrased(ErrorKind::Settings, message).advised([advice])
}

/// Checks the text of settings that an application stores itself. An invalid text is refused, since
/// it is in no file that a user could correct.
pub fn check_own(text: &str) -> Result<()> {
    let store = Store {
        // No machine-wide file and no variables, so that any error is the text's own.
        machine_file: PathBuf::new(),
        user_file: OWN_SETTINGS.into(),
        in_memory: Some(InMemory::new(text)),
        variables: Vec::new(),
    };
    match unreadable(&store.load()) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Why the settings could not be read, if they could not.
pub fn unreadable(loaded: &Loaded) -> Option<Error> {
    loaded.error.as_ref().map(to_error)
}

/// Why acceleration is off, so that no driver may be loaded. `None` if it is on.
pub fn switched_off(loaded: &Loaded) -> Option<Error> {
    if loaded.settings.enabled {
        return None;
    }
    // Acceleration is also off when the settings have never been readable.
    if let Some(error) = unreadable(loaded) {
        return Some(error);
    }

    let message = phrase!("settings.acceleration_off", "acceleration is switched off");
    let error = Error::phrased(ErrorKind::Denied, message);
    match loaded.fixed.get("enabled") {
        Some(variable) => {
            let advice = phrase!("fix.unset_to_use", "Unset {variable} to use it.", variable);
            Some(error.advised([advice]))
        }
        None => Some(error.with_action(ActionKind::EnableAcceleration)),
    }
}

/// A [`SettingsError`] as the host's error, with the same message and advice.
fn to_error(error: &SettingsError) -> Error {
    let message = phrase!("settings.unusable", "{detail}", detail = error);
    let advice = phrase!("fix.settings", "{detail}", detail = error.advice());
    Error::phrased(ErrorKind::Settings, message).advised([advice])
}
