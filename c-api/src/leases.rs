//! Leases and contexts.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;

use gpuhost::{Context, Error, Lease};

use crate::boundary::{Shown, free, get, give, set, show, sized};
use crate::error::{gpuhost_status, guard};
use crate::host::gpuhost_host;
use crate::requests::{gpuhost_request, request_of};
use crate::tasks::{Yield, gpuhost_task};

/// The right to use a device.
pub struct gpuhost_lease {
    /// It borrows from the lease, which is boxed so that it stays where it is.
    context: gpuhost_context,
    lease: Box<Lease>,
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

impl gpuhost_lease {
    pub(crate) fn new(lease: Lease) -> Self {
        let lease = Box::new(lease);
        gpuhost_lease { context: gpuhost_context::of(&lease), lease }
    }
}

impl gpuhost_context {
    /// The lease must outlive it.
    pub(crate) fn of(lease: &Lease) -> Self {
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

/// Takes a lease on the best free device that can serve the request. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_lease(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    lease: *mut *mut gpuhost_lease,
) -> gpuhost_status {
    give(lease, || get(host, "host")?.0.lease(request_of(request)?).map(gpuhost_lease::new))
}

/// The same, without waiting. The task gives `gpuhost_task_lease`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_lease_async(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    give(task, || {
        let started = get(host, "host")?.0.lease_async(request_of(request)?);
        Ok(gpuhost_task::new(started, |lease| Ok(Yield::Lease(lease))))
    })
}

/// Takes `count` different cards, or for 0 every device that can serve the request, all or nothing. It gives
/// a list of leases, the best first. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_leases(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    count: usize,
    leases: *mut *mut gpuhost_leases,
) -> gpuhost_status {
    show(leases, |arena| {
        let (host, request) = (&get(host, "host")?.0, request_of(request)?);
        let taken =
            if count == 0 { host.lease_all(request)? } else { host.lease_several(request, count)? };
        Ok(gpuhost_leases { list: arena.list(taken, |_, lease| gpuhost_lease::new(lease)) })
    })
}

/// Leases that were taken together.
#[repr(C)]
pub struct gpuhost_leases {
    /// Each, and then NULL. They belong to this.
    pub list: *const *const gpuhost_lease,
}

/// Frees them. That waits for their queued work. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_leases_free(it: *mut gpuhost_leases) {
    free(it.cast::<Shown<gpuhost_leases>>());
}

/// The lease's context, which belongs to it; NULL for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_context(
    lease: *const gpuhost_lease,
) -> *const gpuhost_context {
    lease.as_ref().map_or(null(), |lease| &lease.context)
}

/// Fails with the reason if its device is not the one that was chosen or preferred. The lease is good all the
/// same. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_detour(lease: *const gpuhost_lease) -> gpuhost_status {
    guard(|| get(lease, "lease")?.lease.detour().map_or(Ok(()), Err))
}

/// Frees it. That waits for its queued work. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_free(it: *mut gpuhost_lease) {
    free(it);
}

/// Frees a lease without waiting. The task ends when its queued work has, with that work's first error.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_release_async(
    lease: *mut gpuhost_lease,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    let owned = (!lease.is_null()).then(|| Box::from_raw(lease));
    give(task, || {
        let owned = owned.ok_or_else(|| Error::invalid("`lease` is null"))?;
        Ok(gpuhost_task::without_result(owned.lease.release_async()))
    })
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

/// Whether it is gone, with all that it held, as NULL is. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_is_lost(gpu: *const gpuhost_context) -> bool {
    gpu.as_ref().is_none_or(|gpu| gpu.get().is_lost())
}

/// Drops the lease's launches that have not started, and WAITS for the others, which may take seconds.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_launches(gpu: *const gpuhost_context) -> gpuhost_status {
    guard(|| get(gpu, "gpu")?.get().cancel())
}

/// The same, without waiting. A read of what they would have written is GPUHOST_CANCELLED. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_launches_async(
    gpu: *const gpuhost_context,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    give(task, || Ok(gpuhost_task::without_result(get(gpu, "gpu")?.get().cancel_async())))
}

/// OpenCL's own handles. They belong to the context. Its queue is in order, and has profiling enabled.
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
