//! A host's timings in memory, and the jobs of named work that it has under way on each device.
//!
//! The timings are saved to one file, which all of the application's processes share. A device's
//! *load* is the jobs that this host has placed on it and that have not ended. A *warm-up* opens a
//! device in the background, for later jobs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpuhost_plugin_api::DeviceId;
use gpuhost_system::sync::{Mutex, MutexGuard};

use super::curve::Seconds;
use super::timings::{Timings, TimingsFile};
use crate::cache::Cache;

/// While jobs run, the timings are saved at most this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps a host's timings, and merges them with those of the application's other processes.
pub struct Learner {
    file: TimingsFile,
    /// The timings in it are read from the file at its first use.
    learned: OnceLock<Mutex<Learned>>,
    /// Held while the file is merged or written. It is taken before `learned`.
    saving: Mutex<()>,
}

#[derive(Default)]
pub struct Learned {
    pub timings: Timings,
    pub loads: BTreeMap<DeviceId, Load>,
    /// When this host last placed a job.
    pub last_job_at: Option<Instant>,
    is_unsaved: bool,
    /// When a save was last started.
    saved_at: Option<Instant>,
}

/// The named jobs that are running on a device or waiting for it.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub jobs: u64,
    /// When the jobs should all be done, if they run one after another.
    done_at: Option<Instant>,
    /// When a warm-up of the device was last started.
    pub warmed_at: Option<Instant>,
}

impl Load {
    /// How long a new job would wait, on a device that runs `slots` jobs at once.
    ///
    /// It does not wait if a slot is free. Otherwise the remaining work is taken to be spread
    /// evenly over the slots.
    pub fn wait(&self, slots: u64, now: Instant) -> Seconds {
        match self.done_at {
            Some(done_at) if self.jobs >= slots => (done_at - now).as_secs_f64() / slots as f64,
            _ => 0.0,
        }
    }

    /// Adds a job that should take `time`, and moves the expected end of all jobs back by that
    /// much. On an idle device the job starts `now`.
    pub fn add(&mut self, time: Seconds, now: Instant) {
        let start = match self.done_at {
            Some(done_at) if self.jobs > 0 => done_at.max(now),
            _ => now,
        };
        self.jobs += 1;
        let time = Duration::try_from_secs_f64(time).ok();
        self.done_at = time.and_then(|time| start.checked_add(time));
    }
}

impl Learner {
    pub fn new(cache: Cache, application: &str) -> Arc<Self> {
        let file = TimingsFile::new(cache, application);
        Arc::new(Learner { file, learned: OnceLock::new(), saving: Mutex::new(()) })
    }

    /// Locks what has been learned. The first call reads the application's saved timings.
    pub fn learned(&self) -> MutexGuard<'_, Learned> {
        let read =
            || Learned { timings: self.file.read().unwrap_or_default(), ..Learned::default() };
        self.learned.get_or_init(|| Mutex::new(read())).lock()
    }

    /// Applies `change` to the timings. If no save has been started lately, this starts one on
    /// another thread, so that the job does not wait for the disk.
    pub fn record(self: &Arc<Self>, change: impl FnOnce(&mut Timings)) {
        let mut learned = self.learned();
        change(&mut learned.timings);
        learned.is_unsaved = true;

        if learned.saved_at.is_some_and(|time| time.elapsed() <= SAVE_INTERVAL) {
            return;
        }
        learned.saved_at = Some(Instant::now());
        drop(learned);

        // If no thread can be started, the timings stay unsaved until the next save.
        let learner = self.clone();
        let thread = std::thread::Builder::new().name("gpuhost-timings".into());
        let _ = thread.spawn(move || learner.save());
    }

    /// Writes the timings to the cache, if they have changed since the last save. What other
    /// processes have saved is merged in first, so that it is not overwritten.
    pub fn save(&self) {
        let _saving = self.saving.lock();
        let Some(learned) = self.learned.get() else { return };
        let was_unsaved = std::mem::take(&mut learned.lock().is_unsaved);
        if was_unsaved {
            self.file.write(&self.merged());
        }
    }

    /// All that this host and the application's other processes have learned.
    pub fn latest(&self) -> Timings {
        let _saving = self.saving.lock();
        self.merged()
    }

    /// Forgets all timings. The application's other processes follow when they next merge.
    pub fn forget(&self) {
        let _saving = self.saving.lock();
        let empty = self.file.clear();
        self.learned().timings = empty;
    }

    /// Merges the saved timings into those in memory, and returns a copy. The caller holds
    /// `saving`.
    fn merged(&self) -> Timings {
        let saved = self.file.read();
        let mut learned = self.learned();
        if let Some(saved) = saved {
            learned.timings.merge(saved);
        }
        learned.timings.clone()
    }
}
