//! The back end's [`Device`]: hands each command to the file that carries it out.
//!
//! A context has several queues, which share one [`OpenDevice`] behind a lock. The *active* queue
//! is the one that holds the lock now.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cl3::command_queue as queue;
use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, ImageKind, Result, phrase};

use super::context::OpenDevice;
use super::events::Label;
use super::listing::{Found, list};
use super::transfers::Direction;

/// Lists the devices again, and finds the one that `wanted` describes, whatever its position.
///
/// Flaws are found only when a driver is verified, so they are copied over from `wanted`. The
/// compiler needs them, to refuse doubles on a device that gets them wrong.
pub fn find(wanted: &DeviceInfo) -> Result<Found> {
    let gone = || {
        let message = phrase!("device.no_longer_listed", "the driver no longer lists the device");
        Error::phrased(ErrorKind::DeviceLost, message)
    };
    let found = list(gone)?.into_iter().find(|listed| listed.info.is_same_as(wanted));
    let mut found = found.ok_or_else(gone)?;
    found.info.flaws.clone_from(&wanted.flaws);
    Ok(found)
}

/// Makes one context on the device, and returns up to `queue_count` queues that share it.
pub fn open(found: &Found, queue_count: usize) -> Result<Vec<Arc<dyn Device>>> {
    // Oclgrind is not safe to call from two threads.
    let queue_count = if found.info.platform == "Oclgrind" { 1 } else { queue_count };
    let device = OpenDevice::new(found, queue_count)?;
    let shared = Arc::new(Shared(Mutex::new(device)));

    let queue = |index| Arc::new(Queue { shared: shared.clone(), index }) as Arc<dyn Device>;
    Ok((0..queue_count).map(queue).collect())
}

impl OpenDevice {
    /// Carries out a command on the active queue, or queues it there.
    fn submit(&mut self, command: &Command) -> Result<Reply> {
        match *command {
            Command::Describe(id) => self.describe(id).map(Reply::Described),
            Command::CreateBuffer { id, len, zeroed } => self.create_buffer(id, len, zeroed),
            Command::CreateView { id, buffer, offset, len } => {
                self.create_view(id, buffer, offset, len)
            }
            Command::CreateShared { id, memory, len } => self.create_shared(id, memory, len),
            Command::CreateImage { id, format, width, height } => {
                self.create_image(id, format, [width, height, 1], ImageKind::TwoDimensional)
            }
            Command::CreateVolume { id, format, size, is_array } => {
                let kind = if is_array { ImageKind::Array } else { ImageKind::ThreeDimensional };
                self.create_image(id, format, size, kind)
            }
            Command::ImageFormats => self.image_formats().map(Reply::Formats),
            Command::Property { kernel, property } => {
                self.property(kernel, property).map(Reply::Bytes)
            }
            Command::Release(id) => self.release(id),
            Command::Write { to, from } => self.transfer(Direction::Upload, to, from),
            Command::Read { from, to } => self.transfer(Direction::Download, from, to),
            Command::Copy { from, to } => self.copy(from, to),
            Command::CopyRegion { from, to, size, unit } => self.copy_region(from, to, size, unit),
            Command::Fill { span, ref pattern } => self.fill(span, pattern),
            Command::Launch(ref launch) => self.launch(launch),
            Command::Elapsed(timer) => self.elapsed(timer).map(Reply::Elapsed),
            Command::Marker => self.marker(),
            Command::Native(Some(id)) => self.lend_memory(id),
            Command::Native(None) => Ok(self.lend_context()),
            _ => {
                Err(Error::new(ErrorKind::Unsupported, "opencl_support does not know this command"))
            }
        }
    }

    /// Gives the application the driver's handle of a buffer or an image.
    fn lend_memory(&mut self, id: ResourceId) -> Result<Reply> {
        // The application's OpenCL code may keep a reference of its own. So the buffer must not be
        // reused for another allocation after its release.
        if let Some(memory) = self.memory.get_mut(&id) {
            memory.reusable_len = None;
        }
        let handle = self.mem(id)?;
        Ok(Reply::Handles(vec![handle.expose_provenance()]))
    }

    /// Gives the application the driver's handles of the context, the device and the active queue,
    /// so that its own OpenCL code can use them.
    fn lend_context(&mut self) -> Reply {
        self.prepare_queue_for_lending();
        let handles = [self.context.raw(), self.device.id(), self.queue()];
        Reply::Handles(handles.map(|handle| handle.expose_provenance()).into())
    }

    /// Queues a command that finishes when everything before it in the queue has. With it the host
    /// can wait for work that the application has queued itself, through the driver's handles.
    fn marker(&mut self) -> Result<Reply> {
        // SAFETY: there is no wait list, and the event is new.
        unsafe {
            let event = queue::enqueue_marker_with_wait_list(self.queue(), 0, std::ptr::null());
            self.queued(event, Label::Plain("work queued through the native handles"))
        }
    }

    /// Releases the program, timer, buffer, image or shared memory that has this id.
    ///
    /// OpenCL keeps its own objects until the commands that use them have finished, so those go at
    /// once. Shared memory is not OpenCL's, so its release is queued behind the transfers.
    fn release(&mut self, id: ResourceId) -> Result<Reply> {
        self.programs.remove(&id);
        self.timers.remove(&id);
        self.release_memory(id);
        match self.pinned.remove(&id) {
            Some(pinned) => self.unpin(pinned),
            None => Ok(Reply::Done),
        }
    }
}

/// The device behind all of a context's queues.
struct Shared(Mutex<OpenDevice>);

impl Drop for Shared {
    /// Releases the shared memory, and waits for the queued commands. In in-process mode the
    /// process lives on, so a transfer that was still running would use memory that has been freed.
    fn drop(&mut self) {
        let device = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        for pinned in std::mem::take(&mut device.pinned).into_values() {
            let _ = device.unpin(pinned);
        }
        let _ = queue::finish(device.queue());
    }
}

/// One queue of a context. The host sees each queue as a [`Device`].
struct Queue {
    shared: Arc<Shared>,
    index: usize,
}

impl Queue {
    /// Locks the device, and makes this queue the active one.
    fn lock(&self) -> MutexGuard<'_, OpenDevice> {
        let mut device = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        device.active = self.index;
        device
    }
}

impl Device for Queue {
    /// Carries out a command, or queues it on this queue. Builds and known answers are handled
    /// here, and all else by [`OpenDevice::submit`].
    fn submit(&self, command: &Command) -> Result<Reply> {
        // Builds and known answers are slow, and must not hold up the other queues. So these
        // closures hold the lock only while they make a compiler or a tester, not while it runs.
        let is_device_alive = || self.lock().takes_commands();
        let compiler = || self.lock().compiler(&is_device_alive);
        let tester = || self.lock().tester();

        match command {
            Command::KnownAnswer(binary) => {
                tester().check_context(binary)?;
                Ok(Reply::Done)
            }
            Command::CheckFormats(formats) => tester().wrong_formats(formats).map(Reply::Formats),
            Command::Compile { id, source } => {
                let (program, built) = compiler().compile(source)?;
                self.lock().programs.insert(*id, program);
                Ok(Reply::Built(built))
            }
            Command::Load { id, binary, options, kernels } => {
                let program = compiler().load_saved(binary, options, kernels)?;
                self.lock().programs.insert(*id, program);
                Ok(Reply::Done)
            }
            _ => self.lock().submit(command),
        }
    }

    fn attach(&self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        self.lock().pin(id, memory)
    }

    fn unfinished(&self, timeout: Duration) -> Result<usize> {
        self.lock().unfinished(timeout)
    }
}
