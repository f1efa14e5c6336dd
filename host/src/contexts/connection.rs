//! A context's *link*, which is its way to the open device, and the ids of the resources that are
//! made through it. The link opens at first use.
//!
//! Taking a lease starts no worker, because a lease that is only handed to another program never
//! needs one.
//!
//! A [`Held`] keeps a resource on the device until it is dropped. The *accounts* count each lease's
//! device memory.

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

use super::accounts::MemoryLimit;
use super::ledger::Owner;
use super::link::Link;
use super::watchdog::Watchdog;
use crate::caller::this_thread;

/// Opens the device. It is called at most once.
type Opener = Box<dyn Fn(Arc<Watchdog>) -> Result<Box<dyn Link>> + Send + Sync>;

pub struct Connection {
    pub watchdog: Arc<Watchdog>,
    opener: Opener,
    /// A failure to open is kept too, and is returned to every later caller.
    link: OnceLock<Result<Box<dyn Link>>>,
    /// How long it took to open the link, once that has succeeded.
    time_to_open: OnceLock<Duration>,
    last_id: AtomicU64,
}

impl Connection {
    pub fn new(watchdog: Watchdog, opener: Opener) -> Arc<Self> {
        Arc::new(Connection {
            watchdog: Arc::new(watchdog),
            opener,
            link: OnceLock::new(),
            time_to_open: OnceLock::new(),
            last_id: AtomicU64::new(0),
        })
    }

    /// The link. The first call opens it, and other callers wait for that.
    pub fn link(&self) -> Result<&dyn Link> {
        let link = self.link.get_or_init(|| self.open());
        link.as_deref().map_err(Error::clone)
    }

    /// Opens the device, and records how long that took, for [`Opening::time`].
    fn open(&self) -> Result<Box<dyn Link>> {
        let start = Instant::now();
        let link = (self.opener)(self.watchdog.clone())?;
        let _ = self.time_to_open.set(start.elapsed());
        Ok(link)
    }

    /// The link, if it has been opened.
    pub fn opened(&self) -> Option<&dyn Link> {
        self.link.get()?.as_deref().ok()
    }

    /// Fails if the context is lost, or its link could not be opened. This never opens the link.
    pub fn alive(&self) -> Result<()> {
        self.watchdog.alive()?;
        if let Some(Err(failure_to_open)) = self.link.get() {
            return Err(failure_to_open.clone());
        }
        Ok(())
    }

    /// A new id for a resource that counts as no device memory, such as a program.
    pub fn new_resource(self: &Arc<Self>) -> Arc<Held> {
        Arc::new(Held { connection: ProcessLocal::new(self.clone()), id: self.new_id(), bytes: 0 })
    }

    /// Counts `bytes` of device memory for `lease`, and returns a new id for them. The error is the
    /// limit that the lease would exceed.
    pub fn reserve(
        self: &Arc<Self>,
        lease: Option<LeaseId>,
        bytes: u64,
    ) -> Result<Arc<Held>, MemoryLimit> {
        let id = self.new_id();
        self.watchdog.accounts().allocate(lease, id, bytes)?;
        Ok(Arc::new(Held { connection: ProcessLocal::new(self.clone()), id, bytes }))
    }

    /// Makes memory that both the application and the device can reach, and returns its id and the
    /// application's mapping of it. Dropping that mapping releases the memory on the device.
    pub fn share(self: &Arc<Self>, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        let failed = |cause| {
            let size = ByteSize(bytes as u64);
            let message = format!("cannot share {size} with the device: {cause}");
            Error::new(ErrorKind::OutOfMemory, message)
        };
        let handle = Handle::shared_memory(bytes).map_err(failed)?;
        let held = self.new_resource();
        let id = held.id;
        let link = self.link()?;

        // A device in this process keeps the mapping that it is given. If that owned `held`, the
        // device and this connection would keep each other alive. So it gets one that only knows
        // the id.
        let device_mapping = memory::map(&handle, Arc::new(Named(id))).map_err(failed)?;
        link.attach(id, &handle, &device_mapping)?;
        drop(device_mapping);

        let host_mapping = memory::map(&handle, held).map_err(failed)?;
        Ok((id, host_mapping))
    }

    fn new_id(&self) -> ResourceId {
        ResourceId(self.last_id.fetch_add(1, Relaxed) + 1)
    }
}

/// The start-up of a context that had not opened its device when this was made.
pub struct Opening(pub(super) Arc<Connection>);

impl Opening {
    /// How long opening the device took. `None` if it has not been opened.
    pub fn time(&self) -> Option<Duration> {
        self.0.time_to_open.get().copied()
    }

    /// Opens the device now, and returns how long that took. `None` if it cannot be opened.
    pub fn open(&self) -> Option<Duration> {
        self.0.link().ok()?;
        self.time()
    }
}

/// A resource on the device, which is released when this is dropped.
pub struct Held {
    connection: ProcessLocal<Arc<Connection>>,
    pub id: ResourceId,
    /// How much device memory the accounts count for it.
    bytes: u64,
}

impl Resource for Held {
    fn id(&self) -> Result<ResourceId> {
        Ok(self.id)
    }
}

impl Drop for Held {
    /// Takes the resource out of the accounts, and queues its release on the device.
    fn drop(&mut self) {
        // A forked child must not release what belongs to its parent.
        let Some(connection) = self.connection.get() else { return };
        connection.watchdog.accounts().release(self.id, self.bytes);
        if let Some(link) = connection.opened() {
            let owner = Owner { lease: None, thread: this_thread() };
            // An error is ignored: a lost context has nothing left to release.
            let _ = link.submit(owner, &Command::Release(self.id));
        }
    }
}
