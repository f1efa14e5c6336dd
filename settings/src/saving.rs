//! Whether an editor is in the middle of saving a file.
//!
//! Editors empty a file, or move it away, and then write it. Any of those moments parses.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use gpuhost_system::files::{Stamp, is_being_written};

use crate::files::{self, Lock};

/// A script may write a file in several steps, and close it between them.
const BETWEEN_WRITES: Duration = Duration::from_millis(50);
/// For this long a file that is missing or empty is taken to be on its way back.
const WHILE_BLANK: Duration = Duration::from_secs(1);
/// A program that keeps the file open for longer is not saving it.
const WHILE_OPEN: Duration = Duration::from_secs(10);

/// How far a save has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The file says what its author means.
    Settled,
    /// It is missing or empty, and was changed a moment ago.
    Blank,
    /// It is being written, or was a moment ago.
    Writing,
}

pub fn progress(path: &Path) -> Progress {
    let Ok(file) = fs::metadata(path) else {
        let is_fresh =
            |folder: &Path| fs::metadata(folder).is_ok_and(|it| is_younger(&it, WHILE_BLANK));
        // A link's target is what an editor moves.
        let path = &path.read_link().map_or(path.into(), |target| path.with_file_name(target));
        let was_there = path.parent().is_some_and(|it| is_fresh(it) && has_traces(it, path));
        return if was_there { Progress::Blank } else { Progress::Settled };
    };
    if !is_younger(&file, WHILE_OPEN) || is_own(path) {
        Progress::Settled
    } else if file.len() == 0 && (is_younger(&file, WHILE_BLANK) || is_being_written(path)) {
        Progress::Blank
    } else if is_younger(&file, BETWEEN_WRITES) || is_being_written(path) {
        Progress::Writing
    } else {
        Progress::Settled
    }
}

/// Notes that the file is as gpuhost has just saved it, so that nobody waits for it to settle.
pub fn mark_as_own(path: &Path, lock: &Lock) {
    let _ = lock.leave_note(fingerprint(path));
}

fn is_own(path: &Path) -> bool {
    let lock = fs::canonicalize(path).map(|path| files::beside(&path, ".lock"));
    lock.is_ok_and(|lock| files::note(&lock) == Some(fingerprint(path)))
}

fn fingerprint(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    Stamp::of(path).hash(&mut hasher);
    hasher.finish()
}

/// A file server's clock may be ahead of this machine's.
fn is_younger(file: &fs::Metadata, age: Duration) -> bool {
    file.modified().is_ok_and(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < age)
}

/// Whether there is a lock, a backup or a swap file of `path`. Before the first save there is none.
fn has_traces(folder: &Path, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().contains(&*name))
}
