//! The back end's [`Device`]: hands each command to the file that carries it out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cl3::command_queue as queue;
use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, ImageKind, Result, phrase};

use super::context::OpenDevice;
use super::events::Label;
use super::listing::{Found, list};
use super::transfers::Direction;

/// The device that `wanted` describes, wherever the driver lists it this time, with its flaws.
pub fn find(wanted: &DeviceInfo) -> Result<Found> {
    let gone = || {
        Error::phrased(
            ErrorKind::DeviceLost,
            phrase!("device.no_longer_listed", "the driver no longer lists the device"),
        )
    };
    let found = list(gone)?.into_iter().find(|it| it.info.is_same_as(wanted));
    let mut found = found.ok_or_else(gone)?;
    found.info.flaws.clone_from(&wanted.flaws);
    Ok(found)
}

pub fn open(found: &Found, queues: usize) -> Result<Vec<Arc<dyn Device>>> {
    // Oclgrind is not safe to call from two threads.
    let queues = if found.info.platform == "Oclgrind" { 1 } else { queues };
    let shared = Arc::new(Shared(Mutex::new(OpenDevice::new(found, queues)?)));
    Ok((0..queues).map(|index| Arc::new(Queue { shared: shared.clone(), index }) as _).collect())
}

impl OpenDevice {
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
            Command::Native(Some(id)) => {
                // Another library may keep a reference of its own.
                self.memory.entry(id).and_modify(|memory| memory.reusable_len = None);
                Ok(Reply::Handles(vec![self.mem(id)?.expose_provenance()]))
            }
            Command::Native(None) => {
                self.profile_the_queue();
                let handles = [self.context.raw(), self.device.id(), self.queue()];
                Ok(Reply::Handles(handles.map(|handle| handle.expose_provenance()).into()))
            }
            _ => {
                Err(Error::new(ErrorKind::Unsupported, "opencl_support does not know this command"))
            }
        }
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
        self.timers.remove(&id);
        self.release_memory(id);
        self.pinned.remove(&id).map_or(Ok(Reply::Done), |pinned| self.unpin(pinned))
    }
}

struct Shared(Mutex<OpenDevice>);

impl Drop for Shared {
    /// In process, queued transfers must not outlive the memory that they name.
    fn drop(&mut self) {
        let device = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        for pinned in std::mem::take(&mut device.pinned).into_values() {
            let _ = device.unpin(pinned);
        }
        let _ = queue::finish(device.queue());
    }
}

struct Queue {
    shared: Arc<Shared>,
    index: usize,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, OpenDevice> {
        let mut device = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        device.active = self.index;
        device
    }
}

impl Device for Queue {
    /// The compiler and the known answers run without the lock, so that the other queues go on.
    fn submit(&self, command: &Command) -> Result<Reply> {
        let works = || self.lock().takes_commands();
        let compiler = || self.lock().compiler(&works);
        let tester = || self.lock().tester();
        let (id, program, reply) = match command {
            Command::KnownAnswer(binary) => {
                return tester().check_context(binary).map(|()| Reply::Done);
            }
            Command::CheckFormats(formats) => {
                return tester().wrong_formats(formats).map(Reply::Formats);
            }
            Command::Compile { id, source } => {
                let (program, built) = compiler().compile(source)?;
                (id, program, Reply::Built(built))
            }
            Command::Load { id, binary, options, kernels } => {
                (id, compiler().load_saved(binary, options, kernels)?, Reply::Done)
            }
            _ => return self.lock().submit(command),
        };
        self.lock().programs.insert(*id, program);
        Ok(reply)
    }

    fn attach(&self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        self.lock().pin(id, memory)
    }

    fn unfinished(&self, timeout: Duration) -> Result<usize> {
        self.lock().unfinished(timeout)
    }
}
