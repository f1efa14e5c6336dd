//! A program built for one device.

use std::sync::Arc;

use super::context::Owned;
use super::{BuildOutcome, Context, Kernel, Signature, Source};
use crate::{Error, ErrorKind, Result, Task};

/// A built program. Clones share it.
#[derive(Clone)]
pub struct Program {
    pub(super) owned: Owned,
    pub(super) outcome: Arc<BuildOutcome>,
}

impl Context {
    /// Builds a program, or takes it from the kernel cache.
    ///
    /// A source that does not compile gives [`BuildFailed`](crate::ErrorKind::BuildFailed), with
    /// a log that uses the source's own file names and line numbers.
    pub fn build(&self, source: impl Into<Source>) -> Result<Program> {
        let (source, device) = (source.into().checked()?, self.device());
        if !source.spirv.is_empty() && !device.languages.iter().any(|it| it == "spir-v") {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} takes no SPIR-V", device.name),
            ));
        }
        let (resource, outcome) = self.api().build(&source)?;
        Ok(Program { owned: Owned::new(self, resource)?, outcome: Arc::new(outcome) })
    }

    /// As [`Context::build`], without waiting.
    pub fn build_async(&self, source: impl Into<Source>) -> Task<Program> {
        let (context, source) = (self.clone(), source.into());
        self.note_that_it_gives_work();
        let build = move || context.build(source);
        Task::start(|promise| self.tasks().in_background(true, promise.work(build)))
    }
}

impl Program {
    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let index = self.kernels().iter().position(|kernel| kernel.name == name);
        let index = index.ok_or_else(|| {
            let names: Vec<_> = self.kernels().iter().map(|kernel| kernel.name.as_str()).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            Error::invalid(format!("the program has no kernel `{name}`; it has {names}"))
        })?;
        Ok(Kernel { program: self.clone(), index })
    }

    /// The signatures of its kernels.
    pub fn kernels(&self) -> &[Signature] {
        &self.outcome.kernels
    }

    /// The compiler's warnings, also when it came from the cache.
    pub fn log(&self) -> &str {
        &self.outcome.log
    }

    /// Whether it came from the cache, so that nothing was compiled.
    pub fn was_cached(&self) -> bool {
        self.outcome.cached
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.owned.context
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.kernels().iter().map(|kernel| &kernel.name)).finish()
    }
}
