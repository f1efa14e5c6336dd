//! A link that opens at first use, and the names of what is made through it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, ResourceId, SharedMemory};
use gpuhost_plugin_api::wire::Resource;
use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::Handle;
use gpuhost_system::fork::ProcessLocal;
use gpuhost_worker::memory::{self, Named};
use gpuhost_worker::protocol::LeaseId;

use super::accounts::Shortage;
use super::ledger::Owner;
use super::link::Link;
use super::watchdog::Watchdog;
use crate::caller::this_thread;

type Opener = Box<dyn Fn(Arc<Watchdog>) -> Result<Box<dyn Link>> + Send + Sync>;

/// Taking a lease starts no worker: one that is only handed to another program never needs it.
pub struct Connection {
    pub watchdog: Arc<Watchdog>,
    open: Opener,
    link: OnceLock<Result<Box<dyn Link>>>,
    opened_in: OnceLock<Duration>,
    last_id: AtomicU64,
}

impl Connection {
    pub fn new(watchdog: Watchdog, open: Opener) -> Arc<Self> {
        let (link, opened_in, last_id) = Default::default();
        Arc::new(Connection { watchdog: Arc::new(watchdog), open, link, opened_in, last_id })
    }

    pub fn link(&self) -> Result<&dyn Link> {
        let open = || {
            let start = Instant::now();
            (self.open)(self.watchdog.clone()).inspect(|_| _ = self.opened_in.set(start.elapsed()))
        };
        self.link.get_or_init(open).as_deref().map_err(Clone::clone)
    }

    /// The link, if it has been opened.
    pub fn opened(&self) -> Option<&dyn Link> {
        self.link.get()?.as_deref().ok()
    }

    /// Fails if it is lost, or could not be opened.
    pub fn alive(&self) -> Result<()> {
        self.watchdog.alive()?;
        self.link.get().map_or(Ok(()), |_| self.link().map(drop))
    }

    /// A new id that stands for no device memory.
    pub fn name(self: &Arc<Self>) -> Arc<Held> {
        Arc::new(Held { connection: ProcessLocal::new(self.clone()), id: self.new_id(), bytes: 0 })
    }

    /// A new id that stands for `bytes`, if the lease may allocate that much.
    pub fn reserve(
        self: &Arc<Self>,
        lease: Option<LeaseId>,
        bytes: u64,
    ) -> Result<Arc<Held>, Shortage> {
        let id = self.new_id();
        self.watchdog.accounts().allocate(lease, id, bytes)?;
        Ok(Arc::new(Held { connection: ProcessLocal::new(self.clone()), id, bytes }))
    }

    /// New memory that both the application and the device reach.
    pub fn share(self: &Arc<Self>, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let failed = |cause| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot share {} with the device: {cause}", ByteSize(bytes as u64)),
            )
        };
        let (handle, name) = (Handle::shared_memory(bytes).map_err(failed)?, self.name());
        // The device gets a mapping of its own, which does not keep this connection alive.
        let theirs = || memory::map(&handle, Arc::new(Named(name.id))).map_err(failed);
        self.link()?.attach(name.id, &handle, &theirs()?)?;
        Ok((name.id, memory::map(&handle, name).map_err(failed)?))
    }

    fn new_id(&self) -> ResourceId {
        ResourceId(self.last_id.fetch_add(1, Relaxed) + 1)
    }
}

/// The start-up of a context that had not opened its device when this was made.
pub struct Opening(pub(super) Arc<Connection>);

impl Opening {
    /// How long it took, if it has happened.
    pub fn time(&self) -> Option<Duration> {
        self.0.opened_in.get().copied()
    }

    /// Has it happen now.
    pub fn open(&self) -> Option<Duration> {
        self.0.link().ok().and(self.time())
    }
}

/// Something on the device, released when this is dropped.
pub struct Held {
    connection: ProcessLocal<Arc<Connection>>,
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
        let Some(connection) = self.connection.get() else { return };
        connection.watchdog.accounts().release(self.id, self.bytes);
        if let Some(link) = connection.opened() {
            let nobody = Owner { lease: None, thread: this_thread() };
            let _ = link.submit(nobody, &Command::Release(self.id));
        }
    }
}
