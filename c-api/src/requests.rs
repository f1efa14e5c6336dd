//! Requests for a device, and the handle that cancels them.

use std::ffi::c_char;
use std::mem::offset_of;
use std::time::Duration;

use gpuhost::{Cancel, DeviceKind, Error, Priority, Request, Result, Wait};

use crate::boundary::{borrow, copy_extended_struct, optional_text, require_zeroed, text_list};
use crate::error::{gpuhost_status, return_status};
use crate::leases::gpuhost_context;
use crate::results::{free_handle, return_handle};

/// For a request's `wait_ms`: fail at once if no device is free.
pub const GPUHOST_NO_WAIT: i64 = -1;
/// For a request's `wait_ms` or `hang_timeout_ms`: no limit.
pub const GPUHOST_FOREVER: i64 = -2;

/// Cancels requests from another thread.
pub struct gpuhost_cancel {
    inner: Cancel,
}

/// What a device must offer, and how long to wait for it. A NULL request asks for the best device.
#[repr(C)]
pub struct gpuhost_request {
    /// `sizeof` this struct.
    pub size: usize,
    /// The id of the only device to use. If it cannot serve, the call fails, and never uses another
    /// device or a fallback.
    pub device: *const c_char,
    /// The work's name. `gpuhost_run` learns where named work is fastest, and runs it there.
    pub work: *const c_char,
    /// A count that the work's cost grows with, such as pixels.
    pub work_size: u64,
    /// Raise it when a change to the work changes its speed.
    pub work_revision: u32,
    /// The device must have double precision.
    pub needs_fp64: bool,
    /// The device must support images.
    pub needs_images: bool,
    /// Book the whole card, so that none of the user's other applications gets it meanwhile.
    pub books_whole_card: bool,
    /// Let interactive requests go ahead of this one.
    pub is_background: bool,
    /// The extensions that the device must have, with spaces between them.
    pub extensions: *const c_char,
    /// The memory that the device must have.
    pub min_memory_bytes: u64,
    /// How much of the device's memory to book. Bookings count across all of the user's
    /// applications.
    pub booked_bytes: u64,
    /// How long to wait for a device. With 0, `gpuhost_run` waits for about 2 s, and a request for
    /// a lease waits for ever.
    pub wait_ms: i64,
    /// How long the device may make no progress before it counts as hung. With 0, the settings
    /// decide.
    pub hang_timeout_ms: i64,
    /// A context that holds your data, to be lent again if it is alive.
    pub prefer: *const gpuhost_context,
    /// Cancelling this ends the wait for a device.
    pub cancel: *const gpuhost_cancel,
    /// Like `cancel`, but it also ends a kernel that still runs a second later, together with its
    /// context. Set at most one of `cancel` and `stop`.
    pub stop: *const gpuhost_cancel,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 7],
    /// Take a separate permit, even if this thread already holds a suitable lease.
    pub is_separate: bool,
    /// The user's choice, if you store it yourself: a device's id, or `software`. If that device
    /// cannot serve, another does, and the outcome says why. A choice in gpuhost's settings takes
    /// precedence.
    pub preferred_device: *const c_char,
    /// A NULL-terminated list of the ids of devices not to use.
    pub except: *const *const c_char,
    /// The kind of hardware that the work needs: `gpu`, `accelerator` or `cpu`.
    pub kind: *const c_char,
    /// The source language that the device must take, such as `spir-v`.
    pub language: *const c_char,
    /// The size of the largest buffer that the work needs.
    pub largest_buffer_bytes: u64,
    /// The work's name for people, such as `Gaussian blur`.
    pub work_title: *const c_char,
    /// The unit in which the work's sizes are shown to people, such as `megapixels`.
    pub work_unit: *const c_char,
    /// The `work_size` of one such unit.
    pub work_unit_size: u64,
}

/// Checks a `gpuhost_request`, which may be null, and returns the `Request` that it describes.
pub(crate) unsafe fn convert_request(given: *const gpuhost_request) -> Result<Request> {
    // In the first release the struct ended before `reserved`. A program that was compiled then
    // passes that shorter struct, and the fields that it lacks are zero in this copy.
    let first_release_size = offset_of!(gpuhost_request, reserved);
    let given = copy_extended_struct(given, first_release_size, "request")?;
    // A later release may give the reserved bytes a meaning that this one would silently ignore.
    require_zeroed(&given.reserved, "request")?;

    let request = request_for_devices(&given)?;
    let request = with_needs(request, &given)?;
    let request = with_work(request, &given)?;
    with_sharing_and_waiting(request, &given)
}

/// Adds the name and the size under which the host times the work and learns where it is fastest.
/// Also adds the title and the unit with which those timings are shown to people.
unsafe fn with_work(mut request: Request, given: &gpuhost_request) -> Result<Request> {
    if let Some(name) = optional_text(given.work, "work")? {
        request = request.work(name, given.work_size).work_revision(given.work_revision);
    }
    if let Some(title) = optional_text(given.work_title, "work_title")? {
        request = request.work_title(title);
    }
    if let Some(unit) = optional_text(given.work_unit, "work_unit")? {
        request = request.work_unit(unit, given.work_unit_size);
    }
    Ok(request)
}

/// Starts a request with the devices that the caller demands, prefers or excludes.
unsafe fn request_for_devices(given: &gpuhost_request) -> Result<Request> {
    let mut request = match optional_text(given.device, "device")? {
        Some(id) => Request::device(id),
        None => Request::any(),
    };
    if let Some(id) = optional_text(given.preferred_device, "preferred_device")? {
        request = request.prefer_device(id);
    }
    // `prefer` is a context that holds the caller's data, which the caller would like to get again.
    if let Some(context) = given.prefer.as_ref() {
        request = request.prefer(context.inner());
    }
    for id in text_list(given.except, "except")? {
        request = request.except(id);
    }
    Ok(request)
}

/// Adds what the device must be able to do.
unsafe fn with_needs(mut request: Request, given: &gpuhost_request) -> Result<Request> {
    if let Some(word) = optional_text(given.kind, "kind")? {
        request = request.kind(parse_device_kind(word)?);
    }
    if let Some(language) = optional_text(given.language, "language")? {
        request = request.language(language);
    }
    let extensions = optional_text(given.extensions, "extensions")?.unwrap_or("");
    for name in extensions.split_whitespace() {
        request = request.extension(name);
    }
    if given.needs_fp64 {
        request = request.fp64();
    }
    if given.needs_images {
        request = request.images();
    }
    Ok(request.min_memory(given.min_memory_bytes).largest_buffer(given.largest_buffer_bytes))
}

/// The kind of hardware that a request's `kind` names: `gpu`, `accelerator` or `cpu`.
fn parse_device_kind(word: &str) -> Result<DeviceKind> {
    for kind in [DeviceKind::Gpu, DeviceKind::Accelerator, DeviceKind::Cpu] {
        if kind.to_string() == word {
            return Ok(kind);
        }
    }
    Err(Error::invalid(format!("{word:?} is no value of `kind`")))
}

/// Adds how the request shares its device with others, how long it waits, and what cancels it. A
/// field that is zero leaves the request's default.
unsafe fn with_sharing_and_waiting(
    mut request: Request,
    given: &gpuhost_request,
) -> Result<Request> {
    // A request has only one booking, and the whole card includes any amount of its memory.
    if given.books_whole_card {
        request = request.whole_card();
    } else if given.booked_bytes > 0 {
        request = request.book_memory(given.booked_bytes);
    }
    if given.is_background {
        request = request.priority(Priority::Background);
    }
    // Otherwise the request would share the grant of a lease that this thread holds already.
    if given.is_separate {
        request = request.separate();
    }
    if given.hang_timeout_ms != 0 {
        request = request.hang_timeout(duration(given.hang_timeout_ms, "hang_timeout_ms")?);
    }
    request = match given.wait_ms {
        0 => request,
        GPUHOST_NO_WAIT => request.wait(Wait::Never),
        GPUHOST_FOREVER => request.wait(Wait::Forever),
        limit => request.wait(Wait::For(duration(limit, "wait_ms")?)),
    };
    // Both end the wait for a device. `stop` also ends a kernel that is running.
    match (given.cancel.as_ref(), given.stop.as_ref()) {
        (None, None) => Ok(request),
        (Some(cancel), None) => Ok(request.cancelled_by(&cancel.inner)),
        (None, Some(stop)) => Ok(request.stopped_by(&stop.inner)),
        _ => Err(Error::invalid("a request has `cancel` or `stop`, not both")),
    }
}

/// Converts the field `name`, which holds milliseconds or `GPUHOST_FOREVER`. Any other negative
/// number is an error.
fn duration(milliseconds: i64, name: &str) -> Result<Duration> {
    match milliseconds {
        GPUHOST_FOREVER => Ok(Duration::MAX),
        0.. => Ok(Duration::from_millis(milliseconds as u64)),
        _ => Err(Error::invalid(format!("{milliseconds} is no value of `{name}`"))),
    }
}

/// Makes a handle to use as a request's `cancel` or `stop`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_new(cancel: *mut *mut gpuhost_cancel) -> gpuhost_status {
    return_handle(cancel, || Ok(gpuhost_cancel { inner: Cancel::default() }))
}

/// Cancels every request that uses this handle. The handle cannot be reset. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_now(cancel: *const gpuhost_cancel) -> gpuhost_status {
    return_status(|| {
        borrow(cancel, "cancel")?.inner.cancel();
        Ok(())
    })
}

/// Returns whether the handle has been cancelled, or false if `cancel` is NULL. Long work in
/// software should check this now and then. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_is_set(cancel: *const gpuhost_cancel) -> bool {
    cancel.as_ref().is_some_and(|cancel| cancel.inner.is_cancelled())
}

/// Frees the handle. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_free(it: *mut gpuhost_cancel) {
    free_handle(it);
}
