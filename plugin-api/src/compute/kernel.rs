//! Launching a kernel.

use super::context::Owned;
use super::{Grid, KernelArgs, Parameter, Pending, Program, Signature, Timed, TypeInfo, sizes};
use crate::backend::{Argument, Command, Launch, ResourceId};
use crate::{Error, ErrorKind, Result};

/// One kernel of a [`Program`]. It holds no arguments, so threads can share it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) program: Program,
    pub(super) index: usize,
}

impl Kernel {
    /// Its parameters and limits.
    pub fn signature(&self) -> &Signature {
        &self.program.kernels()[self.index]
    }

    /// What the compiler says of one of its parameters whose type is a typedef, a struct or an image.
    pub fn type_of(&self, parameter: &Parameter) -> Option<&TypeInfo> {
        let types = &self.program.outcome.types;
        types.iter().find(|it| parameter.element.is_none() && it.name == parameter.type_name)
    }

    /// How many items one of its work-groups can be sure to have on this device. Some drivers also
    /// run larger ones.
    pub fn work_group_limit(&self) -> usize {
        self.signature().work_group_limit
    }

    /// Queues a run over `grid`, and returns without waiting. An empty grid runs nothing.
    ///
    /// The number of arguments is always checked. Where the driver describes parameters, so is each
    /// argument's sort, its type if that is a scalar or vector, and its size if it is a struct; the
    /// same goes for what a pointer points to. Nothing checks a struct's fields or a kernel's indices.
    pub fn launch(&self, grid: impl Into<Grid>, arguments: impl KernelArgs) -> Result<Pending> {
        let launch = self.check(grid.into(), &arguments, None)?;
        self.submit(launch)
    }

    /// As [`Kernel::launch`], and has the device measure how long the kernel runs.
    pub fn launch_timed(&self, grid: impl Into<Grid>, arguments: impl KernelArgs) -> Result<Timed> {
        let context = self.program.context();
        let timer = Owned::new(context, context.api().reserve(0)?)?;
        let launch = self.check(grid.into(), &arguments, Some(timer.id))?;
        let timer = launch.is_some().then_some(timer);
        Ok(Timed { pending: self.submit(launch)?, timer })
    }

    fn submit(&self, launch: Option<Launch>) -> Result<Pending> {
        Pending::submit(self.program.context(), launch.map(Command::Launch))
    }

    fn check(
        &self,
        grid: Grid,
        arguments: &dyn KernelArgs,
        timer: Option<ResourceId>,
    ) -> Result<Option<Launch>> {
        let (kernel, device) = (self.signature(), self.program.context().device());
        let named = |error: Error| error.about(format_args!("cannot launch `{}`", kernel.name));
        let arguments = self.check_arguments(arguments).map_err(named)?;
        let grid = grid.check(kernel, device).map_err(named)?;
        Ok((!grid.global.contains(&0)).then_some(Launch {
            program: self.program.owned.id,
            kernel: self.index,
            dimensions: grid.dimensions,
            global: grid.global,
            offset: grid.offset,
            local: grid.local,
            arguments,
            timer,
        }))
    }

    fn check_arguments(&self, arguments: &dyn KernelArgs) -> Result<Vec<Argument>> {
        let (kernel, context, given) =
            (self.signature(), self.program.context(), arguments.given());
        if given.len() != kernel.parameters.len() {
            let (wanted, given) = (kernel.parameters.len(), given.len());
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(Error::invalid(format!(
                "it takes {wanted} argument{plural}, and was given {given}"
            )));
        }
        let mut local_bytes = kernel.local_memory_bytes;
        let mut checked = Vec::with_capacity(given.len());
        for (given, parameter) in given.into_iter().zip(&kernel.parameters) {
            let argument =
                given.check(parameter, self.type_of(parameter), context).map_err(|error| {
                    let (number, name) = (checked.len() + 1, &parameter.name);
                    error.about(format_args!("argument {number} ({} {name})", parameter.type_name))
                })?;
            if let Argument::Local(bytes) = argument {
                local_bytes = local_bytes.saturating_add(bytes as u64);
            }
            checked.push(argument);
        }
        let limit = context.device().local_memory_bytes;
        if local_bytes > limit {
            let [needed, limit] = sizes(local_bytes, limit);
            let message = format!("it needs {needed} of local memory, and the device has {limit}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(checked)
    }
}
