//! Writing a file that several processes share: under a lock, and whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuhost_system::Deadline;
use gpuhost_system::files::{
    Stamp, check_size, is_being_written, is_in_use, sync_folder, try_lock, unlock,
};
use gpuhost_system::fork::ParentOnlyFile;

/// Takes the lock at `path`, making the file if need be. It is held until the result is dropped.
///
/// A holder that has been stopped must not stop everyone, so this gives up after `timeout`.
pub fn lock(path: &Path, timeout: Duration) -> io::Result<Lock> {
    let open = || File::options().create(true).truncate(false).write(true).open(path);
    let file = ParentOnlyFile::new(open)?;
    let (mut deadline, mut pause) = (Deadline::after(timeout), Duration::from_micros(200));
    loop {
        match (try_lock(file.get()), deadline.next_step()) {
            (Ok(()), _) => return Ok(Lock(file)),
            (Err(TryLockError::Error(cause)), _) => return Err(cause),
            (Err(TryLockError::WouldBlock), None) => {
                let message = "another process keeps it locked, and may have been stopped";
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            (Err(TryLockError::WouldBlock), Some(step)) => std::thread::sleep(pause.min(step)),
        }
        pause = (pause * 9 / 8).min(Duration::from_millis(5));
    }
}

/// A held [`lock`].
#[derive(Debug)]
pub struct Lock(ParentOnlyFile);

impl Lock {
    /// Leaves a number in the lock's file, for those who do not hold it. Every note has one
    /// length, so none is ever half there and only the first needs room.
    pub fn leave_note(&self, note: u64) -> io::Result<()> {
        check_size(16)?;
        let mut file = self.0.get();
        file.rewind()?;
        file.write_all(format!("{note:016x}").as_bytes())
    }
}

/// The last note in the lock's file at `path`.
pub fn note(path: &Path) -> Option<u64> {
    u64::from_str_radix(&fs::read_to_string(path).ok()?, 16).ok()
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

/// Replaces a file so that a crash, or a loss of power, leaves the old or the new. The caller
/// holds the file's lock, so one name for the draft will do and kills leave no litter.
///
/// An editor takes no lock. So if the file no longer has the stamp `old`, or is held open,
/// it is left as it is, and this returns false.
pub(crate) fn replace(path: &Path, old: Option<Stamp>, bytes: &[u8]) -> io::Result<bool> {
    let permissions = fs::metadata(path).ok().map(|old| old.permissions());
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    check_size(bytes.len() as u64)?;
    let draft = beside(path, ".new");
    let written = File::create(&draft).and_then(|mut file| {
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        file.write_all(bytes)?;
        file.sync_all()?;
        drop(file);
        match (Stamp::of(path) == old && !is_being_written(path)).then(|| fs::rename(&draft, path))
        {
            Some(Err(cause)) if is_in_use(&cause) => Ok(None),
            renamed => renamed.transpose(),
        }
    });
    if !matches!(written, Ok(Some(()))) {
        let _ = fs::remove_file(&draft);
        return written.map(|_| false);
    }
    path.parent().map_or(Ok(()), sync_folder).map(|()| true)
}

/// Makes a file, whole, unless it exists. The caller holds its lock.
pub(crate) fn create(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    check_size(bytes.len() as u64)?;
    let draft = beside(path, ".new");
    let linked = fs::write(&draft, bytes).and_then(|()| fs::hard_link(&draft, path));
    let _ = fs::remove_file(&draft);
    match linked {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        linked => linked.map(|()| true),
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
