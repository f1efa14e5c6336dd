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

/// Returns no groups, since on Windows no group decides which cards can be opened.
pub fn groups() -> BTreeSet<u32> {
    BTreeSet::new()
}

/// Whether this process must distrust its environment variables.
///
/// It must if the user has elevated it, since the user's ordinary processes could have set them.
pub fn is_elevated() -> bool {
    // Wine calls every process elevated, but does not protect one process from another. So its
    // answer is ignored, unless a test of elevation asks for it.
    if is_wine() && std::env::var_os("GPUHOST_TEST_ELEVATED").is_none() {
        return false;
    }
    has_elevated_token()
}

/// Whether Windows says that the user has elevated this process, as with "Run as administrator". A
/// *token* is Windows' record of a process's user and privileges.
fn has_elevated_token() -> bool {
    /// Stands for the current process's token, and is never closed.
    const OWN_TOKEN: isize = -4;

    let mut elevation = 0;
    let size = size_of_val(&elevation) as u32;
    let mut written = 0;
    // SAFETY: the result is one number of that size.
    unsafe {
        let result = (&raw mut elevation).cast();
        GetTokenInformation(OWN_TOKEN as _, TokenElevationType, result, size, &mut written);
    }
    elevation == TokenElevationTypeFull
}

/// Whether this runs under Wine, whose `ntdll.dll` has a function that Windows' own lacks.
fn is_wine() -> bool {
    // SAFETY: both names end in a NUL.
    unsafe {
        let ntdll = GetModuleHandleA(c"ntdll.dll".as_ptr().cast());
        GetProcAddress(ntdll, c"wine_get_version".as_ptr().cast()).is_some()
    }
}

/// An id that differs between boots, and between machines that share a home folder. It is the
/// computer's name and the count of boots that Windows keeps in the registry.
pub fn boot_id() -> String {
    let key =
        r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters";
    format!("{}-{}", table_id(), number(key, "BootId").unwrap_or(0))
}

/// An id that tells this machine's table of leases apart from other machines' in a shared folder.
/// It is the computer's name. It need not change at a restart, since that ends the table's locks.
pub fn table_id() -> String {
    text(r"SYSTEM\CurrentControlSet\Control\ComputerName\ComputerName", "ComputerName")
}

/// The version of the system.
pub fn kernel_release() -> String {
    let build = text(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion", "CurrentBuild");
    format!("Windows build {build}")
}

/// The limits under which a driver may fail. None are known on Windows.
pub fn limits() -> [Option<u64>; 0] {
    []
}

/// Returns `None`. On Windows, a user's processes share files through that user's own folders.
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
    let mut ticks = 0;
    let mut ticks_per_second = 1;
    // SAFETY: each call writes one number.
    unsafe {
        QueryPerformanceCounter(&mut ticks);
        QueryPerformanceFrequency(&mut ticks_per_second);
    }
    let nanoseconds = ticks as u128 * 1_000_000_000 / ticks_per_second as u128;
    Duration::from_nanos(nanoseconds as u64)
}
