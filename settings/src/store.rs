//! Where the layers are kept, and reading and changing them there.
//!
//! What the user has chosen must never be lost. gpuhost's own processes therefore write the user's
//! file under a lock. Editors take no lock, so a write also waits for their saves to end, and
//! starts again if the file changes meanwhile.
//!
//! A *layer* is one source of settings: the machine-wide file, the user's file, or the environment
//! variables. A file's *stamp* is its metadata, which changes when the file does. A file has
//! *settled* when no program is in the middle of saving it.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuhost_system::Deadline;
use gpuhost_system::files::{Stamp, append_alone};
use gpuhost_system::paths::canonicalize;

use crate::files::{self, Lock};
use crate::layer::Layer;
use crate::saving::{self, Progress};
use crate::{Change, InMemory, Settings, SettingsError, Warning, merge, text};

/// The pause between two attempts to write the user's file.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Why the user's file is written.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// To save the user's choice, which must not be lost.
    Change,
    /// To record new devices, which a later start can do as well.
    Record,
}

impl Purpose {
    /// How long the write waits for the lock, and for an editor.
    fn timeout(self) -> Duration {
        match self {
            Purpose::Change => Duration::from_secs(10),
            Purpose::Record => Duration::from_millis(200),
        }
    }
}

/// The two files and the variables that settings come from.
#[derive(Clone, Debug)]
pub struct Store {
    /// The machine-wide file, which is only read.
    pub machine_file: PathBuf,
    /// The user's file. With `in_memory` it is never touched, and is only a name in errors.
    pub user_file: PathBuf,
    /// What takes the place of the user's file, if anything does.
    pub in_memory: Option<InMemory>,
    /// The environment. Names that are not gpuhost's are ignored.
    pub variables: Vec<(String, String)>,
}

/// The state of both files. While it stays the same, the settings have not changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamps {
    machine_file: Option<Stamp>,
    user_file: Option<Stamp>,
    revision_in_memory: u64,
}

/// The result of reading every layer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    /// The settings. After an error they are the last good ones, or else the defaults with
    /// acceleration off, because what could not be read may have ruled a driver out.
    pub settings: Settings,
    /// Why they could not be read.
    pub error: Option<SettingsError>,
    /// What was ignored.
    pub warnings: Vec<Warning>,
    /// The keys that environment variables override, such as `plugins.ID.KEY`, each with its
    /// variable's name.
    pub fixed: BTreeMap<String, String>,
}

impl Loaded {
    /// The result for settings that could not be read: the defaults, with acceleration off. It is
    /// off because the unread settings may deny a driver.
    pub(crate) fn failed(error: SettingsError) -> Self {
        let settings = Settings { enabled: false, ..Settings::default() };
        Loaded { settings, error: Some(error), ..Loaded::default() }
    }
}

impl Store {
    /// Reads every layer. A missing file is an empty one.
    pub fn load(&self) -> Loaded {
        self.try_load().unwrap_or_else(Loaded::failed)
    }

    /// The files' stamps. If they equal earlier ones, no file has changed, and [`Store::load`] need
    /// not be called again.
    pub fn stamp(&self) -> Stamps {
        let machine_file = Stamp::of(&self.machine_file);
        match &self.in_memory {
            Some(in_memory) => {
                Stamps { machine_file, user_file: None, revision_in_memory: in_memory.revision() }
            }
            None => Stamps {
                machine_file,
                user_file: Stamp::of(&self.user_file),
                revision_in_memory: 0,
            },
        }
    }

    /// Saves changes to the user's file, all or none, keeping its comments, unknown keys, line
    /// ends and permissions. A file that does not parse, or is of a later version, is left alone.
    pub fn change(&self, changes: &[Change]) -> Result<(), SettingsError> {
        if let Some(in_memory) = &self.in_memory {
            return in_memory.edit(|old| text::edit(&self.user_file, old, changes));
        }
        let is_saved = self.write_when_settled(Purpose::Change, |path, stamp, old| {
            let new = text::edit(&self.user_file, old, changes)?;
            if new == old {
                return Ok(true);
            }
            files::replace(path, stamp, new.as_bytes()).map_err(|cause| self.cannot_save(&cause))
        })?;
        if is_saved { Ok(()) } else { Err(self.being_saved()) }
    }

    /// Adds the devices, given by id and name, that the user's file lacks.
    ///
    /// The user did not ask for this, so it never replaces the file. It only appends, and only
    /// while no editor has the file open. Running out of time is no error.
    pub fn record(&self, devices: &[(String, String)]) -> Result<(), SettingsError> {
        let changes: Vec<_> = devices
            .iter()
            .map(|(id, name)| Change::Record { id: id.clone(), name: name.clone() })
            .collect();
        if self.in_memory.is_some() {
            return self.change(&changes);
        }

        self.write_when_settled(Purpose::Record, |path, stamp, old| {
            let new = text::edit(&self.user_file, old, &changes)?;
            let written = match stamp {
                // There is no file yet.
                None => files::create(path, new.as_bytes()),
                Some(stamp) => match text::addition(&self.user_file, old, &new, devices) {
                    Some(addition) => append_alone(path, stamp, addition.as_bytes()),
                    // Nothing can be appended, so there is no point in another attempt.
                    None => Ok(true),
                },
            };
            written.map_err(|cause| self.cannot_save(&cause))
        })?;
        Ok(())
    }

    /// Has `attempt` write the user's file, under the lock and at a moment when no editor is saving
    /// it. Returns false if the time ran out first.
    ///
    /// `attempt` gets the file's real path, its stamp (`None` if it is missing) and its text. It
    /// returns true when it is done, or false to be called again because an editor got in its way.
    fn write_when_settled(
        &self,
        purpose: Purpose,
        attempt: impl Fn(&Path, Option<Stamp>, &str) -> Result<bool, SettingsError>,
    ) -> Result<bool, SettingsError> {
        let mut deadline = Deadline::after(purpose.timeout());
        let mut held_lock: Option<Lock> = None;
        let mut was_missing = false;

        while deadline.next_step().is_some() {
            // Write to a link's target, so that a link into a folder of dotfiles stays a link.
            let path = canonicalize(&self.user_file).unwrap_or_else(|_| self.user_file.clone());
            let stamp = Stamp::of(&path);

            // A missing file with a new lock file beside it looks like an editor's save to
            // `progress`. But that lock file may be the one that this loop has made. So once a
            // missing file has been found settled, it is not asked about again while it is missing.
            let is_still_missing = was_missing && stamp.is_none();
            if !is_still_missing && saving::progress(&self.user_file) != Progress::Settled {
                std::thread::sleep(RETRY_PAUSE);
                continue;
            }
            was_missing = stamp.is_none();

            let Some(lock) = &held_lock else {
                let Some(lock) = self.take_lock(&path, purpose)? else { return Ok(false) };
                held_lock = Some(lock);
                // The file may have changed during the wait for the lock, so look at it again.
                continue;
            };

            let old = text::read(&path)?;
            // `mark_as_own` will write a note into the lock file, which needs disk space. Writing a
            // dummy note now takes that space, so a full disk is reported while the user's file is
            // still untouched.
            lock.leave_note(0).map_err(|cause| self.cannot_save(&cause))?;
            if Stamp::of(&path) == stamp && attempt(&path, stamp, &old)? {
                saving::mark_as_own(&path, lock);
                return Ok(true);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        Ok(false)
    }

    /// Takes the lock of the file at `path`, making its folder if need be. A timeout is an error
    /// for [`Purpose::Change`]. For [`Purpose::Record`], which can be left to a later start, it
    /// gives `None`.
    fn take_lock(&self, path: &Path, purpose: Purpose) -> Result<Option<Lock>, SettingsError> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(|cause| self.cannot_save(&cause))?;
        }
        match files::lock(&files::beside(path, ".lock"), purpose.timeout()) {
            Ok(lock) => Ok(Some(lock)),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut && purpose == Purpose::Record => {
                Ok(None)
            }
            Err(cause) => Err(self.cannot_save(&cause)),
        }
    }

    fn cannot_save(&self, cause: &io::Error) -> SettingsError {
        SettingsError::io("save", &self.user_file, cause)
    }

    /// Whether another program is saving either file. The file that is further from settled counts.
    pub(crate) fn progress(&self) -> Progress {
        let of_machine_file = saving::progress(&self.machine_file);
        if self.in_memory.is_some() {
            return of_machine_file;
        }
        of_machine_file.max(saving::progress(&self.user_file))
    }

    /// The error for a file that did not settle in time.
    pub(crate) fn being_saved(&self) -> SettingsError {
        let cause = io::Error::other("another program keeps changing it, or holds it open");
        SettingsError::io("use", &self.user_file, &cause)
    }

    /// Reads the three layers, and merges them. It fails if any of them cannot be read.
    fn try_load(&self) -> Result<Loaded, SettingsError> {
        let (environment, fixed) = Layer::from_variables(&self.variables)?;
        let machine_text = text::read(&self.machine_file)?;
        let machine = text::parse(&self.machine_file, &machine_text)?;
        let user_text = match &self.in_memory {
            Some(in_memory) => in_memory.text(),
            None => text::read(&self.user_file)?,
        };
        let user = text::parse(&self.user_file, &user_text)?;

        let layers = [machine, user, environment];
        let settings = merge::merge(&layers)
            .map_err(|cause| SettingsError::in_file(&self.user_file, cause))?;
        let warnings = layers.into_iter().flat_map(|layer| layer.warnings).collect();
        Ok(Loaded { settings, error: None, warnings, fixed: fixed.into_iter().collect() })
    }
}
