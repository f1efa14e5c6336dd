//! Messages over a Unix socket, each with at most one descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol;

/// Sends a message. A closed socket is an error, never a `SIGPIPE`.
pub fn send(
    socket: &UnixStream,
    message: &impl Serialize,
    file: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut frame = Vec::new();
    protocol::encode(message, &mut frame)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let mut rest = &frame[..];
    while !rest.is_empty() {
        let bytes = [IoSlice::new(rest)];
        rest =
            &rest[retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?..];
        control.clear();
    }
    Ok(())
}

/// Receives a message within `patience`, which covers all of it and not each piece.
pub fn receive<T: DeserializeOwned>(
    socket: &UnixStream,
    patience: Duration,
) -> io::Result<(T, Option<OwnedFd>)> {
    let (start, mut file) = (Instant::now(), None);
    let mut fill = |mut rest: &mut [u8]| {
        while !rest.is_empty() {
            let left = patience.checked_sub(start.elapsed()).filter(|left| !left.is_zero());
            socket
                .set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?.min(LONGEST_READ)))?;
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            match recvmsg(
                socket,
                &mut [IoSliceMut::new(rest)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            ) {
                Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => continue,
                Err(cause) => return Err(cause.into()),
                Ok(received) if received.bytes == 0 => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                Ok(received) => rest = &mut rest[received.bytes..],
            }
            if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
                file = files.next();
            }
        }
        io::Result::Ok(())
    };
    let mut header = [0; 4];
    fill(&mut header)?;
    let mut bytes = vec![0; protocol::length(header)?];
    fill(&mut bytes)?;
    Ok((protocol::decode(&bytes)?, file))
}

const LONGEST_READ: Duration = Duration::from_secs(3600);
