//! The lock that a process holds while it works a record out, or changes it.
//!
//! A suspended holder must not hold up other processes. So the holder's *heartbeat* keeps writing a
//! new number, the *note*, into the lock's file, and a waiter gives up if the note stays the same.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use gpuhost_settings::files::{self, Lock};

use super::Section;

/// How often a lock's holder writes a new note into the lock file, to show that it is running.
const HEARTBEAT: Duration = Duration::from_millis(200);
/// If the note stays the same for this long, waiters take the holder to be suspended.
const SILENCE: Duration = Duration::from_secs(1);

/// A lock on one record, so that only one of several racing processes works the record out.
pub struct RecordLock {
    section: Section,
    path: PathBuf,
    _lock: Arc<Lock>,
    /// The heartbeat goes on until this is dropped.
    _heartbeat: mpsc::Sender<()>,
}

impl RecordLock {
    /// Locks the file at `path`. `None` if that fails, or if the wait is given up.
    pub(super) fn take(section: Section, path: PathBuf, timeout: Duration) -> Option<Self> {
        let lock = Arc::new(lock_unless_holder_is_silent(&path, timeout)?);
        let heartbeat = start_heartbeat(Arc::downgrade(&lock));
        Some(RecordLock { section, path, _lock: lock, _heartbeat: heartbeat })
    }
}

impl Drop for RecordLock {
    fn drop(&mut self) {
        // A process that comes later looks for the record first, so it does not need this file.
        if !self.section.keeps_lock_files() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Takes the lock at `path`. Gives up after `timeout`, or sooner if the holder's note has stayed
/// the same for [`SILENCE`], since a suspended holder may keep the lock for any time.
fn lock_unless_holder_is_silent(path: &Path, timeout: Duration) -> Option<Lock> {
    let mut waited = Duration::ZERO;
    loop {
        let note_before = files::note(path);
        let cause = match files::lock(path, SILENCE.min(timeout)) {
            Ok(lock) => return Some(lock),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => cause,
            Err(_) => return None,
        };

        waited += SILENCE;
        let is_holder_silent = files::note(path) == note_before;
        if is_holder_silent || waited >= timeout {
            tracing::warn!("going on without the lock {}: {cause}", path.display());
            return None;
        }
    }
}

/// Starts a thread that keeps changing the lock's note, until the returned sender is dropped. The
/// reference is weak, so that the thread does not keep the lock held.
fn start_heartbeat(lock: Weak<Lock>) -> mpsc::Sender<()> {
    let (keep_beating, ended) = mpsc::channel();
    let beat = move || {
        // Nothing is ever sent. Dropping the sender ends the wait with another error.
        while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            if let Some(lock) = lock.upgrade() {
                let _ = lock.leave_note(gpuhost_system::unique());
            }
        }
    };
    // Without the thread, waiters only give up sooner.
    let _ = std::thread::Builder::new().name("gpuhost-lock".into()).spawn(beat);
    keep_beating
}
