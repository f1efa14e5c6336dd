//! The interface between a [`Context`](crate::Context) and the host that serves it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::abi::Object;
use crate::backend::{Command, Reply, ResourceId, SharedMemory, Span};
use crate::task::{Receipt, Work};
use crate::{DeviceId, DeviceInfo, Error, Signature, Source, TypeInfo};

crate::interface! {
    name = "gpuhost.resource", revision = 1;
    /// Something that is freed when the last reference to it is dropped. Any thread.
    pub trait Resource {
        /// Its name in commands.
        fn id(&self) -> Result<ResourceId>;
    }
}

/// What is known of a built program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildOutcome {
    /// The compiler's warnings.
    pub log: String,
    /// Its kernels.
    pub kernels: Arc<Vec<Signature>>,
    /// What is known of their parameters' types.
    pub types: Arc<Vec<TypeInfo>>,
    /// Whether nothing had to be compiled.
    pub cached: bool,
}

crate::__record!("record"; BuildOutcome);

crate::interface! {
    name = "gpuhost.context", revision = 1;
    /// One context on one device. Any thread, at any time; after a fault most calls fail.
    ///
    /// A *ticket* is a command's place in the queue. A wait for a ticket returns that command's
    /// error, or the error of the command that spoiled its memory.
    pub trait ContextApi {
        /// The device.
        fn device(&self) -> Result<(DeviceId, DeviceInfo)>;
        /// Fails if the context is lost.
        fn alive(&self) -> Result<()>;
        /// How many more bytes it may allocate.
        fn available_memory(&self) -> Result<u64>;
        /// A new id that counts for `bytes` of memory. Dropping it releases what it names.
        fn reserve(&self, bytes: u64) -> Result<Arc<dyn Resource>>;
        /// New pinned memory, and its name in commands.
        fn share(&self, bytes: usize) -> Result<(ResourceId, SharedMemory)>;
        /// Builds a program, through the kernel cache.
        fn build(&self, source: &Source) -> Result<(Arc<dyn Resource>, BuildOutcome)>;
        /// Queues a command and returns its ticket.
        fn submit(&self, command: &Command) -> Result<u64>;
        /// Sends a command and waits for its reply.
        fn call(&self, command: &Command) -> Result<Reply>;
        /// Queues a copy to the device. Rows of an image lie `pitch` bytes apart in `data`.
        fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()>;
        /// Copies from the device, and waits for that.
        fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()>;
        /// Whether the ticket's command has finished, after waiting for that if `block` is set.
        fn wait(&self, ticket: u64, block: bool) -> Result<bool>;
        /// Waits for everything queued.
        fn finish(&self) -> Result<()>;
        /// Drops the launches that have not started, and waits for the rest.
        fn cancel(&self) -> Result<()>;
        /// The context's implementation of a further interface, if this host has it.
        fn extension(&self, name: &str, revision: u32) -> Result<Option<Object>>;
    }
}

// The interfaces are frozen with `bool` parameters. These constants name the values at each call.

/// For `block`: wait until the command has finished.
pub const BLOCKING: bool = true;
/// For `block`: only ask whether the command has finished.
pub const NON_BLOCKING: bool = false;
/// For `and_earlier`: the ticket stands for every command up to it.
pub const WITH_EARLIER_COMMANDS: bool = true;
/// For `and_earlier`: the ticket stands for its own command alone.
pub const THIS_COMMAND_ONLY: bool = false;
/// For `is_build`: the work is a build.
pub const ON_BUILD_THREAD: bool = true;
/// For `is_build`: the work is anything else.
pub const ON_GENERAL_THREAD: bool = false;

/// The error of a queued command, which no caller has seen yet. Signing its [`Receipt`] tells the
/// host that one has.
pub type Unread = (Error, Option<Arc<dyn Receipt>>);

crate::interface! {
    name = "gpuhost.context-tasks", revision = 1;
    /// What a [`Task`](crate::Task) needs of its context. An [extension](ContextApi::extension)
    /// from release 1.2 on. Any thread.
    ///
    /// With `and_earlier`, a ticket stands for all commands up to it, as in [`ContextApi::finish`].
    pub trait ContextTasks {
        /// A ticket that nothing queued so far comes after.
        fn latest(&self) -> Result<u64>;
        /// Waits for a ticket, and returns its command's error. With `and_earlier`, it returns the
        /// lease's first error instead.
        fn outcome(&self, ticket: u64, and_earlier: bool) -> Result<Option<Unread>>;
        /// Runs `work` as soon as [`ContextTasks::outcome`] would not wait. `work` must be quick.
        fn when_finished(&self, ticket: u64, and_earlier: bool, work: Arc<dyn Work>) -> Result<()>;
        /// Runs `work` on one of the context's threads. Builds have threads of their own.
        fn in_background(&self, is_build: bool, work: Arc<dyn Work>) -> Result<()>;
        /// Prepares a [`ContextApi::cancel`] on behalf of a caller that did not queue the launches.
        /// The lease and its launches are picked now, and any thread may run the cancel later.
        fn cancel_for_another(&self) -> Result<Arc<dyn Work>>;
    }
}
