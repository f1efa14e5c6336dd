//! Launching kernels: converts C's grid and arguments to Rust's, which the library then checks.

use std::ffi::c_void;

use gpuhost::{
    Addressing, Bytes, Error, Filtering, Grid, Kernel, KernelArg, Local, Null, Pending, Pod,
    Result, Sampler, Scalar, Timed, bytemuck,
};

use crate::boundary::{borrow, borrow_slice};
use crate::buffers::gpuhost_buffer;
use crate::error::{gpuhost_status, return_status};
use crate::images::{gpuhost_image, gpuhost_volume};
use crate::programs::gpuhost_kernel;
use crate::results::return_handle;
use crate::tasks::{TaskOutput, gpuhost_task};
use crate::types::{component_type, for_type, is_untyped};

/// The most arguments that a launch reserves room for in advance, since `count` may be nonsense.
const MAX_RESERVED_ARGUMENTS: usize = 32;

/// The work-items of a launch. This struct never grows.
#[repr(C)]
pub struct gpuhost_grid {
    /// 1, 2 or 3. In the arrays below, the entries for unused dimensions must be zero.
    pub dimensions: usize,
    /// The number of work-items in each dimension. If one of these is 0, nothing runs.
    pub global: [usize; 3],
    /// The size of a work-group, or zeroes for the driver's choice.
    pub local: [usize; 3],
    /// The ids of the first work-item.
    pub offset: [usize; 3],
}

/// The kind of a kernel's argument.
pub type gpuhost_argument_kind = u32;
/// `data` points to `size` bytes of a value, and `detail` is its `gpuhost_type`.
pub const GPUHOST_VALUE: gpuhost_argument_kind = 0;
/// `data` is a `gpuhost_buffer`.
pub const GPUHOST_BUFFER: gpuhost_argument_kind = 1;
/// `data` is a `gpuhost_image`.
pub const GPUHOST_IMAGE: gpuhost_argument_kind = 2;
/// `size` bytes of local memory.
pub const GPUHOST_LOCAL: gpuhost_argument_kind = 3;
/// A sampler. `detail` holds `GPUHOST_SAMPLE_` flags. With 0, it takes the nearest pixel and clamps
/// to the edge.
pub const GPUHOST_SAMPLER: gpuhost_argument_kind = 4;
/// A null pointer in place of a buffer.
pub const GPUHOST_NULL: gpuhost_argument_kind = 5;
/// `data` is a `gpuhost_volume`.
pub const GPUHOST_VOLUME: gpuhost_argument_kind = 6;

/// A launch flag: round the grid up to whole work-groups, and choose a good work-group size unless
/// the grid has one. The kernel must skip the extra items.
pub const GPUHOST_LAUNCH_PADDED: u32 = 1;
/// A launch flag: have the device time the launch, for `gpuhost_task_seconds`.
pub const GPUHOST_LAUNCH_TIMED: u32 = 2;

/// Interpolate between pixels.
pub const GPUHOST_SAMPLE_LINEAR: u32 = 1;
/// Coordinates run from 0 to 1.
pub const GPUHOST_SAMPLE_NORMALIZED: u32 = 2;
/// Outside the image, read the border colour. Use at most one of BORDER, REPEAT and MIRROR.
pub const GPUHOST_SAMPLE_BORDER: u32 = 4;
/// Outside the image, repeat the image.
pub const GPUHOST_SAMPLE_REPEAT: u32 = 8;
/// Outside the image, mirror the image.
pub const GPUHOST_SAMPLE_MIRROR: u32 = 16;

/// One argument of a kernel, such as `{GPUHOST_BUFFER, 0, buffer, 0}`. This struct never grows.
#[repr(C)]
pub struct gpuhost_argument {
    /// The kind of argument, which decides what the other fields mean.
    pub kind: gpuhost_argument_kind,
    /// A type, or flags.
    pub detail: u32,
    /// A value, or a handle.
    pub data: *const c_void,
    /// A number of bytes.
    pub size: usize,
}

/// Makes a kernel's argument of type `T` from `bytes`, which need not be aligned. Fails unless
/// there are exactly as many bytes as a `T` has.
fn typed_value<'a, T: Pod>(bytes: &[u8]) -> Result<Box<dyn KernelArg + 'a>> {
    let Ok(value) = bytemuck::try_pod_read_unaligned::<T>(bytes) else {
        let message = format!("its type has {} bytes, and not {}", size_of::<T>(), bytes.len());
        return Err(Error::invalid(message));
    };
    Ok(Box::new(value))
}

/// The sampler that a set of `GPUHOST_SAMPLE_` flags stands for.
fn convert_sampler(flags: u32) -> Result<Sampler> {
    // Apart from these two flags, at most one may be set. It says what is read outside the image.
    let addressing_flags = flags & !(GPUHOST_SAMPLE_LINEAR | GPUHOST_SAMPLE_NORMALIZED);
    let addressing = match addressing_flags {
        0 => Addressing::ClampToEdge,
        GPUHOST_SAMPLE_BORDER => Addressing::Border,
        GPUHOST_SAMPLE_REPEAT => Addressing::Repeat,
        GPUHOST_SAMPLE_MIRROR => Addressing::Mirror,
        _ => return Err(Error::invalid(format!("no sampler has the flags {flags}"))),
    };

    let is_linear = flags & GPUHOST_SAMPLE_LINEAR != 0;
    let filtering = if is_linear { Filtering::Linear } else { Filtering::Nearest };
    let normalized = flags & GPUHOST_SAMPLE_NORMALIZED != 0;
    Ok(Sampler { normalized, addressing, filtering })
}

/// Converts the argument at `index` of a launch of `kernel` to the Rust value that its `kind`
/// stands for. The result borrows what `given.data` points to.
unsafe fn convert_argument<'a>(
    given: &'a gpuhost_argument,
    kernel: &Kernel,
    index: usize,
) -> Result<Box<dyn KernelArg + 'a>> {
    check_components(given, kernel, index)?;

    let &gpuhost_argument { kind, detail, data, size } = given;
    Ok(match kind {
        // For a value, `detail` is its type. A struct or a vector is passed as plain bytes, and a
        // number as its own Rust type, which the library can check.
        GPUHOST_VALUE if is_untyped(detail) => {
            Box::new(Bytes(borrow_slice(data.cast(), size, "data")?))
        }
        GPUHOST_VALUE => for_type!(detail, typed_value(borrow_slice(data.cast(), size, "data")?))?,
        GPUHOST_BUFFER => borrow(data.cast::<gpuhost_buffer>(), "data")?.typed.argument(),
        GPUHOST_NULL => Box::new(Null),
        GPUHOST_IMAGE => Box::new(&borrow(data.cast::<gpuhost_image>(), "data")?.inner),
        GPUHOST_VOLUME => Box::new(&borrow(data.cast::<gpuhost_volume>(), "data")?.inner),
        GPUHOST_LOCAL => Box::new(Local::of::<u8>(size)),
        GPUHOST_SAMPLER => Box::new(convert_sampler(detail)?),
        _ => return Err(Error::invalid(format!("{kind} is no value of `kind`"))),
    })
}

/// Refuses an argument that is made of numbers which the kernel would misread, such as an array of
/// two `double` for a `float4`. Its *components* are those numbers.
///
/// This applies to a value or a buffer whose type has `GPUHOST_MADE_OF`. The Rust library gets such
/// an argument as plain bytes, so it cannot make this check itself.
unsafe fn check_components(given: &gpuhost_argument, kernel: &Kernel, index: usize) -> Result<()> {
    let value_type = match given.kind {
        GPUHOST_VALUE => given.detail,
        GPUHOST_BUFFER => borrow(given.data.cast::<gpuhost_buffer>(), "data")?.value_type,
        _ => return Ok(()),
    };
    // If there are too many arguments, the launch itself reports that.
    let Some(parameter) = kernel.signature().parameters.get(index) else { return Ok(()) };
    let Some(component) = component_type(value_type)? else { return Ok(()) };

    // The parameter's scalar or vector type. For a typedef, `type_of` tells what it stands for. A
    // struct has no such type, so there is nothing to compare.
    let wanted = parameter.element.or_else(|| kernel.type_of(parameter)?.element);
    let Some(wanted) = wanted else { return Ok(()) };

    // Two mismatches are allowed. An array of bytes can stand for anything. And programs pack
    // integers into wider ones on purpose, such as two `ushort` into a `uint`.
    let is_float = |scalar| matches!(scalar, Scalar::F32 | Scalar::F64);
    let is_bytes = component.size() == 1;
    let both_are_integers = !is_float(wanted.scalar) && !is_float(component);
    if wanted.scalar == component || is_bytes || both_are_integers {
        return Ok(());
    }

    let message = format!("it takes {wanted}, and was given values that are made of {component}");
    Err(Error::invalid(message)
        .with_advice("Convert the data, or cast the buffer to pass its bits as they are."))
}

/// Checks C's grid, and converts it. Rust describes the offset and the work-group's size with a
/// `Grid` too, so all three arrays are converted alike.
fn convert_grid(given: &gpuhost_grid) -> Result<Grid> {
    let global = grid_of_sizes(given.dimensions, given.global)?;
    let offset = grid_of_sizes(given.dimensions, given.offset)?;
    let mut grid = global.offset(offset);
    // Zeroes leave the work-group's size to the driver.
    if given.local != [0; 3] {
        grid = grid.local(grid_of_sizes(given.dimensions, given.local)?);
    }
    Ok(grid)
}

/// Makes a grid with 1, 2 or 3 `dimensions` from the first entries of `sizes`. Fails unless the
/// unused entries are zero.
fn grid_of_sizes(dimensions: usize, sizes: [usize; 3]) -> Result<Grid> {
    match (dimensions, sizes) {
        (1, [x, 0, 0]) => Ok(Grid::from(x)),
        (2, [x, y, 0]) => Ok(Grid::from([x, y])),
        (3, _) => Ok(Grid::from(sizes)),
        _ => Err(Error::invalid(format!("no grid of {dimensions} dimensions has {sizes:?}"))),
    }
}

/// A launch that has been queued.
struct QueuedLaunch {
    pending: Pending,
    /// Its timing, if it has `GPUHOST_LAUNCH_TIMED`.
    timed: Option<Timed>,
}

/// Checks and converts the parameters of `gpuhost_launch_with`, and queues the launch.
unsafe fn queue_launch(
    kernel: *const gpuhost_kernel,
    grid: *const gpuhost_grid,
    arguments: *const gpuhost_argument,
    count: usize,
    flags: u32,
) -> Result<QueuedLaunch> {
    let mut grid = convert_grid(borrow(grid, "grid")?)?;
    let kernel = &borrow(kernel, "kernel")?.inner;
    if flags & !(GPUHOST_LAUNCH_PADDED | GPUHOST_LAUNCH_TIMED) != 0 {
        return Err(Error::invalid(format!("no launch has the flags {flags}")));
    }
    if flags & GPUHOST_LAUNCH_PADDED != 0 {
        grid = grid.padded();
    }

    // `count` has not been checked yet, and a wild one must not cause a huge allocation.
    let mut converted = Vec::with_capacity(count.min(MAX_RESERVED_ARGUMENTS));
    for (index, given) in borrow_slice(arguments, count, "arguments")?.iter().enumerate() {
        match convert_argument(given, kernel, index) {
            Ok(argument) => converted.push(argument),
            Err(error) => return Err(error.about(format_args!("argument {}", index + 1))),
        }
    }

    if flags & GPUHOST_LAUNCH_TIMED != 0 {
        let timed = kernel.launch_timed(grid, &converted[..])?;
        Ok(QueuedLaunch { pending: timed.pending().clone(), timed: Some(timed) })
    } else {
        let pending = kernel.launch(grid, &converted[..])?;
        Ok(QueuedLaunch { pending, timed: None })
    }
}

/// Queues a run of a kernel, and returns without waiting. The arguments are checked against the
/// kernel's parameters. If the run itself fails, the next read or `gpuhost_finish` returns the
/// error. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_launch(
    kernel: *const gpuhost_kernel,
    grid: *const gpuhost_grid,
    arguments: *const gpuhost_argument,
    count: usize,
) -> gpuhost_status {
    let no_flags = 0;
    let no_task = std::ptr::null_mut();
    gpuhost_launch_with(kernel, grid, arguments, count, no_flags, no_task)
}

/// Like `gpuhost_launch`, with `GPUHOST_LAUNCH_` flags. Unless `task` is NULL, it is set to a task
/// that is done when the launch is. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_launch_with(
    kernel: *const gpuhost_kernel,
    grid: *const gpuhost_grid,
    arguments: *const gpuhost_argument,
    count: usize,
    flags: u32,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    let launch = || queue_launch(kernel, grid, arguments, count, flags);
    if task.is_null() {
        return return_status(|| launch().map(drop));
    }

    return_handle(task, || {
        let QueuedLaunch { pending, timed } = launch()?;
        // The closure makes the task's result once the launch has ended: its time, if it was timed.
        Ok(gpuhost_task::new(pending.into_future(), |()| match timed {
            Some(timed) => timed.elapsed().map(TaskOutput::Time),
            None => Ok(TaskOutput::Nothing),
        }))
    })
}
