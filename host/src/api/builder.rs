//! The choices that an application makes before its host starts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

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

/// What the application has given to [`Builder::before_plugins`].
type Preparation = Box<dyn FnOnce(&Services) -> Result<()> + Send>;

/// Sets a [`Host`] up. [`Host::builder`] makes one.
///
/// ```no_run
/// let host = gpuhost::Host::builder("photo-lab")
///     .plugin_folder("/opt/photo-lab/plugins")
///     .on_device_output(|line| eprintln!("kernel: {line}"))
///     .on_demand()
///     .start()?;
/// # Ok::<(), gpuhost::Error>(())
/// ```
#[must_use]
pub struct Builder {
    name: String,
    home: Option<PathBuf>,
    plugin_folders: Vec<PathBuf>,
    /// The plugins to load from inside the library itself.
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
    /// A builder with the defaults, under which the only carried plugin is `opencl_support`.
    pub(super) fn new(name: &str) -> Self {
        Builder {
            name: name.into(),
            home: None,
            plugin_folders: Vec::new(),
            carried: vec![&carried::OPENCL_SUPPORT],
            preparations: Vec::new(),
            on_output: None,
            own_settings: None,
            on_demand: false,
            in_process: false,
        }
    }

    /// Keeps settings, plugins, the cache and leases in one folder, as `GPUHOST_HOME` does.
    ///
    /// ```no_run
    /// // A portable installation leaves nothing in the user's own folders.
    /// let host = gpuhost::Host::builder("photo-lab").home("data/gpu").start()?;
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Builder { home: Some(folder.into()), ..self }
    }

    /// Keeps the user's choices in memory, for an application that has a store of its own.
    ///
    /// `saved` is what [`Host::own_settings`] gave last time, or empty. Save that again at each
    /// [`Event::SettingsChanged`](crate::Event::SettingsChanged). The user's settings file is never
    /// read or written. The machine-wide file and the environment variables still apply.
    ///
    /// If `saved` is not such a text, starting the host fails.
    ///
    /// ```no_run
    /// # fn load_preference(_key: &str) -> String { String::new() }
    /// # fn save_preference(_key: &str, _text: &str) {}
    /// use gpuhost::{Event, Host};
    ///
    /// let host = Host::builder("photo-lab").own_settings(&load_preference("gpu")).start()?;
    /// let events = host.events();
    ///
    /// // In the application's main loop:
    /// for event in events.try_iter() {
    ///     if let (Event::SettingsChanged, Some(text)) = (event, host.own_settings()) {
    ///         save_preference("gpu", &text);
    ///     }
    /// }
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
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

    /// Runs drivers in this process, so that
    /// [`Context::native_handles`](crate::Context::native_handles) can hand their objects to other
    /// libraries.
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

    /// Writes the worker and the plugins that are embedded in this library into `folder`, and
    /// returns their paths. Their names change with each build of the library.
    ///
    /// The host normally unpacks these files itself. On Windows it uses copies that lie beside the
    /// application instead, so an application can sign them and ship them.
    pub fn write_carried_files(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for carried in [&carried::WORKER].iter().chain(&self.carried) {
            let contents = carried.contents();
            let path = folder.as_ref().join(contents.file_name());
            write_executable(&path, contents.bytes)
                .map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))?;
            paths.push(path);
        }
        Ok(paths)
    }

    /// Starts the host; see [`Host::start`].
    pub fn start(self) -> Result<Host> {
        // The host's threads run this library's code, so the library must never be unloaded.
        gpuhost_system::process::stay_loaded();

        let mut folders = Folders::new(&self.name, self.home, self.plugin_folders)?;
        if let Some(text) = &self.own_settings {
            crate::settings::check_own(text)?;
            // An empty path stands for settings that the application keeps itself.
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
        let no_plugin_settings = BTreeMap::new();
        let application_services = PluginServices::new(&core, APPLICATION, no_plugin_settings);
        let services = Services::direct(application_services.clone());
        let owner = Owner { core: CoreOfProcess::new(core), setup, application_services, services };
        let host = Host(Arc::new(owner));

        // Run the `before_plugins` callbacks. Plugins start only after them, so one that waited for
        // a device would wait for ever. `while_supervisor_waits` makes such a wait an error.
        let state = &host.core().state;
        state.while_supervisor_waits(|| {
            self.preparations.into_iter().try_for_each(|prepare| prepare(&host))
        })?;

        // The supervisor starts when something is first needed, which is now unless `on_demand` is
        // set. The core keeps the closure that starts it, so a strong reference in that closure
        // would keep the core alive for ever.
        let weak_core = Arc::downgrade(host.core());
        let start_supervisor = move || spawn_supervisor(&weak_core, self.carried.clone());
        let need = if self.on_demand { Need::Nothing } else { Need::Devices };
        state.allow(Box::new(start_supervisor), need)?;
        Ok(host)
    }
}

/// Starts the supervisor's thread, which loads the `carried` plugins among others. If the core has
/// been dropped already, the thread ends at once.
fn spawn_supervisor(core: &Weak<Core>, carried: Vec<&'static Carried>) -> io::Result<()> {
    let core = core.upgrade();
    let supervise = move || {
        if let Some(core) = core {
            supervisor::run(core, &carried);
        }
    };
    std::thread::Builder::new().name("gpuhost".into()).spawn(supervise)?;
    Ok(())
}

fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    make_executable(&file)
}
