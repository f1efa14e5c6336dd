//! A device's programs, buffers and queue.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::older_host::ThreadForEach;
use super::{ContextApi, ContextTasks, Resource, sizes};
use crate::backend::{Command, Reply, ResourceId};
use crate::interface::Interface;
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

/// The programs, buffers and images on one device, and its commands.
///
/// Commands take effect as if they ran in order, and those that share no memory may overlap.
///
/// It comes with a [`Lease`](crate::Lease) and can outlive it: while a clone or anything made from
/// it exists, the data stays on the device and later leases bring the same context. Give the
/// device work only while holding a lease. After a fault every call returns
/// [`ErrorKind::DeviceLost`]; take a new lease and rebuild.
///
/// # Failures
///
/// A command that fails or is cancelled spoils the memory that it would have written, and a command
/// that uses spoiled memory spoils what it writes. A read of spoiled memory returns the cause, to
/// whoever reads it. Once that error has been returned, a command that writes the memory makes it
/// good again.
pub struct Context {
    inner: Arc<Inner>,
    /// Whether this very value is a lease's, or has built or allocated something. Any other is a
    /// clone that was handed out, and a cancel through it is not the launcher's own.
    gives_work: AtomicBool,
}

struct Inner {
    api: Arc<dyn ContextApi>,
    tasks: OnceLock<Arc<dyn ContextTasks>>,
    serial: u64,
    device: OnceLock<Arc<(DeviceId, DeviceInfo)>>,
}

crate::__crosses_as!(
    [] Context, "Context",
    |context| (context.inner.api.clone(), context.inner.serial),
    |(api, serial)| {
        let inner = Inner { api, tasks: OnceLock::new(), serial, device: OnceLock::new() };
        Ok(Context::of(Arc::new(inner)))
    }
);

impl Clone for Context {
    fn clone(&self) -> Self {
        Context::of(self.inner.clone())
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
    #[doc(hidden)]
    pub fn new<H: ContextApi + ContextTasks>(
        handle: Arc<H>,
        serial: u64,
        device: Arc<(DeviceId, DeviceInfo)>,
    ) -> Self {
        let tasks = OnceLock::from(handle.clone() as Arc<dyn ContextTasks>);
        Context::of(Arc::new(Inner { api: handle, tasks, serial, device: device.into() }))
    }

    fn of(inner: Arc<Inner>) -> Self {
        Context { inner, gives_work: AtomicBool::new(false) }
    }

    /// The id of its device.
    pub fn device_id(&self) -> &DeviceId {
        &self.described().0
    }

    /// What its device can do.
    pub fn device(&self) -> &DeviceInfo {
        &self.described().1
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
    pub fn finish(&self) -> Result<()> {
        self.api().finish()
    }

    /// Drops this lease's launches that the driver has not yet been given, and waits for the rest.
    ///
    /// Buffers and transfers are kept, and this is no fault. A wait for a dropped launch returns
    /// [`ErrorKind::Cancelled`], and so does a read of what it would have written.
    ///
    /// A thread that cancels its own launches knows of that, so it may read the partial result or
    /// launch again. That takes the lease itself, or the context that it builds and allocates with:
    /// a cancel through any other clone is somebody else's.
    pub fn cancel(&self) -> Result<()> {
        if self.gives_work.load(Relaxed) {
            self.api().cancel()
        } else {
            self.tasks().cancel_for_another(u64::MAX)
        }
    }

    /// As [`Context::cancel`] through a clone, without waiting for the launches that have started.
    pub fn cancel_async(&self) -> crate::Task<()> {
        let context = self.clone();
        crate::Task::start(|promise| {
            let up_to = self.tasks().latest()?;
            let cancel = move || context.tasks().cancel_for_another(up_to);
            self.tasks().in_background(false, promise.work(cancel))
        })
    }

    /// The API's own handles, valid while this context lives. In-process mode only.
    pub fn native_handles(&self) -> Result<NativeHandles> {
        let [context, device, queue] = self.native(None)?;
        Ok(NativeHandles { context, device, queue })
    }

    pub(super) fn native<const N: usize>(
        &self,
        of: Option<ResourceId>,
    ) -> Result<[*mut c_void; N]> {
        let Reply::Handles(handles) = self.api().call(&Command::Native(of))? else {
            return Err(wrong_reply());
        };
        let handles: [usize; N] = handles.try_into().map_err(|_| wrong_reply())?;
        Ok(handles.map(std::ptr::with_exposed_provenance_mut))
    }

    /// Fails if the host or the back end is too old to do `this`.
    pub(super) fn require_commands(&self, this: &str) -> Result<()> {
        let DeviceInfo { name, command_set, .. } = self.device();
        let message = || format!("cannot {this} on {name}: its host or back end is of version 1.0");
        if *command_set == 0 { Err(Error::new(ErrorKind::Unsupported, message())) } else { Ok(()) }
    }

    #[doc(hidden)]
    pub fn serial(&self) -> u64 {
        self.inner.serial
    }

    pub(super) fn api(&self) -> &dyn ContextApi {
        &*self.inner.api
    }

    pub(crate) fn tasks(&self) -> &dyn ContextTasks {
        let find = || {
            let (name, revision) = (<dyn ContextTasks>::NAME, <dyn ContextTasks>::REVISION);
            self.api().extension(name, revision).ok()??.cast().ok()
        };
        let fallback = || Arc::new(ThreadForEach(self.inner.api.clone())) as _;
        &**self.inner.tasks.get_or_init(|| find().unwrap_or_else(fallback))
    }

    pub(crate) fn note_that_it_gives_work(&self) {
        self.gives_work.store(true, Relaxed);
    }

    fn described(&self) -> &(DeviceId, DeviceInfo) {
        self.inner.device.get_or_init(|| Arc::new(self.api().device().unwrap_or_default()))
    }

    /// Books `bytes` under a new id and has the device allocate them.
    pub(super) fn allocate(
        &self,
        bytes: usize,
        create: impl FnOnce(ResourceId) -> Command,
    ) -> Result<Owned> {
        let DeviceInfo { name, max_buffer_bytes: limit, .. } = self.device();
        if bytes as u64 > *limit {
            let [bytes, limit] = sizes(bytes as u64, *limit);
            let message =
                format!("cannot allocate {bytes} on {name}: its largest buffer is {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message)
                .with_advice("Split the work into smaller pieces."));
        }
        let owned = Owned::new(self, self.api().reserve(bytes as u64)?)?;
        if bytes > 0 {
            self.api().call(&create(owned.id))?;
        }
        Ok(owned)
    }
}

/// Two are equal when they are the same context, so that what one made the other can use.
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

pub(super) fn wrong_reply() -> Error {
    Error::new(ErrorKind::DriverError, "the back end gave the wrong sort of reply")
}

/// Something on a device, with the context that it belongs to.
#[derive(Clone)]
pub struct Owned {
    resource: Arc<dyn Resource>,
    pub(super) id: ResourceId,
    pub(super) context: Context,
}

crate::__crosses_as!(
    [] Owned, "Owned",
    |owned| (owned.context.clone(), owned.resource.clone()),
    |(context, resource)| Owned::new(&context, resource)
);

/// A resource as this library counts it. A plugin's proxy of the host's would be unwrapped on its
/// way to another library, and the copies there would not count.
struct Counted(Arc<dyn Resource>);

impl Resource for Counted {
    fn id(&self) -> Result<ResourceId> {
        self.0.id()
    }
}

impl Owned {
    pub(super) fn new(context: &Context, resource: Arc<dyn Resource>) -> Result<Self> {
        let own = context.clone();
        context.note_that_it_gives_work();
        own.note_that_it_gives_work();
        Ok(Owned { id: resource.id()?, resource, context: own })
    }

    /// The same, for which [`Owned::is_unique`] also counts the copies in other libraries.
    pub(super) fn counted(self) -> Self {
        Owned { resource: Arc::new(Counted(self.resource)), ..self }
    }

    /// Whether nothing else has it, once it is [counted](Owned::counted).
    pub(super) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.resource).is_some()
    }

    /// Its id, if it can be used with `context`.
    pub(super) fn id_in(&self, context: &Context) -> Result<ResourceId> {
        if self.context == *context {
            return Ok(self.id);
        }
        self.context.api().alive()?;
        context.api().alive()?;
        let (from, to) = (self.context.device_id(), context.device_id());
        Err(Error::invalid(format!("it belongs to a context on {from}, not to this one on {to}"))
            .with_advice(
                "Copy it with `copy_from`, or ask for its context with `Request::prefer`.",
            ))
    }
}
