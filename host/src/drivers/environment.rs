//! Which environment variables a verdict or a compiled program depends on.
//!
//! Launchers set variables that differ at each start, and no list of them could be complete. So a
//! variable counts only if the driver can read it, which its libraries show. Two environments that
//! differ in nothing else share one key.
//!
//! Searching libraries is slow. It is done only for a variable that differs, and only once.
//!
//! A *known* environment is one in which the driver has been verified. Another is *equivalent* to
//! it if they differ only in variables that the driver does not read. A *mask* is a variable that
//! only chooses among cards, such as `CUDA_VISIBLE_DEVICES`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Driver;
use serde::{Deserialize, Serialize};

use super::files::{self, FileState};
use super::mentions::mentioned_in;
use crate::cache::{Cache, Key};
use crate::plugins::Running;
use crate::shared_record::SharedRecord;

/// Variables that the system's own libraries mention, but that say nothing about a device or a
/// compiled program. An entry that ends with `*` is a prefix.
const NEVER_COUNTED: &str = "GPUHOST* _ PWD OLDPWD OWD SHLVL SHELL EDITOR PAGER RANDOM RANK \
    TERM* COLORTERM TTY STY LINES COLUMNS WINDOW DISPLAY WAYLAND_DISPLAY XAUTHORITY \
    XDG_RUNTIME_DIR TMPDIR TMP TEMP HOST HOSTNAME SESSIONNAME CLIENTNAME =*";
/// How many environments are remembered for one driver. The oldest makes room for a new one.
const MOST_ENVIRONMENTS: usize = 16;
/// Once [`Learned::is_read`] has more answers than this, it is cleared.
const MOST_ANSWERS: usize = 4096;

/// Variables by name. Values may be secrets, so only their hashes are kept.
type Variables = BTreeMap<String, u64>;

/// The variables that a worker for one driver would have had when this was made.
pub struct Environment {
    /// The variables that may count.
    variables: Variables,
    /// A hash of the variables that only choose among cards.
    pub masks: Key,
    /// A hash of the back end, the driver's library, and the libraries on the library path.
    installation: Key,
    /// Prefixes of the variables that the back end says are read.
    watched: Vec<String>,
    learned: SharedRecord<Learned>,
}

/// What the user's processes have learned about one driver.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Learned {
    /// The files that the driver has loaded, each with its state at that time.
    files: BTreeMap<PathBuf, FileState>,
    /// For each variable that has been searched for, whether those files mention it.
    is_read: BTreeMap<String, bool>,
    /// The environments in which the driver has been verified, the oldest first.
    environments: Vec<Variables>,
}

impl Environment {
    /// Sorts this process's variables into masks, those that may count for `driver`, and those that
    /// do not. It searches no library.
    pub fn now(cache: &Cache, plugin: &Running, driver: &Driver) -> Self {
        let mut variables = Variables::new();
        let mut masks = Variables::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            // The driver never sees this process's value of a variable that its back end sets. A
            // search path, such as `LD_LIBRARY_PATH`, counts by the libraries that it leads to, and
            // not by its text.
            let is_overridden_in_worker = driver.environment.contains_key(&name);
            if is_overridden_in_worker || files::is_a_search_path(&name) {
                continue;
            }
            if has_prefix(&name, &driver.mask_variables) {
                masks.insert(name, hash_of(&value));
            } else if has_prefix(&name, &driver.watched_variables) || !is_never_counted(&name) {
                variables.insert(name, hash_of(&value));
            }
        }

        // What is learned about variables is shared by all processes that would load the same code.
        let installation =
            Key::of(&(plugin.file.key(), &driver.library, files::offered_libraries()));
        let record_name = format!("variables {}", installation.to_hex());
        Environment {
            variables,
            masks: Key::of(&masks),
            installation,
            watched: driver.watched_variables.clone(),
            learned: SharedRecord::new(cache.clone(), &record_name),
        }
    }

    /// A key for what depends on this environment. If a known environment is equivalent, the key is
    /// made from that one's variables, so that both find the same records in the cache.
    pub fn key(&self) -> Key {
        let learned = self.learned.read();
        let variables = self.equivalent_in(&learned).unwrap_or(&self.variables);
        Key::of(&(self.installation, variables))
    }

    /// Searches the driver's libraries for the variables in which this environment differs from the
    /// known ones, and shares the answers with other processes. It does nothing if an equivalent
    /// environment is known already.
    ///
    /// This can change [`Environment::key`], and may take a fraction of a second.
    pub fn learn_which_variables_count(&self) {
        let learned = self.learned.read();
        if self.equivalent_in(&learned).is_some() {
            return;
        }
        let names = self.names_to_search_for(&learned);
        if names.is_empty() {
            return;
        }

        let libraries = learned.files.keys().map(|name| files::locate(name));
        let mentioned = mentioned_in(libraries, &names);
        self.learned.update(|latest| {
            if latest.is_read.len() > MOST_ANSWERS {
                latest.is_read.clear();
            }
            // The answers are true only of the files that were searched. Another process may have
            // changed the list of files meanwhile.
            if latest.files == learned.files {
                for &name in &names {
                    latest.is_read.insert(name.into(), mentioned.contains(name));
                }
            }
        });
    }

    /// The variables that decide whether a known environment is equivalent to this one, and that
    /// have not been searched for yet.
    fn names_to_search_for<'a>(&'a self, learned: &'a Learned) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        for known in &learned.environments {
            let differing = || differences(known, &self.variables);
            // One differing variable that the driver reads rules that environment out.
            if differing().any(|name| self.is_read(learned, name) == Some(true)) {
                continue;
            }
            names.extend(differing().filter(|name| self.is_read(learned, name).is_none()));
        }
        names
    }

    /// Notes that the driver has been verified in this environment, which makes it a known one
    /// unless an equivalent one is known already. `loaded` are the files that the verdict depends
    /// on. Later searches for variables look in those.
    pub fn note_verified(&self, loaded: &BTreeMap<PathBuf, FileState>) {
        self.learned.update(|learned| {
            learned.add_files(loaded);
            if self.equivalent_in(learned).is_none() {
                if learned.environments.len() == MOST_ENVIRONMENTS {
                    learned.environments.remove(0);
                }
                learned.environments.push(self.variables.clone());
            }
        });
    }

    /// The first known environment that differs from this one only in variables that the driver is
    /// known not to read.
    fn equivalent_in<'a>(&self, learned: &'a Learned) -> Option<&'a Variables> {
        let is_unread = |name: &str| self.is_read(learned, name) == Some(false);
        learned.environments.iter().find(|known| differences(known, &self.variables).all(is_unread))
    }

    /// Whether the driver may read a variable: its back end says so, or its libraries mention the
    /// name. `None` if they have not been searched for it.
    fn is_read(&self, learned: &Learned, name: &str) -> Option<bool> {
        if has_prefix(name, &self.watched) {
            return Some(true);
        }
        learned.is_read.get(name).copied()
    }
}

impl Learned {
    /// Adds files that the driver has loaded, and drops those that have changed or gone. If the
    /// list changes, `is_read` is cleared, since its answers came from searching the old files.
    fn add_files(&mut self, loaded: &BTreeMap<PathBuf, FileState>) {
        // Which libraries a driver loads can depend on its variables, so earlier ones stay.
        let mut files = self.files.clone();
        files.retain(|path, state| FileState::of(path) == *state);
        files.extend(loaded.clone());
        // A verdict can also depend on folders and on missing files, which cannot be searched.
        files.retain(|path, _| files::locate(path).is_file());

        if files != self.files {
            self.files = files;
            self.is_read.clear();
        }
    }
}

fn hash_of(value: &OsStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The names that only one of the two has, or that have different values. A name may come twice.
fn differences<'a>(one: &'a Variables, other: &'a Variables) -> impl Iterator<Item = &'a str> {
    let names = one.keys().chain(other.keys()).map(String::as_str);
    names.filter(|&name| one.get(name) != other.get(name))
}

fn has_prefix(name: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether a variable is listed in [`NEVER_COUNTED`].
fn is_never_counted(name: &str) -> bool {
    NEVER_COUNTED.split(' ').any(|listed| match listed.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == listed,
    })
}
