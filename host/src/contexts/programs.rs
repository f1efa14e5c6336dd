//! Builds programs through the kernel cache.
//!
//! A program comes from the first place that has it: this context's loaded programs, a binary in
//! the cache on disk, or the compiler. Its key covers everything that could change the result, so a
//! cached program is always the one that the compiler would have made.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::backend::{Built, Command, Compilation, Description, Reply, ResourceId};
use gpuhost_plugin_api::wire::BuildOutcome;
use gpuhost_plugin_api::{ErrorKind, Result, Source};
use gpuhost_system::sync::Mutex;

use super::Target;
use super::accounts::CallKind;
use super::connection::{Connection, Held};
use super::link::{Link, NO_TICKET};
use super::suspects::KnownProgram;
use crate::cache::{Key, Section};
use crate::drivers::Environment;
use crate::runtime::Runtime;
use crate::workers::unexpected_report;

/// How many programs a context keeps loaded after their last use, so that a job can simply build
/// its program every time.
const MOST_KEPT: usize = 512;

/// A program on the device.
#[derive(Clone)]
pub struct LoadedProgram {
    pub held: Arc<Held>,
    pub outcome: BuildOutcome,
    /// Whether its key covers all that it was made from, so that a later build may return it.
    is_reusable: bool,
}

/// The programs of one context.
pub struct Programs {
    runtime: Arc<Runtime>,
    target: Arc<Target>,
    connection: Arc<Connection>,
    /// The variables that the worker starts with, whatever the application sets later.
    environment: Environment,
    /// The key of `environment`, which is worked out at the first build.
    environment_key: OnceLock<Key>,
    kept: Mutex<HashMap<Key, LoadedProgram>>,
}

impl Programs {
    pub fn new(runtime: Arc<Runtime>, target: Arc<Target>, connection: Arc<Connection>) -> Self {
        let environment =
            Environment::now(&runtime.cache, &target.named.plugin, &target.named.driver);
        Programs {
            runtime,
            target,
            connection,
            environment,
            environment_key: OnceLock::new(),
            kept: Mutex::default(),
        }
    }

    /// The program for `source`, which is compiled only if neither this context nor the cache has
    /// it.
    pub fn build(&self, source: &Source) -> Result<LoadedProgram> {
        let environment_key = self.environment_key.get_or_init(|| {
            self.environment.learn_which_variables_count();
            self.environment.key()
        });
        let source = self.target.named.plugin.backend()?.prepare(source)?;
        let key = self.key_of(&source, environment_key);

        let kept = self.kept.lock().get(&key).cloned();
        if let Some(mut program) = kept {
            program.outcome.cached = true;
            return Ok(program);
        }

        let program = self.build_as_suspect(key, source)?;
        if program.is_reusable {
            self.keep(key, program.clone());
        }
        Ok(program)
    }

    /// The program's key in the kernel cache.
    fn key_of(&self, source: &Compilation, environment_key: &Key) -> Key {
        let device = &self.target.raw;
        // Nothing here tells two cards of the same model apart, so they share the entry.
        let model = (
            &device.name,
            &device.vendor,
            &device.platform,
            &device.device_version,
            &device.driver_version,
            &device.extensions,
        );
        Key::of(&(source, model, self.target.verdict.fingerprint, environment_key))
    }

    /// Loads or compiles a program, unless it is barred. The accounts are told of the program, so
    /// that a fault during its build or one of its launches is held against it.
    fn build_as_suspect(&self, key: Key, source: Compilation) -> Result<LoadedProgram> {
        let has_faults = self.runtime.bars.admit_program(key, &self.target)?;
        // The device is opened first, because a failure to open it is no fault of the program's.
        let link = self.connection.link()?;

        let watchdog = &self.connection.watchdog;
        watchdog.accounts().programs.begin_build(key);
        let built = self.load_or_compile(link, key, source);
        watchdog.accounts().programs.end_build(key);

        let program = built.map_err(|error| match error.kind() {
            ErrorKind::BuildFailed => error.about(self.target.name()),
            _ => error,
        })?;
        let known = KnownProgram { key, has_faults };
        watchdog.accounts().programs.loaded.insert(program.held.id, known);
        Ok(program)
    }

    /// Keeps a program loaded. If too many are, one chosen at random goes. Dropping the oldest
    /// would miss every time when a few more than [`MOST_KEPT`] programs are used in turn.
    fn keep(&self, key: Key, program: LoadedProgram) {
        let mut kept = self.kept.lock();
        if kept.len() >= MOST_KEPT {
            let random_rank = |other: &&Key| kept.hasher().hash_one((other, key));
            let evicted = kept.keys().min_by_key(random_rank).copied();
            if let Some(evicted) = evicted {
                kept.remove(&evicted);
            }
        }
        kept.insert(key, program);
    }

    fn load_or_compile(
        &self,
        link: &dyn Link,
        key: Key,
        source: Compilation,
    ) -> Result<LoadedProgram> {
        if let Some(program) = self.load(link, key, &source)? {
            return Ok(program);
        }

        // Another thread or process may be compiling the same program. Its binary is then in the
        // cache by the time that this gets the lock.
        let timeout = self.connection.watchdog.accounts().hang_timeout(CallKind::Build, NO_TICKET);
        let _lock = self.runtime.cache.lock(Section::Kernels, key, timeout);
        if let Some(program) = self.load(link, key, &source)? {
            return Ok(program);
        }
        self.compile(link, key, source)
    }

    /// Loads the program from its cached binary. `None` means that it has to be compiled. A binary
    /// that the driver rejects, or crashes on, is removed from the cache.
    fn load(
        &self,
        link: &dyn Link,
        key: Key,
        source: &Compilation,
    ) -> Result<Option<LoadedProgram>> {
        let cached = self.runtime.cache.read(Section::Kernels, key);
        let Some((Built { binary, log, kernels }, types, read_only)) = cached else {
            return Ok(None);
        };

        let held = self.connection.new_resource();
        let load = Command::Load {
            id: held.id,
            binary,
            options: source.options.clone(),
            kernels: kernels.iter().map(|kernel| kernel.name.clone()).collect(),
        };
        if let Err(error) = link.call(&load) {
            tracing::debug!("dropping a cached program: {error}");
            self.runtime.cache.remove(Section::Kernels, key);
            self.connection.alive()?;
            return Ok(None);
        }

        self.connection.watchdog.ledger().declared_inputs.insert(held.id, read_only);
        let outcome = BuildOutcome { log, kernels: kernels.into(), types, cached: true };
        Ok(Some(LoadedProgram { held, outcome, is_reusable: true }))
    }

    /// Compiles the program, and puts its binary in the cache if it can be used again.
    fn compile(&self, link: &dyn Link, key: Key, source: Compilation) -> Result<LoadedProgram> {
        let held = self.connection.new_resource();
        let reply = link.call(&Command::Compile { id: held.id, source })?;
        let Reply::Built(built) = reply else { return Err(unexpected_report()) };
        let Description { types, single_use, read_only, .. } = self.describe(link, held.id)?;

        let is_reusable = !single_use;
        if is_reusable && !built.binary.is_empty() {
            let limit = self.runtime.settings.latest().settings.kernel_cache_size;
            self.runtime.cache.write(Section::Kernels, key, &(&built, &types, &read_only), limit);
        }

        self.connection.watchdog.ledger().declared_inputs.insert(held.id, read_only);
        let outcome = BuildOutcome {
            log: built.log,
            kernels: built.kernels.into(),
            types: types.into(),
            cached: false,
        };
        Ok(LoadedProgram { held, outcome, is_reusable })
    }

    /// What the back end knows of a compiled program. Not every back end can be asked.
    fn describe(&self, link: &dyn Link, program: ResourceId) -> Result<Description> {
        if !self.target.named.driver.describes_programs {
            return Ok(Description::default());
        }
        match link.call(&Command::Describe(program))? {
            Reply::Described(description) => Ok(description),
            _ => Err(unexpected_report()),
        }
    }
}
