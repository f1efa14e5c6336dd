//! Building programs from source text, files or SPIR-V, and finding their kernels.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;

use gpuhost::{Error, Kernel, Program, Result, Source};

use crate::boundary::{
    borrow, borrow_slice, copy_struct, optional_text, required_text, source_text, text_list,
};
use crate::error::gpuhost_status;
use crate::leases::{borrow_context, gpuhost_context};
use crate::results::{free_handle, return_handle};
use crate::tasks::{TaskOutput, gpuhost_task};

/// Compiled kernels.
pub struct gpuhost_program {
    inner: Program,
    /// The compiler's log as a C string, which `gpuhost_program_log` lends out.
    log: CString,
}

/// One kernel. It holds no arguments, so threads can share it.
pub struct gpuhost_kernel {
    pub(crate) inner: Kernel,
}

/// What a program is built from: source text, files or both, or else SPIR-V.
#[repr(C)]
pub struct gpuhost_source {
    /// `sizeof` this struct.
    pub size: usize,
    /// Source text, in any encoding.
    pub text: *const c_char,
    /// A NULL-terminated list of the paths of source files.
    pub files: *const *const c_char,
    /// Headers for `#include`, as a NULL-terminated list in which each name is followed by its
    /// text.
    pub headers: *const *const c_char,
    /// The compiler's options, `-D` and `-I` among them.
    pub options: *const c_char,
    /// A SPIR-V module.
    pub spirv: *const c_void,
    /// The size of that module in bytes.
    pub spirv_size: usize,
}

impl gpuhost_program {
    /// Wraps a program, and copies its log into a C string that lives as long as the handle.
    pub(crate) fn new(program: Program) -> Self {
        let log = CString::new(program.log()).unwrap_or_default();
        gpuhost_program { inner: program, log }
    }
}

/// Checks a `gpuhost_source`, and copies it into the `Source` that it describes.
pub(crate) unsafe fn convert_source(given: *const gpuhost_source) -> Result<Source> {
    let given = copy_struct(borrow(given, "source")?, "source")?;
    let files = text_list(given.files, "files")?;

    let has_text = !given.text.is_null();
    let has_source_code = has_text || !files.is_empty();
    let has_spirv = given.spirv_size > 0;
    // Exactly one of the two must be given.
    if has_source_code == has_spirv {
        return Err(Error::invalid("`source` needs either text or files, or else SPIR-V"));
    }

    // The source starts empty if there are only files.
    let mut source = if has_spirv {
        Source::spirv(borrow_slice(given.spirv.cast(), given.spirv_size, "spirv")?)?
    } else if has_text {
        source_text(given.text, "text")?.into()
    } else {
        Source::new()
    };
    for file in files {
        source = source.file(file)?;
    }
    source = with_headers(source, given.headers)?;

    let options = optional_text(given.options, "options")?.unwrap_or("");
    Ok(source.options(options))
}

/// Adds the headers of a null-terminated list in which each name is followed by its text.
///
/// `text_pairs` cannot read this list, because a header's text need not be UTF-8.
unsafe fn with_headers(mut source: Source, headers: *const *const c_char) -> Result<Source> {
    if headers.is_null() {
        return Ok(source);
    }

    let mut entry = headers;
    while let Some(name) = optional_text(*entry, "headers")? {
        let text = *entry.add(1);
        if text.is_null() {
            return Err(Error::invalid(format!("in `headers`, {name} has no value")));
        }
        source = source.header(name, &source_text(text, "headers")?);
        entry = entry.add(2);
    }
    Ok(source)
}

/// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build(
    gpu: *const gpuhost_context,
    source: *const c_char,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    return_handle(program, || {
        let source = source_text(source, "source")?;
        borrow_context(gpu)?.build(source).map(gpuhost_program::new)
    })
}

/// Like `gpuhost_build`, with files, headers and options. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_from(
    gpu: *const gpuhost_context,
    source: *const gpuhost_source,
    program: *mut *mut gpuhost_program,
) -> gpuhost_status {
    return_handle(program, || {
        let gpu = borrow_context(gpu)?;
        let source = convert_source(source)?;
        gpu.build(source).map(gpuhost_program::new)
    })
}

/// Like `gpuhost_build_from`, but returns at once. Get the program with `gpuhost_task_program`.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_build_async(
    gpu: *const gpuhost_context,
    source: *const gpuhost_source,
    task: *mut *mut gpuhost_task,
) -> gpuhost_status {
    return_handle(task, || {
        let started = borrow_context(gpu)?.build_async(convert_source(source)?);
        Ok(gpuhost_task::new(started, |program| Ok(TaskOutput::Program(program))))
    })
}

/// Returns whether the program came from the cache, so that nothing was compiled. Returns false if
/// `program` is NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_was_cached(program: *const gpuhost_program) -> bool {
    program.as_ref().is_some_and(|program| program.inner.was_cached())
}

/// Returns the compiler's warnings, or NULL if `program` is NULL. The text belongs to the program.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_log(program: *const gpuhost_program) -> *const c_char {
    program.as_ref().map_or(null(), |program| program.log.as_ptr())
}

/// Frees a program. Its kernels stay usable. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_program_free(it: *mut gpuhost_program) {
    free_handle(it);
}

/// Finds one of a program's kernels. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_new(
    program: *const gpuhost_program,
    name: *const c_char,
    kernel: *mut *mut gpuhost_kernel,
) -> gpuhost_status {
    return_handle(kernel, || {
        let program = &borrow(program, "program")?.inner;
        let name = required_text(name, "name")?;
        Ok(gpuhost_kernel { inner: program.kernel(name)? })
    })
}

/// Returns the largest work-group size that is sure to work for the kernel, or 0 if `kernel` is
/// NULL. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_work_group_limit(kernel: *const gpuhost_kernel) -> usize {
    kernel.as_ref().map_or(0, |kernel| kernel.inner.work_group_limit())
}

/// Frees a kernel. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuhost_kernel_free(it: *mut gpuhost_kernel) {
    free_handle(it);
}
