//! Where a device's memory is the host's, a large buffer lives in memory that both processes map,
//! and a slice is copied straight to and from it.

use std::collections::HashMap;
use std::sync::Arc;

use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, Span, Staging};
use gpuhost_plugin_api::wire::Spares;
use gpuhost_plugin_api::{DeviceInfo, Result};
use gpuhost_system::sync::Mutex;
use gpuhost_worker::protocol::Ticket;

use super::pinned::Pinned;
use crate::contexts::connection::Connection;
use crate::contexts::link::OwnedLink;

/// Below this, a second copy takes less time than the trip to the worker.
const LEAST_BYTES: usize = 256 << 10;

pub struct DirectBuffers {
    connection: Arc<Connection>,
    is_coherent: bool,
    live: Mutex<HashMap<ResourceId, Arc<Memory>>>,
    /// Each with the ticket after which the device has let go of it.
    spares: Mutex<Spares<(Ticket, Arc<Memory>)>>,
}

struct Memory {
    id: ResourceId,
    size: usize,
    bytes: Mutex<Pinned>,
}

impl DirectBuffers {
    pub fn new(connection: Arc<Connection>, device: &DeviceInfo) -> Self {
        let (live, spares) = Default::default();
        DirectBuffers { connection, is_coherent: device.coherent, live, spares }
    }

    /// Makes a buffer. `None` leaves it to the driver's own memory.
    pub fn create(&self, id: ResourceId, len: usize, zeroed: bool) -> Option<Reply> {
        let size = len.checked_next_multiple_of(4096).filter(|_| len >= LEAST_BYTES)?;
        let link = self.connection.link().ok()?;
        let spare = self.spares.lock().take(size, |(ticket, _)| link.finished() >= *ticket);
        let memory = match spare {
            Some((_, memory)) if zeroed => {
                Some(memory).filter(|it| it.bytes.lock().clear().is_ok())?
            }
            Some((_, memory)) => memory,
            None => {
                let (id, memory) = self.connection.share(size).ok()?;
                Arc::new(Memory { id, size, bytes: Mutex::new(Pinned::new(memory, false).ok()?) })
            }
        };
        let reply = link.call(&Command::CreateShared { id, memory: memory.id, len }).ok()?;
        self.live.lock().insert(id, memory);
        Some(reply)
    }

    /// Call it once the buffer's release is queued.
    pub fn release(&self, id: ResourceId) {
        let Some(memory) = self.live.lock().remove(&id) else { return };
        if let Some(link) = self.connection.opened() {
            self.spares.lock().keep(memory.size, (link.last(), memory));
        }
    }

    /// `None` leaves it to staging memory, as while the device may be using the buffer.
    pub fn write(&self, link: OwnedLink<'_>, to: Span, data: &[u8]) -> Result<Option<Ticket>> {
        let Some(((memory, from), last)) = self.place(to).zip(self.idle_at(link)?) else {
            return Ok(None);
        };
        memory.bytes.lock().write(from.offset, data)?;
        if self.is_coherent {
            Ok(Some(last))
        } else {
            link.submit(&Command::Write { to, from }).map(Some)
        }
    }

    /// `None` leaves it to staging memory.
    pub fn read(
        &self,
        link: OwnedLink<'_>,
        from: Span,
        data: &mut [u8],
    ) -> Result<Option<Vec<Ticket>>> {
        let Some((memory, to)) = self.place(from) else { return Ok(None) };
        let mut tickets = Vec::new();
        if !self.is_coherent || self.idle_at(link)?.is_none() {
            let ticket = link.submit(&Command::Read { from, to })?;
            link.link.wait(ticket)?;
            tickets.push(ticket);
        }
        memory.bytes.lock().read(to.offset, data, from.size())?;
        Ok(Some(tickets))
    }

    /// The latest ticket, if everything has finished and no memory is spoiled. Only then may a copy
    /// go without a command, of which the ledger would know nothing.
    fn idle_at(&self, link: OwnedLink<'_>) -> Result<Option<Ticket>> {
        let last = link.link.last();
        if link.link.finished() < last {
            return Ok(None);
        }
        link.link.wait_all(last)?;
        Ok(self.connection.watchdog.ledger().is_clean().then_some(last))
    }

    fn place(&self, span: Span) -> Option<(Arc<Memory>, Staging)> {
        let Span::Bytes { buffer, offset, len: LEAST_BYTES.. } = span else { return None };
        let memory = self.live.lock().get(&buffer)?.clone();
        let staging = Staging { memory: memory.id, offset };
        Some((memory, staging))
    }
}
