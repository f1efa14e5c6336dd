//! One end of a pipe, whose reads and writes can be given up.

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

pub const CAPACITY: usize = 64 << 10;

pub struct Pipe(pub OwnedHandle);

impl Pipe {
    /// A new pipe, and its other end. That is fit to be a `Pipe`, or else a standard stream.
    pub fn new(is_for_pipe: bool) -> io::Result<(Self, File)> {
        let (name, size) = (format!(r"\\.\pipe\gpuhost-{:x}", crate::unique()), CAPACITY as u32);
        let mode = PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE;
        let (wide_name, local) = (wide(&name), PIPE_REJECT_REMOTE_CLIENTS);
        // SAFETY: the name ends in a NUL, and the handle is new.
        let ours = unsafe {
            owned(CreateNamedPipeW(wide_name.as_ptr(), mode, local, 1, size, size, 0, null()))?
        };
        // It has one instance, so this fails if anyone else has connected first.
        let flags = if is_for_pipe { FILE_FLAG_OVERLAPPED } else { 0 };
        Ok((Pipe(ours), File::options().read(true).write(true).custom_flags(flags).open(name)?))
    }

    /// Reads what is there, or waits for something until one of `ends` is signalled.
    pub fn read(
        &self,
        into: &mut [u8],
        ends: &[HANDLE],
        limit: &mut Deadline,
    ) -> io::Result<usize> {
        let (start, len) = (into.as_mut_ptr(), into.len().min(CAPACITY) as u32);
        // SAFETY: `transfer` returns only once the system has done with the bytes.
        self.transfer(ends, limit, |pipe, state| unsafe {
            ReadFile(pipe, start, len, null_mut(), state)
        })
    }

    pub fn write(&self, bytes: &[u8], ends: &[HANDLE], limit: &mut Deadline) -> io::Result<usize> {
        let (start, len) = (bytes.as_ptr(), bytes.len().min(CAPACITY) as u32);
        // SAFETY: as above.
        self.transfer(ends, limit, |pipe, state| unsafe {
            WriteFile(pipe, start, len, null_mut(), state)
        })
    }

    fn transfer(
        &self,
        ends: &[HANDLE],
        deadline: &mut Deadline,
        begin: impl FnOnce(HANDLE, *mut OVERLAPPED) -> i32,
    ) -> io::Result<usize> {
        let (pipe, done, mut len) = (self.0.as_raw_handle(), Event::new()?, 0);
        let (mut state, watched) = (OVERLAPPED::default(), [&[done.raw()], ends].concat());
        state.hEvent = done.raw();
        let (state, mut failure) = (&raw mut state, io::ErrorKind::UnexpectedEof);
        match check(begin(pipe, state)) {
            Ok(()) => {}
            Err(cause) if cause.raw_os_error() != Some(ERROR_IO_PENDING as i32) => {
                return Err(cause);
            }
            Err(_) => {
                let mut steps = std::iter::from_fn(|| deadline.next_step());
                let first = steps.find_map(|step| wait_any(&watched, step));
                if first.is_none() {
                    failure = io::ErrorKind::TimedOut;
                }
                // SAFETY: `state` is that of this pipe's transfer.
                let _ = (first != Some(0)).then(|| unsafe { CancelIoEx(pipe, state) });
            }
        }
        // SAFETY: the same, and this waits until the transfer has ended one way or the other.
        let result = check(unsafe { GetOverlappedResult(pipe, state, &mut len, TRUE) });
        result.map(|()| len as usize).map_err(|_| failure.into())
    }
}
