//! A record of the cache that several processes change, and that running hosts follow.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpuhost_system::files::Stamp;
use gpuhost_system::sync::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Key, SMALL_SECTION, Section};

pub struct SharedRecord<T> {
    cache: Cache,
    key: Key,
    path: PathBuf,
    seen: Mutex<(Option<Stamp>, Arc<T>)>,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> SharedRecord<T> {
    /// Every release finds it by `name`, so that must change with the record's format.
    pub fn new(cache: Cache, name: &str) -> Self {
        let key = Key::named(name);
        SharedRecord { path: cache.path(Section::History, key), cache, key, seen: Mutex::default() }
    }

    /// The record as it is now, for one `stat`. An unchanged one is the same `Arc`.
    pub fn read(&self) -> Arc<T> {
        let mut seen = self.seen.lock();
        let stamp = Stamp::of(&self.path);
        if seen.0 != stamp {
            let record = self.cache.read(Section::History, self.key).unwrap_or_default();
            *seen = (stamp, Arc::new(record));
        }
        seen.1.clone()
    }

    /// The record as the last [`SharedRecord::read`] found it.
    pub fn last_read(&self) -> Arc<T> {
        self.seen.lock().1.clone()
    }

    /// Saves a change, if it is one. Where the cache cannot be written, this host alone sees it.
    pub fn update(&self, change: impl Fn(&mut T)) {
        let changed = || {
            let old = self.read();
            let mut new = T::clone(&old);
            change(&mut new);
            (new != *old).then_some(new)
        };
        if changed().is_some() {
            let _lock = self.cache.lock(Section::History, self.key, Duration::from_secs(1));
            if let Some(new) = changed() {
                self.cache.write(Section::History, self.key, &new, SMALL_SECTION);
                *self.seen.lock() = (Stamp::of(&self.path), Arc::new(new));
            }
        }
    }
}
