//! Building programs through the kernel cache: from this context, from disk, or from source.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuhost_plugin_api::backend::{Built, Command, Compilation, Reply};
use gpuhost_plugin_api::wire::BuildOutcome;
use gpuhost_plugin_api::{Error, ErrorKind, Result, Source};
use parking_lot::Mutex;

use super::connection::{Connection, Held};
use super::{Target, Workshop};
use crate::cache::{Key, Shelf};
use crate::workers::out_of_turn;

/// How many programs a context keeps loaded after their last use, so that a job can simply build
/// its program every time.
const KEPT: usize = 32;

type Loaded = (Arc<Held>, BuildOutcome);

/// The most recently used first.
#[derive(Default)]
pub struct Programs(Mutex<VecDeque<(Key, Loaded)>>);

impl Programs {
    pub fn build(
        &self,
        workshop: &Workshop,
        target: &Target,
        connection: &Arc<Connection>,
        source: &Source,
    ) -> Result<Loaded> {
        let source = target.subject.plugin.backend()?.prepare(source)?;
        let (device, plugin) = (&target.raw, &target.subject.plugin.file);
        // Nothing here tells one card from its twin, so they share the entry.
        let model = (
            &device.name,
            &device.vendor,
            &device.platform,
            &device.device_version,
            &device.driver_version,
            &device.extensions,
        );
        let key = Key::of(&(&source, model, target.fingerprint, plugin.key()));

        let kept = self
            .take(key)
            .map(|(program, outcome)| (program, BuildOutcome { cached: true, ..outcome }));
        let loaded = match kept {
            Some(loaded) => loaded,
            None => {
                Build { workshop, connection, key, source }.run().map_err(|error| {
                    match error.kind() {
                        ErrorKind::BuildFailed => error.about(target.name()),
                        _ => error,
                    }
                })?
            }
        };
        let mut kept = self.0.lock();
        kept.push_front((key, loaded.clone()));
        kept.truncate(KEPT);
        Ok(loaded)
    }

    fn take(&self, key: Key) -> Option<Loaded> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|(other, _)| *other == key)?;
        kept.remove(place).map(|(_, loaded)| loaded)
    }
}

struct Build<'a> {
    workshop: &'a Workshop,
    connection: &'a Arc<Connection>,
    key: Key,
    source: Compilation,
}

impl Build<'_> {
    fn run(self) -> Result<Loaded> {
        let (cache, link) = (&self.workshop.cache, self.connection.link()?);
        if let Some(loaded) = self.load()? {
            return Ok(loaded);
        }
        let _turn = cache.turn(Shelf::Kernels, self.key, self.connection.pulse.hang_timeout());
        if let Some(loaded) = self.load()? {
            return Ok(loaded);
        }
        let program = self.connection.name();
        let Reply::Built(built) =
            link.call(&Command::Compile { id: program.id, source: self.source })?
        else {
            return Err(out_of_turn());
        };
        if !built.binary.is_empty() {
            cache.write(
                Shelf::Kernels,
                self.key,
                &built,
                self.workshop.preferences.current().settings.kernel_cache_size,
            );
        }
        Ok((program, BuildOutcome { log: built.log, kernels: built.kernels.into(), cached: false }))
    }

    /// The program from its cached binary. One that the driver rejects, or dies of, is removed.
    fn load(&self) -> Result<Option<Loaded>, Error> {
        let Some(Built { binary, log, kernels }) =
            self.workshop.cache.read(Shelf::Kernels, self.key)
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
            self.workshop.cache.remove(Shelf::Kernels, self.key);
            return self.connection.alive().map(|()| None);
        }
        Ok(Some((program, BuildOutcome { log, kernels: kernels.into(), cached: true })))
    }
}
