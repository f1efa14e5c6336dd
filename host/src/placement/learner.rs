//! A host's timings in memory, and the named jobs that it has under way.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpuhost_plugin_api::DeviceId;
use gpuhost_system::sync::{Mutex, MutexGuard};

use super::curve::Seconds;
use super::timings::{Timings, TimingsFile};
use crate::cache::Cache;

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Learner {
    file: TimingsFile,
    /// Read at its first use.
    state: OnceLock<Mutex<State>>,
    /// Taken before `state`.
    saving: Mutex<()>,
}

#[derive(Default)]
pub struct State {
    pub timings: Timings,
    pub loads: BTreeMap<DeviceId, Load>,
    pub last_job_at: Option<Instant>,
    is_unsaved: bool,
    saved_at: Option<Instant>,
}

/// The named jobs that are running on a device or waiting for it.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub jobs: u64,
    /// When they should be done, one after another.
    done_at: Option<Instant>,
    pub warmed_at: Option<Instant>,
}

impl Load {
    /// How long a new job would wait.
    pub fn wait(&self, slots: u64, now: Instant) -> Seconds {
        let done_at = self.done_at.filter(|_| self.jobs >= slots);
        done_at.map_or(0.0, |it| (it - now).as_secs_f64() / slots as f64)
    }

    pub fn add(&mut self, time: Seconds, now: Instant) {
        let start = self.done_at.filter(|_| self.jobs > 0).map_or(now, |it| it.max(now));
        let time = Duration::try_from_secs_f64(time).ok();
        (self.jobs, self.done_at) = (self.jobs + 1, time.and_then(|it| start.checked_add(it)));
    }
}

impl Learner {
    pub fn new(cache: Cache, application: &str) -> Arc<Self> {
        let (state, saving) = Default::default();
        Arc::new(Learner { file: TimingsFile::new(cache, application), state, saving })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        let read = || State { timings: self.file.read().unwrap_or_default(), ..State::default() };
        self.state.get_or_init(|| Mutex::new(read())).lock()
    }

    /// Changes the timings. Now and then they are saved, on another thread.
    pub fn record(self: &Arc<Self>, change: impl FnOnce(&mut Timings)) {
        let mut state = self.state();
        change(&mut state.timings);
        state.is_unsaved = true;
        if state.saved_at.is_none_or(|it| it.elapsed() > SAVE_INTERVAL) {
            state.saved_at = Some(Instant::now());
            drop(state);
            let (learner, thread) = (self.clone(), std::thread::Builder::new());
            let _ = thread.name("gpuhost-timings".into()).spawn(move || learner.save());
        }
    }

    pub fn save(&self) {
        let _saving = self.saving.lock();
        if self.state.get().is_some_and(|it| std::mem::take(&mut it.lock().is_unsaved)) {
            self.file.write(&self.merged());
        }
    }

    /// All that this host and the application's other processes have learned.
    pub fn latest(&self) -> Timings {
        let _saving = self.saving.lock();
        self.merged()
    }

    pub fn forget(&self) {
        let _saving = self.saving.lock();
        let empty = self.file.clear();
        self.state().timings = empty;
    }

    fn merged(&self) -> Timings {
        let (saved, mut state) = (self.file.read(), self.state());
        saved.into_iter().for_each(|saved| state.timings.merge(saved));
        state.timings.clone()
    }
}
