//! Everything a gpuhost plugin needs, and the compute interface that applications share with it.
//!
//! A plugin is a `cdylib` that implements [`Plugin`] and calls [`export_plugin!`]. It reaches the
//! host through [`Services`], and a device through a [`Lease`]. A plugin that drives devices also
//! implements [`backend::Backend`]. Applications add kinds of their own with [`interface!`].
//!
//! # Running a kernel
//!
//! 1. Describe the device that you need with a [`Request`].
//! 2. Pass the request to [`Services::run`], with one closure for a device and one for software.
//!    The first closure gets a [`Lease`], which dereferences to the device's [`Context`].
//! 3. Build a [`Program`], and take a [`Kernel`] from it.
//! 4. Put the data into a [`Buffer`].
//! 5. Launch the kernel, and download the result.
//!
//! ```
//! # use gpuhost_plugin_api::{Request, Result, Services};
//! # fn example(host: &Services) -> Result<()> {
//! const DOUBLE: &str = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
//! let input = [1.0f32, 2.0, 3.0];
//!
//! let done = host.run(
//!     Request::any(),
//!     |gpu| {
//!         let kernel = gpu.build(DOUBLE)?.kernel("twice")?;
//!         let values = gpu.upload(&input)?;
//!         kernel.launch(values.len(), (&values,))?;
//!         values.download()
//!     },
//!     || input.iter().map(|value| value * 2.0).collect(),
//! )?;
//! assert_eq!(done.value, [2.0, 4.0, 6.0]);
//! # Ok(())
//! # }
//! ```
//!
//! In this crate's examples, `host` is a [`Services`], and `gpu` is a [`Lease`] or its [`Context`].
//! A plugin is given its `Services`. An application's `Host` dereferences to one.
//!
//! # The ABI
//!
//! A library exports one `abi_stable` root module, whose one function returns an *object*: a
//! reference-counted set of methods that belongs to an interface with a name and a revision.
//! Every call in either direction is a call on such an object, and these rules keep it stable:
//!
//! - The C layouts (`src/abi/`) and the revisions of interfaces are frozen. New abilities arrive
//!   as new interfaces, which the other side asks for by name and may lack.
//! - Descriptions (manifests, devices, requests, errors) cross as JSON objects. Unknown keys are
//!   ignored and missing ones take their defaults.
//! - Device [commands](backend::Command) cross in the postcard format. Variants are only appended.
//! - A panic never crosses: it becomes an [`Error`].

/// Implements `Debug` for a handle that has nothing to show but its type's name.
macro_rules! opaque_debug {
    ($type:ident) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    };
}

mod abi;
pub mod backend;
mod cancel;
mod checked;
mod compute;
mod device;
mod entry;
mod error;
mod fallback;
pub mod interface;
mod job;
mod lease;
mod logging;
mod manifest;
mod phrase;
mod placement;
mod plugin;
mod remedy;
mod request;
mod run;
mod services;
mod stream;
mod task;

pub use bytemuck::{self, Pod, Zeroable};
pub use cancel::Cancel;
pub use checked::{Checked, Checker, Tolerance};
pub use compute::{
    Addressing, Area, Buffer, Bytes, ChannelType, Channels, Context, Element, Filtering, Format,
    Grid, HostBuffer, Image, ImageKind, Kernel, KernelArg, KernelArgs, Local, NativeHandles, Null,
    Nullable, Parameter, ParameterKind, Pending, Program, Property, Sampler, Scalar, Signature,
    Source, SourceFile, Timed, TypeInfo, Volume,
};
pub use device::{DeviceId, DeviceInfo, DeviceKind, Flaw};
pub use error::{Error, ErrorKind, Result};
pub use job::{JobCall, JobReport};
pub use lease::{Lease, Permit};
pub use manifest::{Dependency, Field, FieldKind, Job, Manifest, Sample};
pub use phrase::Phrase;
pub use plugin::Plugin;
pub use remedy::{Action, ActionKind, Remedy};
pub use request::{Priority, Request, Wait};
pub use run::Done;
pub use services::{Published, Scope, Services};
pub use stream::Stream;
pub use task::Task;

/// The host's side of the ABI. These Rust names, like all that the documentation hides, serve
/// gpuhost itself and may change in any release.
#[doc(hidden)]
pub mod wire {
    pub use crate::abi::{Object, ROOT_SYMBOL, Raw, RootHeader, instantiate};
    pub use crate::backend::access::Access;
    pub use crate::backend::spares::Spares;
    pub use crate::backend::verification::{EXCLUSIVE_STAGE, Examiner};
    pub use crate::checked::CheckRecords;
    pub use crate::compute::{BuildOutcome, ContextApi, ContextTasks, Resource, Unread};
    pub use crate::entry::{Entry, root_header};
    pub use crate::job::{JobInput, JobObserver, Jobs};
    pub use crate::lease::LeaseApi;
    pub use crate::logging::{LogRecord, LogSink};
    pub use crate::placement::{Placed, Placer, Stopwatch};
    pub use crate::remedy::advice_in_application;
    pub use crate::request::{Booking, NamedWork, Needs};
    pub use crate::services::{Cards, HostApi};
    pub use crate::task::{QueuedRequest, Receipt, RequestWork, Scheduler, Work};
}
