//! GPU acceleration that is safe to leave switched on.
//!
//! Drivers run in worker processes, so none can crash or hang the application. With no driver, or
//! a broken one, work goes on in software and [`Done::fell_back`] says why.
//!
//! ```
//! use gpuhost::Request;
//!
//! const ADD: &str = "
//!     __kernel void add(__global const float *x, __global const float *y, __global float *sum) {
//!         size_t i = get_global_id(0);
//!         sum[i] = x[i] + y[i];
//!     }";
//! let a = vec![1.0f32, 2.0, 3.0];
//! let b = vec![10.0f32, 20.0, 30.0];
//!
//! let host = gpuhost::Host::start("photo-lab")?;
//! let done = host.run(
//!     Request::any(),
//!     |gpu| {
//!         let program = gpu.build(ADD)?;
//!         let x = gpu.upload(&a)?;
//!         let y = gpu.upload(&b)?;
//!         let sum = gpu.buffer::<f32>(a.len())?;
//!         program.kernel("add")?.launch(a.len(), (&x, &y, &sum))?;
//!         sum.download()
//!     },
//!     || a.iter().zip(&b).map(|(a, b)| a + b).collect(),
//! )?;
//! println!("{:?} on {}", done.value, done.device);
//! # assert_eq!(done.value, [11.0, 22.0, 33.0]);
//! # Ok::<(), gpuhost::Error>(())
//! ```
//!
//! # Step by step
//!
//! 1. Start a [`Host`], once for the application. It looks for devices in the background.
//! 2. Say in a [`Request`] what the work needs of a device.
//! 3. Give [`run`](Services::run) two versions of the work: one for a device, and one in software.
//! 4. The first version gets a [`Lease`], which is the right to use a device. The lease's
//!    [`Context`] builds programs and holds buffers.
//! 5. [`Done`] has the result, and says where the work ran.
//!
//! To show the user what was found, and what to do about any problem, see [`Host::status`] and
//! [`Host::diagnose`].

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

mod api;
mod bars;
mod cache;
mod caller;
mod carried;
mod contexts;
mod core;
#[cfg(feature = "page")]
mod device_json;
mod drivers;
mod events;
mod folders;
mod history;
mod leases;
#[cfg(feature = "page")]
mod page;
mod placement;
mod plugins;
mod pool;
mod publications;
mod registration;
mod registry;
mod request_queue;
mod runtime;
mod services;
mod settings;
mod shared_record;
mod state;
mod supervisor;
mod text;
mod thread_pool;
mod workers;

pub use api::{
    BarredWork, BuildReport, Builder, Builds, CacheUsage, DeviceTimings, Diagnosis, DriverState,
    DriverStatus, Host, JobOutcome, JobRun, LeaseStatus, Problem, Status, WorkTimings,
};
pub use events::Event;
pub use gpuhost_plugin_api::backend::{Check, Severity};
pub use gpuhost_plugin_api::{
    Action, ActionKind, Addressing, Area, Buffer, Bytes, Cancel, ChannelType, Channels, Checked,
    Checker, Context, Dependency, DeviceId, DeviceInfo, DeviceKind, Done, Element, Error,
    ErrorKind, Field, FieldKind, Filtering, Flaw, Format, Grid, HostBuffer, Image, ImageKind, Job,
    JobReport, Kernel, KernelArg, KernelArgs, Lease, Local, Manifest, NativeHandles, Null,
    Nullable, Parameter, ParameterKind, Pending, Permit, Phrase, Pod, Priority, Program, Property,
    Published, Remedy, Request, Result, Sample, Sampler, Scalar, Scope, Services, Signature,
    Source, SourceFile, Stream, Task, Timed, Tolerance, TypeInfo, Volume, Wait, Zeroable, bytemuck,
    interface, record,
};
pub use history::Fault;
pub use leases::Loan;
#[cfg(feature = "page")]
pub use page::SettingsPage;
pub use placement::{Standing, WorkOutlook, WorkPlace};
pub use plugins::{PluginState, PluginStatus};
pub use registry::{Device, DeviceState};
