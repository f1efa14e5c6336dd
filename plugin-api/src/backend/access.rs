//! What each command reads and writes.
//!
//! The worker needs that to tell which commands must wait for which. The ledger needs it to tell
//! which memory a failed command has spoiled. Both ask [`Command::accesses`], so they cannot
//! disagree.

use super::{Argument, Command, ResourceId, Span};

/// How a command uses something that has an id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// It reads a buffer or an image.
    Reads,
    /// It writes a buffer or an image.
    Writes,
    /// A kernel has a buffer or an image as the argument with this index. The kernel may write that
    /// memory whatever its parameter says, since no compiler enforces `const`.
    Argument(usize),
    /// It reads something else: staging memory, a program or a timer.
    ReadsOther,
    /// It writes or makes something else.
    WritesOther,
    /// It frees something.
    Frees,
}

impl Access {
    /// Whether the command must not overlap any other use of the same thing.
    pub fn is_exclusive(self) -> bool {
        !matches!(self, Access::Reads | Access::ReadsOther)
    }
}

impl Span {
    /// The buffer or image that it is part of.
    #[doc(hidden)]
    pub fn memory(&self) -> ResourceId {
        match *self {
            Span::Bytes { buffer, .. } => buffer,
            Span::Pixels { image, .. } => image,
        }
    }
}

impl Command {
    /// Calls `note` with the id of each thing that the command uses, and with how it uses it.
    ///
    /// The match has no wildcard, so that a new command cannot be forgotten here.
    #[doc(hidden)]
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn accesses(&self, mut note: impl FnMut(ResourceId, Access)) {
        match *self {
            Command::Write { to, from } => {
                note(from.memory, Access::ReadsOther);
                note(to.memory(), Access::Writes);
            }
            Command::Read { from, to } => {
                note(from.memory(), Access::Reads);
                note(to.memory, Access::WritesOther);
            }
            Command::Copy { from, to } => {
                note(from.memory(), Access::Reads);
                note(to.memory(), Access::Writes);
            }
            Command::CopyRegion { from, to, .. } => {
                note(from.memory, Access::Reads);
                note(to.memory, Access::Writes);
            }
            Command::Fill { span, .. } => note(span.memory(), Access::Writes),
            Command::Launch(ref launch) => {
                for (index, argument) in launch.arguments.iter().enumerate() {
                    match *argument {
                        Argument::Memory(id) => note(id, Access::Argument(index)),
                        Argument::Null
                        | Argument::Bytes(_)
                        | Argument::Local(_)
                        | Argument::Sampler(_) => {}
                    }
                }
                note(launch.program, Access::ReadsOther);
                if let Some(timer) = launch.timer {
                    note(timer, Access::WritesOther);
                }
            }
            Command::CreateBuffer { id, .. }
            | Command::CreateImage { id, .. }
            | Command::CreateVolume { id, .. } => note(id, Access::Writes),
            Command::Compile { id, .. } | Command::Load { id, .. } => note(id, Access::WritesOther),
            Command::Describe(id)
            | Command::Elapsed(id)
            | Command::Property { kernel: Some((id, _)), .. } => note(id, Access::ReadsOther),
            Command::Release(id) => note(id, Access::Frees),
            // These read and write no memory of the caller's. The first two only make a new buffer
            // id for memory that exists already.
            Command::CreateView { .. }
            | Command::CreateShared { .. }
            | Command::Native(_)
            | Command::Property { kernel: None, .. }
            | Command::ImageFormats
            | Command::KnownAnswer(_)
            | Command::CheckFormats(_)
            | Command::Marker => {}
        }
    }
}
