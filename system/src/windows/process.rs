//! Libraries in a process, and other programs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::thread::JoinHandle;
use std::time::Duration;

use libloading::os::windows::Library;
use windows_sys::Win32::Foundation::{FALSE, FILETIME, HMODULE, TRUE};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleFileNameExW};
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::UI::Shell::ShellExecuteW;
use windows_sys::Win32::UI::WindowsAndMessaging::SW_SHOWNORMAL;

use super::{check, owned, wide};

/// Opens a library. What it needs is looked for beside it, beside the program and in the system's
/// folder, and never in the working folder.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let folders = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: the caller's promise.
    unsafe { Library::load_with_flags(path, folders) }.map(Into::into)
}

/// In a worker, opens a driver. That may also need libraries on the `PATH`.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_driver(name: &str) -> Result<libloading::Library, libloading::Error> {
    // Wine tells only libraries of an exit, and this is part of one.
    super::child::given_handles().into_iter().for_each(|[_, it]| super::exit::set_at_exit(it));
    let flags = if Path::new(name).is_absolute() {
        LOAD_WITH_ALTERED_SEARCH_PATH
    } else {
        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS
    };
    // SAFETY: the caller's promise.
    unsafe { Library::load_with_flags(name.replace('/', r"\"), flags) }.map(Into::into)
}

/// A path that has been loaded means that library until the process ends.
pub fn path_of_version(path: &Path, replacements: usize) -> Option<PathBuf> {
    (replacements == 0).then(|| path.into())
}

/// The program or the library that this code is part of.
pub fn own_file() -> io::Result<PathBuf> {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: the address is in this module, which is loaded, and the buffer has that length.
    unsafe {
        check(GetModuleHandleExW(flags, own_file as *const u16, &mut module))?;
        path(|buffer, len| GetModuleFileNameW(module, buffer, len))
    }
}

/// Keeps the library that this code is part of loaded until the process ends, as its threads need.
pub fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: the address is in this module.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

/// The libraries that a process has loaded.
pub fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let (mut modules, mut size) = ([null_mut(); 1024], 0);
    // SAFETY: the handle is new, and each buffer has the size given.
    unsafe {
        let opened = owned(OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ, FALSE, pid));
        let Ok(process) = &opened.as_ref().map(AsRawHandle::as_raw_handle) else {
            return BTreeSet::new();
        };
        K32EnumProcessModules(
            *process,
            modules.as_mut_ptr(),
            size_of_val(&modules) as u32,
            &mut size,
        );
        let file = |&module: &HMODULE| {
            path(|buffer, len| K32GetModuleFileNameExW(*process, module, buffer, len)).ok()
        };
        // The first is the program.
        modules.iter().take(size as usize / size_of::<HMODULE>()).skip(1).filter_map(file).collect()
    }
}

/// How long a thread of this process has been running on a CPU.
pub fn cpu_time<T>(thread: &JoinHandle<T>) -> Duration {
    let [mut created, mut ended, mut kernel, mut user] =
        [FILETIME { dwLowDateTime: 0, dwHighDateTime: 0 }; 4];
    // SAFETY: the handle is open, and each result has room.
    unsafe {
        GetThreadTimes(thread.as_raw_handle(), &mut created, &mut ended, &mut kernel, &mut user)
    };
    let ticks =
        |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
}

fn path(read: impl FnOnce(*mut u16, u32) -> u32) -> io::Result<PathBuf> {
    let mut buffer = vec![0; 32768];
    let len = read(buffer.as_mut_ptr(), buffer.len() as u32);
    check(len as i32).map(|()| OsString::from_wide(&buffer[..len as usize]).into())
}

/// What to start for a command's name. Rust would look only for an `.exe`, and not in the working
/// directory, where the shell also finds a `.cmd` or a `.bat`.
pub fn find_program(name: &OsStr) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_bare = Path::new(name).components().count() == 1;
    let on_path = std::env::split_paths(&path).filter(|_| is_bare);
    for folder in on_path.chain([PathBuf::from(".")]) {
        for ending in ["", ".com", ".exe", ".bat", ".cmd"] {
            let mut file = folder.join(name).into_os_string();
            file.push(ending);
            let file = PathBuf::from(file);
            let kind = file.extension().unwrap_or_default().to_ascii_lowercase();
            if ["com", "exe", "bat", "cmd"].iter().any(|known| kind == *known) && file.is_file() {
                return file;
            }
        }
    }
    name.into()
}

/// Runs `command` and ends this process with its code, or returns why it did not start. The program
/// has this console, so Ctrl-C reaches it, and it alone decides whether that ends it.
pub fn replace_with(command: &mut Command) -> io::Error {
    unsafe extern "system" fn carry_on(event: u32) -> i32 {
        (event <= CTRL_BREAK_EVENT).into()
    }
    // SAFETY: the handler lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(carry_on), TRUE) };
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(cause) => cause,
    }
}

/// What [`open_in_browser`] does, for its errors.
pub const OPENING_A_BROWSER: &str = "start the default browser";

/// Asks the desktop to show an address, without waiting for that.
pub fn open_in_browser(address: &str) -> io::Result<()> {
    let address = wide(address);
    // SAFETY: the address ends in a NUL. A result above 32 is success.
    let result = unsafe {
        ShellExecuteW(null_mut(), null(), address.as_ptr(), null(), null(), SW_SHOWNORMAL)
    };
    check((result.addr() > 32).into())
}
