//! The files that a verdict depends on, named so that a launcher's own folder does not matter.
//!
//! An AppImage is mounted somewhere else at each start, and puts that place on the library path. If
//! the path's text counted, no verdict would ever be used twice. So only the libraries that the
//! path leads to count, and a library that was found through it is remembered by a relative name.
//!
//! The *library path* is `LD_LIBRARY_PATH`. The name by which a library is remembered, relative or
//! absolute, is its *lasting name*.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpuhost_system::files::Stamp;
use gpuhost_system::paths::canonicalize;
use serde::{Deserialize, Serialize};

use crate::cache::Key;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// A library's headers and the linker's hash of its contents are within this many bytes.
const HEAD_LEN: u64 = 4096;

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileState {
    Missing,
    /// The stamp of a file that is known by its absolute path.
    InPlace(Stamp),
    /// A hash of the file's size, date and first bytes, which are the same wherever it is mounted.
    OnTheLibraryPath(Key),
}

impl FileState {
    /// The state of the file that a [`lasting_name`] stands for now.
    pub fn of(name: &Path) -> Self {
        let state = if name.is_relative() {
            hash_of_size_date_and_head(&locate(name)).ok().map(FileState::OnTheLibraryPath)
        } else {
            Stamp::of(name).map(FileState::InPlace)
        };
        state.unwrap_or(FileState::Missing)
    }
}

/// The name by which a loaded library is remembered. It is relative if a search of the library path
/// for that name finds this very file. Otherwise it is the absolute path.
pub fn lasting_name(library: PathBuf) -> PathBuf {
    for folder in library_folders() {
        if let Ok(relative) = library.strip_prefix(folder)
            && locate(relative) == library
        {
            return relative.into();
        }
    }
    library
}

/// Where the file is that a [`lasting_name`] stands for. A relative name is looked for in each
/// folder of the library path in turn. If it is in none, it is returned as it is.
pub fn locate(name: &Path) -> PathBuf {
    if name.is_absolute() {
        return name.into();
    }
    let mut paths = library_folders().map(|folder| folder.join(name));
    paths.find(|path| path.exists()).unwrap_or_else(|| name.into())
}

/// Whether a variable says where to look for files, and so counts only by what is found there.
/// On Windows, `PATH` leads to thousands of libraries, so it is treated as an ordinary variable.
pub fn is_a_search_path(name: &str) -> bool {
    !cfg!(windows) && (name == LIBRARY_PATH || name == "PATH")
}

/// The values of the search paths, for the key of a cached failure. Any change to them may fix a
/// driver that lacks a file.
pub fn search_paths() -> [Option<OsString>; 2] {
    [LIBRARY_PATH, "PATH"].map(std::env::var_os)
}

/// What the library path offers, for a key that stands in for the path's text. There is one sorted
/// list for each folder that has libraries, and the folders' own names are left out.
///
/// Each library is given by its name, and by its link's target, which is empty if it is no link.
pub fn offered_libraries() -> Vec<Vec<(OsString, OsString)>> {
    let mut offered = Vec::new();
    for folder in library_folders() {
        let Ok(entries) = fs::read_dir(folder) else { continue };
        let mut libraries: Vec<_> = entries
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().contains(".so"))
            .map(|entry| (entry.file_name(), link_target(&entry).unwrap_or_default().into()))
            .collect();
        libraries.sort();
        if !libraries.is_empty() {
            offered.push(libraries);
        }
    }
    offered
}

/// Where a symbolic link leads, by a name that does not depend on where its folder is mounted.
/// `None` if the entry is no link, or cannot be followed.
fn link_target(entry: &DirEntry) -> Option<PathBuf> {
    if !entry.file_type().ok()?.is_symlink() {
        return None;
    }
    let target = fs::read_link(entry.path()).ok()?;
    let is_in_same_folder = target.components().count() == 1;
    if is_in_same_folder {
        return Some(target);
    }
    canonicalize(entry.path()).ok().map(lasting_name)
}

/// The real paths of those folders on the library path that exist. Windows has no library path.
fn library_folders() -> impl Iterator<Item = PathBuf> {
    let library_path = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
    let mut entries = Vec::new();
    if !cfg!(windows) && !library_path.is_empty() {
        entries.extend(std::env::split_paths(&library_path));
    }
    // Joining "." makes an empty entry mean the working folder, as it does for the linker.
    entries.into_iter().filter_map(|entry| canonicalize(entry.join(".")).ok())
}

/// A hash that changes when a library does, but not when it is mounted elsewhere. Only the file's
/// first bytes are read: they have the linker's own hash of the contents.
fn hash_of_size_date_and_head(path: &Path) -> io::Result<Key> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut head = Vec::new();
    file.take(HEAD_LEN).read_to_end(&mut head)?;
    Ok(Key::of(&(metadata.len(), metadata.modified()?, head)))
}
