//! An open device: its context, its queue, and what has been made in them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cl3::command_queue as queue;
use cl3::error_codes::CL_OUT_OF_HOST_MEMORY;
use cl3::types::{cl_command_queue, cl_event, cl_int};
use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result, Sampler};

use super::codes;
use super::events::{Events, Label};
use super::handle::Handle;
use super::listing::{Found, list};
use super::pinned::Pinned;
use super::program::Program;
use super::transfers::Direction;
use crate::machine::Vendor;

/// Opens the device that `wanted` describes, wherever the driver lists it this time.
pub fn open(wanted: &DeviceInfo) -> Result<Arc<dyn Device>> {
    let gone = || Error::new(ErrorKind::DeviceLost, "the driver no longer lists the device");
    let found = list(gone)?.into_iter().find(|it| it.info.is_same_as(wanted));
    Ok(Arc::new(Shared(Mutex::new(Open::new(&found.ok_or_else(gone)?)?))))
}

/// Fields are dropped in order, so the context goes last.
pub struct Open {
    pub events: Events,
    pub programs: BTreeMap<ResourceId, Program>,
    pub memory: BTreeMap<ResourceId, Handle>,
    pub pinned: BTreeMap<ResourceId, Pinned>,
    pub timers: BTreeMap<ResourceId, Handle>,
    pub samplers: HashMap<Sampler, Handle>,
    /// Profiling slows every command, so timed launches have a queue of their own.
    pub timing_queue: Option<Handle>,
    queue: Handle,
    unflushed: bool,
    pub context: Handle,
    pub device: opencl3::device::Device,
    pub info: DeviceInfo,
    pub vendor: Option<Vendor>,
}

impl Open {
    pub fn new(found: &Found) -> Result<Self> {
        if let Some(defect) = &found.defect {
            return Err(defect.clone());
        }
        let (id, none) = (found.device.id(), std::ptr::null_mut());
        let context = cl3::context::create_context(&[id], std::ptr::null(), None, none)
            .map_err(codes::opening_failed)?;
        let no_queue = |code| match (code, found.vendor) {
            (CL_OUT_OF_HOST_MEMORY, Some(Vendor::Amd)) => codes::rocm_has_no_queue(),
            _ => codes::opening_failed(code),
        };
        // SAFETY: each object is new, and the device is the context's.
        let (context, queue) = unsafe {
            let context = Handle::new(context, cl3::context::release_context);
            let queue = queue::create_command_queue(context.raw(), id, 0).map_err(no_queue)?;
            (context, Handle::new(queue, queue::release_command_queue))
        };
        let is_cpu = found.info.kind == DeviceKind::Cpu;
        Ok(Open {
            // NVIDIA's driver keeps a core busy during a wait, and reports a fault to a poll.
            events: Events::new(is_cpu, !is_cpu && found.vendor != Some(Vendor::Nvidia)),
            programs: BTreeMap::new(),
            memory: BTreeMap::new(),
            pinned: BTreeMap::new(),
            timers: BTreeMap::new(),
            samplers: HashMap::new(),
            timing_queue: None,
            queue,
            unflushed: false,
            context,
            device: found.device,
            info: found.info.clone(),
            vendor: found.vendor,
        })
    }

    /// The queue, which is taken to need a flush from now on.
    pub fn queue(&mut self) -> cl_command_queue {
        self.unflushed = true;
        self.queue.raw()
    }

    /// Follows the result of an enqueue.
    ///
    /// # Safety
    ///
    /// The caller gives up its reference to the event.
    pub unsafe fn queued(
        &mut self,
        event: Result<cl_event, cl_int>,
        label: Label,
    ) -> Result<Reply> {
        let event = event.map_err(|code| codes::failed(&label, code))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.events.follow(event, label, None) })
    }

    pub fn submit(&mut self, command: &Command) -> Result<Reply> {
        match command {
            Command::Compile { id, source } => self.compile(*id, source).map(Reply::Built),
            Command::Load { id, binary, options, kernels } => {
                self.load(*id, binary, options, kernels)
            }
            Command::Describe(id) => self.describe(*id).map(Reply::Described),
            Command::CreateBuffer { id, len, zeroed } => self.create_buffer(*id, *len, *zeroed),
            Command::CreateImage { id, format, width, height } => {
                self.create_image(*id, *format, *width, *height)
            }
            Command::ImageFormats => self.image_formats().map(Reply::Formats),
            Command::Release(id) => self.release(*id),
            Command::Write { to, from } => self.transfer(Direction::Upload, *to, *from),
            Command::Read { from, to } => self.transfer(Direction::Download, *from, *to),
            Command::Copy { from, to } => self.copy(*from, *to),
            Command::Fill { span, pattern } => self.fill(*span, pattern),
            Command::Launch(launch) => self.launch(launch),
            Command::Elapsed(timer) => self.elapsed(*timer).map(Reply::Elapsed),
            Command::Marker => self.marker(),
            Command::Native(Some(id)) => {
                Ok(Reply::Handles(vec![self.mem(*id)?.expose_provenance()]))
            }
            Command::Native(None) => {
                let handles = [self.context.raw(), self.device.id(), self.queue.raw()];
                Ok(Reply::Handles(handles.map(|handle| handle.expose_provenance()).into()))
            }
            _ => {
                Err(Error::new(ErrorKind::Unsupported, "opencl_support does not know this command"))
            }
        }
    }

    pub fn unfinished(&mut self, patience: Duration) -> Result<usize> {
        self.flush()?;
        self.events.unfinished(self.queue.raw(), patience)
    }

    pub fn flush(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.unflushed) {
            return Ok(());
        }
        let doing = "starting the queued commands";
        queue::flush(self.queue.raw())
            .map_err(|it| codes::failed_as(ErrorKind::DeviceLost, doing, it))
    }

    fn marker(&mut self) -> Result<Reply> {
        // SAFETY: there is no wait list, and the event is new.
        unsafe {
            let event = queue::enqueue_marker_with_wait_list(self.queue(), 0, std::ptr::null());
            self.queued(event, Label::Plain("work queued through the native handles"))
        }
    }

    /// OpenCL itself keeps an object until the commands that use it have finished.
    fn release(&mut self, id: ResourceId) -> Result<Reply> {
        self.programs.remove(&id);
        self.memory.remove(&id);
        self.timers.remove(&id);
        self.pinned.remove(&id).map_or(Ok(Reply::Done), |pinned| self.unpin(pinned))
    }
}

impl Drop for Open {
    /// In process, queued transfers must not outlive the memory that they name.
    fn drop(&mut self) {
        for pinned in std::mem::take(&mut self.pinned).into_values() {
            let _ = self.unpin(pinned);
        }
        let _ = queue::finish(self.queue.raw());
    }
}

pub fn unknown(id: ResourceId) -> Error {
    Error::invalid(format!("the device has nothing called {id:?}"))
}

struct Shared(Mutex<Open>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Device for Shared {
    fn submit(&self, command: &Command) -> Result<Reply> {
        self.lock().submit(command)
    }

    fn attach(&self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        self.lock().pin(id, memory)
    }

    fn unfinished(&self, patience: Duration) -> Result<usize> {
        self.lock().unfinished(patience)
    }
}
