//! Asking for a device, and cancelling that.

use std::ffi::c_char;
use std::mem::offset_of;
use std::time::Duration;

use gpuhost::{Cancel, DeviceKind, Error, Priority, Request, Result, Wait};

use crate::boundary::{free, get, give, grown, optional_text, texts, unused};
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;

/// As a request's wait: give up at once.
pub const GPUHOST_NO_WAIT: i64 = -1;
/// As a request's wait or timeout: no limit.
pub const GPUHOST_FOREVER: i64 = -2;

/// Cancels requests from another thread.
pub struct gpuhost_cancel(Cancel);

/// What a device must be, and how long to wait for it. NULL asks for the best that there is.
#[repr(C)]
pub struct gpuhost_request {
    /// `sizeof` this struct.
    pub size: usize,
    /// This device or an error, and never another or a fallback.
    pub device: *const c_char,
    /// The work's name, so that `gpuhost_run` learns where it is fastest, and goes there.
    pub work: *const c_char,
    /// A count that the work's cost grows with, such as pixels.
    pub work_size: u64,
    /// Raise it when a change to the work changes its speed.
    pub work_revision: u32,
    /// It needs double precision.
    pub needs_fp64: bool,
    /// It needs images.
    pub needs_images: bool,
    /// None of the user's other applications gets the card meanwhile.
    pub books_whole_card: bool,
    /// Interactive requests go first.
    pub is_background: bool,
    /// The extensions that it needs, with spaces between them.
    pub extensions: *const c_char,
    /// The memory that the device must have.
    pub min_memory_bytes: u64,
    /// Memory to book among all of the user's applications.
    pub booked_bytes: u64,
    /// How long to wait for a device. With 0, `gpuhost_run` waits for about 2 s and a lease for ever.
    pub wait_ms: i64,
    /// After how long without progress the device is taken as hung, if not as the settings say.
    pub hang_timeout_ms: i64,
    /// A context that holds your data, to be lent again if it is alive.
    pub prefer: *const gpuhost_context,
    /// What ends the wait.
    pub cancel: *const gpuhost_cancel,
    /// The same, and ends a kernel that still runs a second later, with its context. A request has
    /// at most one of the two.
    pub stop: *const gpuhost_cancel,
    /// Room for later switches. Leave it zero.
    pub reserved: [u8; 7],
    /// It takes a permit of its own, even if this thread holds a suitable lease.
    pub is_separate: bool,
    /// The id of a device, or `software`, that you keep as the user's choice. If that cannot serve,
    /// another does, and the outcome says why. A choice in gpuhost's settings comes first.
    pub preferred_device: *const c_char,
    /// The ids of devices to pass over, and then NULL.
    pub except: *const *const c_char,
    /// The sort of hardware that it needs: `gpu`, `accelerator` or `cpu`.
    pub kind: *const c_char,
    /// The source language that the device must take, such as `spir-v`.
    pub language: *const c_char,
    /// The size of the largest buffer that it needs.
    pub largest_buffer_bytes: u64,
    /// The work's name for people, such as `Gaussian blur`.
    pub work_title: *const c_char,
    /// The unit in which people are shown its sizes, such as `megapixels`.
    pub work_unit: *const c_char,
    /// The size that makes one such unit.
    pub work_unit_size: u64,
}

pub(crate) unsafe fn request_of(given: *const gpuhost_request) -> Result<Request> {
    let given = grown(given, offset_of!(gpuhost_request, reserved), "request")?;
    unused(&given.reserved, "request")?;
    let mut request = with_needs(which_device(&given)?, &given)?;
    if let Some(name) = optional_text(given.work, "work")? {
        request = request.work(name, given.work_size).work_revision(given.work_revision);
    }
    if let Some(title) = optional_text(given.work_title, "work_title")? {
        request = request.work_title(title);
    }
    if let Some(unit) = optional_text(given.work_unit, "work_unit")? {
        request = request.work_unit(unit, given.work_unit_size);
    }
    with_terms(request, &given)
}

unsafe fn which_device(given: &gpuhost_request) -> Result<Request> {
    let mut request = match optional_text(given.device, "device")? {
        Some(id) => Request::device(id),
        None => Request::any(),
    };
    if let Some(id) = optional_text(given.preferred_device, "preferred_device")? {
        request = request.prefer_device(id);
    }
    if let Some(context) = given.prefer.as_ref() {
        request = request.prefer(context.get());
    }
    for id in texts(given.except, "except")? {
        request = request.except(id);
    }
    Ok(request)
}

/// Adds what the device must be able to do.
unsafe fn with_needs(mut request: Request, given: &gpuhost_request) -> Result<Request> {
    if let Some(word) = optional_text(given.kind, "kind")? {
        let kinds = [DeviceKind::Gpu, DeviceKind::Accelerator, DeviceKind::Cpu];
        let kind = kinds.into_iter().find(|kind| kind.to_string() == word);
        let unknown = || Error::invalid(format!("{word:?} is no value of `kind`"));
        request = request.kind(kind.ok_or_else(unknown)?);
    }
    if let Some(language) = optional_text(given.language, "language")? {
        request = request.language(language);
    }
    for name in optional_text(given.extensions, "extensions")?.unwrap_or("").split_whitespace() {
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

/// Adds how much of the device it takes, how long it waits, and what ends it.
unsafe fn with_terms(mut request: Request, given: &gpuhost_request) -> Result<Request> {
    if given.books_whole_card {
        request = request.whole_card();
    } else if given.booked_bytes > 0 {
        request = request.book_memory(given.booked_bytes);
    }
    if given.is_background {
        request = request.priority(Priority::Background);
    }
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
    match (given.cancel.as_ref(), given.stop.as_ref()) {
        (None, None) => Ok(request),
        (Some(cancel), None) => Ok(request.cancelled_by(&cancel.0)),
        (None, Some(stop)) => Ok(request.stopped_by(&stop.0)),
        _ => Err(Error::invalid("a request has `cancel` or `stop`, not both")),
    }
}

fn duration(milliseconds: i64, name: &str) -> Result<Duration> {
    match milliseconds {
        GPUHOST_FOREVER => Ok(Duration::MAX),
        0.. => Ok(Duration::from_millis(milliseconds as u64)),
        _ => Err(Error::invalid(format!("{milliseconds} is no value of `{name}`"))),
    }
}

/// Makes something to cancel requests with. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_new(cancel: *mut *mut gpuhost_cancel) -> gpuhost_status {
    give(cancel, || Ok(gpuhost_cancel(Cancel::default())))
}

/// Cancels its requests, for good. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_now(cancel: *const gpuhost_cancel) -> gpuhost_status {
    guard(|| get(cancel, "cancel").map(|it| it.0.cancel()))
}

/// Whether it has been cancelled, which long work in software should ask now and then; false for NULL.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_is_set(cancel: *const gpuhost_cancel) -> bool {
    cancel.as_ref().is_some_and(|cancel| cancel.0.is_cancelled())
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_free(it: *mut gpuhost_cancel) {
    free(it);
}
