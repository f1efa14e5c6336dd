//! An open device: its context, its queues, and what has been made in them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cl3::command_queue as queue;
use cl3::error_codes::CL_OUT_OF_HOST_MEMORY;
use cl3::types::{cl_command_queue, cl_event, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Argument, Description, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Spares;
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result, Sampler};

use super::codes;
use super::events::{Events, Label};
use super::handle::Handle;
use super::listing::Found;
use crate::machine::Vendor;

pub struct Program {
    pub kernels: Vec<Kernel>,
    pub description: Description,
    /// Whether the compiler has shown that no kernel can tell how a launch is divided.
    pub ignores_the_grid: bool,
    pub handle: Handle,
}

pub struct Kernel {
    pub name: Arc<str>,
    pub handle: Handle,
    /// Those that the driver has. No id is used twice, so an equal one names the same memory.
    pub arguments: Vec<Argument>,
    /// The most items in one of its work-groups, once that has been asked.
    pub group_limit: Option<usize>,
    /// Whether the log has said that it would gain from a padded grid.
    pub was_advised_on: bool,
}

/// Shared memory, with the mapped buffer over it that makes a driver pin it. The buffer goes first.
pub struct Pinned {
    pub buffer: Option<(Handle, usize)>,
    pub memory: SharedMemory,
}

/// A buffer or an image.
pub struct Memory {
    pub handle: Handle,
    /// Its size, if it is a plain buffer that can serve again.
    pub reusable_len: Option<usize>,
    /// For a view, the whole buffer and the offset in that.
    pub part_of: Option<(ResourceId, usize)>,
}

impl From<Handle> for Memory {
    fn from(handle: Handle) -> Self {
        Memory { handle, reusable_len: None, part_of: None }
    }
}

struct CommandQueue {
    events: Events,
    /// Made at its first use, but for the first queue's.
    handle: Option<Handle>,
    unflushed: bool,
    /// Whether the application has its handle.
    is_lent: bool,
}

/// Fields are dropped in order, so the context goes last.
pub struct OpenDevice {
    queues: Vec<CommandQueue>,
    /// The queue that commands go to now.
    pub active: usize,
    pub programs: BTreeMap<ResourceId, Program>,
    pub memory: BTreeMap<ResourceId, Memory>,
    /// Released buffers with their sizes, the oldest first.
    pub spares: Spares<Handle>,
    pub pinned: BTreeMap<ResourceId, Pinned>,
    /// The events of each timed launch's parts.
    pub timers: BTreeMap<ResourceId, Vec<Handle>>,
    pub samplers: HashMap<Sampler, Handle>,
    /// Profiling slows every command, so timed launches have a queue of their own.
    pub timing_queue: Option<Handle>,
    pub context: Handle,
    pub device: opencl3::device::Device,
    pub info: DeviceInfo,
    pub vendor: Option<Vendor>,
}

impl OpenDevice {
    pub fn new(found: &Found, queues: usize) -> Result<Self> {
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
        // NVIDIA's driver keeps a core busy during a wait, and reports a fault to a poll.
        let events = || Events::new(is_cpu, !is_cpu && found.vendor != Some(Vendor::Nvidia));
        let handles = [Some(queue)].into_iter().chain((1..queues).map(|_| None));
        Ok(OpenDevice {
            queues: handles
                .map(|handle| CommandQueue {
                    events: events(),
                    handle,
                    unflushed: false,
                    is_lent: false,
                })
                .collect(),
            active: 0,
            programs: BTreeMap::new(),
            memory: BTreeMap::new(),
            spares: Spares::default(),
            pinned: BTreeMap::new(),
            timers: BTreeMap::new(),
            samplers: HashMap::new(),
            timing_queue: None,
            context,
            device: found.device,
            info: found.info.clone(),
            vendor: found.vendor,
        })
    }

    /// The active queue, which is taken to need a flush from now on.
    pub fn queue(&mut self) -> cl_command_queue {
        if self.queues[self.active].handle.is_none() {
            // SAFETY: the device is the context's, and the handle gets a reference of its own. Where
            // no other queue can be made the first serves, which only keeps more in order.
            self.queues[self.active].handle = unsafe {
                let made = queue::create_command_queue(self.context.raw(), self.device.id(), 0);
                made.or_else(|_| {
                    queue::retain_command_queue(self.raw_queue(0)).map(|()| self.raw_queue(0))
                })
                .map(|made| Handle::new(made, queue::release_command_queue))
                .ok()
            };
        }
        self.queues[self.active].unflushed = true;
        self.raw_queue(self.active)
    }

    /// Replaces the active queue by one that times its commands, before the application first gets
    /// it. Timing slows every command, but code that was written for OpenCL may rely on it.
    pub fn profile_the_queue(&mut self) {
        if std::mem::replace(&mut self.queues[self.active].is_lent, true) {
            return;
        }
        let (context, device) = (self.context.raw(), self.device.id());
        // SAFETY: the device is the context's, and the queue is new.
        let made = unsafe {
            queue::create_command_queue(context, device, queue::CL_QUEUE_PROFILING_ENABLE)
                .map(|made| Handle::new(made, queue::release_command_queue))
        };
        if let Ok(made) = made
            && queue::finish(self.queue()).is_ok()
        {
            self.queues[self.active].handle = Some(made);
        }
    }

    fn raw_queue(&self, index: usize) -> cl_command_queue {
        self.queues[index].handle.as_ref().map_or(std::ptr::null_mut(), Handle::raw)
    }

    /// The unfinished commands of the active queue.
    pub fn events(&mut self) -> &mut Events {
        &mut self.queues[self.active].events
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
        Ok(unsafe { self.events().follow(event, label, None) })
    }

    pub fn unfinished(&mut self, timeout: Duration) -> Result<usize> {
        self.flush()?;
        let queue = self.raw_queue(self.active);
        self.events().unfinished(queue, timeout)
    }

    pub fn flush(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.queues[self.active].unflushed) {
            return Ok(());
        }
        let doing = "starting the queued commands";
        queue::flush(self.raw_queue(self.active))
            .map_err(|it| codes::failed_as(ErrorKind::DeviceLost, doing, it))
    }

    pub fn mem(&self, id: ResourceId) -> Result<cl_mem> {
        self.memory.get(&id).map(|it| it.handle.raw()).ok_or_else(|| unknown(id))
    }

    /// The whole buffer that `id` is part of, and its offset there.
    pub fn whole(&self, id: ResourceId) -> (ResourceId, usize) {
        self.memory.get(&id).and_then(|it| it.part_of).unwrap_or((id, 0))
    }

    /// Whether the device is still there.
    pub fn takes_commands(&mut self) -> bool {
        // SAFETY: there is no wait list, and the new event is released at once.
        unsafe {
            queue::enqueue_marker_with_wait_list(self.queue(), 0, std::ptr::null())
                .and_then(|it| cl3::event::release_event(it))
        }
        .is_ok()
    }
}

pub fn unknown(id: ResourceId) -> Error {
    Error::invalid(format!("the device has nothing called {id:?}"))
}
