//! *Direct* buffers, which the host copies to and from by itself.
//!
//! Other transfers are *staged*: the host copies the data into pinned memory, and a command copies
//! it on. Where a device's memory is the host's, a large buffer can instead live in memory that
//! both processes map, and one copy is enough.
//!
//! That copy is no command, so neither the worker's schedule nor the ledger knows of it. It
//! therefore happens only while the device is idle and no memory is spoiled, or else after a
//! command that reads the buffer.
//!
//! The memory of a released buffer is kept as a *spare*, for a later buffer. A device is *coherent*
//! if it and the host see each other's writes without a command.

use std::collections::HashMap;
use std::sync::Arc;

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, Span, Staging};
use gpuhost_plugin_api::wire::Spares;
use gpuhost_plugin_api::{DeviceInfo, Result};
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::Ticket;

use super::pinned::{DeviceAccess, PAGE_BYTES, Pinned};
use crate::contexts::connection::Connection;
use crate::contexts::link::Submitter;

/// Below this size, the second copy that staging needs takes less time than a trip to the worker.
const LEAST_BYTES: usize = 256 << 10;

pub struct DirectBuffers {
    connection: Arc<Connection>,
    /// Whether the device and the host see each other's writes without a transfer command.
    is_coherent: bool,
    /// The memory of each direct buffer, by the buffer's id.
    live: Mutex<HashMap<ResourceId, Arc<BackingMemory>>>,
    spares: Mutex<Spares<SpareMemory>>,
}

/// The shared memory that a direct buffer lives in.
struct BackingMemory {
    /// The id of the memory, which is not that of the buffer.
    id: ResourceId,
    size: usize,
    bytes: Mutex<Pinned>,
}

/// The memory of a released buffer, which is kept for a later one.
struct SpareMemory {
    /// The device has let go of the memory once everything up to this ticket has finished.
    released_at: Ticket,
    memory: Arc<BackingMemory>,
}

impl DirectBuffers {
    pub fn new(connection: Arc<Connection>, device: &DeviceInfo) -> Self {
        DirectBuffers {
            connection,
            is_coherent: device.coherent,
            live: Mutex::default(),
            spares: Mutex::default(),
        }
    }

    /// Makes a direct buffer. `None` means that it is too small for that, or that something failed,
    /// and that the caller should have the driver allocate it as usual.
    pub fn create(&self, id: ResourceId, len: usize, zeroed: bool) -> Option<Reply> {
        if len < LEAST_BYTES {
            return None;
        }
        let size = len.checked_next_multiple_of(PAGE_BYTES)?;
        let link = self.connection.link().ok()?;

        // A spare can be used only once the device has finished with its previous buffer.
        let spare = self.spares.lock().take(size, |spare| link.finished() >= spare.released_at);
        let memory = match spare {
            Some(SpareMemory { memory, .. }) => {
                if zeroed {
                    memory.bytes.lock().clear().ok()?;
                }
                memory
            }
            None => self.new_memory(size).ok()?,
        };

        let reply = link.call(&Command::CreateShared { id, memory: memory.id, len }).ok()?;
        self.live.lock().insert(id, memory);
        Some(reply)
    }

    /// New shared memory, which is all zeroes.
    fn new_memory(&self, size: usize) -> Result<Arc<BackingMemory>> {
        let (id, shared) = self.connection.share(size)?;
        let pinned = Pinned::new(shared, DeviceAccess::CpuCaches)?;
        Ok(Arc::new(BackingMemory { id, size, bytes: Mutex::new(pinned) }))
    }

    /// Keeps a buffer's memory as a spare, if the buffer is a direct one. Its release must have
    /// been queued already.
    pub fn release(&self, id: ResourceId) {
        let Some(memory) = self.live.lock().remove(&id) else { return };
        if let Some(link) = self.connection.opened() {
            let size = memory.size;
            self.spares.lock().keep(size, SpareMemory { released_at: link.last(), memory });
        }
    }

    /// Copies `data` straight into a direct buffer, and returns a ticket after which the device
    /// sees it. `None` means that the caller must stage the upload, as it must while the device may
    /// be using the buffer.
    pub fn write(&self, submitter: Submitter<'_>, to: Span, data: &[u8]) -> Result<Option<Ticket>> {
        let Some((memory, from)) = self.locate(to) else { return Ok(None) };
        let Some(last_ticket) = self.last_ticket_if_idle(submitter)? else { return Ok(None) };

        memory.bytes.lock().write(from.offset, data)?;
        if self.is_coherent {
            return Ok(Some(last_ticket));
        }
        // This command's source is the buffer's own memory. It only makes the device see the
        // change.
        let ticket = submitter.submit(&Command::Write { to, from })?;
        Ok(Some(ticket))
    }

    /// Copies straight out of a buffer, and returns the tickets of the commands that this took.
    /// `None` means that the caller must stage the download.
    pub fn read(
        &self,
        submitter: Submitter<'_>,
        from: Span,
        data: &mut [u8],
    ) -> Result<Option<Vec<Ticket>>> {
        let Some((memory, to)) = self.locate(from) else { return Ok(None) };

        // A command is needed unless the device is coherent and idle. Its target is the buffer's
        // own memory. It waits for the commands that write the buffer, and makes their writes
        // visible to the host. The ledger also reports their failures on its ticket.
        let mut tickets = Vec::new();
        let needs_command = !self.is_coherent || self.last_ticket_if_idle(submitter)?.is_none();
        if needs_command {
            let ticket = submitter.submit(&Command::Read { from, to })?;
            submitter.link.wait(ticket)?;
            tickets.push(ticket);
        }

        memory.bytes.lock().read(to.offset, data, from.size())?;
        Ok(Some(tickets))
    }

    /// The latest ticket, if the device is idle and no memory is spoiled. Only then may the host
    /// copy without a command, since the copy can neither race with the device nor hide a failure.
    fn last_ticket_if_idle(&self, submitter: Submitter<'_>) -> Result<Option<Ticket>> {
        let last = submitter.link.last();
        if submitter.link.finished() < last {
            return Ok(None);
        }

        // This does not block, and brings the ledger up to date.
        submitter.link.wait_all(last)?;
        let is_clean = self.connection.watchdog.ledger().is_clean();
        Ok(is_clean.then_some(last))
    }

    /// The memory that `span` lives in, and its place there. `None` unless the span is a large
    /// enough part of a direct buffer.
    fn locate(&self, span: Span) -> Option<(Arc<BackingMemory>, Staging)> {
        let Span::Bytes { buffer, offset, len } = span else { return None };
        if len < LEAST_BYTES {
            return None;
        }
        let memory = self.live.lock().get(&buffer)?.clone();
        let staging = Staging { memory: memory.id, offset };
        Some((memory, staging))
    }
}
