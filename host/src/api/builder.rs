//! The choices that an application makes before its host starts.

use std::path::PathBuf;
use std::sync::Arc;

use gpuhost_plugin_api::{Result, Services};
use parking_lot::Mutex;

use super::{Host, Owner};
use crate::cache::Cache;
use crate::carried::{self, Carried};
use crate::contexts::Workshop;
use crate::folders::Folders;
use crate::leases::Lender;
use crate::pool::{self, Pool};
use crate::preferences::Preferences;
use crate::services::{APPLICATION, Desk};
use crate::state::{Core, Order, State};
use crate::supervisor::Supervisor;
use crate::workers::{OutputSink, Workers};

type Preparation = Box<dyn FnOnce(&Services) -> Result<()> + Send>;

/// Sets a [`Host`] up. [`Host::builder`] makes one.
#[must_use]
pub struct Builder {
    name: String,
    home: Option<PathBuf>,
    plugin_folders: Vec<PathBuf>,
    carried: Vec<&'static Carried>,
    preparations: Vec<Preparation>,
    on_output: Option<OutputSink>,
    on_demand: bool,
    in_process: bool,
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Builder").field(&self.name).finish_non_exhaustive()
    }
}

impl Builder {
    pub(super) fn new(name: &str) -> Self {
        let (home, plugin_folders, preparations, on_demand, in_process) = Default::default();
        Builder {
            name: name.into(),
            home,
            plugin_folders,
            carried: vec![&carried::OPENCL_SUPPORT],
            preparations,
            on_output: None,
            on_demand,
            in_process,
        }
    }

    /// Keeps settings, plugins, the cache and leases in one folder, as `GPUHOST_HOME` does.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Builder { home: Some(folder.into()), ..self }
    }

    /// Adds a folder of plugins, or one plugin's file. It is searched after `GPUHOST_PLUGIN_PATH`
    /// and before the user's own folder.
    pub fn plugin_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.plugin_folders.push(folder.into());
        self
    }

    /// Runs `prepare` before any plugin starts, to publish interfaces and register resources that
    /// plugins look for in their `init`. No device can be had yet.
    pub fn before_plugins(
        mut self,
        prepare: impl FnOnce(&Services) -> Result<()> + Send + 'static,
    ) -> Self {
        self.preparations.push(Box::new(prepare));
        self
    }

    /// Starts plugins, and looks for drivers, only when a call first needs them. It suits a short
    /// program, and one that may need no device.
    pub fn on_demand(self) -> Self {
        Builder { on_demand: true, ..self }
    }

    /// Calls `show`, on a thread of the host's, with each line that a kernel's `printf` or an open
    /// device's driver prints. The line is raw text, and may come just after its launch has ended.
    pub fn on_device_output(self, show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Builder { on_output: Some(Arc::new(show)), ..self }
    }

    /// Also loads the `mandelbrot` plugin, which the `cli` feature carries.
    #[cfg(feature = "cli")]
    pub fn with_mandelbrot(mut self) -> Self {
        self.carried.push(&carried::MANDELBROT);
        self
    }

    /// Runs drivers in this process, so that [`Context::native_handles`](crate::Context::native_handles)
    /// can hand their objects to other libraries.
    ///
    /// Drivers are still verified in workers. The API's loader loads every driver at once, so no
    /// device is lent while one of them has crashed, hung or been ruled out.
    ///
    /// # Safety
    ///
    /// Nothing is contained any more. A driver's fault, or a kernel that goes out of bounds on a
    /// CPU device, can corrupt this process's memory, and a driver may install signal handlers.
    #[allow(unsafe_code)]
    pub unsafe fn in_process(self) -> Self {
        Builder { in_process: true, ..self }
    }

    /// Starts the host; see [`Host::start`].
    pub fn start(self) -> Result<Host> {
        let folders = Folders::new(&self.name, self.home, self.plugin_folders)?;
        let workshop = Arc::new(Workshop {
            workers: Workers::new(self.on_output),
            cache: Cache::new(folders.cache.clone()),
            preferences: Preferences::new(&folders),
            events: Default::default(),
            in_process: self.in_process,
            health_changes: Default::default(),
        });
        let (orders, inbox) = std::sync::mpsc::channel();
        let lender = Lender::new(Arc::new(Core {
            application: self.name,
            token: pool::unique(),
            pool: Pool::new(folders.leases.clone()),
            folders,
            workshop,
            state: Mutex::new(State { wants_devices: !self.on_demand, ..State::default() }),
            changed: Default::default(),
            orders,
            post: Default::default(),
        }));
        let desk = Desk::new(&lender, APPLICATION, Default::default());
        let services = Services::new(desk.clone());
        let core = &lender.core;
        core.post.open(|| {
            let supervisor = Supervisor::new(lender.clone(), self.carried, inbox);
            self.preparations.into_iter().try_for_each(|prepare| prepare(&services))?;
            core.leave_order(&mut core.state.lock(), Order::Reconcile);
            Ok(Box::new(supervisor))
        })?;
        let host = Host(Arc::new(Owner { lender, desk, services }));
        if !self.on_demand {
            host.core().post.staff()?;
        }
        Ok(host)
    }
}
