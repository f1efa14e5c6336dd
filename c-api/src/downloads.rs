//! Reads that do not block.

use std::ffi::c_void;

use gpuhost::Task;

use crate::boundary::{copy_out, free, get, get_mut};
use crate::error::{gpuhost_status, guard};
use crate::tasks::{Yield, gpuhost_task};
use crate::wake::gpuhost_wake_fn;

/// A read that goes on while you do something else.
pub struct gpuhost_download(gpuhost_task);

impl gpuhost_download {
    pub(crate) fn new(task: Task<Vec<u8>>) -> Self {
        gpuhost_download(gpuhost_task::new(task, |bytes| Ok(Yield::Bytes(bytes))))
    }
}

/// Whether `gpuhost_download_wait` would return at once, as it does for NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_is_done(download: *const gpuhost_download) -> bool {
    download.as_ref().is_none_or(|download| download.0.is_done())
}

/// Has `wake` called once it is done, or at once if it is. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_when_done(
    download: *mut gpuhost_download,
    wake: gpuhost_wake_fn,
    user: *mut c_void,
) -> gpuhost_status {
    guard(|| get(download, "download").map(|download| download.0.set_wake(wake, user)))
}

/// Waits for it, and copies its bytes to `data`, which has exactly their size. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_wait(
    download: *mut gpuhost_download,
    data: *mut c_void,
    size: usize,
) -> gpuhost_status {
    guard(|| match get_mut(download, "download")?.0.wait()? {
        Yield::Bytes(bytes) => copy_out(bytes, data, size),
        _ => unreachable!("a download gives bytes"),
    })
}

/// Frees it. That does not wait. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_download_free(it: *mut gpuhost_download) {
    free(it);
}
