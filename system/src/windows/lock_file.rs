//! A file that processes use to coordinate: it has numbered locks, and they can sleep until one of
//! its first 32-bit words changes.
//!
//! A child process must be able to hold its parent's locks, so that a program under `gpuhost exec`
//! keeps its lease. But on Windows a locked range of a file belongs to one process. So each lock
//! but the first is a named event. Such a lock is held for as long as its event exists, which is
//! while any process has a handle to it. Lock 0, `FILE_LOCK`, is a real lock on the file.
//!
//! Each word also has a named event, which is set to wake the thread that sleeps on that word.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::os::windows::fs::FileExt;
use std::os::windows::io::OwnedHandle;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::event::{Event, NamedEvent, inheritable, wait_any};
use super::files;

/// The number of the one lock that is a real lock on the file.
///
/// Every process competes for this lock. If it were an event, a process that had merely looked at
/// the event would keep it alive, and so keep the lock taken.
const FILE_LOCK: u64 = 0;

/// An open lock file. Its locks belong to this value and not to the process. The system releases
/// them when the last process that has them ends.
pub struct LockFile {
    file: File,
    /// The start of its events' names, which identifies the file.
    prefix: String,
    /// The events of the locks that this value holds, by number.
    locks: Mutex<BTreeMap<u64, Event>>,
    /// The event that `wait` sleeps on, or `None` if it could not be created.
    woken: OnceLock<Option<Event>>,
}

/// An empty lock file that only this process uses.
pub struct PrivateFile(tempfile::TempPath);

impl PrivateFile {
    /// Creates the file, in the temporary folder.
    pub fn new() -> io::Result<Self> {
        Ok(PrivateFile(tempfile::NamedTempFile::with_prefix("gpuhost-")?.into_temp_path()))
    }

    /// Opens the file. Each `LockFile` that this returns has locks of its own.
    pub fn open(&self) -> io::Result<LockFile> {
        let file = File::options().read(true).write(true).open(&self.0)?;
        LockFile::from_file(file, "Local")
    }
}

/// Keep this until the program that inherits the locks has started. Any other program that starts
/// meanwhile inherits them too.
pub struct Inherited(#[expect(dead_code, reason = "held for its drop")] Vec<OwnedHandle>);

impl LockFile {
    /// Opens the file at `path`, creating it and its folder if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = match open() {
            Ok(file) => file,
            Err(_) => {
                files::create_private_folder(path.parent().unwrap_or(path))?;
                // This retries while another program, such as a virus scanner, has the file open.
                crate::paths::patiently(open)?
            }
        };
        // The names of the file's events must be visible in every log-on session, since the same
        // user's scheduled task or remote shell runs in another one.
        LockFile::from_file(file, "Global")
    }

    /// Wraps an open file, and chooses the prefix of its events' names. The prefix comes from the
    /// file's identity on disk, so all processes agree on it, whichever path they used.
    ///
    /// `namespace` says who can see those names: `Local` for this log-on session, or `Global` for
    /// all.
    fn from_file(file: File, namespace: &str) -> io::Result<Self> {
        let (volume, index) = files::Stamp::of_open(&file)?.identity;
        let prefix = format!(r"{namespace}\gpuhost-{volume:x}-{index:x}");
        Ok(LockFile { file, prefix, locks: Mutex::default(), woken: OnceLock::new() })
    }

    /// Reads from `offset` into `bytes`, and returns how many bytes were read.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.seek_read(bytes, offset)
    }

    /// Writes all of `bytes` at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let written = self.file.seek_write(bytes, offset)?;
        if written != bytes.len() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        Ok(())
    }

    /// Takes a lock without waiting. Returns false if it is held already.
    pub fn try_lock(&self, number: u64) -> io::Result<bool> {
        if number == FILE_LOCK {
            return match files::try_lock(&self.file) {
                Ok(()) => Ok(true),
                Err(TryLockError::WouldBlock) => Ok(false),
                Err(TryLockError::Error(cause)) => Err(cause),
            };
        }

        // Whoever creates the event holds the lock, by keeping the event open.
        match Event::named(&self.lock_event_name(number)) {
            Ok(NamedEvent { event, is_new: true }) => {
                let previous = self.locks().insert(number, event);
                Ok(previous.is_none())
            }
            Ok(NamedEvent { is_new: false, .. }) => Ok(false),
            // An elevated process's event cannot be opened, but it still means that the lock is
            // held.
            Err(_) if self.is_locked(number) => Ok(false),
            Err(cause) => Err(cause),
        }
    }

    /// Releases a lock that this value holds, by closing its event. The one lock that has no event
    /// is the lock on the file itself.
    pub fn unlock(&self, number: u64) {
        let was_event = self.locks().remove(&number).is_some();
        if !was_event {
            files::unlock(&self.file);
        }
    }

    /// Whether another `LockFile` holds the lock, which is so if the lock's event exists. This
    /// value's own locks do not count. It cannot tell for `FILE_LOCK`, which has no event.
    pub fn is_locked(&self, number: u64) -> bool {
        let opened = Event::open(&self.lock_event_name(number));
        if self.locks().contains_key(&number) {
            return false;
        }
        match opened {
            Ok(_) => true,
            // An elevated process's event cannot be opened, but it still exists.
            Err(cause) => cause.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    /// Lets the program that `command` runs hold this value's locks too, by making inheritable
    /// copies of their events. The command needs no change, since it passes on every inheritable
    /// handle.
    pub fn pass_to(&self, _command: &mut Command) -> io::Result<Inherited> {
        let mut handles = Vec::new();
        for event in self.locks().values() {
            handles.push(inheritable(&event.0)?);
        }
        Ok(Inherited(handles))
    }

    /// Wakes one thread that sleeps on the word with this index. Any other sleeper notices the
    /// change when its timeout runs out.
    pub fn wake(&self, index: usize) {
        if let Ok(event) = Event::open(&self.word_event_name(index)) {
            event.set();
        }
    }

    /// Sleeps while the word with this index is `expected`, for at most `timeout`, and returns
    /// whether the word has changed. Every call on one `LockFile` must pass the same index, because
    /// the event of the first call is kept.
    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        // The event has to exist before the word is read, or a wake in between would be lost.
        let event = self.woken.get_or_init(|| {
            let named = Event::named(&self.word_event_name(index)).ok()?;
            Some(named.event)
        });

        let mut word = [0; size_of::<u32>()];
        let offset = (index * size_of::<u32>()) as u64;
        self.read_at(&mut word, offset)?;
        if u32::from_ne_bytes(word) != expected {
            return Ok(true);
        }

        if let Some(event) = event {
            wait_any(&[event.raw()], timeout);
        } else {
            // The event could not be created, so a change is only noticed after the timeout.
            std::thread::sleep(timeout);
        }

        self.read_at(&mut word, offset)?;
        Ok(u32::from_ne_bytes(word) != expected)
    }

    fn lock_event_name(&self, number: u64) -> String {
        format!("{}-{number}", self.prefix)
    }

    fn word_event_name(&self, index: usize) -> String {
        format!("{}-word-{index}", self.prefix)
    }

    fn locks(&self) -> MutexGuard<'_, BTreeMap<u64, Event>> {
        self.locks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
