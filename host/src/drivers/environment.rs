//! Which environment variables a verdict or a compiled program depends on.
//!
//! Launchers set variables that differ at each start, and no list of them could be complete. So a
//! variable counts only if the driver can read it, which its libraries show. Two environments that
//! differ in nothing else share one key.
//!
//! Searching libraries is slow. It is done only for a variable that differs, and only once.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Driver;
use serde::{Deserialize, Serialize};

use super::files::{self, FileState};
use super::mentions::mentioned_in;
use crate::cache::{Cache, Key};
use crate::plugins::Running;
use crate::shared_record::SharedRecord;

/// Names, and with a final `*` prefixes, that the system's own libraries mention, and that say
/// nothing about a device or a compiled program.
const NEVER_COUNTED: &str = "GPUHOST* _ PWD OLDPWD OWD SHLVL SHELL EDITOR PAGER RANDOM RANK \
    TERM* COLORTERM TTY STY LINES COLUMNS WINDOW DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_RUNTIME_DIR \
    TMPDIR TMP TEMP HOST HOSTNAME SESSIONNAME CLIENTNAME =*";
/// Past these the oldest environment goes, and all answers do.
const MOST_ENVIRONMENTS: usize = 16;
const MOST_ANSWERS: usize = 4096;

/// A hash of each variable's value, since values may be secrets.
type Variables = BTreeMap<String, u64>;

/// The variables that a worker for one driver would have had when this was made.
pub struct Environment {
    variables: Variables,
    /// Of the variables that only choose among cards.
    pub masks: Key,
    /// Of the back end, the driver, and the libraries that the library path offers.
    setting: Key,
    /// Prefixes of the variables that the back end says are read.
    watched: Vec<String>,
    learned: SharedRecord<Learned>,
}

/// What is known of one driver.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Learned {
    /// The files that it has loaded, as they were.
    files: BTreeMap<PathBuf, FileState>,
    /// Whether those mention a variable.
    is_read: BTreeMap<String, bool>,
    /// Those that it has been verified in, the oldest first.
    environments: Vec<Variables>,
}

impl Environment {
    pub fn now(cache: &Cache, plugin: &Running, driver: &Driver) -> Self {
        let (mut variables, mut masks) = (Variables::new(), Variables::new());
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            if driver.environment.contains_key(&name) || files::is_a_search_path(&name) {
                continue;
            }
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            if has_prefix(&name, &driver.mask_variables) {
                masks.insert(name, hasher.finish());
            } else if has_prefix(&name, &driver.watched_variables) || !is_never_counted(&name) {
                variables.insert(name, hasher.finish());
            }
        }
        let setting = Key::of(&(plugin.file.key(), &driver.library, files::offered_libraries()));
        Environment {
            variables,
            masks: Key::of(&masks),
            setting,
            watched: driver.watched_variables.clone(),
            learned: SharedRecord::new(cache.clone(), &format!("variables {}", setting.to_hex())),
        }
    }

    /// The key that it shares with every environment that the driver is known not to tell from it.
    pub fn key(&self) -> Key {
        let learned = self.learned.read();
        Key::of(&(self.setting, self.twin_in(&learned).unwrap_or(&self.variables)))
    }

    /// Finds out whether the driver reads the variables in which this differs from known
    /// environments. It may take a fraction of a second.
    pub fn compare(&self) {
        let learned = self.learned.read();
        if self.twin_in(&learned).is_some() {
            return;
        }
        let mut questions = BTreeSet::new();
        for known in &learned.environments {
            let names = || differences(known, &self.variables);
            if names().all(|name| self.is_read(&learned, name) != Some(true)) {
                questions.extend(names().filter(|name| self.is_read(&learned, name).is_none()));
            }
        }
        if questions.is_empty() {
            return;
        }
        let mentioned = mentioned_in(learned.files.keys().map(|it| files::locate(it)), &questions);
        self.learned.update(|latest| {
            if latest.is_read.len() > MOST_ANSWERS {
                latest.is_read.clear();
            }
            if latest.files == learned.files {
                let answers = questions.iter().map(|&name| (name.into(), mentioned.contains(name)));
                latest.is_read.extend(answers);
            }
        });
    }

    /// Notes that the driver has been verified in this environment, and has loaded these files.
    pub fn note_verified(&self, loaded: &BTreeMap<PathBuf, FileState>) {
        self.learned.update(|learned| {
            // Which libraries a driver loads can depend on its variables, so earlier ones stay.
            let mut files = learned.files.clone();
            files.retain(|path, state| FileState::of(path) == *state);
            files.extend(loaded.clone());
            files.retain(|path, _| files::locate(path).is_file());
            if files != learned.files {
                learned.files = files;
                learned.is_read.clear();
            }
            if self.twin_in(learned).is_none() {
                if learned.environments.len() == MOST_ENVIRONMENTS {
                    learned.environments.remove(0);
                }
                learned.environments.push(self.variables.clone());
            }
        });
    }

    /// The first known environment that differs only in variables that are known to be unread.
    fn twin_in<'a>(&self, learned: &'a Learned) -> Option<&'a Variables> {
        let is_unread = |name: &str| self.is_read(learned, name) == Some(false);
        learned.environments.iter().find(|known| differences(known, &self.variables).all(is_unread))
    }

    /// `None` if that has not been looked into.
    fn is_read(&self, learned: &Learned, name: &str) -> Option<bool> {
        if has_prefix(name, &self.watched) {
            return Some(true);
        }
        learned.is_read.get(name).copied()
    }
}

/// The names that only one of the two has, or that have different values.
fn differences<'a>(one: &'a Variables, other: &'a Variables) -> impl Iterator<Item = &'a str> {
    let names = one.keys().chain(other.keys()).map(String::as_str);
    names.filter(|&name| one.get(name) != other.get(name))
}

fn has_prefix(name: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn is_never_counted(name: &str) -> bool {
    NEVER_COUNTED.split(' ').any(|listed| match listed.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == listed,
    })
}
