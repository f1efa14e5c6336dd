//! A child process that talks over a socket, and that ends with its parent.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsString, c_void};
use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::LibraryLoader::{AddDllDirectory, SetDllDirectoryW};
use windows_sys::Win32::System::Threading::*;

use super::event::{Event, inheritable, wait_any};
use super::pipe::{CAPACITY, Pipe};
use super::{ExitStatus, Socket, check, exit, owned, wide};
use crate::{ChildEvent, Deadline};

/// Holds the values of the handles that a child is given.
const HANDLES: &str = "GPUHOST_WORKER_HANDLES";
/// Holds the folder of the parent's program, where a plugin may expect the libraries that it needs.
const APPLICATION_FOLDER: &str = "GPUHOST_WORKER_APPLICATION_FOLDER";

/// The parent's side.
pub struct Child {
    process: OwnedHandle,
    id: u32,
    /// Closing it kills the child and whatever that has started, also if the parent is killed.
    job: OwnedHandle,
    exited: Event,
    socket: Arc<Socket>,
    output: Option<Pipe>,
    is_over: bool,
}

impl Child {
    /// Starts `command`, which calls [`become_child`].
    pub fn spawn(mut command: Command, _name: &str) -> io::Result<(Self, Arc<Socket>)> {
        let ((ours, theirs), (output, printed)) = (Pipe::new(true)?, Pipe::new(false)?);
        let (job, exited) = (job()?, Event::new()?);
        let inherited = [
            inheritable(&File::open("NUL")?)?,
            inheritable(&printed)?,
            inheritable(&theirs)?,
            inheritable(&exited.0)?,
        ];
        let handles = inherited.each_ref().map(AsRawHandle::as_raw_handle);
        command.env(HANDLES, format!("{} {}", handles[2].addr(), handles[3].addr()));
        if let Some(folder) = std::env::current_exe()?.parent() {
            command.env(APPLICATION_FOLDER, folder);
        }
        let (process, id) = start(&command, job.as_raw_handle(), &handles)?;
        let socket = Arc::new(Socket::new(ours, Some(process.try_clone()?))?);
        let (output, is_over) = (Some(output), false);
        Ok((Child { process, id, job, exited, socket: socket.clone(), output, is_over }, socket))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Waits until it prints or ends.
    pub fn next_event(&mut self) -> ChildEvent {
        let ends = [self.socket.closed.raw(), self.process.as_raw_handle()];
        while let Some(output) = self.output.as_ref().filter(|_| !self.is_over) {
            self.is_over = wait_any(&ends, Duration::ZERO).is_some();
            let mut bytes = vec![0; CAPACITY];
            match output.read(&mut bytes, &ends, &mut Deadline::after(Duration::MAX)) {
                Ok(len) => return ChildEvent::Printed(bytes[..len].into()),
                Err(_) => self.output = None,
            }
        }
        wait_any(&ends, Duration::MAX);
        ChildEvent::Over
    }

    /// Kills it with whatever it has started, and waits for that.
    pub fn end(self) -> ExitStatus {
        let (process, mut code) = (self.process.as_raw_handle(), 0);
        // A process closes its end of the socket a moment before it has its code.
        let has_exited = || wait_any(&[self.exited.raw()], Duration::ZERO).is_some();
        let _ = has_exited().then(|| wait_any(&[process], Duration::from_secs(1)));
        // SAFETY: both handles are open.
        let is_known = unsafe {
            TerminateJobObject(self.job.as_raw_handle(), 1);
            self.socket.close();
            wait_any(&[process], Duration::MAX);
            GetExitCodeProcess(process, &mut code) != 0
        };
        ExitStatus { code: is_known.then_some(code), has_exited: has_exited() }
    }
}

fn job() -> io::Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let (kind, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handle is new, and the limits are of that kind and size.
    unsafe {
        let job = owned(CreateJobObjectW(null(), null()))?;
        check(SetInformationJobObject(
            job.as_raw_handle(),
            kind,
            (&raw const limits).cast(),
            size,
        ))?;
        Ok(job)
    }
}

/// Starts a process inside `job`, with its input, its output and no other handles than these.
/// `std` would pass on all that the application lets its own children inherit.
fn start(command: &Command, job: HANDLE, handles: &[HANDLE]) -> io::Result<(OwnedHandle, u32)> {
    let (program, variables) = (wide(command.get_program()), environment(command));
    // The arguments only label it in a list of processes.
    let label = command.get_args().map(|it| it.to_string_lossy().replace(['"', '\\'], ""));
    let mut line =
        wide(label.fold("gpuhost-worker".to_owned(), |line, it| format!("{line} \"{it}\"")));
    let (mut room, mut made) = ([0usize; 32], PROCESS_INFORMATION::default());
    let (mut size, list) = (size_of_val(&room), room.as_mut_ptr().cast());
    let mut startup = STARTUPINFOEXW { lpAttributeList: list, ..Default::default() };
    let info = &mut startup.StartupInfo;
    (info.cb, info.dwFlags) =
        (size_of::<STARTUPINFOEXW>() as u32, STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK);
    (info.hStdInput, info.hStdOutput, info.hStdError) = (handles[0], handles[1], handles[1]);
    // A hidden console of its own: no window opens, and Ctrl-C reaches the application alone.
    let flags = CREATE_NO_WINDOW | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;
    let jobs = [job];
    // SAFETY: the list has room for two attributes, whose values outlive it. Each text ends in a NUL,
    // and both handles that come back are new.
    unsafe {
        check(InitializeProcThreadAttributeList(list, 2, 0, &mut size))?;
        let set = |attribute: u32, value: &[HANDLE]| {
            let (start, size) = (value.as_ptr().cast(), size_of_val(value));
            check(UpdateProcThreadAttribute(
                list,
                0,
                attribute as usize,
                start,
                size,
                null_mut(),
                null(),
            ))
        };
        let created = set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, handles)
            .and_then(|()| set(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs))
            .and_then(|()| {
                check(CreateProcessW(
                    program.as_ptr(),
                    line.as_mut_ptr(),
                    null(),
                    null(),
                    TRUE,
                    flags,
                    variables.as_ptr().cast(),
                    null(),
                    (&raw const startup).cast(),
                    &mut made,
                ))
            });
        DeleteProcThreadAttributeList(list);
        created.and_then(|()| owned(made.hThread))?;
        Ok((owned(made.hProcess)?, made.dwProcessId))
    }
}

/// This process's variables with the command's changes, as a block. Names have no letter case.
fn environment(command: &Command) -> Vec<u16> {
    let changes = command.get_envs().map(|(name, value)| (name.into(), value.map(Into::into)));
    let all = std::env::vars_os().map(|(name, value)| (name, Some(value))).chain(changes);
    let sorted: BTreeMap<_, (OsString, Option<OsString>)> =
        all.map(|it| (it.0.to_ascii_uppercase(), it)).collect();
    let entry = |(name, value): (OsString, Option<OsString>)| {
        Some(wide(OsString::from_iter([name, "=".into(), value?])))
    };
    sorted.into_values().filter_map(entry).flatten().chain([0]).collect()
}

/// In a child, its end of the socket and the event that it sets as it exits.
pub(super) fn given_handles() -> Option<[HANDLE; 2]> {
    let values = std::env::var(HANDLES).ok()?;
    let (socket, exited) = values.split_once(' ')?;
    Some([socket.parse::<usize>().ok()?, exited.parse().ok()?].map(|it| it as HANDLE))
}

/// The child's side: call it first in `main`. Returns the socket to the parent.
pub fn become_child(_name: &CStr) -> io::Result<Arc<Socket>> {
    let [socket, exited] =
        given_handles().ok_or_else(|| io::Error::other("only gpuhost starts this"))?;
    // SAFETY: the parent made these for this process. A compiler that a driver starts must not get them.
    let socket = unsafe {
        check(SetHandleInformation(socket, HANDLE_FLAG_INHERIT, 0))?;
        check(SetHandleInformation(exited, HANDLE_FLAG_INHERIT, 0))?;
        Socket::new(Pipe(owned(socket)?), None)?
    };
    exit::set_at_exit(exited);
    exit::end_at_a_crash();
    // SAFETY: the text ends in a NUL. It takes the working folder out of the search for libraries.
    check(unsafe { SetDllDirectoryW([0].as_ptr()) })?;
    if let Some(folder) = std::env::var_os(APPLICATION_FOLDER) {
        // SAFETY: the text ends in a NUL.
        unsafe { AddDllDirectory(wide(folder).as_ptr()) };
    }
    print_at_once();
    Ok(Arc::new(socket))
}

/// A child is killed, so what a kernel's `printf` left in the C runtime's buffer would be lost.
fn print_at_once() -> Option<()> {
    const UNBUFFERED: i32 = 4;
    type Stream = unsafe extern "C" fn(u32) -> *mut c_void;
    type SetBuffer = unsafe extern "C" fn(*mut c_void, *mut u8, i32, usize) -> i32;
    // SAFETY: that is the system's C runtime, these are its signatures, and it stays loaded.
    unsafe {
        let runtime = Box::leak(Box::new(libloading::Library::new("ucrtbase.dll").ok()?));
        let stdout = runtime.get::<Stream>("__acrt_iob_func").ok()?(1);
        runtime.get::<SetBuffer>("setvbuf").ok()?(stdout, null_mut(), UNBUFFERED, 0);
    }
    Some(())
}

/// Runs `work` with the stack that a driver's compiler expects. A main thread has 1 MiB.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
