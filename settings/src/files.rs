//! Writing a file that several processes share: under a lock, and whole or not at all.
//!
//! New contents are first written to a *draft*, a temporary file beside the real one. A file's
//! *stamp* is its metadata, which changes when the file does. A *note* is a number that a lock's
//! holder leaves in the lock's file for other processes.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuhost_system::Deadline;
use gpuhost_system::files::{
    Stamp, check_size, is_being_written, is_in_use, sync_folder, try_lock, unlock,
};
use gpuhost_system::fork::ParentOnlyFile;

/// The pause between two tries for a lock. It grows by an eighth each time, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A note is a `u64` in hexadecimal digits.
const NOTE_LEN: usize = 16;

/// Takes the lock at `path`, making the file if need be. It is held until the result is dropped.
///
/// A process can be suspended while it holds the lock. That must not block every other process, so
/// this gives up after `timeout`.
pub fn lock(path: &Path, timeout: Duration) -> io::Result<Lock> {
    let open = || File::options().create(true).truncate(false).write(true).open(path);
    let file = ParentOnlyFile::new(open)?;

    let mut deadline = Deadline::after(timeout);
    let mut pause = FIRST_PAUSE;
    loop {
        match try_lock(file.get()) {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) => {}
        }
        let Some(step) = deadline.next_step() else {
            let message = "another process keeps it locked, and may have been stopped";
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        };
        std::thread::sleep(pause.min(step));
        pause = (pause + pause / 8).min(LONGEST_PAUSE);
    }
}

/// A held [`lock`].
#[derive(Debug)]
pub struct Lock(ParentOnlyFile);

impl Lock {
    /// Writes a number into the lock's file. Other processes can read it with [`note`], without
    /// taking the lock.
    ///
    /// All notes have the same length. So a note replaces the last one completely, and only the
    /// first needs free space on the disk.
    pub fn leave_note(&self, note: u64) -> io::Result<()> {
        // A write beyond `ulimit -f` would kill the process.
        check_size(NOTE_LEN as u64)?;
        let mut file = self.0.get();
        file.rewind()?;
        file.write_all(format!("{note:0NOTE_LEN$x}").as_bytes())
    }
}

/// The last note in the lock's file at `path`.
pub fn note(path: &Path) -> Option<u64> {
    let digits = fs::read_to_string(path).ok()?;
    u64::from_str_radix(&digits, 16).ok()
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned has a copy of the descriptor.
        unlock(self.0.get());
    }
}

/// `path` with `suffix` added to its name.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Replaces a file so that a crash, or a loss of power, leaves either the old or the new contents.
///
/// The caller holds the file's lock. So the draft can always have the same name, and killed
/// processes do not leave more and more drafts behind.
///
/// An editor takes no lock. So if the file no longer has the stamp `old`, or is held open,
/// it is left as it is, and this returns false.
pub(crate) fn replace(path: &Path, old: Option<Stamp>, bytes: &[u8]) -> io::Result<bool> {
    let permissions = fs::metadata(path).ok().map(|metadata| metadata.permissions());
    // A rename can replace even a read-only file, so that is checked here.
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    // A write beyond `ulimit -f` would kill the process.
    check_size(bytes.len() as u64)?;

    let draft = beside(path, ".new");
    let renamed = write_to_disk(&draft, permissions, bytes)
        .and_then(|()| rename_if_untouched(&draft, path, old));
    if !matches!(renamed, Ok(true)) {
        let _ = fs::remove_file(&draft);
        return renamed;
    }

    // The rename survives a loss of power only once the folder is on the disk too.
    if let Some(folder) = path.parent() {
        sync_folder(folder)?;
    }
    Ok(true)
}

/// Writes a file, waits until it is on the disk, and closes it. `permissions` are those of the file
/// that it will replace, if there is one.
fn write_to_disk(
    path: &Path,
    permissions: Option<fs::Permissions>,
    bytes: &[u8],
) -> io::Result<()> {
    let mut file = File::create(path)?;
    if let Some(permissions) = permissions {
        file.set_permissions(permissions)?;
    }
    file.write_all(bytes)?;
    file.sync_all()
}

/// Moves `draft` to `path`. Returns false, and moves nothing, if `path` no longer has the stamp
/// `old` or another program is using it.
fn rename_if_untouched(draft: &Path, path: &Path, old: Option<Stamp>) -> io::Result<bool> {
    if Stamp::of(path) != old || is_being_written(path) {
        return Ok(false);
    }
    match fs::rename(draft, path) {
        Ok(()) => Ok(true),
        Err(cause) if is_in_use(&cause) => Ok(false),
        Err(cause) => Err(cause),
    }
}

/// Makes a file with all its contents at once. Returns false if it exists already. The caller holds
/// the file's lock.
pub(crate) fn create(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // A write beyond `ulimit -f` would kill the process.
    check_size(bytes.len() as u64)?;
    let draft = beside(path, ".new");
    // Unlike a rename, a link never replaces a file that an editor has just made.
    let linked = fs::write(&draft, bytes).and_then(|()| fs::hard_link(&draft, path));
    let _ = fs::remove_file(&draft);
    match linked {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_an_editor_has_saved_meanwhile_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("settings.toml");
        fs::write(&path, "").unwrap();
        let emptied = Stamp::of(&path);
        fs::write(&path, "the user's").unwrap();
        assert!(!replace(&path, emptied, b"ours").unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "the user's");
        assert!(!beside(&path, ".new").exists());
        assert!(replace(&path, Stamp::of(&path), b"ours").unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "ours");
    }
}
