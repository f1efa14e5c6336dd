//! Who runs this process, since which boot, and under which limits.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use windows_sys::Win32::Security::{
    GetTokenInformation, TokenElevationType, TokenElevationTypeFull,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

use super::hardware::{number, text};

/// No group decides which cards open.
pub fn groups() -> BTreeSet<u32> {
    BTreeSet::new()
}

/// Whether the user has raised this process above their others, which could set its variables.
pub fn is_elevated() -> bool {
    /// Stands for the current process's token, and is never closed.
    const OWN_TOKEN: isize = -4;
    let mut kind = 0;
    let mut size = 0;
    // SAFETY: the result is one number of that size, and both names end in a NUL.
    let is_wine = unsafe {
        let result = (&raw mut kind).cast();
        GetTokenInformation(OWN_TOKEN as _, TokenElevationType, result, 4, &mut size);
        let system = GetModuleHandleA(c"ntdll.dll".as_ptr().cast());
        GetProcAddress(system, c"wine_get_version".as_ptr().cast()).is_some()
    };
    // Wine calls every process elevated, and keeps none from another.
    if is_wine && std::env::var_os("GPUHOST_TEST_ELEVATED").is_none() {
        return false;
    }
    kind == TokenElevationTypeFull
}

/// Differs between boots, and between machines that share a home folder.
pub fn boot_id() -> String {
    let key =
        r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters";
    format!("{}-{}", table_id(), number(key, "BootId").unwrap_or(0))
}

/// Tells this machine's table of leases from others in a shared folder. Its locks end at a restart.
pub fn table_id() -> String {
    text(r"SYSTEM\CurrentControlSet\Control\ComputerName\ComputerName", "ComputerName")
}

/// The version of the system.
pub fn kernel_release() -> String {
    format!(
        "Windows build {}",
        text(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion", "CurrentBuild")
    )
}

/// No limits are known under which a driver may fail.
pub fn limits() -> [Option<u64>; 0] {
    []
}

/// The user's own folders serve for what all of the user's processes share.
pub fn shared_folder() -> Option<PathBuf> {
    None
}

/// Where the administrator's settings are.
pub fn machine_folder() -> PathBuf {
    std::env::var_os("ProgramData").map_or(NOWHERE.into(), PathBuf::from).join("gpuhost")
}

/// A path under which nothing can exist.
pub const NOWHERE: &str = r"\\.\gpuhost-no-home";

/// The machine's monotonic clock, which all processes share.
pub fn now() -> Duration {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: each call writes one number.
    unsafe { (QueryPerformanceCounter(&mut ticks), QueryPerformanceFrequency(&mut per_second)) };
    Duration::from_nanos((ticks as u128 * 1_000_000_000 / per_second as u128) as u64)
}
