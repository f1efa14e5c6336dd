//! A stream of bytes and handles between a process and its child.
//!
//! A handle is a descriptor, which travels beside the bytes in a *control message* (`SCM_RIGHTS`).
//! A [`Deadline`] leaves out the time for which this process is stopped. To notice a stop, it has
//! its user wait in short *steps*. Each step becomes the socket's timeout.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::Handle;
use crate::Deadline;

/// One end of the stream.
pub struct Socket(pub(super) UnixStream);

impl Socket {
    /// Sends all of `bytes`, and optionally a handle with them. A closed socket gives an error, and
    /// never a `SIGPIPE`.
    pub fn send(
        &self,
        mut bytes: &[u8],
        handle: Option<&Handle>,
        deadline: &mut Deadline,
    ) -> io::Result<()> {
        let descriptor = handle.map(|handle| handle.0.as_fd());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }

        while !bytes.is_empty() {
            let step = deadline.next_step().ok_or(io::ErrorKind::TimedOut)?;
            self.0.set_write_timeout(Some(step))?;

            let sent =
                match sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
                    Ok(sent) => sent,
                    // A signal came, or the step is over. The deadline decides whether to go on.
                    Err(Errno::INTR | Errno::AGAIN) => continue,
                    Err(cause) => return Err(cause.into()),
                };
            bytes = &bytes[sent..];
            // The handle has gone with the first bytes, and must not be sent again.
            control.clear();
        }
        Ok(())
    }

    /// Fills `bytes`, and returns the handle that came with them, if any.
    pub fn receive(
        &self,
        mut bytes: &mut [u8],
        deadline: &mut Deadline,
    ) -> io::Result<Option<Handle>> {
        let mut handle = None;
        while !bytes.is_empty() {
            let step = deadline.next_step().ok_or(io::ErrorKind::TimedOut)?;
            self.0.set_read_timeout(Some(step))?;

            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let target = &mut [IoSliceMut::new(bytes)];
            let received = match recvmsg(&self.0, target, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(message) => message.bytes,
                // A signal came, or the step is over. The deadline decides whether to go on.
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Err(cause) => return Err(cause.into()),
            };
            if received == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            bytes = &mut bytes[received..];

            if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() {
                handle = descriptors.next().map(Handle);
            }
        }
        Ok(handle)
    }

    /// Shuts the socket down in both directions, which wakes any thread that waits on either end.
    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}
