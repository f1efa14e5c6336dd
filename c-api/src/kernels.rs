//! Building programs, and launching their kernels.

use std::ffi::{c_char, c_void};
use std::ptr::null;

use gpuhost::{
    Addressing, Bytes, Error, Filtering, Grid, Kernel, KernelArg, Local, Null, Pod, Program,
    Result, Sampler, Source, bytemuck,
};

use crate::boundary::{free, get, give, optional_text, pairs, sized, slice, text, texts};
use crate::error::{gpuhost_status, guard};
use crate::leases::gpuhost_context;
use crate::memory::{gpuhost_buffer, gpuhost_image};
use crate::types::{GPUHOST_BYTES, for_type};

/// Compiled kernels.
pub struct gpuhost_program(Program, std::ffi::CString);

/// One kernel. It holds no arguments, so threads can share it.
pub struct gpuhost_kernel(Kernel);

/// What a program is built from: any of the text and the files, or else SPIR-V.
#[repr(C)]
pub struct gpuhost_source {
    /// `sizeof` this struct.
    pub size: usize,
    /// Source text.
    pub text: *const c_char,
    /// Paths of source files, and then NULL.
    pub files: *const *const c_char,
    /// Names that `#include` finds and their texts in turn, and then NULL.
    pub headers: *const *const c_char,
    /// The compiler's options, `-D` and `-I` among them.
    pub options: *const c_char,
    /// A SPIR-V module.
    pub spirv: *const c_void,
    /// Its size in bytes.
    pub spirv_size: usize,
}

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

unsafe fn build(gpu: *const gpuhost_context, source: Source) -> Result<gpuhost_program> {
    let program = get(gpu, "gpu")?.get().build(source)?;
    let log = std::ffi::CString::new(program.log()).unwrap_or_default();
    Ok(gpuhost_program(program, log))
}

/// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build(
    gpu: *const gpuhost_context,
    source: *const c_char,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    give(program, || build(gpu, text(source, "source")?.into()))
}

/// The same, with files, headers and options. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_from(
    gpu: *const gpuhost_context,
    source: *const gpuhost_source,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    give(program, || {
        let given = sized(get(source, "source")?, "source")?;
        let (main, files) = (optional_text(given.text, "text")?, texts(given.files, "files")?);
        let mut source = match (main.is_some() || !files.is_empty(), given.spirv_size) {
            (true, 0) => main.map_or_else(Source::new, Source::from),
            (false, size @ 1..) => Source::spirv(slice(given.spirv.cast(), size, "spirv")?)?,
            _ => return Err(Error::invalid("`source` needs either text or files, or else SPIR-V")),
        };
        source = files.into_iter().try_fold(source, Source::file)?;
        for (name, text) in pairs(given.headers, "headers")? {
            source = source.header(name, text);
        }
        build(gpu, source.options(optional_text(given.options, "options")?.unwrap_or("")))
    })
}

/// The compiler's warnings, which belong to the program; NULL for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_log(program: *const gpuhost_program) -> *const c_char {
    program.as_ref().map_or(null(), |it| it.1.as_ptr())
}

/// Frees it. Its kernels keep what they need. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_free(it: *mut gpuhost_program) {
    free(it);
}

/// Finds one of a program's kernels. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_new(
    program: *const gpuhost_program,
    name: *const c_char,
    kernel: *mut *mut gpuhost_kernel,
) -> gpuhost_status {
    give(kernel, || get(program, "program")?.0.kernel(text(name, "name")?).map(gpuhost_kernel))
}

/// How many items one of its work-groups can be sure to have; 0 for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_work_group_limit(kernel: *const gpuhost_kernel) -> usize {
    kernel.as_ref().map_or(0, |it| it.0.work_group_limit())
}

/// Frees it. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_free(it: *mut gpuhost_kernel) {
    free(it);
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
        GPUHOST_VALUE if detail == GPUHOST_BYTES => {
            Box::new(Bytes(slice(data.cast(), size, "data")?))
        }
        GPUHOST_VALUE => for_type!(detail, value(slice(data.cast(), size, "data")?))?,
        GPUHOST_BUFFER => get(data.cast::<gpuhost_buffer>(), "data")?.typed.argument(),
        GPUHOST_NULL => Box::new(Null),
        GPUHOST_IMAGE => Box::new(&get(data.cast::<gpuhost_image>(), "data")?.0),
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
    guard(|| {
        let grid = grid_of(get(grid, "grid")?)?;
        let numbered = slice(arguments, count, "arguments")?.iter().zip(1..);
        let given = numbered.map(|(it, number)| {
            argument(it).map_err(|it| it.about(format_args!("argument {number}")))
        });
        get(kernel, "kernel")?.0.launch(grid, &given.collect::<Result<Vec<_>>>()?[..]).map(drop)
    })
}
