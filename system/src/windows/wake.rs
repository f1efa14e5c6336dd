//! Sleeping on a word of shared memory until another process changes it.
//!
//! `WaitOnAddress` does not reach other processes, and an event wakes one thread. So one sleeper
//! waits for the event, and then wakes the others of its process.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use windows_sys::Win32::System::Threading::*;

use super::event::{Event, wait_any};
use super::owned;

/// The longest sleep. The caller sleeps again.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// What it takes to sleep on one word, and to wake those who do. The default is for one process.
#[derive(Default)]
pub struct Signal {
    /// With a precise timer, since a timeout lasts at least a tick of 16 ms.
    shared: Option<(Event, OwnedHandle)>,
    is_event_awaited: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    /// One that is the same in every process that gives this number. Only one of those may sleep.
    pub fn shared(number: u64) -> io::Result<Self> {
        // SAFETY: there are no attributes and no name, and the handle is new.
        let timer =
            |kind| unsafe { owned(CreateWaitableTimerExW(null(), null(), kind, TIMER_ALL_ACCESS)) };
        let timer = timer(CREATE_WAITABLE_TIMER_HIGH_RESOLUTION).or_else(|_| timer(0))?;
        let (event, _) = Event::named(&format!(r"Local\gpuhost-{number:x}"))?;
        Ok(Signal { shared: Some((event, timer)), ..Signal::default() })
    }

    /// Sleeps while `word` is `expected`, or for less.
    pub fn wait(&self, word: &AtomicU32, expected: u32, timeout: Duration) {
        let (mut is_awaited, timeout) = (self.lock(), timeout.min(LONGEST));
        if word.load(SeqCst) != expected {
            return;
        }
        let Some((event, timer)) = self.shared.as_ref().filter(|_| !*is_awaited) else {
            return drop(self.changed.wait_timeout(is_awaited, timeout));
        };
        *is_awaited = true;
        drop(is_awaited);
        let (timer, due) = (timer.as_raw_handle(), -((timeout.as_nanos() / 100) as i64));
        // SAFETY: the timer is open, and has no routine to call.
        unsafe { SetWaitableTimer(timer, &due, 0, None, null(), 0) };
        wait_any(&[event.raw(), timer], timeout);
        *self.lock() = false;
        self.changed.notify_all();
    }

    /// Wakes this many of those who sleep on `word`, or more.
    pub fn wake(&self, _word: &AtomicU32, _sleepers: usize) {
        match &self.shared {
            Some((event, _)) => event.set(),
            None => {
                drop(self.lock());
                self.changed.notify_all();
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.is_event_awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes this thread's short sleeps end on time, as a shared [`Signal`]'s do anyway.
pub fn sleep_precisely() {}
