//! Who runs this process, and since which boot.

use std::collections::BTreeSet;

use rustix::process::{getegid, geteuid, getgroups};

pub fn user() -> u32 {
    geteuid().as_raw()
}

/// They decide which device nodes open.
pub fn groups() -> BTreeSet<u32> {
    getgroups().unwrap_or_default().into_iter().chain([getegid()]).map(|it| it.as_raw()).collect()
}

/// Differs between boots, and between machines that share a home folder.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
