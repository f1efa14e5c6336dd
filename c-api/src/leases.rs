//! Taking and releasing leases, and the context through which C uses a leased device.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;

use gpuhost::{Context, Lease, Result};

use crate::boundary::{borrow, copy_struct, null_error, write_out};
use crate::error::{gpuhost_status, return_status};
use crate::host::gpuhost_host;
use crate::requests::{convert_request, gpuhost_request};
use crate::results::{free_handle, free_struct, return_handle, return_struct};
use crate::tasks::{TaskOutput, gpuhost_task};

/// The right to use a device.
pub struct gpuhost_lease {
    /// This points into `lease`, which is boxed so that its address never changes.
    context: gpuhost_context,
    lease: Box<Lease>,
}

/// An open device, which builds programs and holds buffers. Work that is queued after the lease has
/// ended still runs, but it no longer takes turns with other users of the device.
pub struct gpuhost_context {
    source: ContextSource,
    /// The device's id as a C string, which `gpuhost_context_device` lends out.
    device: CString,
}

enum ContextSource {
    /// A lease's own `Context`. A clone will not do, because the library takes a cancel through a
    /// clone to come from someone other than the thread that launched the work.
    Borrowed(*const Context),
    /// A clone, made by `gpuhost_context_keep`.
    Kept(Context),
}

impl gpuhost_lease {
    /// Wraps a lease, together with the handle on its context that `gpuhost_lease_context` lends
    /// out.
    pub(crate) fn new(lease: Lease) -> Self {
        // The context's handle points into the lease, so the lease must never move again.
        let lease = Box::new(lease);
        gpuhost_lease { context: gpuhost_context::borrowed_from(&lease), lease }
    }
}

impl gpuhost_context {
    /// A handle on the lease's context. The lease must outlive the handle.
    pub(crate) fn borrowed_from(lease: &Lease) -> Self {
        Self::new(lease, ContextSource::Borrowed(lease.context()))
    }

    /// Makes a handle on `source`. `context` is that same context, and is read only for its
    /// device's id.
    fn new(context: &Context, source: ContextSource) -> Self {
        gpuhost_context {
            source,
            device: CString::new(context.device_id().as_str()).unwrap_or_default(),
        }
    }

    /// The Rust context. If it is borrowed, its lease must still be alive.
    pub(crate) unsafe fn inner(&self) -> &Context {
        match &self.source {
            ContextSource::Borrowed(context) => &**context,
            ContextSource::Kept(context) => context,
        }
    }
}

/// Borrows the context behind a function's `gpu` parameter, or fails if that is null.
pub(crate) unsafe fn borrow_context<'a>(gpu: *const gpuhost_context) -> Result<&'a Context> {
    Ok(borrow(gpu, "gpu")?.inner())
}

/// Takes a lease on the best free device that can serve the request. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_lease(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    lease: *mut *mut gpuhost_lease,
) -> gpuhost_status {
    return_handle(lease, || {
        let host = &borrow(host, "host")?.inner;
        let request = convert_request(request)?;
        host.lease(request).map(gpuhost_lease::new)
    })
}

/// Like `gpuhost_take_lease`, but returns at once. Get the lease with `gpuhost_task_lease`.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_lease_async(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    return_handle(task, || {
        let started = borrow(host, "host")?.inner.lease_async(convert_request(request)?);
        Ok(gpuhost_task::new(started, |lease| Ok(TaskOutput::Lease(lease))))
    })
}

/// Takes leases on `count` different cards, or on every device that can serve the request if
/// `count` is 0. It takes all of them or none, and lists the best first. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_take_leases(
    host: *const gpuhost_host,
    request: *const gpuhost_request,
    count: usize,
    leases: *mut *mut gpuhost_leases,
) -> gpuhost_status {
    return_struct(leases, |arena| {
        let host = &borrow(host, "host")?.inner;
        let request = convert_request(request)?;
        let taken = match count {
            0 => host.lease_all(request)?,
            _ => host.lease_several(request, count)?,
        };
        Ok(gpuhost_leases { list: arena.list(taken, |_, lease| gpuhost_lease::new(lease)) })
    })
}

/// Leases that were taken together.
#[repr(C)]
pub struct gpuhost_leases {
    /// A NULL-terminated list of the leases. They belong to this struct, so do not free them
    /// singly.
    pub list: *const *const gpuhost_lease,
}

/// Waits for the queued work of all the leases, and frees them. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_leases_free(it: *mut gpuhost_leases) {
    free_struct(it);
}

/// Returns the lease's context, or NULL if `lease` is NULL. The context belongs to the lease.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_context(
    lease: *const gpuhost_lease,
) -> *const gpuhost_context {
    lease.as_ref().map_or(null(), |lease| &lease.context)
}

/// Tells whether the lease is on the device that the user chose or the request preferred. Returns
/// GPUHOST_OK if it is, or if there was no such device. Otherwise the error says why the lease is
/// on another device, and the lease is still usable. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_detour(lease: *const gpuhost_lease) -> gpuhost_status {
    return_status(|| match borrow(lease, "lease")?.lease.detour() {
        Some(reason) => Err(reason),
        None => Ok(()),
    })
}

/// Waits for the lease's queued work, and frees the lease. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_free(it: *mut gpuhost_lease) {
    free_handle(it);
}

/// Frees a lease without waiting. The task is done when the lease's queued work is, and has that
/// work's first error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_lease_release_async(
    lease: *mut gpuhost_lease,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    // Ownership is taken first, so that the lease is freed even if `task` is null.
    let owned = if lease.is_null() { None } else { Some(Box::from_raw(lease)) };
    return_handle(task, || {
        let owned = owned.ok_or_else(|| null_error("lease"))?;
        Ok(gpuhost_task::without_result(owned.lease.release_async()))
    })
}

/// Makes a handle of your own on a context, which stays valid after the lease has ended. Pass it as
/// a later request's `prefer`, to get the context that holds your data again. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_keep(
    gpu: *const gpuhost_context,
    kept: *mut *mut gpuhost_context,
) -> gpuhost_status {
    return_handle(kept, || {
        let context = borrow_context(gpu)?;
        Ok(gpuhost_context::new(context, ContextSource::Kept(context.clone())))
    })
}

/// Frees a handle from `gpuhost_context_keep`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_free(it: *mut gpuhost_context) {
    free_handle(it);
}

/// Returns the id of the context's device, or NULL if `gpu` is NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_device(gpu: *const gpuhost_context) -> *const c_char {
    gpu.as_ref().map_or(null(), |gpu| gpu.device.as_ptr())
}

/// Returns whether two handles refer to the same context, so that what was made with one can be
/// used with the other. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_equals(
    a: *const gpuhost_context,
    b: *const gpuhost_context,
) -> bool {
    match (a.as_ref(), b.as_ref()) {
        (Some(a), Some(b)) => a.inner() == b.inner(),
        _ => false,
    }
}

/// Waits for all queued work, and returns its first error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_finish(gpu: *const gpuhost_context) -> gpuhost_status {
    return_status(|| borrow_context(gpu)?.finish())
}

/// Returns whether the context is gone, with everything that it held. That is true if `gpu` is
/// NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_is_lost(gpu: *const gpuhost_context) -> bool {
    gpu.as_ref().is_none_or(|gpu| gpu.inner().is_lost())
}

/// Drops the lease's launches that have not started, and WAITS for the others, which may take
/// seconds. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_launches(gpu: *const gpuhost_context) -> gpuhost_status {
    return_status(|| borrow_context(gpu)?.cancel())
}

/// Drops the lease's launches that have not started, and returns at once. The task is done when the
/// others are. Reading what a dropped launch would have written fails with GPUHOST_CANCELLED.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_cancel_launches_async(
    gpu: *const gpuhost_context,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    return_handle(task, || {
        let started = borrow_context(gpu)?.cancel_async();
        Ok(gpuhost_task::without_result(started))
    })
}

/// OpenCL's own handles, which belong to the context. The queue is in order, and has profiling
/// enabled.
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

/// Fills `native` with OpenCL's own handles. The host must have been started with `in_process`.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_context_native(
    gpu: *const gpuhost_context,
    native: *mut gpuhost_native,
) -> gpuhost_status {
    return_status(|| {
        // This checks the size that the caller has set, so that the write below stays inside its
        // struct. The size is written back unchanged.
        let size = copy_struct(native, "native")?.size;
        let handles = borrow_context(gpu)?.native_handles()?;
        let filled = gpuhost_native {
            size,
            context: handles.context,
            device: handles.device,
            queue: handles.queue,
        };
        write_out(native, "native", filled)
    })
}
