//! What the host does when a [`Context`](gpuhost_plugin_api::Context) is called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytesize::ByteSize;
use gpuhost_plugin_api::backend::{Command, Reply, ResourceId, SharedMemory, Span};
use gpuhost_plugin_api::wire::{BuildOutcome, ContextApi, Object, Resource};
use gpuhost_plugin_api::{DeviceId, DeviceInfo, Error, ErrorKind, Result, Source};
use parking_lot::Mutex;

use super::connection::Connection;
use super::link::Link;
use super::programs::Programs;
use super::transfer::Transfers;
use super::{Target, Workshop};
use crate::cache::Key;
use crate::drivers::environment;

pub struct DeviceContext {
    pub serial: u64,
    pub connection: Arc<Connection>,
    /// What the current lease has booked.
    pub booked_bytes: Mutex<Option<u64>>,
    workshop: Arc<Workshop>,
    target: Arc<Target>,
    /// Of the variables that its worker starts with, whatever the application sets later.
    environment: Key,
    programs: Programs,
    transfers: Transfers,
    /// Whether the application may have queued work that the link knows nothing of.
    lent_native: AtomicBool,
}

impl DeviceContext {
    pub fn new(workshop: Arc<Workshop>, target: Arc<Target>, connection: Arc<Connection>) -> Self {
        let (booked_bytes, programs, lent_native) = Default::default();
        let transfers = Transfers::new(connection.clone(), &target.raw);
        DeviceContext {
            serial: crate::pool::unique(),
            environment: environment::key(&target.subject.driver, false),
            connection,
            booked_bytes,
            workshop,
            target,
            programs,
            transfers,
            lent_native,
        }
    }

    /// Waits for everything queued, and leaves its errors for whoever asks.
    pub fn drain(&self) -> Result<Option<(&dyn Link, u64)>> {
        let Some(link) = self.connection.opened() else {
            return self.connection.alive().map(|()| None);
        };
        let last = if self.lent_native.load(Relaxed) {
            link.submit(&Command::Marker)?
        } else {
            link.last()
        };
        link.wait(last, true).map(|_| Some((link, last)))
    }

    fn limit(&self) -> u64 {
        self.booked_bytes.lock().unwrap_or(self.target.raw.memory_bytes)
    }
}

impl ContextApi for DeviceContext {
    fn device(&self) -> Result<(DeviceId, DeviceInfo)> {
        Ok((*self.target.shown).clone())
    }

    fn alive(&self) -> Result<()> {
        self.connection.alive()
    }

    fn available_memory(&self) -> Result<u64> {
        self.alive().map(|()| self.limit().saturating_sub(self.connection.held_bytes()))
    }

    fn reserve(&self, bytes: u64) -> Result<Arc<dyn Resource>> {
        self.alive()?;
        let reserved = self.connection.reserve(bytes, self.limit()).map_err(|held| {
            let (bytes, held, limit, name) =
                (ByteSize(bytes), ByteSize(held), ByteSize(self.limit()), self.target.name());
            let (whose, advice) = match *self.booked_bytes.lock() {
                Some(_) => (
                    "that the lease booked",
                    "Book more memory, or split the work into smaller pieces.",
                ),
                None => {
                    ("that the device has", "Drop buffers, or split the work into smaller pieces.")
                }
            };
            let message = format!(
                "cannot allocate {bytes} on {name}: the context holds {held} of the {limit} {whose}"
            );
            Error::new(ErrorKind::OutOfMemory, message).with_advice(advice)
        })?;
        Ok(reserved)
    }

    fn share(&self, bytes: usize) -> Result<(ResourceId, SharedMemory)> {
        self.connection.share(bytes)
    }

    fn build(&self, source: &Source) -> Result<(Arc<dyn Resource>, BuildOutcome)> {
        self.alive()?;
        let DeviceContext { workshop, target, connection, environment, .. } = self;
        let (program, outcome) =
            self.programs.build(workshop, target, connection, *environment, source)?;
        Ok((program, outcome))
    }

    fn submit(&self, command: &Command) -> Result<u64> {
        self.connection.link()?.submit(command)
    }

    fn call(&self, command: &Command) -> Result<Reply> {
        if let Command::Native(_) = command {
            if !self.workshop.in_process {
                return Err(Error::invalid(
                    "native handles are of no use here, since the driver runs in a worker",
                )
                .with_advice("Start the host with `Builder::in_process`."));
            }
            self.lent_native.store(true, Relaxed);
        }
        self.connection.link()?.call(command)
    }

    fn write(&self, to: Span, data: &[u8], pitch: usize) -> Result<()> {
        self.transfers.write(to, data, pitch)
    }

    fn read(&self, from: Span, data: &mut [u8], pitch: usize) -> Result<()> {
        self.transfers.read(from, data, pitch)
    }

    fn wait(&self, ticket: u64, block: bool) -> Result<bool> {
        let Some(link) = self.connection.opened() else { return self.alive().map(|()| true) };
        let dropped = link.dropped();
        Ok(link.wait(ticket, block)? && link.outcome(ticket..=ticket, dropped).map(|()| true)?)
    }

    fn finish(&self) -> Result<()> {
        let dropped = self.connection.opened().map_or(0, Link::dropped);
        // An empty range: no command is this call's own, so each error is told once.
        self.drain()?.map_or(Ok(()), |(link, last)| link.outcome(last + 1..=last, dropped))
    }

    fn cancel(&self) -> Result<()> {
        self.connection.opened().map_or_else(|| self.alive(), Link::cancel)
    }

    fn extension(&self, _name: &str, _revision: u32) -> Result<Option<Object>> {
        Ok(None)
    }
}
