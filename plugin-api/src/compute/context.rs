//! A device's programs, buffers and queue.
//!
//! A *handle* is one [`Context`] value, as opposed to its clones. A handle is a *submitter* if work
//! is given to the device through it, which matters only to [`Context::cancel`].

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::api::ON_GENERAL_THREAD;
use super::older_host::ThreadPerTask;
use super::owned::Owned;
use super::{ContextApi, ContextTasks, distinct_sizes};
use crate::backend::{Command, Reply, ResourceId};
use crate::interface::Interface;
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

/// The programs, buffers and images on one device, and its commands.
///
/// Commands take effect as if they ran in order, and those that share no memory may overlap.
///
/// A context comes with a [`Lease`](crate::Lease) and can outlive it. While a clone or anything
/// made from it exists, the data stays on the device and later leases bring the same context. Give
/// the device work only while holding a lease. After a fault every call returns
/// [`ErrorKind::DeviceLost`]; take a new lease and rebuild.
///
/// ```
/// # use gpuhost_plugin_api::{Context, Result};
/// # fn example(gpu: &Context) -> Result<()> {
/// let program = gpu.build("kernel void halve(global float *x) { x[get_global_id(0)] /= 2; }")?;
/// let values = gpu.upload(&[2.0f32, 4.0])?;
///
/// program.kernel("halve")?.launch(values.len(), (&values,))?;
/// assert_eq!(values.download()?, [1.0, 2.0]);
/// # Ok(())
/// # }
/// ```
///
/// # Failures
///
/// A command that fails or is cancelled *spoils* the memory that it would have written. A command
/// that uses spoiled memory spoils what it writes. A read of spoiled memory returns the original
/// error, on any thread. Once that error has been returned, a command that writes the memory makes
/// it good again.
pub struct Context {
    inner: Arc<Inner>,
    /// Whether this very handle is a lease's, or has built or allocated something. Clones start
    /// without the mark. A cancel through an unmarked handle counts as coming from someone other
    /// than the thread that launched the work.
    is_submitter: AtomicBool,
}

/// What the clones of a context share.
struct Inner {
    api: Arc<dyn ContextApi>,
    /// A plugin asks the host for this at its first use.
    tasks: OnceLock<Arc<dyn ContextTasks>>,
    /// The number by which the host knows the context.
    serial: u64,
    /// A plugin asks the host for this at its first use.
    device: OnceLock<Arc<(DeviceId, DeviceInfo)>>,
}

crate::__crosses_as!(
    [] Context, "Context",
    |context| (context.inner.api.clone(), context.inner.serial),
    |(api, serial)| {
        let inner = Inner { api, tasks: OnceLock::new(), serial, device: OnceLock::new() };
        Ok(Context::from_inner(Arc::new(inner)))
    }
);

impl Clone for Context {
    fn clone(&self) -> Self {
        Context::from_inner(self.inner.clone())
    }
}

/// The API's own handles. For OpenCL: `cl_context`, `cl_device_id` and `cl_command_queue`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NativeHandles {
    /// The context.
    pub context: *mut c_void,
    /// The device.
    pub device: *mut c_void,
    /// The in-order queue that the [`Context`]'s own commands go to.
    pub queue: *mut c_void,
}

impl Context {
    /// Makes a context on the host's side, with its device and its support for tasks filled in. A
    /// plugin's copy asks for those at first use. `serial` is the host's number for the context.
    #[doc(hidden)]
    pub fn new<H: ContextApi + ContextTasks>(
        handle: Arc<H>,
        serial: u64,
        device: Arc<(DeviceId, DeviceInfo)>,
    ) -> Self {
        let tasks = OnceLock::from(handle.clone() as Arc<dyn ContextTasks>);
        let inner = Inner { api: handle, tasks, serial, device: OnceLock::from(device) };
        Context::from_inner(Arc::new(inner))
    }

    fn from_inner(inner: Arc<Inner>) -> Self {
        Context { inner, is_submitter: AtomicBool::new(false) }
    }

    /// The id of its device, as requests and settings name it. [`Context::device`] has the name for
    /// people, and the device's limits.
    pub fn device_id(&self) -> &DeviceId {
        let (id, _) = self.identity();
        id
    }

    /// What its device is called and what it can do. For the id that a request takes, use
    /// [`Context::device_id`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let device = gpu.device();
    /// println!("{} has {} MiB", device.name, device.memory_bytes >> 20);
    /// # Ok(())
    /// # }
    /// ```
    pub fn device(&self) -> &DeviceInfo {
        let (_, info) = self.identity();
        info
    }

    /// Whether a fault has ended it.
    pub fn is_lost(&self) -> bool {
        self.api().alive().is_err()
    }

    /// How many more bytes it may allocate: the lease's booking or the device's memory, less what
    /// it holds. Other applications' use is not counted, so an allocation can still fail.
    pub fn available_memory(&self) -> Result<u64> {
        self.api().available_memory()
    }

    /// Waits for everything queued, and returns the first error of this lease's commands that no
    /// wait or read of the lease has returned yet.
    ///
    /// To wait for one launch only, use [`Pending::wait`](crate::Pending::wait). A download needs
    /// neither: it waits by itself.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Context, Kernel, Result};
    /// # fn example(gpu: &Context, step: &Kernel, state: &Buffer<f32>) -> Result<()> {
    /// for _ in 0..100 {
    ///     step.launch(state.len(), (state,))?;
    /// }
    /// gpu.finish()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn finish(&self) -> Result<()> {
        self.api().finish()
    }

    /// Drops this lease's launches that the driver has not yet been given, and waits for the rest.
    ///
    /// Buffers and transfers are kept, and this is no fault. A wait for a dropped launch returns
    /// [`ErrorKind::Cancelled`], and so does a read of what it would have written.
    ///
    /// A thread that cancels its own launches knows that they are incomplete, so it may read the
    /// partial result or launch again. For that it must cancel through the lease itself, or through
    /// the context that it builds and allocates with. A cancel through any other clone counts as
    /// somebody else's.
    ///
    /// To cancel a request that is still waiting for a device, or a whole job, use a
    /// [`Cancel`](crate::Cancel) instead.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Kernel, Lease, Result};
    /// # fn example(gpu: &Lease, refine: &Kernel, picture: &Buffer<f32>) -> Result<()> {
    /// for _ in 0..1000 {
    ///     refine.launch(picture.len(), (picture,))?;
    /// }
    /// // The user has seen enough.
    /// gpu.cancel()?;
    /// let partial_result = picture.download()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn cancel(&self) -> Result<()> {
        if self.is_submitter.load(Relaxed) {
            // The caller cancels its own launches, so it may read their partial results.
            self.api().cancel()
        } else {
            // Whoever launched the work does not expect this, so its reads must return an error.
            self.tasks().cancel_for_another()?.run()
        }
    }

    /// As [`Context::cancel`], without waiting for the launches that have started.
    ///
    /// It always counts as somebody else's cancel, so a read of a partial result returns an error.
    pub fn cancel_async(&self) -> crate::Task<()> {
        crate::Task::start(|promise| {
            let cancel = self.tasks().cancel_for_another()?;
            self.tasks().in_background(ON_GENERAL_THREAD, promise.work(move || cancel.run()))
        })
    }

    /// The API's own handles, valid while this context lives. In-process mode only.
    pub fn native_handles(&self) -> Result<NativeHandles> {
        let [context, device, queue] = self.native(None)?;
        Ok(NativeHandles { context, device, queue })
    }

    /// Asks for the API's `N` handles of a buffer or an image, or with `None` for those of the
    /// context.
    pub(super) fn native<const N: usize>(
        &self,
        memory: Option<ResourceId>,
    ) -> Result<[*mut c_void; N]> {
        let Reply::Handles(handles) = self.api().call(&Command::Native(memory))? else {
            return Err(wrong_reply());
        };
        // The handles are pointers, which a reply carries as plain numbers.
        let handles: [usize; N] = handles.try_into().map_err(|_| wrong_reply())?;
        Ok(handles.map(std::ptr::with_exposed_provenance_mut))
    }

    /// Fails if the host or the back end has only the commands of version 1.0, which is command set
    /// 0. Call it before sending a later command. `action` follows "cannot" in the message.
    pub(super) fn require_newer_commands(&self, action: &str) -> Result<()> {
        let DeviceInfo { name, command_set, .. } = self.device();
        if *command_set == 0 {
            let message =
                format!("cannot {action} on {name}: its host or back end is of version 1.0");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// The number by which the host knows the context.
    #[doc(hidden)]
    pub fn serial(&self) -> u64 {
        self.inner.serial
    }

    pub(super) fn api(&self) -> &dyn ContextApi {
        &*self.inner.api
    }

    /// The host's support for tasks, or a stand-in if the host is too old to have any.
    pub(crate) fn tasks(&self) -> &dyn ContextTasks {
        let tasks = self.inner.tasks.get_or_init(|| match self.find_tasks_extension() {
            Some(tasks) => tasks,
            None => Arc::new(ThreadPerTask(self.inner.api.clone())),
        });
        tasks.as_ref()
    }

    /// Asks the host for its [`ContextTasks`]. `None` if it has none, as before release 1.2.
    fn find_tasks_extension(&self) -> Option<Arc<dyn ContextTasks>> {
        let name = <dyn ContextTasks>::NAME;
        let revision = <dyn ContextTasks>::REVISION;
        let object = self.api().extension(name, revision).ok().flatten()?;
        object.cast().ok()
    }

    /// Notes that work is given to the device through this very handle; see [`Context::cancel`].
    pub(crate) fn mark_as_submitter(&self) {
        self.is_submitter.store(true, Relaxed);
    }

    /// The device's id and description. A plugin asks the host for them once, and gets empty ones
    /// if that call fails, as it does in a forked child.
    fn identity(&self) -> &(DeviceId, DeviceInfo) {
        self.inner.device.get_or_init(|| Arc::new(self.api().device().unwrap_or_default()))
    }

    /// Allocates the `bytes` of a new buffer or image, and waits for the device's answer.
    ///
    /// The host first counts them against the context's limit, and gives them an id. `create` gets
    /// that id, and returns the command that makes the buffer or the image.
    pub(super) fn allocate(
        &self,
        bytes: usize,
        create: impl FnOnce(ResourceId) -> Command,
    ) -> Result<Owned> {
        let DeviceInfo { name, max_buffer_bytes: limit, .. } = self.device();
        if bytes as u64 > *limit {
            let [bytes, limit] = distinct_sizes(bytes as u64, *limit);
            let message =
                format!("cannot allocate {bytes} on {name}: its largest buffer is {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message)
                .with_advice("Split the work into smaller pieces."));
        }

        let reservation = self.api().reserve(bytes as u64)?;
        let owned = Owned::new(self, reservation)?;
        // An empty buffer has an id, and nothing on the device.
        if bytes > 0 {
            self.api().call(&create(owned.id))?;
        }
        Ok(owned)
    }
}

/// Two handles are equal when they refer to the same context. Each can then use what the other has
/// made.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.serial() == other.serial()
    }
}

impl Eq for Context {}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Context").field(self.device_id()).field(&self.serial()).finish()
    }
}

/// The error for a reply that does not belong to the command that was sent.
pub(super) fn wrong_reply() -> Error {
    Error::new(ErrorKind::DriverError, "the back end gave the wrong sort of reply")
}
