//! The settings as a running host sees them: the last good ones, until new ones have settled.
//!
//! Nothing watches the files, since one inotify watch costs a short process 8 ms. Two `stat` calls
//! before each decision notice a change sooner, for a few microseconds.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuhost_system::Deadline;

use crate::saving::Progress;
use crate::store::Stamps;
use crate::{Loaded, Store};

/// How long a decision waits for a save to end, before it goes by the last good settings.
const SAVE_TIMEOUT: Duration = Duration::from_millis(250);
/// The same where there are none yet, and the alternative is software.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);

/// A [`Store`], and what was last read from it. Equal settings are always the same `Arc`.
pub struct LiveSettings {
    store: Store,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    /// `None` if the files have to be read again whatever they look like.
    stamps: Option<Stamps>,
    loaded: Arc<Loaded>,
    /// Whether `loaded` has settings that were once read whole.
    is_good: bool,
}

impl LiveSettings {
    /// Reads nothing yet.
    pub fn new(store: Store) -> Self {
        LiveSettings { store, seen: Mutex::new(None) }
    }

    /// Where they are kept.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The settings to decide by. While a file is being written, this waits a moment for its end.
    pub fn settled(&self) -> Arc<Loaded> {
        self.read(SAVE_TIMEOUT)
    }

    /// The settings to show. Only the first call may wait.
    pub fn latest(&self) -> Arc<Loaded> {
        self.read(Duration::ZERO)
    }

    fn read(&self, timeout: Duration) -> Arc<Loaded> {
        let mut deadline = Deadline::after(timeout);
        loop {
            let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
            let stamps = self.store.stamp();
            if let Some(seen) = seen.as_ref().filter(|seen| seen.stamps == Some(stamps)) {
                return seen.loaded.clone();
            }
            let progress = self.store.progress();
            let loaded = (progress == Progress::Settled).then(|| self.store.load());
            if let Some(loaded) = loaded.filter(|_| self.store.stamp() == stamps) {
                let last = seen.take();
                return seen.insert(Seen::after(last, loaded, stamps)).loaded.clone();
            }
            if seen.is_none() {
                deadline.set_limit(FIRST_TIMEOUT);
            }
            let is_over = deadline.next_step().is_none();
            match &*seen {
                Some(seen) if is_over || progress == Progress::Blank => return seen.loaded.clone(),
                None if is_over => {
                    let loaded = Arc::new(Loaded::failed(self.store.being_saved()));
                    return seen
                        .insert(Seen { stamps: None, loaded, is_good: false })
                        .loaded
                        .clone();
                }
                _ => drop(seen),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Seen {
    fn after(last: Option<Seen>, mut loaded: Loaded, stamps: Stamps) -> Self {
        let last_good = last.as_ref().filter(|last| last.is_good);
        let is_good = loaded.error.is_none() || last_good.is_some();
        if let Some(last) = last_good.filter(|_| loaded.error.is_some()) {
            loaded = Loaded { error: loaded.error, ..(*last.loaded).clone() };
        }
        // A lack of descriptors, say, passes without the file changing.
        let may_pass = matches!(loaded.error, Some(crate::SettingsError::Io { .. }));
        let same = last.map(|last| last.loaded).filter(|last| **last == loaded);
        let loaded = same.unwrap_or_else(|| Arc::new(loaded));
        Seen { stamps: (!may_pass).then_some(stamps), loaded, is_good }
    }
}
