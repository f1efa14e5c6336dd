//! Building programs through the kernel cache: from this context, from disk, or from source.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use gpuhost_plugin_api::backend::{Built, Command, Compilation, Description, Reply};
use gpuhost_plugin_api::wire::BuildOutcome;
use gpuhost_plugin_api::{Error, ErrorKind, Result, Source};
use gpuhost_system::sync::Mutex;

use super::Target;
use super::accounts::CallKind;
use super::connection::{Connection, Held};
use super::suspects::KnownProgram;
use crate::cache::{Key, Section};
use crate::drivers::Environment;
use crate::runtime::Runtime;
use crate::workers::unexpected_report;

/// How many programs a context keeps loaded after their last use, so that a job can simply build
/// its program every time. Past that any one of them goes, not the oldest, so that programs that
/// are used in turn still mostly find theirs.
const KEPT: usize = 512;

type Loaded = (Arc<Held>, BuildOutcome);

pub struct Programs {
    runtime: Arc<Runtime>,
    target: Arc<Target>,
    connection: Arc<Connection>,
    /// The variables that the worker starts with, whatever the application sets later.
    environment: Environment,
    /// Worked out at the first build.
    environment_key: OnceLock<Key>,
    kept: Mutex<HashMap<Key, Loaded>>,
}

impl Programs {
    pub fn new(runtime: Arc<Runtime>, target: Arc<Target>, connection: Arc<Connection>) -> Self {
        let environment =
            Environment::now(&runtime.cache, &target.named.plugin, &target.named.driver);
        let (environment_key, kept) = Default::default();
        Programs { runtime, target, connection, environment, environment_key, kept }
    }

    pub fn build(&self, source: &Source) -> Result<Loaded> {
        let Programs { runtime, target, connection, .. } = self;
        let environment = self.environment_key.get_or_init(|| {
            self.environment.compare();
            self.environment.key()
        });
        let source = target.named.plugin.backend()?.prepare(source)?;
        let device = &target.raw;
        // Nothing here tells one card from its twin, so they share the entry.
        let model = (
            &device.name,
            &device.vendor,
            &device.platform,
            &device.device_version,
            &device.driver_version,
            &device.extensions,
        );
        let key = Key::of(&(&source, model, target.verdict.fingerprint, environment));

        if let Some((program, outcome)) = self.kept.lock().get(&key).cloned() {
            return Ok((program, BuildOutcome { cached: true, ..outcome }));
        }
        let is_described = target.named.driver.describes_programs;
        let has_faults = runtime.bars.admit_program(key, target)?;
        // A device that cannot be opened is no fault of the program's.
        connection.link()?;
        connection.watchdog.accounts().programs.begin_build(key);
        let built = Build { runtime, connection, key, source, is_described }.run();
        connection.watchdog.accounts().programs.end_build(key);
        let (loaded, is_reusable) = built.map_err(|error| match error.kind() {
            ErrorKind::BuildFailed => error.about(target.name()),
            _ => error,
        })?;
        let known = KnownProgram { key, has_faults };
        connection.watchdog.accounts().programs.loaded.insert(loaded.0.id, known);
        if is_reusable {
            let mut kept = self.kept.lock();
            if kept.len() >= KEPT {
                let any = kept.keys().min_by_key(|other| kept.hasher().hash_one((other, key)));
                any.copied().and_then(|it| kept.remove(&it));
            }
            kept.insert(key, loaded.clone());
        }
        Ok(loaded)
    }
}

struct Build<'a> {
    runtime: &'a Runtime,
    connection: &'a Arc<Connection>,
    key: Key,
    source: Compilation,
    is_described: bool,
}

impl Build<'_> {
    /// The program, and whether its key stands for all that it was made from.
    fn run(self) -> Result<(Loaded, bool)> {
        let (cache, link) = (&self.runtime.cache, self.connection.link()?);
        if let Some(loaded) = self.load()? {
            return Ok((loaded, true));
        }
        let timeout = self.connection.watchdog.accounts().hang_timeout(CallKind::Build, 0);
        let _lock = cache.lock(Section::Kernels, self.key, timeout);
        if let Some(loaded) = self.load()? {
            return Ok((loaded, true));
        }
        let program = self.connection.name();
        let Reply::Built(built) =
            link.call(&Command::Compile { id: program.id, source: self.source })?
        else {
            return Err(unexpected_report());
        };
        let description = self.is_described.then(|| link.call(&Command::Describe(program.id)));
        let Description { types, single_use, read_only, .. } = match description.transpose()? {
            Some(Reply::Described(description)) => description,
            Some(_) => return Err(unexpected_report()),
            None => Description::default(),
        };
        if !built.binary.is_empty() && !single_use {
            let limit = self.runtime.settings.latest().settings.kernel_cache_size;
            cache.write(Section::Kernels, self.key, &(&built, &types, &read_only), limit);
        }
        self.connection.watchdog.ledger().inputs.insert(program.id, read_only);
        let (kernels, types) = (built.kernels.into(), types.into());
        Ok(((program, BuildOutcome { log: built.log, kernels, types, cached: false }), !single_use))
    }

    /// The program from its cached binary. One that the driver rejects, or dies of, is removed.
    fn load(&self) -> Result<Option<Loaded>, Error> {
        let Some((Built { binary, log, kernels }, types, read_only)) =
            self.runtime.cache.read(Section::Kernels, self.key)
        else {
            return Ok(None);
        };
        let (program, names) =
            (self.connection.name(), kernels.iter().map(|kernel| kernel.name.clone()).collect());
        let load = Command::Load {
            id: program.id,
            binary,
            options: self.source.options.clone(),
            kernels: names,
        };
        if let Err(error) = self.connection.link()?.call(&load) {
            tracing::debug!("dropping a cached program: {error}");
            self.runtime.cache.remove(Section::Kernels, self.key);
            return self.connection.alive().map(|()| None);
        }
        self.connection.watchdog.ledger().inputs.insert(program.id, read_only);
        Ok(Some((program, BuildOutcome { log, kernels: kernels.into(), types, cached: true })))
    }
}
