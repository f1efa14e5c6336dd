//! Where the layers are kept, and reading and changing them there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuhost_system::Deadline;
use gpuhost_system::files::{Stamp, append_alone};
use gpuhost_system::paths::{canonicalize, patiently};
use toml_edit::DocumentMut;

use crate::files::{self, Lock};
use crate::layer::Layer;
use crate::saving::{self, Progress};
use crate::{Change, InMemory, Settings, SettingsError, VERSION, Warning, merge};

const MAX_BYTES: u64 = 1 << 20;
/// How long a change waits for the lock, and for an editor.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same for recording a device, which a later start can do as well.
const RECORD_TIMEOUT: Duration = Duration::from_millis(200);
const BOM: &str = "\u{feff}";

/// The two files and the variables that settings come from.
#[derive(Clone, Debug)]
pub struct Store {
    /// The machine-wide file, which is only read.
    pub machine_file: PathBuf,
    /// The user's file. With `in_memory` it is never touched, and only names that in errors.
    pub user_file: PathBuf,
    /// What takes the place of the user's file, if anything does.
    pub in_memory: Option<InMemory>,
    /// The environment. Names that are not gpuhost's are ignored.
    pub variables: Vec<(String, String)>,
}

/// What changes when the settings may have.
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
    /// The dotted keys that the environment fixes, each with its variable.
    pub fixed: BTreeMap<String, String>,
}

impl Loaded {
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

    /// Differs from an earlier result when [`Store::load`] might.
    pub fn stamp(&self) -> Stamps {
        let (user_file, revision_in_memory) = match &self.in_memory {
            Some(in_memory) => (None, in_memory.revision()),
            None => (Stamp::of(&self.user_file), 0),
        };
        Stamps { machine_file: Stamp::of(&self.machine_file), user_file, revision_in_memory }
    }

    /// Saves changes to the user's file, all or none, keeping its comments, unknown keys, line
    /// ends and permissions. A file that does not parse, or is of a later version, is left alone.
    pub fn change(&self, changes: &[Change]) -> Result<(), SettingsError> {
        if let Some(in_memory) = &self.in_memory {
            return in_memory.edit(|old| edit(&self.user_file, old, changes));
        }
        let is_saved = self.write(CHANGE_TIMEOUT, |path, stamp, old| {
            let new = edit(&self.user_file, old, changes)?;
            Ok(new == old || files::replace(path, stamp, new.as_bytes()).map_err(self.unsaved())?)
        })?;
        if is_saved { Ok(()) } else { Err(self.being_saved()) }
    }

    /// Adds the devices, given by id and name, that the user's file lacks. Nobody asked for this, so
    /// it never replaces the file: it only appends, and only while no editor has the file open.
    pub fn record(&self, devices: &[(String, String)]) -> Result<(), SettingsError> {
        let record =
            |(id, name): &(String, String)| Change::Record { id: id.clone(), name: name.clone() };
        let changes: Vec<_> = devices.iter().map(record).collect();
        if self.in_memory.is_some() {
            return self.change(&changes);
        }
        let written = self.write(RECORD_TIMEOUT, |path, stamp, old| {
            let new = edit(&self.user_file, old, &changes)?;
            let Some(stamp) = stamp else {
                return files::create(path, new.as_bytes()).map_err(self.unsaved());
            };
            match addition(&self.user_file, old, &new, devices) {
                Some(addition) => {
                    append_alone(path, stamp, addition.as_bytes()).map_err(self.unsaved())
                }
                None => Ok(true),
            }
        });
        written.map(drop)
    }

    /// Calls `attempt` with the settled file's real path, stamp and text until it returns true.
    /// Returns false if the time ran out first.
    fn write(
        &self,
        timeout: Duration,
        attempt: impl Fn(&Path, Option<Stamp>, &str) -> Result<bool, SettingsError>,
    ) -> Result<bool, SettingsError> {
        let (mut deadline, mut lock) = (Deadline::after(timeout), None::<Lock>);
        let (failed, mut was_absent) = (self.unsaved(), false);
        while deadline.next_step().is_some() {
            // A link into a folder of dotfiles stays a link.
            let path = canonicalize(&self.user_file).unwrap_or_else(|_| self.user_file.clone());
            let stamp = Stamp::of(&path);
            // Making the lock beside a file that never was must not pass for an editor's work.
            if (was_absent && stamp.is_none())
                || saving::progress(&self.user_file) == Progress::Settled
            {
                was_absent = stamp.is_none();
                let Some(lock) = &lock else {
                    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(&failed)?;
                    match files::lock(&files::beside(&path, ".lock"), timeout) {
                        Err(cause)
                            if cause.kind() == io::ErrorKind::TimedOut
                                && timeout < CHANGE_TIMEOUT =>
                        {
                            break;
                        }
                        taken => lock = Some(taken.map_err(&failed)?),
                    }
                    continue;
                };
                let old = read(&path)?;
                // Before the file is touched, so that a full disk leaves it as it is.
                lock.leave_note(0).map_err(&failed)?;
                if Stamp::of(&path) == stamp && attempt(&path, stamp, &old)? {
                    saving::mark_as_own(&path, lock);
                    return Ok(true);
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(false)
    }

    fn unsaved(&self) -> impl Fn(io::Error) -> SettingsError {
        |cause| refused("save", &self.user_file, &cause)
    }

    pub(crate) fn progress(&self) -> Progress {
        let of_machine = saving::progress(&self.machine_file);
        match self.in_memory {
            Some(_) => of_machine,
            None => of_machine.max(saving::progress(&self.user_file)),
        }
    }

    pub(crate) fn being_saved(&self) -> SettingsError {
        refused(
            "use",
            &self.user_file,
            &io::Error::other("another program keeps changing it, or holds it open"),
        )
    }

    fn try_load(&self) -> Result<Loaded, SettingsError> {
        let (variables, fixed) = Layer::from_variables(&self.variables)?;
        let machine = Layer::from_text(&self.machine_file, &plain(&read(&self.machine_file)?))?;
        let users_text = match &self.in_memory {
            Some(in_memory) => in_memory.text(),
            None => read(&self.user_file)?,
        };
        let layers = [machine, Layer::from_text(&self.user_file, &plain(&users_text))?, variables];
        let settings = merge::merge(&layers).map_err(|cause| invalid(&self.user_file, cause))?;
        let warnings = layers.into_iter().flat_map(|layer| layer.warnings).collect();
        Ok(Loaded { settings, error: None, warnings, fixed: fixed.into_iter().collect() })
    }
}

fn edit(path: &Path, old: &str, changes: &[Change]) -> Result<String, SettingsError> {
    let text = plain(old);
    if let Some(version) = Layer::from_text(path, &text)?.newer_version() {
        return Err(SettingsError::Newer { path: path.into(), version });
    }
    let parse = |text: &str| text.parse::<DocumentMut>().map_err(|cause| invalid(path, cause));
    let mut document = parse(&text)?;
    if document.is_empty() {
        document = parse(format!("{}\nversion = {VERSION}\n", text.trim_end()).trim_start())?;
    }
    changes.iter().for_each(|change| change.apply(&mut document));
    let line_end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let bom = if old.starts_with(BOM) { BOM } else { "" };
    let new = format!("{bom}{}", document.to_string().replace('\n', line_end));
    within_limit(path, new.len()).map(|()| new)
}

/// What to append to `old` so that it means the same as `new`, which records `devices`. `None` if
/// nothing is missing, or if its list of devices is written in a way that cannot be continued.
fn addition(path: &Path, old: &str, new: &str, devices: &[(String, String)]) -> Option<String> {
    if let Some(addition) = new.strip_prefix(old) {
        return Some(addition.into()).filter(|it: &String| !it.is_empty());
    }
    let known = merge::merge(&[Layer::from_text(path, &plain(old)).ok()?]).ok()?;
    let mut tables = DocumentMut::new();
    for (id, name) in devices.iter().filter(|(id, _)| known.device(id).is_none()).cloned() {
        Change::Record { id, name }.apply(&mut tables);
    }
    let line_end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let gap = if old.ends_with('\n') { "\n" } else { "\n\n" };
    let addition = format!("{gap}{tables}").replace('\n', line_end);
    let parses = Layer::from_text(path, &plain(&format!("{old}{addition}"))).is_ok();
    (parses && !tables.is_empty()).then_some(addition)
}

fn plain(text: &str) -> String {
    text.trim_start_matches(BOM).replace("\r\n", "\n")
}

fn read(path: &Path) -> Result<String, SettingsError> {
    let mut bytes = Vec::new();
    match patiently(|| File::open(path))
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(cause)
            if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&cause.kind()) => {}
        result => drop(result.map_err(|cause| refused("read", path, &cause))?),
    }
    within_limit(path, bytes.len())?;
    String::from_utf8(bytes)
        .map_err(|cause| invalid(path, format!("it is not saved as UTF-8 ({cause})")))
}

fn within_limit(path: &Path, len: usize) -> Result<(), SettingsError> {
    if len as u64 > MAX_BYTES {
        Err(invalid(path, "it is over the limit of 1 MiB"))
    } else {
        Ok(())
    }
}

fn invalid(path: &Path, cause: impl ToString) -> SettingsError {
    SettingsError::Invalid { place: path.display().to_string(), cause: cause.to_string() }
}

fn refused(action: &'static str, path: &Path, cause: &io::Error) -> SettingsError {
    SettingsError::Io { action, path: path.into(), cause: cause.to_string() }
}
