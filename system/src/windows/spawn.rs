//! Starts a process inside a job object, with only the handles that it is meant to have.
//!
//! `std::process::Command` cannot do that. It would pass on every handle that the application lets
//! its own children inherit.
//!
//! A *job object* is Windows' group of processes that can be killed together. A process's children
//! are in its job too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::marker::PhantomData;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::process::Command;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{HANDLE, TRUE};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::*;

use super::{check, owned, wide};

/// The handles that a new process gets. Each must be inheritable.
pub struct ChildHandles {
    /// Its standard input.
    pub input: OwnedHandle,
    /// Its standard output and standard error.
    pub output: OwnedHandle,
    /// Its end of the socket.
    pub socket: OwnedHandle,
    /// The event that it sets as it exits.
    pub exited: OwnedHandle,
}

/// Creates a job object. Its processes are killed when it is closed, and end without a dialog when
/// they crash.
pub fn create_job() -> io::Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;

    // SAFETY: there are no attributes and no name, and the handle is new.
    let job = unsafe { owned(CreateJobObjectW(null(), null())) }?;
    // SAFETY: the job is open, and the limits have the kind and the size that are given.
    check(unsafe {
        SetInformationJobObject(
            job.as_raw_handle(),
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size_of_val(&limits) as u32,
        )
    })?;
    Ok(job)
}

/// Starts `command` inside `job`, and returns the process's handle and id. The process inherits
/// `handles`, and no others.
pub fn start_process(
    command: &Command,
    job: &OwnedHandle,
    handles: &ChildHandles,
) -> io::Result<(OwnedHandle, u32)> {
    let program = wide(command.get_program());
    let variables = environment_block(command);
    let mut command_line = command_line(command);

    // The first attribute limits which handles are inherited. The second puts the process in the
    // job from its very start, so nothing that it starts can escape the job.
    let ChildHandles { input, output, socket, exited } = handles;
    let inherited = [input, output, socket, exited].map(AsRawHandle::as_raw_handle);
    let jobs = [job.as_raw_handle()];
    let mut storage = AttributeStorage::default();
    let mut attributes = AttributeList::new(&mut storage)?;
    attributes.set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &inherited)?;
    attributes.set(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs)?;

    let startup = STARTUPINFOEXW {
        StartupInfo: STARTUPINFOW {
            cb: size_of::<STARTUPINFOEXW>() as u32,
            // The second flag keeps the mouse pointer from showing that a program is starting.
            dwFlags: STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK,
            hStdInput: input.as_raw_handle(),
            hStdOutput: output.as_raw_handle(),
            hStdError: output.as_raw_handle(),
            ..Default::default()
        },
        lpAttributeList: attributes.list,
    };
    // The process gets a hidden console of its own. So no window opens, and Ctrl-C reaches only the
    // application.
    let flags = CREATE_NO_WINDOW | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;
    let inherits_handles = TRUE;

    let mut created = PROCESS_INFORMATION::default();
    // SAFETY: each text ends in a NUL, and the attribute list lives until this function returns.
    check(unsafe {
        CreateProcessW(
            program.as_ptr(),
            command_line.as_mut_ptr(),
            null(),
            null(),
            inherits_handles,
            flags,
            variables.as_ptr().cast(),
            null(),
            (&raw const startup).cast(),
            &mut created,
        )
    })?;

    // SAFETY: both handles are new. The thread's is not needed, so it is closed at once.
    let process = unsafe {
        drop(owned(created.hThread)?);
        owned(created.hProcess)?
    };
    Ok((process, created.dwProcessId))
}

/// Room for an [`AttributeList`].
type AttributeStorage = [usize; 32];

/// An attribute list for `CreateProcessW`, with room for two attributes. It borrows its storage and
/// each attribute's value, since the system only keeps pointers to them.
struct AttributeList<'a> {
    list: LPPROC_THREAD_ATTRIBUTE_LIST,
    _borrowed: PhantomData<&'a mut AttributeStorage>,
}

impl<'a> AttributeList<'a> {
    const CAPACITY: u32 = 2;

    /// Makes an empty list in `storage`.
    fn new(storage: &'a mut AttributeStorage) -> io::Result<Self> {
        let mut size = size_of::<AttributeStorage>();
        let list = storage.as_mut_ptr().cast();
        // SAFETY: the storage has that size, and the call fails if that is too small.
        check(unsafe { InitializeProcThreadAttributeList(list, Self::CAPACITY, 0, &mut size) })?;
        Ok(AttributeList { list, _borrowed: PhantomData })
    }

    /// Adds an attribute whose value is a list of handles, such as those that the process inherits.
    fn set(&mut self, attribute: u32, handles: &'a [HANDLE]) -> io::Result<()> {
        // SAFETY: the list is initialised, and `handles` has that size and outlives the list.
        check(unsafe {
            UpdateProcThreadAttribute(
                self.list,
                0,
                attribute as usize,
                handles.as_ptr().cast(),
                size_of_val(handles),
                null_mut(),
                null(),
            )
        })
    }
}

impl Drop for AttributeList<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` initialised the list, and this is its one owner.
        unsafe { DeleteProcThreadAttributeList(self.list) };
    }
}

/// The command line for `command`. Its arguments only label the process in a list of processes, so
/// characters that would need escaping are simply left out.
fn command_line(command: &Command) -> Vec<u16> {
    let mut line = String::from("gpuhost-worker");
    for argument in command.get_args() {
        let label = argument.to_string_lossy().replace(['"', '\\'], "");
        line += &format!(" \"{label}\"");
    }
    wide(line)
}

/// This process's variables with the command's changes, in the form that `CreateProcessW` takes:
/// sorted `NAME=value` strings that each end in a NUL, and then one more NUL.
fn environment_block(command: &Command) -> Vec<u16> {
    // Windows ignores the letter case of names, so the map is keyed by their upper case.
    let mut variables: BTreeMap<OsString, (OsString, OsString)> = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        variables.insert(name.to_ascii_uppercase(), (name, value));
    }
    for (name, value) in command.get_envs() {
        let key = name.to_ascii_uppercase();
        match value {
            Some(value) => variables.insert(key, (name.into(), value.into())),
            None => variables.remove(&key),
        };
    }

    let mut block = Vec::new();
    for (name, value) in variables.into_values() {
        block.extend(wide(OsString::from_iter([name, "=".into(), value])));
    }
    block.push(0);
    block
}
