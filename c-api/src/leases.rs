//! Requests, leases, contexts, and `run`.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;
use std::time::Duration;

use gpuhost::{Cancel, Context, Error, JobReport, Lease, Priority, Request, Result, Wait};

use crate::boundary::{Arena, Shown, free, get, give, optional_text, set, show_if_wanted, sized};
use crate::error::{call_back, gpuhost_error, gpuhost_status, guard};
use crate::host::gpuhost_host;

/// As a request's wait: give up at once.
pub const GPUHOST_NO_WAIT: i64 = -1;
/// As a request's wait or timeout: no limit.
pub const GPUHOST_FOREVER: i64 = -2;

/// The right to use a device.
pub struct gpuhost_lease {
    /// It borrows from the lease, which is boxed so that it stays where it is.
    context: gpuhost_context,
    _lease: Box<Lease>,
}

/// An open device, which builds programs and holds buffers. Work that it is given after its lease has
/// ended still runs, but nobody waits their turn for it.
pub struct gpuhost_context {
    source: ContextSource,
    device: CString,
}

/// A lease's context is borrowed and not cloned, since a cancel through a clone is not its own.
enum ContextSource {
    Borrowed(*const Context),
    Kept(Context),
}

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
}

/// Where work ran, and why.
#[repr(C)]
pub struct gpuhost_outcome {
    /// The id of the device that finished it, which may be `software`.
    pub device: *const c_char,
    /// Why that is not where it would have run on a healthy, idle machine, or NULL.
    pub fell_back: *const gpuhost_error,
    /// Why named work was placed there, or NULL.
    pub choice: *const c_char,
    /// What a job did, or empty.
    pub summary: *const c_char,
    /// How long a job's work took.
    pub seconds: f64,
    /// A PNG file that a sample run has made, or NULL.
    pub picture: *const u8,
    /// Its size.
    pub picture_size: usize,
}

/// Does work on a device. The context belongs to the call.
pub type gpuhost_device_fn =
    Option<unsafe extern "C" fn(gpu: *const gpuhost_context, user: *mut c_void) -> gpuhost_status>;
/// Does the same work in software.
pub type gpuhost_software_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> gpuhost_status>;

impl gpuhost_context {
    /// The lease must outlive it.
    fn of(lease: &Lease) -> Self {
        Self::new(lease, ContextSource::Borrowed(lease.context()))
    }

    fn new(context: &Context, source: ContextSource) -> Self {
        gpuhost_context {
            source,
            device: CString::new(context.device_id().as_str()).unwrap_or_default(),
        }
    }

    pub(crate) unsafe fn get(&self) -> &Context {
        match &self.source {
            ContextSource::Borrowed(context) => &**context,
            ContextSource::Kept(context) => context,
        }
    }
}

impl gpuhost_outcome {
    pub(crate) fn of(arena: &mut Arena, report: &JobReport, picture: Option<Vec<u8>>) -> Self {
        gpuhost_outcome {
            device: arena.text(report.ran_on.last().map_or("software", |it| it.as_str())),
            fell_back: arena.error(report.fell_back.as_ref()),
            choice: arena.optional(report.choice.as_ref()),
            summary: arena.text(&report.summary),
            seconds: report.elapsed.as_secs_f64(),
            picture_size: picture.as_ref().map_or(0, Vec::len),
            picture: picture.map_or(null(), |it| arena.keep(it)),
        }
    }
}

pub(crate) unsafe fn request_of(given: *const gpuhost_request) -> Result<Request> {
    let given = sized(given, "request")?;
    let time = |milliseconds: i64, name| match milliseconds {
        GPUHOST_FOREVER => Ok(Duration::MAX),
        0.. => Ok(Duration::from_millis(milliseconds as u64)),
        _ => Err(Error::invalid(format!("{milliseconds} is no value of `{name}`"))),
    };
    let mut request =
        optional_text(given.device, "device")?.map_or_else(Request::any, Request::device);
    if let Some(name) = optional_text(given.work, "work")? {
        request = request.work(name, given.work_size).work_revision(given.work_revision);
    }
    let extensions = optional_text(given.extensions, "extensions")?.unwrap_or_default();
    request = extensions.split_whitespace().fold(request, Request::extension);
    request =
        given.prefer.as_ref().into_iter().fold(request, |request, it| request.prefer(it.get()));
    request = match (given.cancel.as_ref(), given.stop.as_ref()) {
        (None, None) => request,
        (Some(cancel), None) => request.cancelled_by(&cancel.0),
        (None, Some(stop)) => request.stopped_by(&stop.0),
        _ => return Err(Error::invalid("a request has `cancel` or `stop`, not both")),
    };
    request = match given.wait_ms {
        0 => request,
        GPUHOST_NO_WAIT => request.wait(Wait::Never),
        GPUHOST_FOREVER => request.wait(Wait::Forever),
        limit => request.wait(Wait::For(time(limit, "wait_ms")?)),
    };
    let hang_timeout = time(given.hang_timeout_ms, "hang_timeout_ms")?;
    let changes: [(bool, &dyn Fn(Request) -> Request); 6] = [
        (given.needs_fp64, &Request::fp64),
        (given.needs_images, &Request::images),
        (given.booked_bytes > 0, &|it| it.book_memory(given.booked_bytes)),
        (given.books_whole_card, &Request::whole_card),
        (given.is_background, &|it| it.priority(Priority::Background)),
        (!hang_timeout.is_zero(), &|it| it.hang_timeout(hang_timeout)),
    ];
    let request = request.min_memory(given.min_memory_bytes);
    Ok(changes.iter().filter(|it| it.0).fold(request, |request, (_, change)| change(request)))
}

/// Calls `on_device` on the best device, again on the next if that one fails, and `in_software` if
/// none is left. A callback returns the status of its first call that failed. Those that fail the
/// device are DEVICE_LOST, HUNG, CRASHED, DRIVER_ERROR, BUSY, BUILD_FAILED, OUT_OF_MEMORY and
/// UNSUPPORTED; any other ends the run. `outcome` says why it fell back, and may be NULL.
/// Any thread, and the callbacks run on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_run(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    on_device: gpuhost_device_fn,
    in_software: gpuhost_software_fn,
    user: *mut c_void,
    outcome: *mut *mut gpuhost_outcome,
) -> gpuhost_status {
    let run = || {
        let (on_device, in_software) =
            on_device.zip(in_software).ok_or_else(|| Error::invalid("a callback is null"))?;
        get(host, "host")?.0.try_run(
            request_of(request)?,
            |gpu| call_back(|| on_device(&gpuhost_context::of(gpu), user)),
            || call_back(|| in_software(user)),
        )
    };
    show_if_wanted(outcome, run, |arena, done| {
        gpuhost_outcome::of(arena, &done.report("", Duration::ZERO), None)
    })
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_outcome_free(it: *mut gpuhost_outcome) {
    free(it.cast::<Shown<gpuhost_outcome>>());
}

/// Takes a lease on the best free device that can serve the request. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_lease(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    lease: *mut *mut gpuhost_lease,
) -> gpuhost_status {
    give(lease, || {
        let lease = Box::new(get(host, "host")?.0.lease(request_of(request)?)?);
        Ok(gpuhost_lease { context: gpuhost_context::of(&lease), _lease: lease })
    })
}

/// The lease's context, which belongs to it; NULL for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_context(
    lease: *const gpuhost_lease,
) -> *const gpuhost_context {
    lease.as_ref().map_or(null(), |lease| &lease.context)
}

/// Frees it. That waits for its queued work. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_free(it: *mut gpuhost_lease) {
    free(it);
}

/// Makes a handle of your own on a context, to `prefer` it in a later request. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_keep(
    gpu: *const gpuhost_context,
    kept: *mut *mut gpuhost_context,
) -> gpuhost_status {
    give(kept, || {
        let context = get(gpu, "gpu")?.get();
        Ok(gpuhost_context::new(context, ContextSource::Kept(context.clone())))
    })
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_free(it: *mut gpuhost_context) {
    free(it);
}

/// The id of its device; NULL for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_device(gpu: *const gpuhost_context) -> *const c_char {
    gpu.as_ref().map_or(null(), |gpu| gpu.device.as_ptr())
}

/// Whether two handles are of one context, so that what was made in one serves the other. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_equals(
    a: *const gpuhost_context,
    b: *const gpuhost_context,
) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.get() == b.get())
}

/// Waits for all queued work, and returns its first error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_finish(gpu: *const gpuhost_context) -> gpuhost_status {
    guard(|| get(gpu, "gpu")?.get().finish())
}

/// Drops the lease's launches that have not started. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_launches(gpu: *const gpuhost_context) -> gpuhost_status {
    guard(|| get(gpu, "gpu")?.get().cancel())
}

/// OpenCL's own handles. They belong to the context, and its queue is in order.
#[repr(C)]
pub struct gpuhost_native {
    /// `sizeof` this struct.
    pub size: usize,
    /// The `cl_context`.
    pub context: *mut c_void,
    /// The `cl_device_id`.
    pub device: *mut c_void,
    /// The `cl_command_queue`.
    pub queue: *mut c_void,
}

/// Fills in OpenCL's own handles, if the host was started `in_process`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_native(
    gpu: *const gpuhost_context,
    native: *mut gpuhost_native,
) -> gpuhost_status {
    guard(|| {
        let (size, it) = (sized(native, "native")?.size, get(gpu, "gpu")?.get().native_handles()?);
        set(
            native,
            "native",
            gpuhost_native { size, context: it.context, device: it.device, queue: it.queue },
        )
    })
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

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_free(it: *mut gpuhost_cancel) {
    free(it);
}
