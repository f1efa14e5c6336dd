//! Whether an editor is in the middle of saving a file.
//!
//! To save a file, an editor empties it or moves it away, and then writes it. An empty, missing or
//! half-written file can be valid settings, so parsing cannot tell whether a save has ended. This
//! module goes by the file's age, and by whether a program has it open for writing.
//!
//! A file's *stamp* is its metadata, which changes when the file does. gpuhost's own saves need no
//! wait. To mark one, it writes a hash of the new stamp as a *note* into the lock file beside the
//! settings file.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use gpuhost_system::files::{Stamp, is_being_written};

use crate::files::{self, Lock};

/// A script may write a file in several steps, and close it between them. So a file must have been
/// left alone for this long.
const BETWEEN_WRITES: Duration = Duration::from_millis(50);
/// For this long, a file that is missing or empty is expected to be written again.
const WHILE_BLANK: Duration = Duration::from_secs(1);
/// A program that keeps the file open for longer is not saving it.
const WHILE_OPEN: Duration = Duration::from_secs(10);

/// How far a save has come. For several files, the greatest value counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The file says what its author means.
    Settled,
    /// It is missing or empty, and was changed a moment ago.
    Blank,
    /// It is being written, or was a moment ago.
    Writing,
}

/// Tells whether another program is saving the file at `path`.
pub fn progress(path: &Path) -> Progress {
    let Ok(file) = fs::metadata(path) else {
        return if was_just_moved_away(path) { Progress::Blank } else { Progress::Settled };
    };
    // An old file is not being saved, even if a program has it open. gpuhost's own save has ended.
    if !is_younger(&file, WHILE_OPEN) || is_own(path) {
        return Progress::Settled;
    }
    // An editor has emptied the file, and has yet to write it.
    if file.len() == 0 && (is_younger(&file, WHILE_BLANK) || is_being_written(path)) {
        return Progress::Blank;
    }
    // The file has some text, but more may follow.
    if is_younger(&file, BETWEEN_WRITES) || is_being_written(path) {
        return Progress::Writing;
    }
    Progress::Settled
}

/// Notes that gpuhost itself has just saved the file, so that no reader waits for it to settle.
pub fn mark_as_own(path: &Path, lock: &Lock) {
    let _ = lock.leave_note(fingerprint(path));
}

/// Whether gpuhost itself has saved the file last: it is unchanged since [`mark_as_own`].
fn is_own(path: &Path) -> bool {
    // If the file is a link, its lock file lies beside the link's target.
    let Ok(real_path) = fs::canonicalize(path) else { return false };
    let lock_path = files::beside(&real_path, ".lock");
    files::note(&lock_path) == Some(fingerprint(path))
}

/// A hash of the file's stamp, which is small enough for a note.
fn fingerprint(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    Stamp::of(path).hash(&mut hasher);
    hasher.finish()
}

/// Whether the file was last changed less than `age` ago.
fn is_younger(file: &fs::Metadata, age: Duration) -> bool {
    let Ok(modified) = file.modified() else { return false };
    // A file server's clock may be ahead of this machine's, so the time may lie in the future.
    let distance = modified.elapsed().unwrap_or_else(|ahead| ahead.duration());
    distance < age
}

/// Whether a missing file seems to have been there a moment ago.
///
/// A missing file has no age. But moving it away changes its folder, so the folder's age is used.
fn was_just_moved_away(path: &Path) -> bool {
    // An editor moves a link's target, not the link.
    let path = match path.read_link() {
        Ok(target) => path.with_file_name(target),
        Err(_) => path.to_owned(),
    };
    let Some(folder) = path.parent() else { return false };
    let Ok(folder_metadata) = fs::metadata(folder) else { return false };
    is_younger(&folder_metadata, WHILE_BLANK) && has_files_named_after(folder, &path)
}

/// Whether `folder` has a file whose name contains that of `path`, such as a lock, a backup or an
/// editor's swap file. A file that has never been saved has none of those.
fn has_files_named_after(folder: &Path, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Ok(entries) = fs::read_dir(folder) else { return false };
    entries.flatten().any(|entry| entry.file_name().to_string_lossy().contains(&*name))
}
