//! One context, which any number of leases may use at once or one after another.
//!
//! A context's *link* is its way to the open device. *Native handles* are the driver's own objects,
//! such as an OpenCL queue, with which an application can bypass the link.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuhost_plugin_api::backend::Command;
use gpuhost_plugin_api::{Error, Result};
use gpuhost_worker::protocol::Ticket;

use super::Target;
use super::background::Background;
use super::connection::Connection;
use super::formats::Formats;
use super::ledger::Owner;
use super::link::Link;
use super::programs::Programs;
use super::transfer::Transfers;
use crate::runtime::Runtime;

pub struct DeviceContext {
    /// Tells this context from all others. A request can ask for a context by its serial.
    pub serial: u64,
    pub target: Arc<Target>,
    pub connection: Arc<Connection>,
    pub programs: Programs,
    pub formats: Formats,
    pub transfers: Transfers,
    pub background: Background,
    /// Counts the handles of the application and of plugins, each of which holds a clone of this.
    /// The host's own references to the context are not counted.
    pub users: Arc<()>,
    in_process: bool,
    /// Whether the application has been given the driver's native handles. It may then have queued
    /// work that the link knows nothing of.
    has_lent_native: AtomicBool,
}

impl DeviceContext {
    /// Puts a context together. This starts no worker: `connection` does that at first use.
    pub fn new(
        runtime: &Arc<Runtime>,
        target: Arc<Target>,
        connection: Arc<Connection>,
        users: Arc<()>,
    ) -> Self {
        DeviceContext {
            serial: gpuhost_system::unique(),
            programs: Programs::new(runtime.clone(), target.clone(), connection.clone()),
            formats: Formats::new(runtime.cache.clone(), target.clone()),
            transfers: Transfers::new(connection.clone(), &target.raw, runtime.in_process),
            background: Background::new(connection.clone()),
            target,
            connection,
            users,
            in_process: runtime.in_process,
            has_lent_native: AtomicBool::new(false),
        }
    }

    /// Whether the application or a plugin has a handle on the context, and so may have data in it.
    pub fn is_kept(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }

    pub fn is_alive(&self) -> bool {
        self.connection.alive().is_ok()
    }

    /// Records that the application is given native handles, so that later waits also cover the
    /// work that it queues through them. It fails if the driver is in a worker.
    pub fn lend_native(&self) -> Result<()> {
        if !self.in_process {
            let message = "native handles are of no use here, since the driver runs in a worker";
            let advice = "Start the host with `Builder::in_process`.";
            return Err(Error::invalid(message).with_advice(advice));
        }
        self.has_lent_native.store(true, Relaxed);
        Ok(())
    }

    /// Gives the caller a ticket with which to wait for work that was queued through native
    /// handles. Such work has no ticket of its own, so this queues a marker behind it: a command
    /// that does nothing. `None` if no native handle has been given out.
    pub fn mark_native_work(&self, link: &dyn Link, owner: Owner) -> Result<Option<Ticket>> {
        if !self.has_lent_native.load(Relaxed) {
            return Ok(None);
        }
        let ticket = link.submit(owner, &Command::Marker)?;
        Ok(Some(ticket))
    }
}
