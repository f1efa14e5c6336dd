//! Files that several processes share: noticing a change, taking turns, and replacing whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// What changes when a file is written, replaced, or given other permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    len: u64,
    changed: (i64, i64),
    access: (u32, u32, u32),
}

impl Stamp {
    /// The stamp of the file that `path` leads to, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        // A device node's times move whenever a session manager looks at it.
        let dated = file.is_file() || file.is_dir();
        let changed = if dated { (file.mtime(), file.mtime_nsec()) } else { (0, 0) };
        let access = (file.mode(), file.uid(), file.gid());
        Some(Stamp { inode: file.ino(), len: file.len(), changed, access })
    }
}

/// Takes the lock at `path`, making the file if need be. It is held until the result is dropped.
///
/// A holder that has been stopped must not stop everyone, so this gives up after `patience`.
pub fn lock(path: &Path, patience: Duration) -> io::Result<Lock> {
    let file = File::options().create(true).truncate(false).write(true).open(path)?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) if start.elapsed() > patience => {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "another process keeps it locked",
                ));
            }
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(
                    (start.elapsed() / 8)
                        .clamp(Duration::from_micros(200), Duration::from_millis(5)),
                );
            }
        }
    }
}

/// A held [`lock`].
#[derive(Debug)]
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned has a copy of the descriptor.
        let _ = self.0.unlock();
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
/// An editor takes no lock. So if the file no longer has the stamp `old`, it is left as it is, and
/// this returns false.
pub(crate) fn replace(path: &Path, old: Option<Stamp>, bytes: &[u8]) -> io::Result<bool> {
    let permissions = fs::metadata(path).ok().map(|old| old.permissions());
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    let draft = beside(path, ".new");
    let written = File::create(&draft).and_then(|mut file| {
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        file.write_all(bytes)?;
        file.sync_all()?;
        (Stamp::of(path) == old).then(|| fs::rename(&draft, path)).transpose()
    });
    if !matches!(written, Ok(Some(()))) {
        let _ = fs::remove_file(&draft);
        return written.map(|_| false);
    }
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all()).map(|()| true)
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
