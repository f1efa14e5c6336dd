//! A stream of bytes and handles between a process and its child.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle, FALSE};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::event::Event;
use super::pipe::Pipe;
use super::{Handle, check, owned};
use crate::Deadline;

/// One end of the stream. Each send starts with three numbers: how many bytes follow, and the value
/// and size of a handle that the parent has put in the child.
pub struct Socket {
    pipe: Pipe,
    /// In the parent.
    child: Option<OwnedHandle>,
    pub(super) closed: Event,
    /// What is left of the send that is being received.
    unread: AtomicU64,
}

impl Socket {
    pub(super) fn new(pipe: Pipe, child: Option<OwnedHandle>) -> io::Result<Self> {
        Ok(Socket { pipe, child, closed: Event::new()?, unread: 0.into() })
    }

    /// Sends all of `bytes`, and from the parent a handle with them.
    pub fn send(
        &self,
        bytes: &[u8],
        handle: Option<&Handle>,
        deadline: &mut Deadline,
    ) -> io::Result<()> {
        let mut theirs = std::ptr::null_mut();
        if let Some((handle, child)) = handle.zip(self.child.as_ref()) {
            let (ours, child) = (handle.section.as_raw_handle(), child.as_raw_handle());
            let same = DUPLICATE_SAME_ACCESS;
            // SAFETY: both handles are open, and the copy is of use to the child alone.
            check(unsafe {
                DuplicateHandle(GetCurrentProcess(), ours, child, &mut theirs, 0, FALSE, same)
            })?;
        }
        let numbers = [bytes.len(), theirs.addr(), handle.map_or(0, |it| it.len)];
        let frame = [numbers.map(|it| (it as u64).to_le_bytes()).as_flattened(), bytes].concat();
        let mut rest = &frame[..];
        while !rest.is_empty() {
            rest = &rest[self.pipe.write(rest, &[self.closed.raw()], deadline)?..];
        }
        Ok(())
    }

    /// Fills `bytes`, and in the child returns a handle that came with them.
    pub fn receive(
        &self,
        mut bytes: &mut [u8],
        deadline: &mut Deadline,
    ) -> io::Result<Option<Handle>> {
        let mut handle = None;
        while !bytes.is_empty() {
            if self.unread.load(Relaxed) == 0 {
                let mut numbers = [[0; 8]; 3];
                self.fill(numbers.as_flattened_mut(), deadline)?;
                let [unread, value, len] = numbers.map(u64::from_le_bytes);
                self.unread.store(unread, Relaxed);
                if value != 0 && self.child.is_none() {
                    // SAFETY: the parent has made this handle here, for this message.
                    let section = unsafe { owned(value as _) }?;
                    handle = Some(Handle { section, len: len as usize });
                }
            }
            let len = self.unread.load(Relaxed).min(bytes.len() as u64);
            let (now, rest) = bytes.split_at_mut(len as usize);
            self.fill(now, deadline)?;
            self.unread.fetch_sub(len, Relaxed);
            bytes = rest;
        }
        Ok(handle)
    }

    /// Wakes whoever waits on this end, now or later.
    pub fn close(&self) {
        self.closed.set();
    }

    fn fill(&self, mut bytes: &mut [u8], deadline: &mut Deadline) -> io::Result<()> {
        while !bytes.is_empty() {
            // A child that keeps writing must not put the deadline off.
            deadline.next_step().ok_or(io::ErrorKind::TimedOut)?;
            let len = self.pipe.read(bytes, &[self.closed.raw()], deadline)?;
            bytes = &mut bytes[len..];
        }
        Ok(())
    }
}
