//! The settings as a running host sees them.
//!
//! Nothing watches the files, since one inotify watch costs a short process 8 ms. Two `stat` calls
//! before each decision notice a change sooner, for a few microseconds.

use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_settings::files::Stamp;
use gpuhost_settings::{Change, Loaded, SettingsError, Store};
use parking_lot::Mutex;

use crate::folders::Folders;

type Stamps = [Option<Stamp>; 2];

pub struct Preferences {
    store: Store,
    /// Without a stamp, the files are read again whatever they look like.
    seen: Mutex<(Option<Stamps>, Arc<Loaded>)>,
    trouble: OnceLock<Error>,
}

impl Preferences {
    pub fn new(folders: &Folders) -> Self {
        let ours = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("GPUHOST_"))?;
            Some((name, value.to_string_lossy().into_owned()))
        };
        let store = Store {
            machine_file: folders.machine_settings_file.clone(),
            user_file: folders.settings_file.clone(),
            variables: std::env::vars_os().filter_map(ours).collect(),
        };
        let seen = Mutex::new((Some(store.stamp()), Arc::new(store.load())));
        Preferences { store, seen, trouble: OnceLock::new() }
    }

    /// The settings as last read.
    pub fn current(&self) -> Arc<Loaded> {
        self.seen.lock().1.clone()
    }

    /// The settings as they are now. If they differ from the last, `changed` gets the old and the
    /// new before any other thread sees the new.
    pub fn refresh(&self, changed: impl FnOnce(&Loaded, &Loaded)) -> Arc<Loaded> {
        let stamp = Some(self.store.stamp());
        let mut seen = self.seen.lock();
        if seen.0 != stamp {
            let loaded = self.store.load();
            if loaded != *seen.1 {
                changed(&seen.1, &loaded);
                seen.1 = Arc::new(loaded);
            }
            seen.0 = stamp;
        }
        seen.1.clone()
    }

    /// Saves changes. One that a variable would override is refused, since it would seem to fail.
    pub fn change(&self, changes: &[Change]) -> Result<()> {
        let loaded = self.current();
        if let Some((key, variable)) =
            changes.iter().find_map(|change| loaded.fixed.get_key_value(&change.key()?))
        {
            return Err(Error::new(
                ErrorKind::Settings,
                format!("`{key}` is fixed by the variable {variable}"),
            )
            .with_advice(format!("Unset {variable} first.")));
        }
        self.store.change(changes).map_err(|error| to_error(&error))?;
        self.seen.lock().0 = None;
        Ok(())
    }

    /// Saves changes that nobody asked for, where a failure costs one warning.
    pub fn record(&self, changes: &[Change]) {
        if let Err(error) = self.change(changes) {
            self.trouble.get_or_init(|| {
                tracing::warn!("{error}");
                error
            });
        }
    }

    /// Why [`Preferences::record`] failed, if it has.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.get()
    }
}

pub fn to_error(error: &SettingsError) -> Error {
    Error::new(ErrorKind::Settings, error.to_string()).with_advice(error.advice())
}
