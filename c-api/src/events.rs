//! Subscribing to a host's events, and converting them to C structs.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::ptr::null;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuhost::{Error, ErrorKind, Event};

use crate::arena::{Arena, WithArena};
use crate::boundary::{borrow, write_out};
use crate::error::{gpuhost_error, gpuhost_status, return_status};
use crate::host::gpuhost_host;
use crate::results::{free_handle, return_handle};
use crate::wake::{WakeCallback, gpuhost_wake_fn};

/// A subscription to a host's events.
pub struct gpuhost_events {
    /// Held for its drop, after which the caller's wake callback is no longer called.
    _wake: WakeCallback,
    receiver: Receiver<Event>,
    /// The event that C was given last. It must stay valid until the next call.
    latest: RefCell<Option<WithArena<gpuhost_event>>>,
}

/// Something that has happened. A new `gpuhost_state` has the details.
#[repr(C)]
pub struct gpuhost_event {
    /// `plugins_changed`, `driver_checking`, `driver_checked`, `devices_changed`,
    /// `settings_changed`, `lease_taken`, `lease_released` or `context_lost`. Later releases may
    /// add others.
    pub kind: *const c_char,
    /// The driver's name or the device's id, or NULL.
    pub subject: *const c_char,
    /// Why a context is lost, or NULL.
    pub reason: *const gpuhost_error,
}

/// Makes the C struct for an event, with its strings in `arena`. The `subject` is the driver or the
/// device that the event is about.
fn convert_event(arena: &mut Arena, event: &Event) -> gpuhost_event {
    let (kind, subject) = match event {
        Event::PluginsChanged => ("plugins_changed", None),
        Event::DriverChecking { driver, .. } => ("driver_checking", Some(driver.as_str())),
        Event::DriverChecked { driver, .. } => ("driver_checked", Some(driver.as_str())),
        Event::DevicesChanged => ("devices_changed", None),
        Event::SettingsChanged => ("settings_changed", None),
        Event::LeaseTaken { device, .. } => ("lease_taken", Some(device.as_str())),
        Event::LeaseReleased { device, .. } => ("lease_released", Some(device.as_str())),
        Event::ContextLost { device, .. } => ("context_lost", Some(device.as_str())),
        _ => ("other", None),
    };
    let reason = match event {
        Event::ContextLost { reason, .. } => Some(reason),
        _ => None,
    };
    gpuhost_event {
        kind: arena.text(kind),
        subject: arena.optional_text(subject),
        reason: arena.error(reason),
    }
}

/// Subscribes to the host's events from now on. A subscriber that falls 1,024 events behind misses
/// some. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_subscribe(
    host: *const gpuhost_host,
    events: *mut *mut gpuhost_events,
) -> gpuhost_status {
    gpuhost_subscribe_waking(host, None, std::ptr::null_mut(), events)
}

/// Like `gpuhost_subscribe`, but also calls `wake` after each event, so that your main loop need
/// not poll. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_subscribe_waking(
    host: *const gpuhost_host,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
    events: *mut *mut gpuhost_events,
) -> gpuhost_status {
    return_handle(events, || {
        let host = &borrow(host, "host")?.inner;
        // The host calls `wake` through this, which stops the calls when the subscription is freed.
        let callback = WakeCallback::default();
        let receiver = host.events_waking(callback.set(wake, user));
        Ok(gpuhost_events { _wake: callback, receiver, latest: RefCell::new(None) })
    })
}

/// Sets `event` to the next event, or to NULL if none comes in time. The event belongs to `events`,
/// and stays valid until the next call. Returns GPUHOST_CANCELLED once the host and everything made
/// from it are freed. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_events_next(
    events: *mut gpuhost_events,
    timeout_ms: u32,
    event: *mut *const gpuhost_event,
) -> gpuhost_status {
    return_status(|| {
        write_out(event, "event", null())?;
        let events = borrow(events, "events")?;

        let timeout = Duration::from_millis(timeout_ms.into());
        let next = match events.receiver.recv_timeout(timeout) {
            Ok(next) => next,
            Err(RecvTimeoutError::Timeout) => return Ok(()),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(ErrorKind::Cancelled, "the host is gone"));
            }
        };

        // C only borrows the event. So the subscription keeps it, until the next one replaces it.
        let converted = WithArena::new(|arena| convert_event(arena, &next));
        let mut latest = events.latest.borrow_mut();
        let stored = latest.insert(converted);
        write_out(event, "event", &raw const stored.value)
    })
}

/// Ends a subscription, and frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_events_free(it: *mut gpuhost_events) {
    free_handle(it);
}
