//! For plugins that drive devices. The host knows no GPU API; a back end supplies all of it.
//!
//! In the host, a back end names its [`Driver`]s. For each, a worker calls
//! [`Plugin::verify`](crate::Plugin::verify), and the host hands the verdicts, fresh or
//! remembered, to [`Backend::register`]. When a device is first used, another worker calls
//! [`Backend::open`] and feeds the [`Device`] with [`Command`]s.

pub(crate) mod access;
mod command;
mod driver;
mod registrar;
mod shared_memory;
pub(crate) mod spares;
pub(crate) mod verification;

use std::sync::Arc;
use std::time::Duration;

pub use command::{
    Argument, Built, Command, Compilation, Description, Launch, Region, Reply, ResourceId, Span,
    Staging,
};
pub use driver::{Check, Driver, Severity};
pub use registrar::Registrar;
pub use shared_memory::SharedMemory;
pub use verification::{Findings, Verdict, Verification};

use crate::{DeviceInfo, Services, Source};

crate::interface! {
    name = "gpuhost.backend", revision = 1;
    /// One GPU API. Only [`Backend::open`] may load a driver. Any thread.
    pub trait Backend {
        /// Names the machine's drivers, from files alone. In the host, at start and on a rescan.
        fn drivers(&self) -> Result<Vec<Driver>>;

        /// Registers one driver's devices, with [`Registrar::register_devices`] and
        /// [`Registrar::restore_enabled`]. In the host, as each driver's verdicts arrive.
        fn register(&self, host: &Registrar, driver: &Driver, devices: Vec<Verdict>) -> Result<()>;

        /// Checks the machine, given all the devices that the drivers listed. In the host, after
        /// the last verdict. Every check is shown by `doctor`, and failures are listed as problems.
        fn diagnose(&self, host: &Services, devices: Vec<DeviceInfo>) -> Result<Vec<Check>>;

        /// Says what to compile. The result is the key of the kernel cache, so it changes with
        /// everything that the compiler may read. In the host, for every build.
        fn prepare(&self, source: &Source) -> Result<Compilation>;

        /// Opens a device that `verify` listed. In a worker that has its driver's environment, or
        /// in the application's process if that has opted in.
        fn open(&self, device: &DeviceInfo) -> Result<Arc<dyn Device>>;
    }
}

crate::interface! {
    name = "gpuhost.device", revision = 1;
    /// An open device with one queue, which runs commands in order. One thread at a time.
    ///
    /// An error of the kind [`DeviceLost`](crate::ErrorKind::DeviceLost) ends its use.
    pub trait Device {
        /// Carries out or queues a command, without waiting for earlier ones. The error's message
        /// names the command. An unknown one is [`Unsupported`](crate::ErrorKind::Unsupported).
        fn submit(&self, command: &Command) -> Result<Reply>;

        /// Takes memory that transfers will name as their [`Staging`], and pins it if it can.
        fn attach(&self, id: ResourceId, memory: SharedMemory) -> Result<()>;

        /// Starts what is queued, and counts the commands answered with [`Reply::Queued`] that have
        /// not finished. While none finishes, it may sleep for up to `timeout`.
        fn unfinished(&self, timeout: Duration) -> Result<usize>;
    }
}

crate::interface! {
    name = "gpuhost.queues", revision = 1;
    /// A back end's way to overlap work. Without it, a device runs all its commands in order.
    pub trait Queues {
        /// As [`Backend::open`], with `count` queues that share all that is made through any of
        /// them, and that may be called at the same time. The first gets every launch. A command
        /// is submitted only once those on other queues that it depends on have finished.
        /// Returning one queue keeps everything in order.
        fn open_queues(&self, device: &DeviceInfo, count: usize) -> Result<Vec<Arc<dyn Device>>>;
    }
}
