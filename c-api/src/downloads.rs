//! Reads that do not block. A download is a task whose result is bytes.

use std::ffi::c_void;

use gpuhost::Task;

use crate::boundary::{borrow, borrow_mut, copy_out};
use crate::error::{gpuhost_status, return_status};
use crate::results::free_handle;
use crate::tasks::{TaskOutput, gpuhost_task};
use crate::wake::gpuhost_wake_fn;

/// A read that goes on while you do something else.
pub struct gpuhost_download {
    task: gpuhost_task,
}

impl gpuhost_download {
    /// Wraps a read that has been started.
    pub(crate) fn new(task: Task<Vec<u8>>) -> Self {
        let task = gpuhost_task::new(task, |bytes| Ok(TaskOutput::Bytes(bytes)));
        gpuhost_download { task }
    }
}

/// Returns whether `gpuhost_download_wait` would return at once. That is true if `download` is
/// NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_is_done(download: *const gpuhost_download) -> bool {
    download.as_ref().is_none_or(|download| download.task.is_done())
}

/// Calls `wake` when the download is done, or at once if it is done already. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_when_done(
    download: *mut gpuhost_download,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
) -> gpuhost_status {
    return_status(|| {
        borrow(download, "download")?.task.set_wake(wake, user);
        Ok(())
    })
}

/// Waits for the download, and copies its bytes to `data`, which must have exactly their size.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_wait(
    download: *mut gpuhost_download,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    return_status(|| match borrow_mut(download, "download")?.task.wait()? {
        TaskOutput::Bytes(bytes) => copy_out(bytes, data, size),
        _ => unreachable!("a download gives bytes"),
    })
}

/// Frees a download, without waiting for it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_free(it: *mut gpuhost_download) {
    free_handle(it);
}
