//! Launching kernels.

use std::ffi::c_void;

use gpuhost::{
    Addressing, Bytes, Error, Filtering, Grid, Kernel, KernelArg, Local, Null, Pod, Result,
    Sampler, Scalar, bytemuck,
};

use crate::boundary::{get, give, slice};
use crate::buffers::gpuhost_buffer;
use crate::error::{gpuhost_status, guard};
use crate::images::{gpuhost_image, gpuhost_volume};
use crate::programs::gpuhost_kernel;
use crate::tasks::{Yield, gpuhost_task};
use crate::types::{for_type, is_untyped, part_of};

/// The work-items of a launch. This struct never grows.
#[repr(C)]
pub struct gpuhost_grid {
    /// 1, 2 or 3. The other fields are zero past that many.
    pub dimensions: usize,
    /// How many there are each way. With a 0, nothing runs.
    pub global: [usize; 3],
    /// The size of a work-group, or zeroes for the driver's choice.
    pub local: [usize; 3],
    /// The first item's ids.
    pub offset: [usize; 3],
}

/// The sort of a kernel's argument.
pub type gpuhost_argument_kind = u32;
/// `data` points to `size` bytes of a value, and `detail` is its `gpuhost_type`.
pub const GPUHOST_VALUE: gpuhost_argument_kind = 0;
/// `data` is a `gpuhost_buffer`.
pub const GPUHOST_BUFFER: gpuhost_argument_kind = 1;
/// `data` is a `gpuhost_image`.
pub const GPUHOST_IMAGE: gpuhost_argument_kind = 2;
/// `size` bytes of local memory.
pub const GPUHOST_LOCAL: gpuhost_argument_kind = 3;
/// `detail` is 0 for nearest pixels clamped to the edge, or has `GPUHOST_SAMPLE_` flags.
pub const GPUHOST_SAMPLER: gpuhost_argument_kind = 4;
/// A null pointer in place of a buffer.
pub const GPUHOST_NULL: gpuhost_argument_kind = 5;
/// `data` is a `gpuhost_volume`.
pub const GPUHOST_VOLUME: gpuhost_argument_kind = 6;

/// As a launch's flag: round the grid up to whole work-groups, and choose a good one unless the grid does.
/// The kernel must skip the extra items.
pub const GPUHOST_LAUNCH_PADDED: u32 = 1;
/// As a launch's flag: have the device time it, for `gpuhost_task_seconds`.
pub const GPUHOST_LAUNCH_TIMED: u32 = 2;

/// Interpolate between pixels.
pub const GPUHOST_SAMPLE_LINEAR: u32 = 1;
/// Coordinates run from 0 to 1.
pub const GPUHOST_SAMPLE_NORMALIZED: u32 = 2;
/// Outside the image is the border's colour.
pub const GPUHOST_SAMPLE_BORDER: u32 = 4;
/// Or else the image repeats.
pub const GPUHOST_SAMPLE_REPEAT: u32 = 8;
/// Or else it is mirrored.
pub const GPUHOST_SAMPLE_MIRROR: u32 = 16;

/// One argument of a kernel, such as `{GPUHOST_BUFFER, 0, buffer, 0}`. This struct never grows.
#[repr(C)]
pub struct gpuhost_argument {
    /// Its sort, which says what the other fields mean.
    pub kind: gpuhost_argument_kind,
    /// A type, or flags.
    pub detail: u32,
    /// A value, or a handle.
    pub data: *const c_void,
    /// A number of bytes.
    pub size: usize,
}

fn value<'a, T: Pod>(bytes: &[u8]) -> Result<Box<dyn KernelArg + 'a>> {
    let wrong = |_| {
        Error::invalid(format!("its type has {} bytes, and not {}", size_of::<T>(), bytes.len()))
    };
    Ok(Box::new(bytemuck::try_pod_read_unaligned::<T>(bytes).map_err(wrong)?))
}

unsafe fn argument(given: &gpuhost_argument) -> Result<Box<dyn KernelArg + '_>> {
    let &gpuhost_argument { kind, detail, data, size } = given;
    Ok(match kind {
        GPUHOST_VALUE if is_untyped(detail) => Box::new(Bytes(slice(data.cast(), size, "data")?)),
        GPUHOST_VALUE => for_type!(detail, value(slice(data.cast(), size, "data")?))?,
        GPUHOST_BUFFER => get(data.cast::<gpuhost_buffer>(), "data")?.typed.argument(),
        GPUHOST_NULL => Box::new(Null),
        GPUHOST_IMAGE => Box::new(&get(data.cast::<gpuhost_image>(), "data")?.0),
        GPUHOST_VOLUME => Box::new(&get(data.cast::<gpuhost_volume>(), "data")?.0),
        GPUHOST_LOCAL => Box::new(Local::of::<u8>(size)),
        GPUHOST_SAMPLER => {
            let addressing = match detail & !(GPUHOST_SAMPLE_LINEAR | GPUHOST_SAMPLE_NORMALIZED) {
                0 => Addressing::ClampToEdge,
                GPUHOST_SAMPLE_BORDER => Addressing::Border,
                GPUHOST_SAMPLE_REPEAT => Addressing::Repeat,
                GPUHOST_SAMPLE_MIRROR => Addressing::Mirror,
                _ => return Err(Error::invalid(format!("no sampler has the flags {detail}"))),
            };
            let filtering = if detail & GPUHOST_SAMPLE_LINEAR == 0 {
                Filtering::Nearest
            } else {
                Filtering::Linear
            };
            Box::new(Sampler {
                normalized: detail & GPUHOST_SAMPLE_NORMALIZED != 0,
                addressing,
                filtering,
            })
        }
        _ => return Err(Error::invalid(format!("{kind} is no value of `kind`"))),
    })
}

/// Refuses a vector or a complex number whose parts the kernel would misread.
unsafe fn check_parts(given: &gpuhost_argument, kernel: &Kernel, index: usize) -> Result<()> {
    let value_type = match given.kind {
        GPUHOST_VALUE => given.detail,
        GPUHOST_BUFFER => get(given.data.cast::<gpuhost_buffer>(), "data")?.value_type,
        _ => return Ok(()),
    };
    let Some(parameter) = kernel.signature().parameters.get(index) else { return Ok(()) };
    let wanted = parameter.element.or_else(|| kernel.type_of(parameter)?.element);
    let (Some(wanted), Some(part)) = (wanted, part_of(value_type)?) else { return Ok(()) };
    // Integers are packed into wider ones on purpose, and bytes stand for anything.
    let is_float = |scalar| matches!(scalar, Scalar::F32 | Scalar::F64);
    if wanted.scalar == part || part.size() == 1 || !(is_float(wanted.scalar) || is_float(part)) {
        return Ok(());
    }
    Err(Error::invalid(format!("it takes {wanted}, and was given values that are made of {part}"))
        .with_advice("Convert the data, or cast the buffer to pass its bits as they are."))
}

fn grid_of(&gpuhost_grid { dimensions, global, local, offset }: &gpuhost_grid) -> Result<Grid> {
    let shape = |sizes: [usize; 3]| match (dimensions, sizes) {
        (1, [x, 0, 0]) => Ok(Grid::from(x)),
        (2, [x, y, 0]) => Ok([x, y].into()),
        (3, _) => Ok(Grid::from(sizes)),
        _ => Err(Error::invalid(format!("no grid of {dimensions} dimensions has {sizes:?}"))),
    };
    let grid = shape(global)?.offset(shape(offset)?);
    Ok(if local == [0; 3] { grid } else { grid.local(shape(local)?) })
}

/// Queues a run of a kernel, and returns without waiting. The arguments are checked against its
/// parameters. An error of the run itself comes from the next read or `gpuhost_finish`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_launch(
    kernel: *const gpuhost_kernel,
    grid: *const gpuhost_grid,
    arguments: *const gpuhost_argument,
    count: usize,
) -> gpuhost_status {
    gpuhost_launch_with(kernel, grid, arguments, count, 0, std::ptr::null_mut())
}

/// The same, with `GPUHOST_LAUNCH_` flags. Unless `task` is NULL, it gives one that ends with the launch.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_launch_with(
    kernel: *const gpuhost_kernel,
    grid: *const gpuhost_grid,
    arguments: *const gpuhost_argument,
    count: usize,
    flags: u32,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    let launch = || {
        let mut grid = grid_of(get(grid, "grid")?)?;
        let kernel = &get(kernel, "kernel")?.0;
        if flags & !(GPUHOST_LAUNCH_PADDED | GPUHOST_LAUNCH_TIMED) != 0 {
            return Err(Error::invalid(format!("no launch has the flags {flags}")));
        }
        if flags & GPUHOST_LAUNCH_PADDED != 0 {
            grid = grid.padded();
        }
        let mut converted = Vec::with_capacity(count.min(32));
        for (index, given) in slice(arguments, count, "arguments")?.iter().enumerate() {
            let checked = check_parts(given, kernel, index).and_then(|()| argument(given));
            converted.push(checked.map_err(|it| it.about(format_args!("argument {}", index + 1)))?);
        }
        if flags & GPUHOST_LAUNCH_TIMED == 0 {
            return Ok((kernel.launch(grid, &converted[..])?, None));
        }
        let timed = kernel.launch_timed(grid, &converted[..])?;
        Ok((timed.pending().clone(), Some(timed)))
    };
    if task.is_null() {
        return guard(|| launch().map(drop));
    }
    give(task, || {
        let (pending, timed) = launch()?;
        Ok(gpuhost_task::new(pending.into_future(), |()| match timed {
            Some(timed) => timed.elapsed().map(Yield::Time),
            None => Ok(Yield::Nothing),
        }))
    })
}
