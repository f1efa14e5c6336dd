//! The choices that an application makes before its host starts.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuhost_plugin_api::{Error, Result, Services};
use gpuhost_system::files::make_executable;

use super::forked::CoreOfProcess;
use super::{Host, Owner};
use crate::carried::{self, Carried};
use crate::core::{Core, Setup};
use crate::folders::Folders;
use crate::services::{APPLICATION, PluginServices};
use crate::state::{Need, State};
use crate::supervisor;
use crate::workers::OutputSink;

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
    own_settings: Option<String>,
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
            own_settings: None,
            on_demand,
            in_process,
        }
    }

    /// Keeps settings, plugins, the cache and leases in one folder, as `GPUHOST_HOME` does.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Builder { home: Some(folder.into()), ..self }
    }

    /// Keeps the user's choices in memory, for an application that has a store of its own.
    ///
    /// `saved` is what [`Host::own_settings`] gave last time, or empty. Save that again at each
    /// [`Event::SettingsChanged`](crate::Event::SettingsChanged). The user's settings file is never
    /// read or written. The machine-wide one and the variables still hold.
    ///
    /// If `saved` is not such a text, starting the host fails.
    pub fn own_settings(self, saved: &str) -> Self {
        Builder { own_settings: Some(saved.into()), ..self }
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
    /// device is lent while one of them is ruled out, or crashes or hangs as it lists its devices.
    ///
    /// # Safety
    ///
    /// Nothing is contained any more. A driver's fault, or a kernel that goes out of bounds on a
    /// CPU device, can corrupt this process's memory, and a driver may install signal handlers.
    #[allow(unsafe_code)]
    pub unsafe fn in_process(self) -> Self {
        Builder { in_process: true, ..self }
    }

    /// Writes the programs and libraries that the host would otherwise unpack into `folder`, and
    /// returns their paths. On Windows, copies that lie beside the application are used as they
    /// are, so they can be signed. Their names change with each build of the library.
    pub fn write_carried_files(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let write = |carried: &&Carried| {
            let path = folder.as_ref().join(carried.contents().file_name());
            let written = std::fs::File::create(&path).and_then(|mut file| {
                file.write_all(carried.contents().bytes).and_then(|()| make_executable(&file))
            });
            written.map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))?;
            Ok(path)
        };
        [&carried::WORKER].iter().chain(&self.carried).map(write).collect()
    }

    /// Starts the host; see [`Host::start`].
    pub fn start(self) -> Result<Host> {
        gpuhost_system::process::stay_loaded();
        let mut folders = Folders::new(&self.name, self.home, self.plugin_folders)?;
        if let Some(text) = &self.own_settings {
            crate::settings::check_own(text)?;
            folders.settings_file.clear();
        }
        let setup = Setup {
            application: self.name,
            folders,
            on_output: self.on_output,
            own_settings: self.own_settings,
            in_process: self.in_process,
        };
        let core = Core::new(setup.clone(), State::new);
        let own = PluginServices::new(&core, APPLICATION, Default::default());
        let services = Services::direct(own.clone());
        let host = Host(Arc::new(Owner { core: CoreOfProcess::new(core), setup, own, services }));

        let (state, core) = (&host.core().state, Arc::downgrade(host.core()));
        state.awaited(|| self.preparations.into_iter().try_for_each(|prepare| prepare(&host)))?;
        let start = move || {
            let (core, carried) = (core.upgrade(), self.carried.clone());
            let run = move || core.into_iter().for_each(|core| supervisor::run(core, &carried));
            std::thread::Builder::new().name("gpuhost".into()).spawn(run).map(drop)
        };
        state.allow(Box::new(start), if self.on_demand { Need::Nothing } else { Need::Devices })?;
        Ok(host)
    }
}
