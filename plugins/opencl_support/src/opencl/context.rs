//! An open device: its context, its queues, and what has been made in them.
//!
//! - A *resource* is a program, a buffer, an image, a timer or a piece of shared memory. The host
//!   names each by a [`ResourceId`].
//! - A *view* is a buffer that is a range of another buffer.
//! - The *active* queue is the one through which the current call came. Commands go to it.
//! - A *marker* is a command that does nothing, and finishes after all that was queued before it.

use std::collections::{BTreeMap, HashMap};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use cl3::command_queue as queue;
use cl3::error_codes::CL_OUT_OF_HOST_MEMORY;
use cl3::types::{cl_command_queue, cl_event, cl_int, cl_mem};
use gpuhost_plugin_api::backend::{Argument, Description, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Spares;
use gpuhost_plugin_api::{DeviceInfo, DeviceKind, Error, ErrorKind, Result, Sampler};

use super::codes;
use super::events::{Events, Label, Watching};
use super::handle::Handle;
use super::listing::Found;
use crate::machine::Vendor;

/// A built program, with its kernels.
pub struct Program {
    pub kernels: Vec<Kernel>,
    pub description: Description,
    /// Whether the compiler has shown that no kernel can tell how a launch is divided.
    pub ignores_the_grid: bool,
    pub handle: Handle,
}

/// A kernel, and what is remembered of it from one launch to the next.
pub struct Kernel {
    pub name: Arc<str>,
    pub handle: Handle,
    /// The arguments that are set in the driver now. A resource id is never used twice, so an equal
    /// argument still names the same memory and need not be set again.
    pub arguments: Vec<Argument>,
    /// The most items in one of its work-groups, once the driver has been asked.
    pub group_limit: Option<usize>,
    /// Whether the log has already advised launching it on a padded grid. It does so only once.
    pub was_advised_on: bool,
}

/// Shared memory that transfers go through.
///
/// Field order matters: the buffer must be released before the memory that it lies over.
pub struct Pinned {
    /// `None` if the memory is used without pinning.
    pub mapping: Option<Mapping>,
    pub memory: SharedMemory,
}

/// A mapped buffer over shared memory. Mapping it makes a driver pin that memory.
pub struct Mapping {
    pub buffer: Handle,
    /// The address that the driver returned, which it wants back to unmap the buffer.
    pub address: usize,
}

/// A buffer or an image.
pub struct Memory {
    pub handle: Handle,
    /// Its size, if it is a plain buffer that can be kept as a spare after its release.
    pub reusable_len: Option<usize>,
    /// For a view, the whole buffer and the view's offset in it.
    pub part_of: Option<(ResourceId, usize)>,
}

impl From<Handle> for Memory {
    fn from(handle: Handle) -> Self {
        Memory { handle, reusable_len: None, part_of: None }
    }
}

struct CommandQueue {
    events: Events,
    /// The first queue is made with the context. Each of the others is made at its first use.
    handle: Option<Handle>,
    /// Whether commands may have been queued since the last flush.
    unflushed: bool,
    /// Whether the application has its handle.
    is_lent: bool,
}

impl CommandQueue {
    fn new(handle: Option<Handle>, watching: Watching) -> Self {
        CommandQueue { events: Events::new(watching), handle, unflushed: false, is_lent: false }
    }
}

/// A device with a context on it.
///
/// Field order matters: everything that was made in the context must be released before it.
pub struct OpenDevice {
    queues: Vec<CommandQueue>,
    /// The index of the queue that commands go to now.
    pub active: usize,
    pub programs: BTreeMap<ResourceId, Program>,
    pub memory: BTreeMap<ResourceId, Memory>,
    /// Released buffers that are kept for reuse, with their sizes, the oldest first.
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
    /// Makes a context on the device, with the first of its `queue_count` queues. The others are
    /// made at their first use. A device whose description shows it to be unusable is refused.
    pub fn new(found: &Found, queue_count: usize) -> Result<Self> {
        if let Some(defect) = &found.defect {
            return Err(defect.clone());
        }

        let device = found.device.id();
        let context = cl3::context::create_context(&[device], null(), None, null_mut())
            .map_err(codes::opening_failed)?;
        // SAFETY: the context is new.
        let context = unsafe { Handle::new(context, cl3::context::release_context) };

        // ROCm returns "out of host memory" whatever the cause, so that code gets its own error.
        let no_queue = |code| match (code, found.vendor) {
            (CL_OUT_OF_HOST_MEMORY, Some(Vendor::Amd)) => codes::rocm_has_no_queue(),
            _ => codes::opening_failed(code),
        };
        // SAFETY: the device is the context's, and the queue is new.
        let first_queue = unsafe {
            let made = queue::create_command_queue(context.raw(), device, 0).map_err(no_queue)?;
            Handle::new(made, queue::release_command_queue)
        };

        let watching = how_to_watch(found);
        let mut queues = vec![CommandQueue::new(Some(first_queue), watching)];
        queues.extend((1..queue_count).map(|_| CommandQueue::new(None, watching)));

        Ok(OpenDevice {
            queues,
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

    /// The driver's handle of the active queue, which is made now if this is its first use. The
    /// caller is about to queue a command, so the queue is marked as needing a flush.
    pub fn queue(&mut self) -> cl_command_queue {
        if self.queues[self.active].handle.is_none() {
            self.queues[self.active].handle = self.another_queue();
        }
        self.queues[self.active].unflushed = true;
        self.raw_queue(self.active)
    }

    /// Makes one more queue in the context. If the driver refuses, it returns the first queue
    /// again. Sharing that is still correct: commands that could have overlapped run in order.
    fn another_queue(&self) -> Option<Handle> {
        // SAFETY: the device is the context's, and the handle gets a reference of its own.
        unsafe {
            let raw = match queue::create_command_queue(self.context.raw(), self.device.id(), 0) {
                Ok(made) => made,
                Err(_) => {
                    let first = self.raw_queue(0);
                    queue::retain_command_queue(first).ok()?;
                    first
                }
            };
            Some(Handle::new(raw, queue::release_command_queue))
        }
    }

    /// Replaces the active queue by one with profiling, before the application first gets its
    /// handle. Later calls do nothing. If the replacement fails, the old queue stays.
    ///
    /// Profiling slows every command, so queues start without it. But the application's own OpenCL
    /// code may rely on it.
    pub fn prepare_queue_for_lending(&mut self) {
        if self.queues[self.active].is_lent {
            return;
        }
        self.queues[self.active].is_lent = true;

        let context = self.context.raw();
        let device = self.device.id();
        // SAFETY: the device is the context's, and the queue is new.
        let made = unsafe {
            queue::create_command_queue(context, device, queue::CL_QUEUE_PROFILING_ENABLE)
                .map(|made| Handle::new(made, queue::release_command_queue))
        };

        // The old queue's commands must finish first, since nothing orders the new one behind them.
        if let Ok(made) = made
            && queue::finish(self.queue()).is_ok()
        {
            self.queues[self.active].handle = Some(made);
        }
    }

    /// The queue at `index`, or null if it has not been made yet.
    fn raw_queue(&self, index: usize) -> cl_command_queue {
        self.queues[index].handle.as_ref().map_or(std::ptr::null_mut(), Handle::raw)
    }

    /// The unfinished commands of the active queue.
    pub fn events(&mut self) -> &mut Events {
        &mut self.queues[self.active].events
    }

    /// Turns the result of an enqueue into the reply to the host. On success, the command's event
    /// is kept among the active queue's unfinished ones. `label` names the command in errors.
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

    /// Starts the active queue's commands, and counts those that have not finished. If none has
    /// finished since the last call, it first sleeps for up to `timeout`.
    pub fn unfinished(&mut self, timeout: Duration) -> Result<usize> {
        self.flush()?;
        let queue = self.raw_queue(self.active);
        self.events().unfinished(queue, timeout)
    }

    /// Has the driver start the commands that were queued on the active queue since the last flush.
    pub fn flush(&mut self) -> Result<()> {
        if !self.queues[self.active].unflushed {
            return Ok(());
        }
        self.queues[self.active].unflushed = false;

        let doing = "starting the queued commands";
        queue::flush(self.raw_queue(self.active))
            .map_err(|code| codes::failed_as(ErrorKind::DeviceLost, doing, code))
    }

    /// The driver's handle of a buffer or an image.
    pub fn mem(&self, id: ResourceId) -> Result<cl_mem> {
        let memory = self.memory.get(&id).ok_or_else(|| unknown(id))?;
        Ok(memory.handle.raw())
    }

    /// For a view, the buffer that it is a range of, and the view's offset in that. For any other
    /// buffer or image, `id` itself and 0.
    pub fn whole(&self, id: ResourceId) -> (ResourceId, usize) {
        self.memory.get(&id).and_then(|memory| memory.part_of).unwrap_or((id, 0))
    }

    /// Whether the device still works, which is tested by queuing a marker. Some error codes can
    /// mean either a lost device or a request that is too large, and this tells the two apart.
    pub fn takes_commands(&mut self) -> bool {
        // SAFETY: there is no wait list, and the new event is released at once.
        unsafe {
            match queue::enqueue_marker_with_wait_list(self.queue(), 0, null()) {
                Ok(marker) => cl3::event::release_event(marker).is_ok(),
                Err(_) => false,
            }
        }
    }
}

/// Chooses how to notice that the device's commands have finished or failed.
fn how_to_watch(found: &Found) -> Watching {
    if found.info.kind == DeviceKind::Cpu {
        // A CPU driver's callbacks are prompt.
        Watching::Callbacks
    } else if found.vendor == Some(Vendor::Nvidia) {
        // NVIDIA's driver reports a fault to a poll, and a wait would keep a core busy.
        Watching::Polling
    } else {
        // Intel's driver reports a reset of the GPU only to a wait.
        Watching::PollingAndWaiting
    }
}

/// The error for a command that names a resource which does not exist.
pub fn unknown(id: ResourceId) -> Error {
    Error::invalid(format!("the device has nothing called {id:?}"))
}
