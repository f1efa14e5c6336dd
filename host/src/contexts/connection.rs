//! A link that opens at first use, and the account of what has been made through it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Resource;
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_worker::memory::{self, Named};

use super::link::{Link, Pulse};

type Opener = Box<dyn Fn(Arc<Pulse>) -> Result<Box<dyn Link>> + Send + Sync>;

/// Taking a lease starts no worker: one that is only handed to another program never needs it.
pub struct Connection {
    pub pulse: Arc<Pulse>,
    open: Opener,
    link: OnceLock<Result<Box<dyn Link>>>,
    last_id: AtomicU64,
    held_bytes: AtomicU64,
}

impl Connection {
    pub fn new(pulse: Pulse, open: Opener) -> Arc<Self> {
        let (link, last_id, held_bytes) = Default::default();
        Arc::new(Connection { pulse: Arc::new(pulse), open, link, last_id, held_bytes })
    }

    pub fn link(&self) -> Result<&dyn Link> {
        self.link.get_or_init(|| (self.open)(self.pulse.clone())).as_deref().map_err(Clone::clone)
    }

    /// The link, if it has been opened.
    pub fn opened(&self) -> Option<&dyn Link> {
        self.link.get()?.as_deref().ok()
    }

    /// Fails if it is lost, or could not be opened.
    pub fn alive(&self) -> Result<()> {
        self.pulse.alive()?;
        self.link.get().map_or(Ok(()), |_| self.link().map(drop))
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed)
    }

    /// A new id that stands for no device memory.
    pub fn name(self: &Arc<Self>) -> Arc<Held> {
        self.hold(0)
    }

    /// A new id that stands for `bytes`, if all that is held then stays within `limit`. Otherwise
    /// how much is held.
    pub fn reserve(self: &Arc<Self>, bytes: u64, limit: u64) -> Result<Arc<Held>, u64> {
        let add = |held: u64| held.checked_add(bytes).filter(|&total| total <= limit || bytes == 0);
        self.held_bytes.fetch_update(Relaxed, Relaxed, add).map(|_| self.hold(bytes))
    }

    /// New memory that both the application and the device reach.
    pub fn share(self: &Arc<Self>, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let failed = |cause| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot share {} with the device: {cause}", ByteSize(bytes as u64)),
            )
        };
        let (file, name) = (memory::create(bytes).map_err(failed)?, self.name());
        // The device gets a mapping of its own, which does not keep this connection alive.
        let theirs = || memory::map(&file, Arc::new(Named(name.id))).map_err(failed);
        self.link()?.attach(name.id, &file, &theirs()?)?;
        Ok((name.id, memory::map(&file, name).map_err(failed)?))
    }

    fn hold(self: &Arc<Self>, bytes: u64) -> Arc<Held> {
        Arc::new(Held {
            connection: self.clone(),
            id: ResourceId(self.last_id.fetch_add(1, Relaxed) + 1),
            bytes,
        })
    }
}

/// Something on the device, released when this is dropped.
pub struct Held {
    connection: Arc<Connection>,
    pub id: ResourceId,
    bytes: u64,
}

impl Resource for Held {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.id)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.connection.held_bytes.fetch_sub(self.bytes, Relaxed);
        let _ = self.connection.opened().map(|link| link.submit(&Command::Release(self.id)));
    }
}
