//! Where the layers are kept, and reading and changing them there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml_edit::DocumentMut;

use crate::files::{self, Stamp};
use crate::layer::Layer;
use crate::{Change, Settings, SettingsError, VERSION, Warning, merge};

const MAX_BYTES: u64 = 1 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 5;
const BOM: &str = "\u{feff}";

/// The two files and the variables that settings come from.
#[derive(Clone, Debug)]
pub struct Store {
    /// The machine-wide file, which is only read.
    pub machine_file: PathBuf,
    /// The user's file.
    pub user_file: PathBuf,
    /// The environment. Names that are not gpuhost's are ignored.
    pub variables: Vec<(String, String)>,
}

/// The result of reading every layer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    /// The settings. After an error they are the defaults with acceleration off, because what
    /// could not be read may have ruled a driver out.
    pub settings: Settings,
    /// Why they could not be read.
    pub error: Option<SettingsError>,
    /// What was ignored.
    pub warnings: Vec<Warning>,
    /// The dotted keys that the environment fixes, each with its variable.
    pub fixed: BTreeMap<String, String>,
}

impl Store {
    /// Reads every layer. A missing file is an empty one.
    pub fn load(&self) -> Loaded {
        self.try_load().unwrap_or_else(|error| Loaded {
            settings: Settings { enabled: false, ..Settings::default() },
            error: Some(error),
            ..Loaded::default()
        })
    }

    /// Differs from an earlier result when [`Store::load`] might.
    pub fn stamp(&self) -> [Option<Stamp>; 2] {
        [Stamp::of(&self.machine_file), Stamp::of(&self.user_file)]
    }

    /// Saves changes to the user's file, all or none, keeping its comments, unknown keys, line
    /// ends and permissions. A file that does not parse, or is of a later version, is left alone.
    pub fn change(&self, changes: &[Change]) -> Result<(), SettingsError> {
        // A link into a folder of dotfiles stays a link.
        let path = fs::canonicalize(&self.user_file).unwrap_or_else(|_| self.user_file.clone());
        let failed = |cause| refused("save", &self.user_file, &cause);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        let _turn = files::lock(&files::beside(&path, ".lock"), LOCK_PATIENCE).map_err(failed)?;
        for _ in 0..ATTEMPTS {
            let (stamp, old) = (Stamp::of(&path), read(&path)?);
            let new = edit(&self.user_file, &old, changes)?;
            if new == old || files::replace(&path, stamp, new.as_bytes()).map_err(failed)? {
                return Ok(());
            }
        }
        Err(failed(io::Error::other("another program keeps changing it")))
    }

    fn try_load(&self) -> Result<Loaded, SettingsError> {
        let file = |path| Layer::from_text(path, &plain(&read(path)?));
        let (variables, fixed) = Layer::from_variables(&self.variables)?;
        let layers = [file(&self.machine_file)?, file(&self.user_file)?, variables];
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

fn plain(text: &str) -> String {
    text.trim_start_matches(BOM).replace("\r\n", "\n")
}

fn read(path: &Path) -> Result<String, SettingsError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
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
