//! Buffers that the application fills and reads in place.
//!
//! A *pinned* buffer is a buffer on the device together with host memory that the device can
//! transfer to and from directly. The application writes and reads that memory itself, so the CPU
//! makes no copy. A device that shares the host's memory can also use that memory as the buffer
//! itself, if the caller asks for a *shared* one.

use std::ffi::c_void;

use gpuhost::{Buffer, HostBuffer};

use crate::boundary::{borrow, borrow_mut, null_error};
use crate::buffers::gpuhost_buffer;
use crate::error::{gpuhost_status, return_status, run_callback};
use crate::leases::{borrow_context, gpuhost_context};
use crate::results::{free_handle, return_handle, return_value};
use crate::tasks::gpuhost_task;
use crate::types::gpuhost_type;

/// A buffer that you fill and read through pinned memory, so that the CPU makes no copy. It is
/// worth using for data that moves often.
pub struct gpuhost_pinned {
    memory: HostBuffer<u8>,
    value_type: gpuhost_type,
}

/// Writes `size` bytes at `data`, and returns a status as other callbacks do.
pub type gpuhost_fill_fn = Option<
    unsafe extern "C" fn(data: *mut c_void, size: usize, user: *mut c_void) -> gpuhost_status,
>;

/// Wraps a C callback that writes bytes in place in a closure for the Rust library. The closure
/// turns the callback's status into a result. Fails if the callback is null.
pub(crate) fn fill_closure(
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost::Result<impl FnOnce(&mut [u8]) -> gpuhost::Result<()>> {
    let fill = fill.ok_or_else(|| null_error("fill"))?;
    Ok(move |bytes: &mut [u8]| {
        run_callback(|| unsafe { fill(bytes.as_mut_ptr().cast(), bytes.len(), user) })
    })
}

/// Makes a pinned buffer of `size` zero bytes. With `is_shared`, a device that shares the host's
/// memory uses the pinned memory directly, so nothing is transferred. That has two costs. Each fill
/// must write every value. And the pinned buffer cannot be filled or read until each handle from
/// `gpuhost_pinned_buffer` is freed. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_new(
    gpu: *const gpuhost_context,
    value_type: gpuhost_type,
    size: usize,
    is_shared: bool,
    pinned: *mut *mut gpuhost_pinned,
) -> gpuhost_status {
    return_handle(pinned, || {
        let gpu = borrow_context(gpu)?;
        let memory = if is_shared { gpu.shared_buffer(size)? } else { gpu.host_buffer(size)? };
        Ok(gpuhost_pinned { memory, value_type })
    })
}

/// Makes a `gpuhost_buffer` for the pinned buffer, to use in launches and copies.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_buffer(
    pinned: *const gpuhost_pinned,
    buffer: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    return_handle(buffer, || {
        let pinned = borrow(pinned, "pinned")?;
        gpuhost_buffer::new(Buffer::clone(&pinned.memory), pinned.value_type)
    })
}

/// Calls `fill` to write the pinned memory in place, and queues its transfer to the device. If
/// `fill` fails, its status is returned, and the buffer holds what it has written so far.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fill(
    pinned: *mut gpuhost_pinned,
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost_status {
    return_status(|| {
        let pinned = borrow_mut(pinned, "pinned")?;
        let fill = fill_closure(fill, user)?;
        // The `?` takes the transfer's error. What is left is the callback's own result.
        pinned.memory.fill_with(fill)?
    })
}

/// Waits for the commands that write to the buffer, and points `data` at what the device then
/// holds. The data stays valid until the next call with `pinned`. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_read(
    pinned: *mut gpuhost_pinned,
    data: *mut *const c_void,
) -> gpuhost_status {
    return_value(data, || {
        let bytes = borrow_mut(pinned, "pinned")?.memory.view()?;
        Ok(bytes.as_ptr().cast())
    })
}

/// Starts to transfer the buffer from the device. Once the task is done, `gpuhost_pinned_fetched`
/// does not wait, except that shared memory waits for any later commands that write to it.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fetch(
    pinned: *mut gpuhost_pinned,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    return_handle(task, || {
        let pending = borrow_mut(pinned, "pinned")?.memory.fetch()?;
        Ok(gpuhost_task::without_result(pending.into_future()))
    })
}

/// Waits for the last `gpuhost_pinned_fetch`, and points `data` at what it transferred. The data
/// stays valid until the next call with `pinned`. If the device uses the pinned memory directly,
/// this waits for later commands too, like `gpuhost_pinned_read`. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fetched(
    pinned: *mut gpuhost_pinned,
    data: *mut *const c_void,
) -> gpuhost_status {
    return_value(data, || {
        let bytes = borrow_mut(pinned, "pinned")?.memory.fetched()?;
        Ok(bytes.as_ptr().cast())
    })
}

/// Frees a pinned buffer. Queued work keeps the memory that it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_free(it: *mut gpuhost_pinned) {
    free_handle(it);
}
