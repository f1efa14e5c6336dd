//! Buffers that the application fills and reads in place.

use std::ffi::c_void;

use gpuhost::{Buffer, Error, HostBuffer};

use crate::boundary::{free, get, get_mut, give, tell};
use crate::buffers::gpuhost_buffer;
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;
use crate::tasks::gpuhost_task;
use crate::types::gpuhost_type;

/// A buffer that you reach through pinned memory, with no copy by the CPU. It pays for data that moves often.
pub struct gpuhost_pinned {
    memory: HostBuffer<u8>,
    value_type: gpuhost_type,
}

/// Writes `size` bytes at `data`.
pub type gpuhost_fill_fn =
    Option<unsafe extern "C" fn(data: *mut c_void, size: usize, user: *mut c_void)>;

/// A fill callback as a closure.
pub(crate) fn filling(
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost::Result<impl FnOnce(&mut [u8])> {
    let fill = fill.ok_or_else(|| Error::invalid("`fill` is null"))?;
    Ok(move |bytes: &mut [u8]| unsafe { fill(bytes.as_mut_ptr().cast(), bytes.len(), user) })
}

/// Makes one of `size` zeroes. One that `is_shared` is the device's own memory where that is the host's. In
/// return, a fill must write every value, and it is not filled or read while it has a `gpuhost_buffer`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_new(
    gpu: *const gpuhost_context,
    value_type: gpuhost_type,
    size: usize,
    is_shared: bool,
    pinned: *mut *mut gpuhost_pinned,
) -> gpuhost_status {
    give(pinned, || {
        let gpu = get(gpu, "gpu")?.get();
        let memory = if is_shared { gpu.shared_buffer(size)? } else { gpu.host_buffer(size)? };
        Ok(gpuhost_pinned { memory, value_type })
    })
}

/// Gives a handle on it as a buffer, for launches and copies. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_buffer(
    pinned: *const gpuhost_pinned,
    buffer: *mut *mut gpuhost_buffer,
) -> gpuhost_status {
    give(buffer, || {
        let pinned = get(pinned, "pinned")?;
        gpuhost_buffer::new(Buffer::clone(&pinned.memory), pinned.value_type)
    })
}

/// Lets `fill` write it in place, and queues its transfer to the device. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fill(
    pinned: *mut gpuhost_pinned,
    fill: gpuhost_fill_fn,
    user: *mut c_void,
) -> gpuhost_status {
    guard(|| get_mut(pinned, "pinned")?.memory.fill_with(filling(fill, user)?))
}

/// Waits for the commands that write to it, and sets `data` to what the device then holds. That lasts until the
/// next call with `pinned`. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_read(
    pinned: *mut gpuhost_pinned,
    data: *mut *const c_void,
) -> gpuhost_status {
    tell(data, || Ok(get_mut(pinned, "pinned")?.memory.view()?.as_ptr().cast()))
}

/// Starts its transfer from the device. Once the task is done, `gpuhost_pinned_fetched` does not wait.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fetch(
    pinned: *mut gpuhost_pinned,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    give(task, || {
        let pending = get_mut(pinned, "pinned")?.memory.fetch()?;
        Ok(gpuhost_task::without_result(pending.into_future()))
    })
}

/// As `gpuhost_pinned_read`, for what the last fetch has brought. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_fetched(
    pinned: *mut gpuhost_pinned,
    data: *mut *const c_void,
) -> gpuhost_status {
    tell(data, || Ok(get_mut(pinned, "pinned")?.memory.fetched()?.as_ptr().cast()))
}

/// Frees it. Queued work keeps what it needs. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_pinned_free(it: *mut gpuhost_pinned) {
    free(it);
}
