//! Reading and saving the user's settings, with errors in the host's terms.

use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::{ActionKind, Error, ErrorKind, Result, phrase};
use gpuhost_settings::{Change, InMemory, LiveSettings, Loaded, SettingsError, Store};

use crate::folders::Folders;

/// What errors call the settings that the application keeps itself.
const OWN: &str = "the application's own settings";

pub struct SettingsFiles {
    live: LiveSettings,
    trouble: OnceLock<Error>,
}

impl SettingsFiles {
    pub fn new(folders: &Folders, own_text: Option<&str>) -> Self {
        let ours = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("GPUHOST_"))?;
            Some((name, value.to_string_lossy().into_owned()))
        };
        let store = Store {
            machine_file: folders.machine_settings_file.clone(),
            user_file: if own_text.is_some() { OWN.into() } else { folders.settings_file.clone() },
            in_memory: own_text.map(InMemory::new),
            variables: std::env::vars_os().filter_map(ours).collect(),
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

    /// Saves changes. One that a variable would override is refused, since it would seem to fail.
    pub fn change(&self, changes: &[Change]) -> Result<()> {
        let loaded = self.latest();
        if let Some((key, variable)) =
            changes.iter().find_map(|change| loaded.fixed.get_key_value(&change.key()?))
        {
            return Err(Error::phrased(
                ErrorKind::Settings,
                phrase!(
                    "settings.fixed",
                    "`{key}` is fixed by the variable {variable}",
                    key,
                    variable
                ),
            )
            .advised([phrase!("fix.unset_first", "Unset {variable} first.", variable)]));
        }
        self.live.store().change(changes).map_err(|error| to_error(&error))
    }

    /// Adds new devices, by id and name. Nobody asked for that, so a failure costs one warning.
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

/// Refuses an application's own settings if they are broken, since no user could mend them.
pub fn check_own(text: &str) -> Result<()> {
    let (machine_file, variables) = Default::default();
    let in_memory = Some(InMemory::new(text));
    let store = Store { machine_file, user_file: OWN.into(), in_memory, variables };
    unreadable(&store.load()).map_or(Ok(()), Err)
}

/// Why a file cannot be read, if one cannot.
pub fn unreadable(loaded: &Loaded) -> Option<Error> {
    loaded.error.as_ref().map(to_error)
}

/// Why no driver may be loaded, if none may.
pub fn switched_off(loaded: &Loaded) -> Option<Error> {
    let off = || {
        let off = Error::phrased(
            ErrorKind::Denied,
            phrase!("settings.acceleration_off", "acceleration is switched off"),
        );
        match loaded.fixed.get("enabled") {
            Some(variable) => {
                off.advised([phrase!("fix.unset_to_use", "Unset {variable} to use it.", variable)])
            }
            None => off.with_action(ActionKind::EnableAcceleration),
        }
    };
    (!loaded.settings.enabled).then(|| unreadable(loaded).unwrap_or_else(off))
}

fn to_error(error: &SettingsError) -> Error {
    Error::phrased(ErrorKind::Settings, phrase!("settings.unusable", "{detail}", detail = error))
        .advised([phrase!("fix.settings", "{detail}", detail = error.advice())])
}
