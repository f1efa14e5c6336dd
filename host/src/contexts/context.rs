//! One context, which any number of leases may use at once or one after another.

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
    pub serial: u64,
    pub target: Arc<Target>,
    pub connection: Arc<Connection>,
    pub programs: Programs,
    pub formats: Formats,
    pub transfers: Transfers,
    pub background: Background,
    /// Each handle that the application or a plugin has holds a reference to this.
    pub users: Arc<()>,
    in_process: bool,
    /// Whether the application may have queued work that the link knows nothing of.
    lent_native: AtomicBool,
}

impl DeviceContext {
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
            lent_native: false.into(),
        }
    }

    /// Whether the application or a plugin has a handle on it.
    pub fn is_kept(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }

    pub fn is_alive(&self) -> bool {
        self.connection.alive().is_ok()
    }

    pub fn lend_native(&self) -> Result<()> {
        if !self.in_process {
            let message = "native handles are of no use here, since the driver runs in a worker";
            return Err(
                Error::invalid(message).with_advice("Start the host with `Builder::in_process`.")
            );
        }
        self.lent_native.store(true, Relaxed);
        Ok(())
    }

    /// The ticket of a new marker, if one is needed to wait for work that was queued natively.
    pub fn mark_native_work(&self, link: &dyn Link, owner: Owner) -> Result<Option<Ticket>> {
        self.lent_native.load(Relaxed).then(|| link.submit(owner, &Command::Marker)).transpose()
    }
}
