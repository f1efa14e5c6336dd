//! A stream of bytes and handles between a process and its child.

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
    /// Sends all of `bytes`, and a handle with them. A closed socket is an error, never a `SIGPIPE`.
    pub fn send(
        &self,
        mut bytes: &[u8],
        handle: Option<&Handle>,
        deadline: &mut Deadline,
    ) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, file) =
            (SendAncillaryBuffer::new(&mut space), handle.map(|it| it.0.as_fd()));
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        while !bytes.is_empty() {
            self.0.set_write_timeout(Some(deadline.next_step().ok_or(io::ErrorKind::TimedOut)?))?;
            match sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
                Err(Errno::INTR | Errno::AGAIN) => continue,
                sent => bytes = &bytes[sent?..],
            }
            control.clear();
        }
        Ok(())
    }

    /// Fills `bytes`, and returns a handle that came with them.
    pub fn receive(
        &self,
        mut bytes: &mut [u8],
        deadline: &mut Deadline,
    ) -> io::Result<Option<Handle>> {
        let mut handle = None;
        while !bytes.is_empty() {
            self.0.set_read_timeout(Some(deadline.next_step().ok_or(io::ErrorKind::TimedOut)?))?;
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let target = &mut [IoSliceMut::new(bytes)];
            match recvmsg(&self.0, target, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Ok(received) if received.bytes == 0 => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                received => bytes = &mut bytes[received?.bytes..],
            }
            if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
                handle = files.next().map(Handle);
            }
        }
        Ok(handle)
    }

    /// Closes it both ways, which wakes whoever waits on either end.
    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}
