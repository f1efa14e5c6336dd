//! Who runs this process, since which boot, and under which limits.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Resource, getegid, geteuid, getgroups, getrlimit};

pub(super) fn user() -> u32 {
    geteuid().as_raw()
}

/// The user's groups, which decide which device nodes can be opened.
pub fn groups() -> BTreeSet<u32> {
    let mut groups = getgroups().unwrap_or_default();
    groups.push(getegid());
    groups.into_iter().map(|group| group.as_raw()).collect()
}

/// Whether this process must distrust its environment variables. It never has to on Linux, where
/// `sudo` removes the variables that an elevated process should not have.
pub fn is_elevated() -> bool {
    false
}

/// An id that differs between boots, and between machines that share a home folder.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// The version of the system's kernel.
pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into()
}

/// The resource limits (`ulimit`) that this process's children inherit. `None` means unlimited.
///
/// A driver or a plugin may fail only because of these. So a remembered failure applies only to
/// processes that have the same limits.
pub fn limits() -> [Option<u64>; 8] {
    use Resource::{As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Stack};
    [As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Stack]
        .map(|resource| getrlimit(resource).current)
}

/// A folder that all of this user's processes agree on and that a restart empties, if there is one.
pub fn shared_folder() -> Option<PathBuf> {
    // `XDG_RUNTIME_DIR` will not do, since a cron job lacks it.
    Some(format!("/dev/shm/gpuhost-{}", user()).into())
}

/// An id that tells this machine's table of leases apart from other machines' in a shared folder.
pub fn table_id() -> String {
    boot_id()
}

/// Where the administrator's settings are.
pub fn machine_folder() -> PathBuf {
    "/etc/gpuhost".into()
}

/// A path under which nothing can exist.
pub const NOWHERE: &str = "/dev/null/no-home";

/// The machine's monotonic clock, which all processes share.
pub fn now() -> Duration {
    // This is libc's call, because rustix looks for its own in the vDSO and crashes under Valgrind.
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result has room.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
