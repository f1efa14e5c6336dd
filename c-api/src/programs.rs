//! Building programs.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;

use gpuhost::{Error, Kernel, Program, Result, Source};

use crate::boundary::{free, get, give, optional_text, sized, slice, source_text, text, texts};
use crate::error::gpuhost_status;
use crate::leases::gpuhost_context;
use crate::tasks::{Yield, gpuhost_task};

/// Compiled kernels.
pub struct gpuhost_program(Program, CString);

/// One kernel. It holds no arguments, so threads can share it.
pub struct gpuhost_kernel(pub(crate) Kernel);

/// What a program is built from: any of the text and the files, or else SPIR-V.
#[repr(C)]
pub struct gpuhost_source {
    /// `sizeof` this struct.
    pub size: usize,
    /// Source text, in any encoding.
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

impl gpuhost_program {
    pub(crate) fn new(program: Program) -> Self {
        let log = CString::new(program.log()).unwrap_or_default();
        gpuhost_program(program, log)
    }
}

pub(crate) unsafe fn source_of(given: *const gpuhost_source) -> Result<Source> {
    let given = sized(get(given, "source")?, "source")?;
    let files = texts(given.files, "files")?;
    let has_text = !given.text.is_null() || !files.is_empty();
    if has_text == (given.spirv_size > 0) {
        return Err(Error::invalid("`source` needs either text or files, or else SPIR-V"));
    }
    let mut source = Source::new();
    if !has_text {
        source = Source::spirv(slice(given.spirv.cast(), given.spirv_size, "spirv")?)?;
    } else if !given.text.is_null() {
        source = source_text(given.text, "text")?.into();
    }
    for file in files {
        source = source.file(file)?;
    }
    let mut header = given.headers;
    while !header.is_null() && !(*header).is_null() {
        let name = text(*header, "headers")?;
        if (*header.add(1)).is_null() {
            return Err(Error::invalid(format!("in `headers`, {name} has no value")));
        }
        source = source.header(name, &source_text(*header.add(1), "headers")?);
        header = header.add(2);
    }
    Ok(source.options(optional_text(given.options, "options")?.unwrap_or("")))
}

/// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build(
    gpu: *const gpuhost_context,
    source: *const c_char,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    give(program, || {
        let source = source_text(source, "source")?;
        get(gpu, "gpu")?.get().build(source).map(gpuhost_program::new)
    })
}

/// The same, with files, headers and options. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_from(
    gpu: *const gpuhost_context,
    source: *const gpuhost_source,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    give(program, || get(gpu, "gpu")?.get().build(source_of(source)?).map(gpuhost_program::new))
}

/// The same, without waiting. The task gives `gpuhost_task_program`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_async(
    gpu: *const gpuhost_context,
    source: *const gpuhost_source,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    give(task, || {
        let started = get(gpu, "gpu")?.get().build_async(source_of(source)?);
        Ok(gpuhost_task::new(started, |program| Ok(Yield::Program(program))))
    })
}

/// Whether it came from the cache, so that nothing was compiled; false for NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_was_cached(program: *const gpuhost_program) -> bool {
    program.as_ref().is_some_and(|program| program.0.was_cached())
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
