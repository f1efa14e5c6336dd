//! The settings as a running host sees them: the last good ones, until new ones have settled.
//!
//! Nothing watches the files, because one inotify watch costs a short-lived process 8 ms. Instead,
//! each decision is preceded by two `stat` calls. They take a few microseconds, and notice a change
//! sooner than a watch would.
//!
//! A file's *stamp* is what `stat` tells of it. A file has *settled* when no program is in the
//! middle of saving it. Settings are *good* if they were read without an error.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuhost_system::Deadline;

use crate::saving::Progress;
use crate::store::Stamps;
use crate::{Loaded, SettingsError, Store};

/// How long a decision waits for a save to end, before it goes by the last good settings.
const SAVE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long the first read waits for a save to end. It waits longer, because there are no earlier
/// settings, and giving up means running in software.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a waiting reader looks at the files.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A [`Store`], and what was last read from it. Unchanged settings keep their `Arc`.
pub struct LiveSettings {
    store: Store,
    seen: Mutex<Option<Seen>>,
}

/// The result of the last read.
struct Seen {
    /// The files' stamps at that time. `None` if they must be read again even if unchanged.
    stamps: Option<Stamps>,
    loaded: Arc<Loaded>,
    /// Whether the settings in `loaded` come from a read without an error, now or earlier.
    is_good: bool,
}

impl LiveSettings {
    /// Reads nothing yet.
    pub fn new(store: Store) -> Self {
        LiveSettings { store, seen: Mutex::new(None) }
    }

    /// Where the settings are kept.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The settings to decide by. While a file is being written, this waits a moment for its end.
    pub fn settled(&self) -> Arc<Loaded> {
        self.read(SAVE_TIMEOUT)
    }

    /// The settings to show. This does not wait for a save to end, except at the first call, when
    /// there are no earlier settings to return.
    pub fn latest(&self) -> Arc<Loaded> {
        self.read(Duration::ZERO)
    }

    /// The current settings. If a save does not end within `timeout`, the last ones.
    fn read(&self, timeout: Duration) -> Arc<Loaded> {
        let mut deadline = Deadline::after(timeout);
        loop {
            if let Some(loaded) = self.try_read(&mut deadline) {
                return loaded;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Looks at the files once, and reads them if they have changed and settled.
    ///
    /// While a save is under way, this returns `None` so that the caller tries again. Once
    /// `deadline` has passed, it returns the last settings instead, or an error if there are none.
    fn try_read(&self, deadline: &mut Deadline) -> Option<Arc<Loaded>> {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let stamps = self.store.stamp();
        if let Some(last) = &*seen
            && last.stamps == Some(stamps)
        {
            return Some(last.loaded.clone());
        }

        let progress = self.store.progress();
        if progress == Progress::Settled {
            let loaded = self.store.load();
            // If a save began during the read, the text may be incomplete.
            if self.store.stamp() == stamps {
                let new = Seen::after(seen.take(), loaded, stamps);
                return Some(seen.insert(new).loaded.clone());
            }
        }

        // A save is under way.
        if let Some(last) = &*seen {
            let is_out_of_time = deadline.next_step().is_none();
            // A missing or empty file can take a second to count as settled. That is longer than a
            // decision may wait, so it is not waited for at all.
            if is_out_of_time || progress == Progress::Blank {
                return Some(last.loaded.clone());
            }
            return None;
        }

        // There are no earlier settings to fall back on, so this read waits longer.
        deadline.set_limit(FIRST_TIMEOUT);
        if deadline.next_step().is_some() {
            return None;
        }
        let loaded = Arc::new(Loaded::failed(self.store.being_saved()));
        *seen = Some(Seen { stamps: None, loaded: loaded.clone(), is_good: false });
        Some(loaded)
    }
}

impl Seen {
    /// What to remember of a new read, which has given `loaded` from files with these `stamps`.
    /// `last` is what was remembered before.
    fn after(last: Option<Seen>, mut loaded: Loaded, stamps: Stamps) -> Self {
        // After an error, the last good settings stay in force, together with that error.
        let mut is_good = loaded.error.is_none();
        if loaded.error.is_some()
            && let Some(last) = &last
            && last.is_good
        {
            loaded = Loaded { error: loaded.error, ..Loaded::clone(&last.loaded) };
            is_good = true;
        }

        // An I/O error, such as a lack of descriptors, can go away without the file changing. So no
        // stamps are kept, which makes the next call read the files again.
        let stamps = match loaded.error {
            Some(SettingsError::Io { .. }) => None,
            _ => Some(stamps),
        };

        // Callers compare pointers to notice a change, so equal settings keep their `Arc`.
        let loaded = match last {
            Some(last) if *last.loaded == loaded => last.loaded,
            _ => Arc::new(loaded),
        };
        Seen { stamps, loaded, is_good }
    }
}
