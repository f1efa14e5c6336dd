//! The messages between a host and a worker.
//!
//! They talk over a socket, and a device's commands go through a *channel* of shared memory. The
//! socket can also carry a *handle* of a file or of shared memory.
//!
//! On the socket and in a channel alike, each message travels as a *frame*: a header that gives its
//! length, and then the message in postcard's encoding.

use std::borrow::Cow;
use std::io;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Command, Driver, Reply, ResourceId};
use gpuhost_plugin_api::{DeviceInfo, Error, Manifest};
use gpuhost_system::{Deadline, Handle, Socket};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one message. The largest are compiled programs.
pub const MAX_MESSAGE: usize = 256 << 20;

/// A frame's header is the length of its message, as a little-endian `u32`.
pub(crate) const HEADER_BYTES: usize = 4;

/// Starts each line that a worker prints for its plugin's log, to tell it from a driver's output.
pub const LOG_MARK: &str = "[plugin] ";

/// The first message on the socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The path of the plugin's file. If it is `None`, the message carries a handle of the file.
    pub plugin: Option<PathBuf>,
    /// What to do with the plugin.
    pub task: Task,
}

/// What a worker is started for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Report the plugin's [`Report::Manifest`].
    Inspect,
    /// Verify a driver. The host answers [`Report::Listed`] with the indices of the devices to
    /// check.
    Verify(Driver),
    /// Serve a device. The next message on the socket carries the handle of a channel.
    Serve(Box<DeviceInfo>),
}

/// What a worker says on the socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// What the plugin says of itself.
    Manifest(Manifest),
    /// What the driver is about to do.
    Stage(String),
    /// The driver's devices.
    Listed(Vec<DeviceInfo>),
    /// How the next device's check came out.
    Checked(Option<Error>),
    /// The task is over, or has failed with this error. For [`Task::Serve`], the first such report
    /// says whether the device could be opened.
    Finished(Option<Error>),
}

/// An instruction's place in a device's queue. It is the position in the channel at which the
/// instruction ends, so later tickets are higher, but not consecutive.
pub type Ticket = u64;

/// Tells the leases on one context apart. Later ones are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeaseId(pub NonZeroU64);

/// What the host writes to a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction<'a> {
    /// Submit a command of this lease, and answer only if it does not run.
    Queue(Option<LeaseId>, Cow<'a, Command>),
    /// Submit a command, and answer.
    Call(Cow<'a, Command>),
    /// Attach the shared memory whose handle is next on the socket, and answer.
    Attach(ResourceId),
}

/// What a worker writes to a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The reply to the instruction with this ticket.
    Reply(Ticket, Result<Reply, Error>),
    /// The queued command with this ticket did not run.
    NotRun(Ticket, Cause),
    /// The device cannot be used any more.
    Lost(Error),
}

/// Why a command did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The driver refused it.
    Failed(Error),
    /// A cancellation dropped it.
    Cancelled,
}

/// Sends a message over the socket, with a handle if there is one.
pub fn send(
    socket: &Socket,
    message: &impl Serialize,
    handle: Option<&Handle>,
    timeout: Duration,
) -> io::Result<()> {
    let mut frame = Vec::new();
    encode(message, &mut frame)?;
    socket.send(&frame, handle, &mut Deadline::after(timeout))
}

/// Receives a message from the socket, and the handle that came with it, if any. The deadline
/// covers the whole message, so a sender cannot stretch it by sending a little at a time.
pub fn receive<T: DeserializeOwned>(
    socket: &Socket,
    deadline: &mut Deadline,
) -> io::Result<(T, Option<Handle>)> {
    let mut header = [0; HEADER_BYTES];
    let handle = socket.receive(&mut header, deadline)?;

    let mut bytes = vec![0; length(header)?];
    socket.receive(&mut bytes, deadline)?;
    Ok((decode(&bytes)?, handle))
}

/// Replaces the contents of `frame` with the message's length and bytes.
pub fn encode(message: &impl Serialize, frame: &mut Vec<u8>) -> io::Result<()> {
    frame.clear();
    // This leaves room for the length, which is known only once the message has been written.
    frame.extend([0; HEADER_BYTES]);
    postcard::to_io(message, &mut *frame).map_err(io::Error::other)?;

    let len = check_length(frame.len() - HEADER_BYTES)? as u32;
    frame[..HEADER_BYTES].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

/// The length that a frame's header announces. It fails if that is over [`MAX_MESSAGE`].
pub fn length(header: [u8; HEADER_BYTES]) -> io::Result<usize> {
    check_length(u32::from_le_bytes(header) as usize)
}

/// Reads a message from the bytes that follow a frame's header.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

/// Fails if `len` is over [`MAX_MESSAGE`], so that a garbled header cannot cause a huge allocation.
fn check_length(len: usize) -> io::Result<usize> {
    if len > MAX_MESSAGE {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is over 256 MiB"));
    }
    Ok(len)
}
