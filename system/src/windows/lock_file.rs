//! A file with numbered locks, and whose first words can be slept on.
//!
//! A locked range belongs to one process and cannot be inherited. So each lock but the first is a
//! named event, which exists for as long as any process has it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::windows::fs::FileExt;
use std::os::windows::io::OwnedHandle;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::event::{Event, inheritable, wait_any};
use super::files;

/// Its locks belong to this value, and the system drops them when the last process that has them ends.
pub struct LockFile {
    file: File,
    /// What its events' names start with.
    prefix: String,
    locks: Mutex<BTreeMap<u64, Event>>,
    woken: OnceLock<Option<Event>>,
}

/// An empty file for this process alone.
pub struct PrivateFile(tempfile::TempPath);

impl PrivateFile {
    /// Makes one.
    pub fn new() -> io::Result<Self> {
        Ok(PrivateFile(tempfile::NamedTempFile::with_prefix("gpuhost-")?.into_temp_path()))
    }

    /// Opens it, with locks of its own.
    pub fn open(&self) -> io::Result<LockFile> {
        LockFile::of(File::options().read(true).write(true).open(&self.0)?, "Local")
    }
}

/// What must be kept until a program that inherits locks has started. Any that starts meanwhile does.
pub struct Inherited(#[expect(dead_code, reason = "held for its drop")] Vec<OwnedHandle>);

impl LockFile {
    /// Opens a file, making it and its folder if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = open().or_else(|_| {
            files::create_private_folder(path.parent().unwrap_or(path))?;
            crate::paths::patiently(open)
        })?;
        // A scheduled task or a remote shell has another session.
        LockFile::of(file, "Global")
    }

    fn of(file: File, scope: &str) -> io::Result<Self> {
        let (volume, index) = files::Stamp::of_open(&file)?.identity;
        let (prefix, (locks, woken)) =
            (format!(r"{scope}\gpuhost-{volume:x}-{index:x}"), Default::default());
        Ok(LockFile { file, prefix, locks, woken })
    }

    /// Reads what there is at `offset`, and returns how much that was.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.seek_read(bytes, offset)
    }

    /// Writes all of `bytes` at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let is_whole = self.file.seek_write(bytes, offset)? == bytes.len();
        is_whole.then_some(()).ok_or(io::ErrorKind::WriteZero.into())
    }

    /// Takes a lock, unless another has it.
    pub fn try_lock(&self, number: u64) -> io::Result<bool> {
        // All want the first, and one that had merely looked at its event would keep that alive.
        if number == 0 {
            return match files::try_lock(&self.file) {
                Err(std::fs::TryLockError::WouldBlock) => Ok(false),
                result => Ok(result.map(|()| true)?),
            };
        }
        match Event::named(&format!("{}-{number}", self.prefix)) {
            Ok((event, true)) => Ok(self.locks().insert(number, event).is_none()),
            Err(_) if self.is_locked(number) => Ok(false),
            result => result.map(|_| false),
        }
    }

    /// Gives a lock up.
    pub fn unlock(&self, number: u64) {
        if self.locks().remove(&number).is_none() {
            files::unlock(&self.file);
        }
    }

    /// Whether another has the lock. An elevated process's event cannot be opened, and still exists.
    pub fn is_locked(&self, number: u64) -> bool {
        let opened = Event::open(&format!("{}-{number}", self.prefix));
        !self.locks().contains_key(&number)
            && opened.map_or_else(|it| it.kind() == io::ErrorKind::PermissionDenied, |_| true)
    }

    /// Lets the program that `command` runs hold its locks too.
    pub fn pass_to(&self, _command: &mut Command) -> io::Result<Inherited> {
        self.locks().values().map(|it| inheritable(&it.0)).collect::<io::Result<_>>().map(Inherited)
    }

    /// Wakes one who sleeps on the word with this index. Any other sees it at its timeout.
    pub fn wake(&self, index: usize) {
        let _ = Event::open(&format!("{}-word-{index}", self.prefix)).map(|event| event.set());
    }

    /// Sleeps while that word is `expected`, and returns whether it has changed. The index is the
    /// same in each call.
    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        let make = || Event::named(&format!("{}-word-{index}", self.prefix)).ok().map(|it| it.0);
        let (event, mut word) = (self.woken.get_or_init(make), [0; 4]);
        let mut has_changed = || {
            self.read_at(&mut word, 4 * index as u64).map(|_| u32::from_ne_bytes(word) != expected)
        };
        match event {
            _ if has_changed()? => return Ok(true),
            Some(event) => drop(wait_any(&[event.raw()], timeout)),
            None => std::thread::sleep(timeout),
        }
        has_changed()
    }

    fn locks(&self) -> MutexGuard<'_, BTreeMap<u64, Event>> {
        self.locks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
