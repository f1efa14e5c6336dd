//! A table for one host's own resources, in its memory.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::unsupported;

#[derive(Default)]
struct Contents {
    bytes: Cursor<Vec<u8>>,
    /// Who has each lock.
    locks: BTreeMap<u64, u64>,
}

pub struct PrivateFile(Arc<(Mutex<Contents>, Condvar)>);

pub struct LockFile {
    shared: Arc<(Mutex<Contents>, Condvar)>,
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
    pub fn open(_: &std::path::Path) -> io::Result<Self> {
        unsupported()
    }

    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.at(offset).bytes.read(bytes)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.at(offset).bytes.write_all(bytes)
    }

    pub fn try_lock(&self, number: u64) -> io::Result<bool> {
        Ok(*self.at(0).locks.entry(number).or_insert(self.id) == self.id)
    }

    pub fn unlock(&self, number: u64) {
        self.at(0).locks.remove(&number);
    }

    pub fn is_locked(&self, number: u64) -> bool {
        self.at(0).locks.get(&number).is_some_and(|&holder| holder != self.id)
    }

    pub fn pass_to(&self, _: &mut std::process::Command) -> io::Result<Inherited> {
        unsupported()
    }

    pub fn wake(&self, _index: usize) {
        self.shared.1.notify_all();
    }

    pub fn wait(&self, index: usize, expected: u32, timeout: Duration) -> io::Result<bool> {
        let word = expected.to_ne_bytes();
        let is_same =
            |it: &mut Contents| it.bytes.get_ref().get(4 * index..4 * index + 4) == Some(&word);
        let woken = self.shared.1.wait_timeout_while(self.at(0), timeout, is_same);
        Ok(!woken.unwrap_or_else(PoisonError::into_inner).1.timed_out())
    }

    fn at(&self, offset: u64) -> MutexGuard<'_, Contents> {
        let mut contents = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        contents.bytes.set_position(offset);
        contents
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        self.at(0).locks.retain(|_, holder| *holder != self.id);
    }
}
