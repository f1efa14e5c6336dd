//! The messages between a host and a worker.

use std::borrow::Cow;
use std::io;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use gpuhost_plugin_api::backend::{Argument, Command, Driver, Reply, ResourceId, Span};
use gpuhost_plugin_api::{DeviceInfo, Error, Manifest};
use gpuhost_system::{Deadline, Handle, Socket};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one message. The largest are compiled programs.
pub const MAX_MESSAGE: usize = 256 << 20;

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

/// Tells the application's threads apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadKey(pub u64);

/// Who queued a command. The worker hands it back with a failure, so the host keeps no list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The lease, if there was one.
    pub lease: Option<LeaseId>,
    /// The thread.
    pub thread: ThreadKey,
}

/// What the host writes to a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction<'a> {
    /// Submit a command, and answer only if that fails.
    Queue(Owner, Cow<'a, Command>),
    /// Submit a command, and answer.
    Call(Cow<'a, Command>),
    /// Attach the shared memory whose handle is next on the socket, and answer.
    Attach(ResourceId),
    /// Note which parameters each kernel of a program only reads.
    ReadOnly(ResourceId, Vec<Vec<bool>>),
}

/// What a worker writes to a channel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The reply to the instruction with this ticket.
    Reply(Ticket, Result<Reply, Error>),
    /// A queued command did not run.
    NotRun(NotRun),
    /// The device cannot be used any more.
    Lost(Error),
}

/// A queued command that did not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotRun {
    /// Its ticket.
    pub ticket: Ticket,
    /// Who queued it.
    pub owner: Owner,
    /// The buffers and images that it names.
    pub memory: Vec<ResourceId>,
    /// Why.
    pub cause: Cause,
}

/// Why a command did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The driver refused it.
    Failed(Error),
    /// The cancellation that reaches up to this ticket dropped it.
    Cancelled(Ticket),
}

/// The buffers and images that a command names.
pub fn memory_of(command: &Command) -> impl Iterator<Item = ResourceId> + Clone {
    let (ends, arguments) = match command {
        Command::Write { to: span, .. }
        | Command::Read { from: span, .. }
        | Command::Fill { span, .. } => ([Some(memory_in(span)), None], &[][..]),
        Command::Copy { from, to } => ([from, to].map(|it| Some(memory_in(it))), &[][..]),
        Command::CopyRegion { from, to, .. } => ([from, to].map(|it| Some(it.memory)), &[][..]),
        Command::CreateBuffer { id, .. } => ([Some(*id), None], &[][..]),
        Command::Launch(launch) => ([None; 2], &launch.arguments[..]),
        _ => ([None; 2], &[][..]),
    };
    let in_argument = |it: &Argument| if let Argument::Memory(id) = it { Some(*id) } else { None };
    ends.into_iter().flatten().chain(arguments.iter().filter_map(in_argument))
}

/// The buffer or image that a span is part of.
pub fn memory_in(span: &Span) -> ResourceId {
    let (Span::Bytes { buffer: id, .. } | Span::Pixels { image: id, .. }) = span;
    *id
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
