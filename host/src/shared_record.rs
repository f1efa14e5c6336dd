//! A record of the cache that several processes change, and that running hosts follow.
//!
//! To *follow* it, a host compares the file's *stamp*, its metadata, with the one that it last saw.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::files::Stamp;
use gpuhost_system::sync::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Key, SMALL_SECTION, Section};

/// How long an update waits for another process's update.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// A record, with a copy in memory that is read again when the file changes. A missing or damaged
/// record reads as `T::default()`.
pub struct SharedRecord<T> {
    cache: Cache,
    key: Key,
    path: PathBuf,
    seen: Mutex<Seen<T>>,
}

/// The record as this host last read or wrote it.
#[derive(Default)]
struct Seen<T> {
    /// The file's stamp at that time. `None` if there was no file.
    stamp: Option<Stamp>,
    record: Arc<T>,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> SharedRecord<T> {
    /// The record called `name`. It is not read yet. Every release of gpuhost finds the record by
    /// that name, so the name must change when the format does.
    pub fn new(cache: Cache, name: &str) -> Self {
        let key = Key::named(name);
        let path = cache.path(Section::History, key);
        SharedRecord { cache, key, path, seen: Mutex::default() }
    }

    /// The record as it is now. If it is unchanged, this costs one `stat` and returns the same
    /// `Arc` as before.
    pub fn read(&self) -> Arc<T> {
        let mut seen = self.seen.lock();
        let stamp = Stamp::of(&self.path);
        if seen.stamp != stamp {
            let record = self.cache.read(Section::History, self.key).unwrap_or_default();
            *seen = Seen { stamp, record: Arc::new(record) };
        }
        seen.record.clone()
    }

    /// The record as it was last read or updated. This makes no system call.
    pub fn last_read(&self) -> Arc<T> {
        self.seen.lock().record.clone()
    }

    /// Applies `change`, and saves the record if that makes a difference. Where the cache cannot be
    /// written, only this host sees the result.
    ///
    /// `change` may be called twice, on separate copies: once to see whether it changes anything,
    /// and again under the lock.
    pub fn update(&self, change: impl Fn(&mut T)) {
        // Many updates change nothing, and so need no lock.
        if self.changed_copy(&change).is_none() {
            return;
        }

        let _lock = self.cache.lock(Section::History, self.key, LOCK_TIMEOUT);
        // Another process may have written the record meanwhile, so start from a new read.
        let Some(new) = self.changed_copy(&change) else { return };
        self.cache.write(Section::History, self.key, &new, SMALL_SECTION);
        *self.seen.lock() = Seen { stamp: Stamp::of(&self.path), record: Arc::new(new) };
    }

    /// The current record with `change` applied, or `None` if that leaves it as it is.
    fn changed_copy(&self, change: &impl Fn(&mut T)) -> Option<T> {
        let old = self.read();
        let mut new = T::clone(&old);
        change(&mut new);
        if new == *old { None } else { Some(new) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_when_several_hosts_race() {
        let folder = tempfile::tempdir().unwrap();
        let counter = || SharedRecord::<u32>::new(Cache::new(folder.path().into()), "counter");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let counter = counter();
                    for _ in 0..25 {
                        counter.update(|count| *count += 1);
                    }
                });
            }
        });
        assert_eq!(*counter().read(), 100);
    }
}
