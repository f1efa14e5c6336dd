//! What happens in a host.

use std::ffi::{c_char, c_void};
use std::ptr::null;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuhost::{Error, ErrorKind, Event};

use crate::boundary::{Shown, free, get, give, set};
use crate::error::{gpuhost_error, gpuhost_status, guard};
use crate::host::gpuhost_host;
use crate::wake::{Wake, gpuhost_wake_fn};

/// A subscription to a host's events.
pub struct gpuhost_events {
    _wake: Wake,
    receiver: Receiver<Event>,
    latest: std::cell::RefCell<Option<Shown<gpuhost_event>>>,
}

/// Something that has happened. A new `gpuhost_state` has the details.
#[repr(C)]
pub struct gpuhost_event {
    /// `plugins_changed`, `driver_checking`, `driver_checked`, `devices_changed`, `settings_changed`,
    /// `lease_taken`, `lease_released` or `context_lost`. Later releases may add others.
    pub kind: *const c_char,
    /// The driver's name or the device's id, or NULL.
    pub subject: *const c_char,
    /// Why a context is lost, or NULL.
    pub reason: *const gpuhost_error,
}

/// Subscribes to what happens from now on. One that falls 1,024 events behind misses some. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_subscribe(
    host: *const gpuhost_host,
    events: *mut *mut gpuhost_events,
) -> gpuhost_status {
    gpuhost_subscribe_waking(host, None, std::ptr::null_mut(), events)
}

/// The same, and calls `wake` after each event, so that your main loop need not poll. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_subscribe_waking(
    host: *const gpuhost_host,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
    events: *mut *mut gpuhost_events,
) -> gpuhost_status {
    give(events, || {
        let callback = Wake::default();
        let receiver = get(host, "host")?.0.events_waking(callback.set(wake, user));
        Ok(gpuhost_events { _wake: callback, receiver, latest: None.into() })
    })
}

/// Sets `event` to the next one, or to NULL if none comes in time. It belongs to `events`, until the
/// next call. Once the host and all that it made are freed, this is GPUHOST_CANCELLED. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_events_next(
    events: *mut gpuhost_events,
    timeout_ms: u32,
    event: *mut *const gpuhost_event,
) -> gpuhost_status {
    guard(|| {
        let (_, events) = (set(event, "event", null())?, get(events, "events")?);
        let next = match events.receiver.recv_timeout(Duration::from_millis(timeout_ms.into())) {
            Err(RecvTimeoutError::Timeout) => return Ok(()),
            next => next.map_err(|_| Error::new(ErrorKind::Cancelled, "the host is gone"))?,
        };
        let (kind, subject, reason) = match &next {
            Event::PluginsChanged => ("plugins_changed", None, None),
            Event::DriverChecking { driver, .. } => {
                ("driver_checking", Some(driver.as_str()), None)
            }
            Event::DriverChecked { driver, .. } => ("driver_checked", Some(driver.as_str()), None),
            Event::DevicesChanged => ("devices_changed", None, None),
            Event::SettingsChanged => ("settings_changed", None, None),
            Event::LeaseTaken { device, .. } => ("lease_taken", Some(device.as_str()), None),
            Event::LeaseReleased { device, .. } => ("lease_released", Some(device.as_str()), None),
            Event::ContextLost { device, reason, .. } => {
                ("context_lost", Some(device.as_str()), Some(reason))
            }
            _ => ("other", None, None),
        };
        let shown = Shown::new(|arena| gpuhost_event {
            kind: arena.text(kind),
            subject: arena.optional(subject),
            reason: arena.error(reason),
        });
        set(event, "event", &raw const events.latest.borrow_mut().insert(shown).value)
    })
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_events_free(it: *mut gpuhost_events) {
    free(it);
}
