//! Loading and listing the libraries of a process, and starting other programs.
//!
//! A *module* is Windows' word for a program or a library that is loaded in a process.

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
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleFileNameExW};
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::UI::Shell::ShellExecuteW;
use windows_sys::Win32::UI::WindowsAndMessaging::SW_SHOWNORMAL;

use super::{check, child, exit, join_halves, owned, wide};

/// The most modules of a process that are listed.
const MAX_MODULES: usize = 1024;
/// The longest path that Windows allows, in UTF-16 units with the closing NUL.
const MAX_PATH_UNITS: usize = 32768;
/// The extensions of the files that a shell runs, in the order in which it tries them.
const PROGRAM_EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];

/// Opens a library. Its dependencies are looked for beside it, beside the program and in the
/// system's folder, but never in the working folder.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let folders = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: the caller accepts that this runs the library's code.
    unsafe { Library::load_with_flags(path, folders) }.map(Into::into)
}

/// In a worker, opens a driver. Unlike a plugin, a driver may depend on libraries on the `PATH`.
///
/// # Safety
///
/// This runs the library's code.
pub unsafe fn open_driver(name: &str) -> Result<libloading::Library, libloading::Error> {
    // A worker sets an event as it exits, so that its parent can tell an exit from a kill. But Wine
    // reports the exit only to libraries, and not to the worker's program. This function runs in a
    // plugin, which is a library, so the plugin is told to set the event too.
    if let Some(handles) = child::given_handles() {
        exit::set_at_exit(handles.exited);
    }

    // Given a full path, Windows looks for the driver's dependencies in its folder, and then in the
    // usual places, the `PATH` among them. A bare name is looked for only in the folders of the
    // program, the application and the system.
    let flags = if Path::new(name).is_absolute() {
        LOAD_WITH_ALTERED_SEARCH_PATH
    } else {
        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS
    };
    // SAFETY: the caller accepts that this runs the library's code.
    unsafe { Library::load_with_flags(name.replace('/', r"\"), flags) }.map(Into::into)
}

/// A path by which to load a library whose file has been replaced `replacements` times.
///
/// There is none after a replacement. Once Windows has loaded a path, that path means the same
/// library until the process ends.
pub fn path_of_version(path: &Path, replacements: usize) -> Option<PathBuf> {
    if replacements == 0 { Some(path.into()) } else { None }
}

/// The path of the program or the library that this code is part of.
pub fn own_file() -> io::Result<PathBuf> {
    // This finds the module that contains this function, without keeping it loaded.
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: the address is in this module, which is loaded, and the buffer has that length.
    unsafe {
        check(GetModuleHandleExW(flags, own_file as *const u16, &mut module))?;
        read_path(|buffer, len| GetModuleFileNameW(module, buffer, len))
    }
}

/// Keeps the library that this code is part of loaded until the process ends, because its threads
/// may still be running.
pub fn stay_loaded() {
    // This finds the module that contains this function, and pins it, so that it is never unloaded.
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: the address is in this module.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

/// The libraries that a process has loaded, or none if that cannot be read. A driver's verdict
/// depends on those that its worker has loaded.
pub fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let access = PROCESS_QUERY_INFORMATION | PROCESS_VM_READ;
    // SAFETY: the handle is new.
    let Ok(opened) = (unsafe { owned(OpenProcess(access, FALSE, pid)) }) else {
        return BTreeSet::new();
    };
    let process = opened.as_raw_handle();

    let mut modules: [HMODULE; MAX_MODULES] = [null_mut(); MAX_MODULES];
    let capacity_bytes = size_of_val(&modules) as u32;
    let mut needed_bytes = 0;
    // SAFETY: the process is open, and the buffer has the size given.
    unsafe {
        K32EnumProcessModules(process, modules.as_mut_ptr(), capacity_bytes, &mut needed_bytes)
    };
    let count = needed_bytes as usize / size_of::<HMODULE>();

    let path_of = |&module: &HMODULE| {
        // SAFETY: the process is open, and the buffer has the length given.
        read_path(|buffer, len| unsafe { K32GetModuleFileNameExW(process, module, buffer, len) })
            .ok()
    };
    // The first module is the program itself.
    modules.iter().take(count).skip(1).filter_map(path_of).collect()
}

/// How long a thread of this process has been running on a CPU, or zero if that cannot be read. A
/// worker uses it to tell a busy compiler from one that hangs.
pub fn cpu_time<T>(thread: &JoinHandle<T>) -> Duration {
    const NANOSECONDS_PER_TICK: u64 = 100;

    let mut created = FILETIME::default();
    let mut ended = FILETIME::default();
    let mut kernel = FILETIME::default();
    let mut user = FILETIME::default();
    // SAFETY: the handle is open, and each result has room.
    unsafe {
        GetThreadTimes(thread.as_raw_handle(), &mut created, &mut ended, &mut kernel, &mut user)
    };

    let ticks = |time: FILETIME| join_halves(time.dwHighDateTime, time.dwLowDateTime);
    Duration::from_nanos(NANOSECONDS_PER_TICK * (ticks(kernel) + ticks(user)))
}

/// Calls `read` with a buffer and its length, and returns the path that it writes there. `read`
/// returns the path's length, or 0 if it fails.
fn read_path(read: impl FnOnce(*mut u16, u32) -> u32) -> io::Result<PathBuf> {
    let mut buffer = vec![0; MAX_PATH_UNITS];
    let len = read(buffer.as_mut_ptr(), buffer.len() as u32);
    check(len as i32)?;
    Ok(OsString::from_wide(&buffer[..len as usize]).into())
}

/// The program to start for a command's name. If none is found, it returns the name unchanged.
///
/// `Command` would look only for an `.exe`, and not in the working folder. This looks on the `PATH`
/// and then in the working folder, and also finds a `.cmd` or a `.bat`, as a shell does.
pub fn find_program(name: &OsStr) -> PathBuf {
    let mut folders = Vec::new();
    // A name that includes a folder is not looked for on the `PATH`.
    let is_bare_name = Path::new(name).components().count() == 1;
    if is_bare_name {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        folders.extend(std::env::split_paths(&search_path));
    }
    folders.push(PathBuf::from("."));

    for folder in folders {
        let as_given = folder.join(name);
        if is_program(&as_given) {
            return as_given;
        }
        for extension in PROGRAM_EXTENSIONS {
            // The extension is appended, since `set_extension` would cut a name that has a dot.
            let mut candidate = as_given.clone();
            candidate.as_mut_os_string().push(format!(".{extension}"));
            if is_program(&candidate) {
                return candidate;
            }
        }
    }
    name.into()
}

/// Whether `path` is a file with one of the [`PROGRAM_EXTENSIONS`].
fn is_program(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    let is_known = PROGRAM_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    is_known && path.is_file()
}

/// Runs `command`, and ends this process with its exit code. That stands in for Linux's `exec`,
/// which Windows lacks. It returns only if the program did not start.
///
/// The program shares this console, so Ctrl-C reaches both processes. This one ignores it, so that
/// the program alone decides whether to end.
pub fn replace_with(command: &mut Command) -> io::Error {
    /// Reports Ctrl-C and Ctrl-Break as handled, which keeps them from ending this process.
    unsafe extern "system" fn ignore_interrupt(event: u32) -> i32 {
        match event {
            CTRL_C_EVENT | CTRL_BREAK_EVENT => TRUE,
            _ => FALSE,
        }
    }

    // SAFETY: the handler lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(ignore_interrupt), TRUE) };
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(cause) => cause,
    }
}

/// What [`open_in_browser`] does, for its errors.
pub const OPENING_A_BROWSER: &str = "start the default browser";

/// Asks the desktop to show an address, without waiting for that.
pub fn open_in_browser(address: &str) -> io::Result<()> {
    const LARGEST_ERROR_CODE: usize = 32;

    let address = wide(address);
    // SAFETY: the address ends in a NUL.
    let result = unsafe {
        ShellExecuteW(null_mut(), null(), address.as_ptr(), null(), null(), SW_SHOWNORMAL)
    };
    // The result has a handle's type, but is only a number. Anything above 32 means success.
    if result.addr() <= LARGEST_ERROR_CODE {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
