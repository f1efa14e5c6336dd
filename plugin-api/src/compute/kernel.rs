//! Launching a kernel. The arguments and the grid are checked here, so that a back end can trust
//! them.

use super::owned::Owned;
use super::{
    Grid, KernelArgs, Parameter, Pending, Program, Signature, Timed, TypeInfo, distinct_sizes,
};
use crate::backend::{Argument, Command, Launch, ResourceId};
use crate::{Error, ErrorKind, Result};

/// One kernel of a [`Program`]. It holds no arguments, so threads can share it.
///
/// ```
/// # use gpuhost_plugin_api::{Context, Kernel, Result};
/// # fn example(gpu: &Context) -> Result<()> {
/// let program = gpu.build(
///     "kernel void scale(global float *x, float factor) { x[get_global_id(0)] *= factor; }",
/// )?;
/// let scale: Kernel = program.kernel("scale")?;
///
/// let values = gpu.upload(&[1.0f32, 2.0])?;
/// scale.launch(values.len(), (&values, 10.0f32))?;
/// assert_eq!(values.download()?, [10.0, 20.0]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) program: Program,
    /// Its position in [`Program::kernels`].
    pub(super) index: usize,
}

impl Kernel {
    /// Its parameters and limits.
    pub fn signature(&self) -> &Signature {
        &self.program.kernels()[self.index]
    }

    /// What the compiler says of one of its parameters whose type is a typedef, a struct or an
    /// image.
    pub fn type_of(&self, parameter: &Parameter) -> Option<&TypeInfo> {
        // The name of a built-in scalar or vector says all that there is to know.
        if parameter.element.is_some() {
            return None;
        }
        self.program.outcome.types.iter().find(|info| info.name == parameter.type_name)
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
    /// same goes for what a pointer points to. Nothing checks a struct's fields or a kernel's
    /// indices.
    ///
    /// The arguments are a tuple. Pass buffers and images by reference, and give each number the
    /// exact type of its parameter.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Kernel, Result};
    /// # fn example(clear: &Kernel, brighten: &Kernel, pixels: &Buffer<f32>) -> Result<()> {
    /// // kernel void clear(global float *pixels)
    /// // A tuple of one argument needs its comma.
    /// clear.launch(pixels.len(), (pixels,))?;
    ///
    /// // kernel void brighten(global float *pixels, uint width, float amount)
    /// brighten.launch([640, 480], (pixels, 640u32, 0.1f32))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn launch(&self, grid: impl Into<Grid>, arguments: impl KernelArgs) -> Result<Pending> {
        let launch = self.prepare(grid.into(), &arguments, None)?;
        self.submit(launch)
    }

    /// As [`Kernel::launch`], and has the device measure how long the kernel runs.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Buffer, Kernel, Result};
    /// # fn example(kernel: &Kernel, values: &Buffer<f32>) -> Result<()> {
    /// let timed = kernel.launch_timed(values.len(), (values,))?;
    /// println!("the kernel ran for {:?}", timed.elapsed()?);
    /// # Ok(())
    /// # }
    /// ```
    pub fn launch_timed(&self, grid: impl Into<Grid>, arguments: impl KernelArgs) -> Result<Timed> {
        let context = self.program.context();
        // A timer needs an id, and no memory.
        let timer = Owned::new(context, context.api().reserve(0)?)?;

        let launch = self.prepare(grid.into(), &arguments, Some(timer.id))?;
        // An empty grid launches nothing, so the device will have no time to report.
        let timer = if launch.is_some() { Some(timer) } else { None };
        Ok(Timed { pending: self.submit(launch)?, timer })
    }

    fn submit(&self, launch: Option<Launch>) -> Result<Pending> {
        Pending::submit(self.program.context(), launch.map(Command::Launch))
    }

    /// Checks the arguments and the grid, and describes the launch for the back end. `None` if the
    /// grid is empty, so that there is nothing to run.
    ///
    /// With a `timer`, the device keeps the kernel's running time under that id.
    fn prepare(
        &self,
        grid: Grid,
        arguments: &dyn KernelArgs,
        timer: Option<ResourceId>,
    ) -> Result<Option<Launch>> {
        let signature = self.signature();
        let device = self.program.context().device();
        let name_the_kernel =
            |error: Error| error.about(format_args!("cannot launch `{}`", signature.name));

        let arguments = self.check_arguments(arguments).map_err(name_the_kernel)?;
        self.check_local_memory(&arguments).map_err(name_the_kernel)?;
        let grid = grid.check(signature, device).map_err(name_the_kernel)?;
        if grid.global.contains(&0) {
            return Ok(None);
        }

        Ok(Some(Launch {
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

    /// Checks each argument against its parameter, and returns them as a device takes them.
    fn check_arguments(&self, arguments: &dyn KernelArgs) -> Result<Vec<Argument>> {
        let parameters = &self.signature().parameters;
        let arguments = arguments.given();
        if arguments.len() != parameters.len() {
            let wanted = parameters.len();
            let given = arguments.len();
            let plural = if wanted == 1 { "" } else { "s" };
            let message = format!("it takes {wanted} argument{plural}, and was given {given}");
            return Err(Error::invalid(message));
        }

        let context = self.program.context();
        let mut checked = Vec::with_capacity(arguments.len());
        for (index, (given, parameter)) in arguments.into_iter().zip(parameters).enumerate() {
            match given.check(parameter, self.type_of(parameter), context) {
                Ok(argument) => checked.push(argument),
                Err(error) => {
                    let number = index + 1;
                    let Parameter { name, type_name, .. } = parameter;
                    return Err(error.about(format_args!("argument {number} ({type_name} {name})")));
                }
            }
        }
        Ok(checked)
    }

    /// Fails if the launch needs more local memory than the device has. It needs what the kernel's
    /// source declares, plus what each [`Local`](crate::Local) argument asks for.
    ///
    /// The error is `Unsupported` and not `Invalid`, because another device may have enough.
    fn check_local_memory(&self, arguments: &[Argument]) -> Result<()> {
        let mut needed = self.signature().local_memory_bytes;
        for argument in arguments {
            if let Argument::Local(bytes) = *argument {
                needed = needed.saturating_add(bytes as u64);
            }
        }

        let limit = self.program.context().device().local_memory_bytes;
        if needed > limit {
            let [needed, limit] = distinct_sizes(needed, limit);
            let message = format!("it needs {needed} of local memory, and the device has {limit}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }
}
