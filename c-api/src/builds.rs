//! Building a program on every device ahead of its use.

use std::ffi::c_char;
use std::ptr::null;

use gpuhost::Builds;

use crate::boundary::{Shown, free, get, get_mut, give, tell};
use crate::error::{gpuhost_error, gpuhost_status};
use crate::host::gpuhost_host;
use crate::programs::{gpuhost_source, source_of};

/// Builds that go on in the background.
pub struct gpuhost_builds {
    builds: Builds,
    latest: Option<Shown<gpuhost_build_report>>,
}

/// How a build on one device went.
#[repr(C)]
pub struct gpuhost_build_report {
    /// The device's id.
    pub device: *const c_char,
    /// Why it cannot run the program, or NULL.
    pub failure: *const gpuhost_error,
    /// The compiler's output.
    pub log: *const c_char,
    /// How many devices the program is being built on.
    pub total: usize,
    /// Whether nothing had to be compiled.
    pub was_cached: bool,
}

/// Starts to build a program on every enabled device, without a lease, so that later builds come from the cache.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_everywhere(
    host: *const gpuhost_host,
    source: *const gpuhost_source,
    builds: *mut *mut gpuhost_builds,
) -> gpuhost_status {
    give(builds, || {
        let builds = get(host, "host")?.0.build_everywhere(source_of(source)?)?;
        Ok(gpuhost_builds { builds, latest: None })
    })
}

/// Sets `report` to the next one, which lasts until the next call. It is NULL if all have come or, without
/// `waits`, if none is there yet. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_next(
    builds: *mut gpuhost_builds,
    waits: bool,
    report: *mut *const gpuhost_build_report,
) -> gpuhost_status {
    tell(report, || {
        let gpuhost_builds { builds, latest } = get_mut(builds, "builds")?;
        let next = if waits { builds.next() } else { builds.ready().next() };
        let Some(next) = next else { return Ok(null()) };
        let shown = Shown::new(|arena| gpuhost_build_report {
            device: arena.text(next.device.as_str()),
            failure: arena.error(next.failure.as_ref()),
            log: arena.text(&next.log),
            total: next.total,
            was_cached: next.cached,
        });
        Ok(&raw const latest.insert(shown).value)
    })
}

/// Whether every report has been taken, as for NULL. One thread at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_are_finished(builds: *const gpuhost_builds) -> bool {
    builds.as_ref().is_none_or(|builds| builds.builds.is_finished())
}

/// Frees it, and lets the builds finish unwatched. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_builds_free(it: *mut gpuhost_builds) {
    free(it);
}
