//! One end of a named pipe, whose reads and writes can time out or be cancelled.
//!
//! That takes overlapped I/O, in which the system uses the caller's buffer in the background. So no
//! function here returns until the system has finished with that buffer.
//!
//! A [`Deadline`] leaves out the time for which this process is stopped. To notice a stop, it has
//! its user wait in short *steps*.

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::IO::*;
use windows_sys::Win32::System::Pipes::*;

use super::event::{Event, wait_any};
use super::{check, owned, wide};
use crate::Deadline;

/// The size of a pipe's buffer, and the most bytes that one read or write moves.
pub const CAPACITY: usize = 64 << 10;

/// One end of a pipe, opened for overlapped I/O.
pub struct Pipe(pub OwnedHandle);

/// What the other end of a new pipe will be used as.
#[derive(Clone, Copy)]
pub enum OtherEnd {
    /// A [`Pipe`], which needs overlapped I/O.
    Pipe,
    /// A process's standard stream, which needs ordinary blocking I/O.
    StandardStream,
}

/// Waits until one of `handles` is signalled, and returns its index. Returns `None` once `deadline`
/// has passed.
fn wait_any_until(handles: &[HANDLE], deadline: &mut Deadline) -> Option<usize> {
    while let Some(step) = deadline.next_step() {
        if let Some(index) = wait_any(handles, step) {
            return Some(index);
        }
    }
    None
}

impl Pipe {
    /// Creates a pipe, and returns this process's end and the end for a child. It is a named pipe,
    /// with a random name, because an anonymous one has no overlapped I/O.
    pub fn new(other_end: OtherEnd) -> io::Result<(Self, File)> {
        const MAX_INSTANCES: u32 = 1;

        let name = format!(r"\\.\pipe\gpuhost-{:x}", crate::unique());
        let wide_name = wide(&name);
        let open_mode = PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE;
        let buffer_size = CAPACITY as u32;
        // SAFETY: the name ends in a NUL, and the handle is new.
        let ours = unsafe {
            owned(CreateNamedPipeW(
                wide_name.as_ptr(),
                open_mode,
                PIPE_REJECT_REMOTE_CLIENTS,
                MAX_INSTANCES,
                buffer_size,
                buffer_size,
                0,
                null(),
            ))?
        };

        let flags = match other_end {
            OtherEnd::Pipe => FILE_FLAG_OVERLAPPED,
            OtherEnd::StandardStream => 0,
        };
        // The pipe has only one instance, so this fails if anyone else has connected first.
        let theirs = File::options().read(true).write(true).custom_flags(flags).open(name)?;
        Ok((Pipe(ours), theirs))
    }

    /// Reads some bytes, and returns how many. If there are none yet, it waits until one of
    /// `cancel_on` is signalled or the deadline passes.
    pub fn read(
        &self,
        bytes: &mut [u8],
        cancel_on: &[HANDLE],
        deadline: &mut Deadline,
    ) -> io::Result<usize> {
        let len = bytes.len().min(CAPACITY) as u32;
        let start = bytes.as_mut_ptr();
        // SAFETY: `transfer` returns only once the system has finished with the bytes.
        self.transfer(cancel_on, deadline, |pipe, state| unsafe {
            ReadFile(pipe, start, len, null_mut(), state)
        })
    }

    /// Writes some of `bytes`, and returns how many. It waits for room as [`Self::read`] waits for
    /// bytes.
    pub fn write(
        &self,
        bytes: &[u8],
        cancel_on: &[HANDLE],
        deadline: &mut Deadline,
    ) -> io::Result<usize> {
        let len = bytes.len().min(CAPACITY) as u32;
        let start = bytes.as_ptr();
        // SAFETY: `transfer` returns only once the system has finished with the bytes.
        self.transfer(cancel_on, deadline, |pipe, state| unsafe {
            WriteFile(pipe, start, len, null_mut(), state)
        })
    }

    /// Runs one read or write, and returns how many bytes it moved. `begin` starts it, given the
    /// pipe and the state that the system keeps for it.
    ///
    /// The transfer is cancelled if `deadline` passes, which gives `TimedOut`, or if one of
    /// `cancel_on` is signalled. That and a closed pipe give `UnexpectedEof`, unless `begin` itself
    /// fails.
    fn transfer(
        &self,
        cancel_on: &[HANDLE],
        deadline: &mut Deadline,
        begin: impl FnOnce(HANDLE, *mut OVERLAPPED) -> i32,
    ) -> io::Result<usize> {
        const DONE_INDEX: usize = 0;

        let pipe = self.0.as_raw_handle();
        // The system sets this event when the transfer has ended.
        let done = Event::new()?;
        let watched = [&[done.raw()], cancel_on].concat();
        let mut overlapped = OVERLAPPED { hEvent: done.raw(), ..Default::default() };
        let state = &raw mut overlapped;

        let is_pending = match check(begin(pipe, state)) {
            Ok(()) => false,
            Err(cause) if cause.raw_os_error() == Some(ERROR_IO_PENDING as i32) => true,
            Err(cause) => return Err(cause),
        };

        let mut has_timed_out = false;
        if is_pending {
            let signalled = wait_any_until(&watched, deadline);
            has_timed_out = signalled.is_none();
            if signalled != Some(DONE_INDEX) {
                // SAFETY: `state` belongs to this pipe's transfer.
                unsafe { CancelIoEx(pipe, state) };
            }
        }

        // A transfer may still complete after it was cancelled, and then counts as a success.
        let mut len = 0;
        let waits_for_end = TRUE;
        // SAFETY: `state` belongs to this pipe's transfer, and the call waits until that has ended
        // one way or the other.
        let has_completed =
            unsafe { GetOverlappedResult(pipe, state, &mut len, waits_for_end) } != 0;
        if has_completed {
            Ok(len as usize)
        } else if has_timed_out {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}
