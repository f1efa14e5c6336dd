//! The messages between a host and a worker.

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

/// Starts each line that a worker prints for its plugin's log, to tell it from a driver's output.
pub const LOG_MARK: &str = "[plugin] ";

/// The first message on the socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The plugin's file. Without one, the message carries a handle of it.
    pub plugin: Option<PathBuf>,
    /// What to do with it.
    pub task: Task,
}

/// What a worker is started for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Report the plugin's [`Report::Manifest`].
    Inspect,
    /// Verify a driver. The host answers [`Report::Listed`] with the indices of the devices to check.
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
    /// The task is over, or for [`Task::Serve`] the device is open, unless there is an error.
    Finished(Option<Error>),
}

/// A place in a device's queue: where an instruction ends in the channel. Later ones are higher.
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

/// Receives a message from the socket. The deadline covers all of it, and not each piece.
pub fn receive<T: DeserializeOwned>(
    socket: &Socket,
    deadline: &mut Deadline,
) -> io::Result<(T, Option<Handle>)> {
    let mut header = [0; 4];
    let handle = socket.receive(&mut header, deadline)?;
    let mut bytes = vec![0; length(header)?];
    socket.receive(&mut bytes, deadline)?;
    Ok((decode(&bytes)?, handle))
}

/// Replaces the contents of `frame` with the message's length and bytes.
pub fn encode(message: &impl Serialize, frame: &mut Vec<u8>) -> io::Result<()> {
    frame.clear();
    frame.extend([0; 4]);
    postcard::to_io(message, &mut *frame).map_err(io::Error::other)?;
    let len = checked(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

/// The length that a frame's first four bytes announce.
pub fn length(header: [u8; 4]) -> io::Result<usize> {
    checked(u32::from_le_bytes(header) as usize)
}

/// Reads the bytes that follow a frame's length.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

fn checked(len: usize) -> io::Result<usize> {
    if len > MAX_MESSAGE {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is over 256 MiB"));
    }
    Ok(len)
}
