//! Sleeping on a word of shared memory until another process changes it.
//!
//! `WaitOnAddress` does not work across processes, and an event wakes only one thread. So one
//! sleeper waits for the event, and then wakes the other sleepers of its process through a
//! condition variable.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use windows_sys::Win32::System::Threading::*;

use super::event::{Event, wait_any};
use super::owned;

/// A longer timeout is cut to this. The caller then sleeps again.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

/// Lets threads sleep on one word, and wakes them. The default value works within one process.
#[derive(Default)]
pub struct Signal {
    /// `None` if the signal works only within this process.
    shared: Option<SharedEvent>,
    /// Whether a thread of this process is waiting for the shared event.
    is_event_awaited: Mutex<bool>,
    /// Every other sleeper waits for this.
    changed: Condvar,
}

/// An event that another process can set.
struct SharedEvent {
    event: Event,
    /// Ends a wait on time. A wait's own timeout lasts at least one tick of 16 ms.
    timer: OwnedHandle,
}

impl SharedEvent {
    /// Sleeps until the event is set, or for `timeout`. The wait's own timeout is too coarse for
    /// short sleeps, so the timer is set to end them on time.
    fn wait(&self, timeout: Duration) {
        let timer = self.timer.as_raw_handle();
        // The time counts units of 100 ns, and a negative one means "from now".
        let due = -((timeout.as_nanos() / 100) as i64);
        // SAFETY: the timer is open, and has no routine to call.
        unsafe { SetWaitableTimer(timer, &due, 0, None, null(), 0) };
        wait_any(&[self.event.raw(), timer], timeout);
    }
}

/// Creates a timer that a thread can wait for.
fn create_timer(flags: u32) -> io::Result<OwnedHandle> {
    // SAFETY: there are no attributes and no name, and the handle is new.
    unsafe { owned(CreateWaitableTimerExW(null(), null(), flags, TIMER_ALL_ACCESS)) }
}

impl Signal {
    /// A signal that is shared by every process that passes the same number. Only one of those
    /// processes may sleep on it, since its event wakes only one thread.
    pub fn shared(number: u64) -> io::Result<Self> {
        // An ordinary timer has to do where the system has no precise ones.
        let timer =
            create_timer(CREATE_WAITABLE_TIMER_HIGH_RESOLUTION).or_else(|_| create_timer(0))?;
        let event = Event::named(&format!(r"Local\gpuhost-{number:x}"))?.event;
        Ok(Signal { shared: Some(SharedEvent { event, timer }), ..Signal::default() })
    }

    /// Sleeps while `word` is `expected`, for at most `timeout`. It may return early.
    pub fn wait(&self, word: &AtomicU32, expected: u32, timeout: Duration) {
        let timeout = timeout.min(LONGEST_SLEEP);
        let mut is_event_awaited = self.lock();
        if word.load(SeqCst) != expected {
            return;
        }

        match &self.shared {
            // The event wakes only one thread. So the first sleeper waits for it, without the lock,
            // and then wakes the others.
            Some(shared) if !*is_event_awaited => {
                *is_event_awaited = true;
                drop(is_event_awaited);

                shared.wait(timeout);

                *self.lock() = false;
                self.changed.notify_all();
            }
            // Another thread is waiting for the event, or the signal has none.
            _ => drop(self.changed.wait_timeout(is_event_awaited, timeout)),
        }
    }

    /// Wakes the threads that sleep on the word. On Windows that is all of them, however few are
    /// asked for.
    pub fn wake(&self, _word: &AtomicU32, _sleepers: usize) {
        match &self.shared {
            // The one thread that waits for the event wakes the others.
            Some(shared) => shared.event.set(),
            None => {
                // A sleeper holds the lock from checking the word until it sleeps. Taking the lock
                // here ensures that no sleeper misses the notification.
                drop(self.lock());
                self.changed.notify_all();
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.is_event_awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes this thread's short sleeps end on time. There is nothing to do on Windows, where a shared
/// [`Signal`] has a precise timer.
pub fn sleep_precisely() {}
