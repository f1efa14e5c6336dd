//! A child process that talks to its parent over a socket, and that never outlives its parent.
//!
//! [`Child`] is the parent's side, and [`become_child`] is the child's. The child runs in a job
//! object, so whatever it starts is killed with it.
//!
//! A killed process can have any exit code. So the child inherits an event, `exited`, which it sets
//! when it ends by calling `exit`.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::process::Command;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::System::JobObjects::TerminateJobObject;
use windows_sys::Win32::System::LibraryLoader::{AddDllDirectory, SetDllDirectoryW};
use windows_sys::Win32::System::Threading::GetExitCodeProcess;

use super::event::{Event, inheritable, wait_any};
use super::pipe::{CAPACITY, OtherEnd, Pipe};
use super::spawn::{ChildHandles, create_job, start_process};
use super::{ExitStatus, Socket, check, exit, owned, wide};
use crate::{ChildEvent, Deadline};

/// The variable that tells a child the values of its [`GivenHandles`].
const HANDLES_VARIABLE: &str = "GPUHOST_WORKER_HANDLES";
/// The variable that holds the folder of the parent's program. A plugin may expect to find the
/// libraries that it needs there.
const APPLICATION_FOLDER_VARIABLE: &str = "GPUHOST_WORKER_APPLICATION_FOLDER";

/// How long a child that has called `exit` is given to finish, before it is killed.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The exit code of a child that its parent kills.
const KILLED_EXIT_CODE: u32 = 1;
const LARGE_STACK_BYTES: usize = 16 << 20;

/// The parent's side of a child process.
pub struct Child {
    process: OwnedHandle,
    id: u32,
    /// Closing this kills the child and whatever it has started, even if the parent is killed.
    job: OwnedHandle,
    /// The child sets this when it calls `exit`.
    exited: Event,
    socket: Arc<Socket>,
    /// The child's standard output and standard error, or `None` once reading them has failed.
    output: Option<Pipe>,
    /// Whether the child has been seen to end, or its socket to close.
    is_over: bool,
}

impl Child {
    /// Starts `command`, and returns the child and the socket to it. The program must call
    /// [`become_child`].
    pub fn spawn(mut command: Command, _name: &str) -> io::Result<(Self, Arc<Socket>)> {
        let (our_socket, child_socket) = Pipe::new(OtherEnd::Pipe)?;
        let (output_reader, output_writer) = Pipe::new(OtherEnd::StandardStream)?;
        let job = create_job()?;
        let exited = Event::new()?;

        let handles = ChildHandles {
            input: inheritable(&File::open("NUL")?)?,
            output: inheritable(&output_writer)?,
            socket: inheritable(&child_socket)?,
            exited: inheritable(&exited.0)?,
        };
        // An inherited handle has the same value in the child, but the child has to be told that
        // value.
        let socket_value = handles.socket.as_raw_handle().addr();
        let exited_value = handles.exited.as_raw_handle().addr();
        command.env(HANDLES_VARIABLE, format!("{socket_value} {exited_value}"));
        if let Some(folder) = std::env::current_exe()?.parent() {
            command.env(APPLICATION_FOLDER_VARIABLE, folder);
        }

        let (process, id) = start_process(&command, &job, &handles)?;
        let socket = Arc::new(Socket::new(our_socket, Some(process.try_clone()?))?);
        let child = Child {
            process,
            id,
            job,
            exited,
            socket: socket.clone(),
            output: Some(output_reader),
            is_over: false,
        };
        Ok((child, socket))
    }

    /// The child's process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Waits until the child prints or ends.
    pub fn next_event(&mut self) -> ChildEvent {
        let signs_of_end = [self.socket.closed.raw(), self.process.as_raw_handle()];
        if !self.is_over
            && let Some(output) = &self.output
        {
            // If the child has ended, the read below still reports its last output, and only the
            // next call returns `Over`. The check comes first, so that nothing can be printed
            // between the last read and the end.
            self.is_over = wait_any(&signs_of_end, Duration::ZERO).is_some();

            let mut bytes = vec![0; CAPACITY];
            // The read gives up, with an error, when the child ends or its socket is closed.
            match output.read(&mut bytes, &signs_of_end, &mut Deadline::after(Duration::MAX)) {
                Ok(len) => return ChildEvent::Printed(bytes[..len].into()),
                Err(_) => self.output = None,
            }
        }

        // No more output will come, but the child may still be running.
        wait_any(&signs_of_end, Duration::MAX);
        ChildEvent::Over
    }

    /// Kills the child and whatever it has started, and waits until the child has ended.
    pub fn end(self) -> ExitStatus {
        let process = self.process.as_raw_handle();
        // An exiting process closes its end of the socket a moment before it has its exit code.
        // Killing it in between would replace that code.
        if self.has_called_exit() {
            wait_any(&[process], EXIT_GRACE);
        }

        // SAFETY: the job's handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), KILLED_EXIT_CODE) };
        self.socket.close();
        wait_any(&[process], Duration::MAX);

        let mut code = 0;
        // SAFETY: the process's handle is open.
        let is_known = unsafe { GetExitCodeProcess(process, &mut code) } != 0;
        let code = if is_known { Some(code) } else { None };
        ExitStatus { code, has_exited: self.has_called_exit() }
    }

    /// Whether the child has begun to exit by itself, as opposed to crashing or being killed.
    fn has_called_exit(&self) -> bool {
        wait_any(&[self.exited.raw()], Duration::ZERO).is_some()
    }
}

/// The handles that a child has inherited from its parent.
pub(super) struct GivenHandles {
    /// The child's end of the socket.
    socket: HANDLE,
    /// The event that the child sets as it exits.
    pub exited: HANDLE,
}

/// In a child, reads the values of its inherited handles from the variable that [`Child::spawn`]
/// has set. Returns `None` if gpuhost did not start this process.
pub(super) fn given_handles() -> Option<GivenHandles> {
    let values = std::env::var(HANDLES_VARIABLE).ok()?;
    let (socket, exited) = values.split_once(' ')?;
    let socket: usize = socket.parse().ok()?;
    let exited: usize = exited.parse().ok()?;
    Some(GivenHandles { socket: socket as HANDLE, exited: exited as HANDLE })
}

/// Sets up the child's side, and returns the socket to the parent. Call it first in `main`.
pub fn become_child(_name: &CStr) -> io::Result<Arc<Socket>> {
    let Some(GivenHandles { socket, exited }) = given_handles() else {
        return Err(io::Error::other("only gpuhost starts this"));
    };
    // A compiler that a driver starts must not inherit these handles.
    // SAFETY: the parent made both handles for this process, and nothing else here owns them.
    let socket = unsafe {
        check(SetHandleInformation(socket, HANDLE_FLAG_INHERIT, 0))?;
        check(SetHandleInformation(exited, HANDLE_FLAG_INHERIT, 0))?;
        Socket::new(Pipe(owned(socket)?), None)?
    };

    // These two let the parent tell how this process has ended, and keep a crash from opening a
    // dialog or a debugger.
    exit::set_at_exit(exited);
    exit::end_at_a_crash();

    // An empty name takes the working folder out of the search for libraries.
    // SAFETY: the text ends in a NUL.
    check(unsafe { SetDllDirectoryW(wide("").as_ptr()) })?;
    // A plugin may expect to find the libraries that it needs beside the application.
    if let Some(folder) = std::env::var_os(APPLICATION_FOLDER_VARIABLE) {
        // SAFETY: the text ends in a NUL.
        unsafe { AddDllDirectory(wide(folder).as_ptr()) };
    }

    // If this fails, the child still works, but a kernel's last output may be lost.
    let _ = unbuffer_c_stdout();
    Ok(Arc::new(socket))
}

/// Turns off the buffering of the C runtime's `stdout`. A child ends by being killed, so whatever a
/// kernel's `printf` had left in the buffer would be lost.
fn unbuffer_c_stdout() -> Result<(), libloading::Error> {
    const STDOUT_INDEX: u32 = 1;
    const UNBUFFERED: i32 = 4;
    type GetStream = unsafe extern "C" fn(u32) -> *mut c_void;
    type SetBuffer = unsafe extern "C" fn(*mut c_void, *mut u8, i32, usize) -> i32;

    // This program may be linked with another C runtime, so the system's shared one is looked up by
    // name. In it, `stdout` is a macro for `__acrt_iob_func(1)`.
    // SAFETY: this is the system's C runtime, and these are its signatures. It is leaked, so it
    // stays loaded.
    unsafe {
        let runtime = Box::leak(Box::new(libloading::Library::new("ucrtbase.dll")?));
        let get_stream = runtime.get::<GetStream>("__acrt_iob_func")?;
        let set_buffer = runtime.get::<SetBuffer>("setvbuf")?;
        set_buffer(get_stream(STDOUT_INDEX), null_mut(), UNBUFFERED, 0);
    }
    Ok(())
}

/// Runs `work` with a stack as large as a driver's compiler expects. That takes a new thread, since
/// a main thread has only 1 MiB.
pub fn with_large_stack<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(LARGE_STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
