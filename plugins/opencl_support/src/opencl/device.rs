//! The back end's [`Device`]: hands each command to the file that carries it out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cl3::command_queue as queue;
use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId, SharedMemory};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, Result};

use super::context::OpenDevice;
use super::events::Label;
use super::listing::list;
use super::transfers::Direction;

/// Opens the device that `wanted` describes, wherever the driver lists it this time.
pub fn open(wanted: &DeviceInfo) -> Result<Arc<dyn Device>> {
    let gone = || Error::new(ErrorKind::DeviceLost, "the driver no longer lists the device");
    let found = list(gone)?.into_iter().find(|it| it.info.is_same_as(wanted));
    Ok(Arc::new(Shared(Mutex::new(OpenDevice::new(&found.ok_or_else(gone)?)?))))
}

impl OpenDevice {
    fn submit(&mut self, command: &Command) -> Result<Reply> {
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

impl Drop for Shared {
    /// In process, queued transfers must not outlive the memory that they name.
    fn drop(&mut self) {
        let mut device = self.lock();
        for pinned in std::mem::take(&mut device.pinned).into_values() {
            let _ = device.unpin(pinned);
        }
        let _ = queue::finish(device.queue.raw());
    }
}

struct Shared(Mutex<OpenDevice>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, OpenDevice> {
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

    fn unfinished(&self, timeout: Duration) -> Result<usize> {
        self.lock().unfinished(timeout)
    }
}
