//! The messages between a host and a worker.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

use gpuhost_plugin_api::backend::{Command, Driver, Reply, ResourceId};
use gpuhost_plugin_api::{DeviceInfo, Error, Manifest};
use serde::{Deserialize, Serialize};

/// The most bytes in one message. The largest are compiled programs.
pub const MAX_MESSAGE: usize = 256 << 20;

/// The first message on the socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The plugin's file. Without one, the message carries a descriptor of it.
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
    /// Serve a device. The next message on the socket carries the descriptor of a channel.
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

/// What the host writes to a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order<'a> {
    /// Submit a command, and answer only if that fails.
    Queue(Cow<'a, Command>),
    /// Submit a command, and answer.
    Call(Cow<'a, Command>),
    /// Attach the shared memory whose descriptor is next on the socket, and answer.
    Attach(ResourceId),
}

/// What a worker writes to a channel. A *ticket* is the place in the channel where an order ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The reply to the order with this ticket.
    Reply(u64, Result<Reply, Error>),
    /// The queued command with this ticket failed.
    Failed(u64, Error),
    /// The launch with this ticket was cancelled.
    Dropped(u64),
    /// The device cannot be used any more.
    Lost(Error),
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
