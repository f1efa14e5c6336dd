//! The files that a verdict depends on, named so that a launcher's own folder does not matter.
//!
//! An AppImage is mounted somewhere else at each start, and puts that place on the library path. So
//! the path counts by the libraries that it leads to, and a library that was found through it is
//! remembered by a relative name.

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
const HEAD: u64 = 4096;

/// What changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileState {
    Missing,
    InPlace(Stamp),
    /// Of its size, its date and its first bytes, which are the same wherever it is mounted.
    OnTheLibraryPath(Key),
}

impl FileState {
    /// Of the file that a [`lasting_name`] stands for now.
    pub fn of(name: &Path) -> Self {
        let state = if name.is_relative() {
            summary(&locate(name)).ok().map(FileState::OnTheLibraryPath)
        } else {
            Stamp::of(name).map(FileState::InPlace)
        };
        state.unwrap_or(FileState::Missing)
    }
}

/// The name by which a loaded library is remembered.
pub fn lasting_name(library: PathBuf) -> PathBuf {
    for folder in folders() {
        if let Ok(inside) = library.strip_prefix(folder)
            && locate(inside) == library
        {
            return inside.into();
        }
    }
    library
}

/// Where the file is that a [`lasting_name`] stands for.
pub fn locate(name: &Path) -> PathBuf {
    if name.is_absolute() {
        return name.into();
    }
    folders().map(|folder| folder.join(name)).find(|path| path.exists()).unwrap_or(name.into())
}

/// Whether a variable says where to look for files, and so counts only by what is found there.
/// On Windows `PATH` leads to thousands of libraries, and counts as it is.
pub fn is_a_search_path(name: &str) -> bool {
    !cfg!(windows) && (name == LIBRARY_PATH || name == "PATH")
}

/// The search paths as they are. Any change of them may mend a driver that lacks a file.
pub fn search_paths() -> [Option<OsString>; 2] {
    [LIBRARY_PATH, "PATH"].map(std::env::var_os)
}

/// The names of the libraries in each folder of the library path, each with where it links to.
pub fn offered_libraries() -> Vec<Vec<(OsString, OsString)>> {
    let mut offered = Vec::new();
    for folder in folders() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut libraries: Vec<_> = entries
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

fn link_target(entry: &DirEntry) -> Option<PathBuf> {
    if !entry.file_type().ok()?.is_symlink() {
        return None;
    }
    let target = fs::read_link(entry.path()).ok()?;
    if target.components().count() == 1 {
        return Some(target);
    }
    canonicalize(entry.path()).ok().map(lasting_name)
}

/// The folders of the library path that exist. An empty entry is the working folder.
fn folders() -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os(LIBRARY_PATH).filter(|path| !cfg!(windows) && !path.is_empty());
    let folders: Vec<_> = path.iter().flat_map(std::env::split_paths).collect();
    folders.into_iter().filter_map(|folder| canonicalize(folder.join(".")).ok())
}

fn summary(path: &Path) -> io::Result<Key> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head)?;
    Ok(Key::of(&(metadata.len(), metadata.modified()?, head)))
}
