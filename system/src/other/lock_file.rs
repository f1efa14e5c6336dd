//! A lock file that exists only in this process's memory.
//!
//! Nothing is shared between processes on this system, but a host still needs a table for its own
//! resources. Linux's `lock_file` module documents each function.
//!
//! A lock file has bytes and numbered locks, and a thread can sleep until one of its 32-bit *words*
//! changes. Here the bytes are a `Vec`, and the locks are a map.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::unsupported;

#[derive(Default)]
struct Contents {
    bytes: Cursor<Vec<u8>>,
    /// For the number of each lock that is held, the id of the `LockFile` that holds it.
    locks: BTreeMap<u64, u64>,
}

/// What a `PrivateFile` shares with each `LockFile` that is opened on it.
#[derive(Default)]
struct Shared {
    contents: Mutex<Contents>,
    changed: Condvar,
}

pub struct PrivateFile(Arc<Shared>);

pub struct LockFile {
    shared: Arc<Shared>,
    /// Tells this value's locks apart from others'.
    id: u64,
}

pub enum Inherited {}

impl PrivateFile {
    pub fn new() -> io::Result<Self> {
        Ok(PrivateFile(Arc::default()))
    }

    pub fn open(&self) -> io::Result<LockFile> {
        Ok(LockFile { shared: self.0.clone(), id: crate::unique() })
    }
}

impl LockFile {
    /// Always fails, since no lock file can be shared between processes here.
    pub fn open(_: &std::path::Path) -> io::Result<Self> {
        unsupported()
    }

    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.contents_at(offset).bytes.read(bytes)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.contents_at(offset).bytes.write_all(bytes)
    }

    /// Takes a lock without waiting. Returns false if another `LockFile` holds it.
    pub fn try_lock(&self, number: u64) -> io::Result<bool> {
        let mut contents = self.contents();
        let holder = *contents.locks.entry(number).or_insert(self.id);
        Ok(holder == self.id)
    }

    pub fn unlock(&self, number: u64) {
        self.contents().locks.remove(&number);
    }

    /// Whether another `LockFile` holds the lock. This value's own locks do not count.
    pub fn is_locked(&self, number: u64) -> bool {
        self.contents().locks.get(&number).is_some_and(|&holder| holder != self.id)
    }

    pub fn pass_to(&self, _: &mut std::process::Command) -> io::Result<Inherited> {
        unsupported()
    }

    /// Wakes every sleeper. Those whose word has not changed go back to sleep.
    pub fn wake(&self, _index: usize) {
        self.shared.changed.notify_all();
    }

    /// Sleeps while the word with this index is `expected`. Returns false if the timeout ran out.
    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        let start = index * size_of::<u32>();
        let word_range = start..start + size_of::<u32>();
        let expected = expected.to_ne_bytes();
        let is_unchanged = |contents: &mut Contents| {
            contents.bytes.get_ref().get(word_range.clone()) == Some(&expected)
        };

        let woken = self.shared.changed.wait_timeout_while(self.contents(), timeout, is_unchanged);
        let (_contents, result) = woken.unwrap_or_else(PoisonError::into_inner);
        Ok(!result.timed_out())
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.shared.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the contents, and moves their cursor to `offset`.
    fn contents_at(&self, offset: u64) -> MutexGuard<'_, Contents> {
        let mut contents = self.contents();
        contents.bytes.set_position(offset);
        contents
    }
}

impl Drop for LockFile {
    /// Releases this value's locks, as closing a real file would.
    fn drop(&mut self) {
        self.contents().locks.retain(|_, holder| *holder != self.id);
    }
}
