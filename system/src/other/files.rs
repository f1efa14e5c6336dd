//! File operations that use only `std`. Linux's `files` module documents each of them.
//!
//! A file's *stamp* is the part of its metadata that shows whether the file has changed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use crate::not_linux::*;

/// A file's size, and the time of its last modification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp(u64, Option<SystemTime>);

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        Some(Stamp(metadata.len(), metadata.modified().ok()))
    }
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub fn plain_name(folder: &Path, _spare: PathBuf) -> io::Result<PathBuf> {
    Ok(folder.into())
}

pub fn private_temporary_folder() -> Option<PathBuf> {
    None
}

pub fn open_to_touch(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub use open_to_touch as open_unchanging;

pub fn try_lock(file: &File) -> Result<(), fs::TryLockError> {
    file.try_lock()
}

pub fn unlock(file: &File) {
    let _ = file.unlock();
}

pub fn is_in_use(_: &io::Error) -> bool {
    false
}

pub fn is_being_written(_: &Path) -> bool {
    false
}

/// Appends `bytes` if the file still has the stamp `old`, and returns whether it did. There is no
/// way here to tell whether another program has the file open.
pub fn append_alone(path: &Path, old: Stamp, bytes: &[u8]) -> io::Result<bool> {
    if Stamp::of(path) != Some(old) {
        return Ok(false);
    }
    File::options().append(true).open(path)?.write_all(bytes)?;
    Ok(true)
}
