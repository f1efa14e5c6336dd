//! Building a program on every device ahead of its use.

use std::ffi::c_char;
use std::ptr::null;

use gpuhost::Builds;

use crate::arena::WithArena;
use crate::boundary::{borrow, borrow_mut};
use crate::error::{gpuhost_error, gpuhost_status};
use crate::host::gpuhost_host;
use crate::programs::{convert_source, gpuhost_source};
use crate::results::{free_handle, return_handle, return_value};

/// Builds that go on in the background.
pub struct gpuhost_builds {
    builds: Builds,
    /// The report that C was given last. It must stay valid until the next call.
    latest: Option<WithArena<gpuhost_build_report>>,
}

/// How a build on one device went.
#[repr(C)]
pub struct gpuhost_build_report {
    /// The device's id.
    pub device: *const c_char,
    /// Why the device cannot run the program, or NULL.
    pub failure: *const gpuhost_error,
    /// The compiler's output.
    pub log: *const c_char,
    /// How many devices the program is being built on.
    pub total: usize,
    /// Whether nothing had to be compiled.
    pub was_cached: bool,
}

/// Starts to build a program on every enabled device, so that later builds come from the cache.
/// This takes no lease. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_everywhere(
    host: *const gpuhost_host,
    source: *const gpuhost_source,
    builds: *mut *mut gpuhost_builds,
) -> gpuhost_status {
    return_handle(builds, || {
        let builds = borrow(host, "host")?.inner.build_everywhere(convert_source(source)?)?;
        Ok(gpuhost_builds { builds, latest: None })
    })
}

/// Sets `report` to how the build went on one more device. The report stays valid until the next
/// call. `report` is set to NULL if all reports have been taken, or if `waits` is false and none is
/// ready yet. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_next(
    builds: *mut gpuhost_builds,
    waits: bool,
    report: *mut *const gpuhost_build_report,
) -> gpuhost_status {
    return_value(report, || {
        let gpuhost_builds { builds, latest } = borrow_mut(builds, "builds")?;
        let next = if waits { builds.next() } else { builds.ready().next() };
        let Some(next) = next else { return Ok(null()) };

        let converted = WithArena::new(|arena| gpuhost_build_report {
            device: arena.text(next.device.as_str()),
            failure: arena.error(next.failure.as_ref()),
            log: arena.text(&next.log),
            total: next.total,
            was_cached: next.cached,
        });
        // C only borrows the report. So the handle keeps it, until the next one replaces it.
        let stored = latest.insert(converted);
        Ok(&raw const stored.value)
    })
}

/// Returns whether every report has been taken. That is true if `builds` is NULL.
/// One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_are_finished(builds: *const gpuhost_builds) -> bool {
    builds.as_ref().is_none_or(|builds| builds.builds.is_finished())
}

/// Frees the handle. The builds still finish in the background. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_free(it: *mut gpuhost_builds) {
    free_handle(it);
}
