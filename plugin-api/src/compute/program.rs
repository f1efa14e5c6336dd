//! A program built for one device.

use std::sync::Arc;

use super::api::ON_BUILD_THREAD;
use super::owned::Owned;
use super::{BuildOutcome, Context, Kernel, Signature, Source};
use crate::{Error, ErrorKind, Result, Task};

/// A built program. Clones share it.
///
/// ```
/// # use gpuhost_plugin_api::{Context, Program, Result};
/// # fn example(gpu: &Context) -> Result<()> {
/// let program: Program = gpu.build(
///     "kernel void clear(global int *x) { x[get_global_id(0)] = 0; }
///      kernel void count(global int *x) { x[get_global_id(0)] += 1; }",
/// )?;
/// let clear = program.kernel("clear")?;
/// let count = program.kernel("count")?;
/// # Ok(())
/// # }
/// ```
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
    ///
    /// Building the same source again is cheap, so a job can build its program each time it runs.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// match gpu.build("kernel void one(global int *x) { *x = 1; }") {
    ///     Ok(program) => println!("warnings: {}", program.log()),
    ///     Err(error) => println!("the compiler says: {}", error.log().unwrap_or_default()),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn build(&self, source: impl Into<Source>) -> Result<Program> {
        let source: Source = source.into();
        source.validate()?;

        let device = self.device();
        let is_spirv = !source.spirv.is_empty();
        if is_spirv && !device.languages.iter().any(|language| language == "spir-v") {
            let message = format!("{} takes no SPIR-V", device.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        let (resource, outcome) = self.api().build(&source)?;
        Ok(Program { owned: Owned::new(self, resource)?, outcome: Arc::new(outcome) })
    }

    /// As [`Context::build`], without waiting.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result, Source};
    /// # async fn example(gpu: &Context, source: &Source) -> Result<()> {
    /// let program = gpu.build_async(source).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn build_async(&self, source: impl Into<Source>) -> Task<Program> {
        let context = self.clone();
        let source: Source = source.into();
        // A `cancel` through a `Context` value that has built something counts as the launcher's
        // own; see `Context::cancel`. The build below marks only the clone, so mark `self` here.
        self.mark_as_submitter();

        let build = move || context.build(source);
        Task::start(|promise| self.tasks().in_background(ON_BUILD_THREAD, promise.work(build)))
    }
}

impl Program {
    /// The kernel of this name, ready to launch. To list what the program has, use
    /// [`Program::kernels`].
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        if let Some(index) = self.kernels().iter().position(|kernel| kernel.name == name) {
            return Ok(Kernel { program: self.clone(), index });
        }
        let names: Vec<_> = self.kernels().iter().map(|kernel| kernel.name.as_str()).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        Err(Error::invalid(format!("the program has no kernel `{name}`; it has {names}")))
    }

    /// The signatures of its kernels. To launch one, get it by name with [`Program::kernel`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Program, Result};
    /// # fn example(program: &Program) -> Result<()> {
    /// for signature in program.kernels() {
    ///     println!("{} takes {} arguments", signature.name, signature.parameters.len());
    /// }
    /// # Ok(())
    /// # }
    /// ```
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
