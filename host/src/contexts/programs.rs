//! Builds programs through the kernel cache.
//!
//! A program comes from the first place that has it: this context's loaded programs, a binary in
//! the cache on disk, or the compiler. Its key covers everything that could change the result, so a
//! cached program is always the one that the compiler would have made.
//!
//! A *link* is the context's way to the open device. The *accounts* record, among other things,
//! which programs are in use, so that a fault can be counted against them.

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
    /// Starts with no programs. The environment variables are recorded now, since they can change
    /// what the compiler makes, and so are part of each program's key.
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
        // Variables that the driver never reads should not change the key. Finding out which those
        // are can take a fraction of a second, so it waits for the first build.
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

    /// The program's key in the kernel cache. It covers the source, the device's model, the
    /// driver's files and the environment variables that the driver may read.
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

    /// Loads or compiles a program, unless a bar keeps it off this device. The program is entered
    /// in the accounts, so that a fault during its build or one of its launches counts against it.
    fn build_as_suspect(&self, key: Key, source: Compilation) -> Result<LoadedProgram> {
        let has_faults = self.runtime.bars.admit_program(key, &self.target)?;
        // The device is opened first, so that the program is not blamed for a failure to open it.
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

    /// Keeps a program loaded for later builds. If [`MOST_KEPT`] are kept already, a random one is
    /// dropped.
    ///
    /// Dropping the oldest would be worse. An application that goes round a few more programs than
    /// fit would then always need the one that has just been dropped.
    fn keep(&self, key: Key, program: LoadedProgram) {
        let mut kept = self.kept.lock();
        if kept.len() >= MOST_KEPT {
            // A hash of each key together with the new one serves as a random number.
            let random_rank = |other: &&Key| kept.hasher().hash_one((other, key));
            let evicted = kept.keys().min_by_key(random_rank).copied();
            if let Some(evicted) = evicted {
                kept.remove(&evicted);
            }
        }
        kept.insert(key, program);
    }

    /// Loads the program from the cache on disk, or else compiles it. A lock on its cache entry
    /// keeps several threads or processes from compiling the same program at once.
    fn load_or_compile(
        &self,
        link: &dyn Link,
        key: Key,
        source: Compilation,
    ) -> Result<LoadedProgram> {
        if let Some(program) = self.load(link, key, &source)? {
            return Ok(program);
        }

        // Whoever has the lock may be compiling this program. The binary is then in the cache by
        // the time that the lock is free, so the cache is tried again. The wait for the lock is
        // limited to the time after which a build counts as hung.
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
            // If the driver has crashed on the binary, there is no worker left to compile in.
            self.connection.alive()?;
            return Ok(None);
        }

        // The ledger needs to know which parameters are `const`, to tell what a failed launch
        // spoils.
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

        // A single-use program depends on something that its key does not cover.
        let is_reusable = !single_use;
        if is_reusable && !built.binary.is_empty() {
            let limit = self.runtime.settings.latest().settings.kernel_cache_size;
            self.runtime.cache.write(Section::Kernels, key, &(&built, &types, &read_only), limit);
        }

        // The ledger needs to know which parameters are `const`, to tell what a failed launch
        // spoils.
        self.connection.watchdog.ledger().declared_inputs.insert(held.id, read_only);
        let outcome = BuildOutcome {
            log: built.log,
            kernels: built.kernels.into(),
            types: types.into(),
            cached: false,
        };
        Ok(LoadedProgram { held, outcome, is_reusable })
    }

    /// Asks the back end about a compiled program: its parameters' types, which of them are
    /// `const`, and whether it may be cached. If the back end cannot be asked, the description is
    /// empty.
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
