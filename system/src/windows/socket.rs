//! A stream of bytes and handles between a process and its child.
//!
//! A pipe cannot carry a handle. So the parent duplicates the handle into the child, and sends the
//! copy's value in the `Header` that starts each send.
//!
//! One `receive` need not match one `send`. So the header also says how many bytes follow it, which
//! tells the receiver where the next header starts.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle, FALSE, HANDLE};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::event::Event;
use super::pipe::Pipe;
use super::{Handle, check, owned};
use crate::Deadline;

/// What comes before the bytes of each send.
struct Header {
    /// How many bytes follow.
    payload_len: u64,
    /// The value of a handle that the parent has put in the child, or 0 if there is none.
    handle_value: u64,
    /// The size of that handle's memory.
    handle_len: u64,
}

/// A [`Header`] as it is sent: three little-endian numbers.
type EncodedHeader = [[u8; 8]; 3];

impl Header {
    fn encode(&self) -> EncodedHeader {
        [self.payload_len, self.handle_value, self.handle_len].map(u64::to_le_bytes)
    }

    fn decode(encoded: EncodedHeader) -> Self {
        let [payload_len, handle_value, handle_len] = encoded.map(u64::from_le_bytes);
        Header { payload_len, handle_value, handle_len }
    }
}

/// Copies `handle` into the process `child`, and returns the value that the copy has there.
fn duplicate_into(child: &OwnedHandle, handle: &Handle) -> io::Result<HANDLE> {
    let mut copy = std::ptr::null_mut();
    // SAFETY: both handles are open, and only the child can use the copy.
    check(unsafe {
        DuplicateHandle(
            GetCurrentProcess(),
            handle.section.as_raw_handle(),
            child.as_raw_handle(),
            &mut copy,
            0,
            FALSE,
            DUPLICATE_SAME_ACCESS,
        )
    })?;
    Ok(copy)
}

/// One end of the stream.
pub struct Socket {
    pipe: Pipe,
    /// The child process on the parent's end, and `None` on the child's.
    child: Option<OwnedHandle>,
    /// Set by [`Self::close`].
    pub(super) closed: Event,
    /// How many bytes of the current send have not been received yet.
    unread: AtomicU64,
}

impl Socket {
    /// Wraps one end of the pipe. The parent passes its `child`, so that it can put handles there.
    pub(super) fn new(pipe: Pipe, child: Option<OwnedHandle>) -> io::Result<Self> {
        Ok(Socket { pipe, child, closed: Event::new()?, unread: 0.into() })
    }

    /// Sends all of `bytes`, after a header. The parent can send a handle with them. A handle from
    /// the child does not arrive.
    pub fn send(
        &self,
        bytes: &[u8],
        handle: Option<&Handle>,
        deadline: &mut Deadline,
    ) -> io::Result<()> {
        let handle_in_child = match (handle, &self.child) {
            (Some(handle), Some(child)) => duplicate_into(child, handle)?,
            _ => std::ptr::null_mut(),
        };
        let header = Header {
            payload_len: bytes.len() as u64,
            handle_value: handle_in_child.addr() as u64,
            handle_len: handle.map_or(0, |handle| handle.len as u64),
        };

        let frame = [header.encode().as_flattened(), bytes].concat();
        let mut unsent = &frame[..];
        while !unsent.is_empty() {
            let written = self.pipe.write(unsent, &[self.closed.raw()], deadline)?;
            unsent = &unsent[written..];
        }
        Ok(())
    }

    /// Fills `bytes`, which may take a part of one send or several sends. In the child, it returns
    /// the handle that came with them, if any.
    pub fn receive(
        &self,
        mut bytes: &mut [u8],
        deadline: &mut Deadline,
    ) -> io::Result<Option<Handle>> {
        let mut handle = None;
        while !bytes.is_empty() {
            // The last send has been used up, so a header comes next.
            if self.unread.load(Relaxed) == 0 {
                let header = self.read_header(deadline)?;
                self.unread.store(header.payload_len, Relaxed);

                // The parent never trusts a value from the child to be a handle.
                let is_child = self.child.is_none();
                if is_child && header.handle_value != 0 {
                    // SAFETY: the parent has put this handle in this process, for this message.
                    let section = unsafe { owned(header.handle_value as HANDLE) }?;
                    handle = Some(Handle { section, len: header.handle_len as usize });
                }
            }

            // Read no further than the end of this send, where the next header starts.
            let len = self.unread.load(Relaxed).min(bytes.len() as u64);
            let (part, rest) = bytes.split_at_mut(len as usize);
            self.read_exact(part, deadline)?;
            self.unread.fetch_sub(len, Relaxed);
            bytes = rest;
        }
        Ok(handle)
    }

    /// Cancels every wait on this end, now or later.
    pub fn close(&self) {
        self.closed.set();
    }

    /// Reads the header that starts the next send.
    fn read_header(&self, deadline: &mut Deadline) -> io::Result<Header> {
        let mut encoded = EncodedHeader::default();
        self.read_exact(encoded.as_flattened_mut(), deadline)?;
        Ok(Header::decode(encoded))
    }

    /// Fills `bytes` from the pipe. Fails if the deadline passes, or if either end is closed.
    fn read_exact(&self, mut bytes: &mut [u8], deadline: &mut Deadline) -> io::Result<()> {
        while !bytes.is_empty() {
            // A read checks the deadline only when it has to wait. Without this check, a child that
            // keeps writing would never time out.
            deadline.next_step().ok_or(io::ErrorKind::TimedOut)?;
            let len = self.pipe.read(bytes, &[self.closed.raw()], deadline)?;
            bytes = &mut bytes[len..];
        }
        Ok(())
    }
}
