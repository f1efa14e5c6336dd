//! Passes results to C through a function's last parameter, and frees them again.
//!
//! Each `return_` function runs the body of a C function under [`return_status`], so an error or a
//! panic becomes a status. A handle or a struct belongs to the caller until it comes back to the
//! matching `free_` function.
//!
//! A *handle* is a pointer to a Rust value that C cannot look into. A *struct* has fields that C
//! reads. Its *arena* owns the strings and lists that those fields point to.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use gpuhost::Result;

use crate::arena::{Arena, WithArena};
use crate::boundary::write_out;
use crate::error::{gpuhost_status, return_status};

/// Sets `out` to a new handle that owns what `make` returns, or to null if `make` fails.
pub unsafe fn return_handle<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> gpuhost_status {
    return_status(|| {
        // This refuses a null `out` before any work is done, and leaves null there if `make` fails.
        write_out(out, "the last parameter", null_mut())?;
        let handle = Box::new(make()?);
        out.write(Box::into_raw(handle));
        Ok(())
    })
}

/// Like [`return_handle`], for a struct whose fields C reads. `make` stores whatever those fields
/// point to in the arena, which is freed with the struct.
pub unsafe fn return_struct<T>(
    out: *mut *mut T,
    make: impl FnOnce(&mut Arena) -> Result<T>,
) -> gpuhost_status {
    // A `WithArena<T>` starts with its `T`, so C can use a pointer to it as a pointer to the `T`.
    return_handle(out.cast::<*mut WithArena<T>>(), || WithArena::try_new(make))
}

/// Like [`return_struct`], for a function whose last parameter may be null.
///
/// `work` always runs. `convert` turns its result into the struct, and is skipped if `out` is null,
/// since the caller then wants only the status.
pub unsafe fn return_optional_struct<V, T>(
    out: *mut *mut T,
    work: impl FnOnce() -> Result<V>,
    convert: impl FnOnce(&mut Arena, V) -> T,
) -> gpuhost_status {
    if out.is_null() {
        return return_status(|| work().map(drop));
    }
    return_struct(out, |arena| {
        let result = work()?;
        Ok(convert(arena, result))
    })
}

/// Sets `out` to the plain value that `compute` returns. If that fails, `out` is left as it is.
pub unsafe fn return_value<T>(out: *mut T, compute: impl FnOnce() -> Result<T>) -> gpuhost_status {
    return_status(|| {
        let value = compute()?;
        write_out(out, "the last parameter", value)
    })
}

/// Frees a handle from [`return_handle`]. Null is allowed.
pub unsafe fn free_handle<T>(handle: *mut T) {
    if handle.is_null() {
        return;
    }
    // A panic must not unwind into C, and a `_free` function has no status to report it with.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(Box::from_raw(handle))));
}

/// Frees a struct from [`return_struct`], together with its arena. Null is allowed.
pub unsafe fn free_struct<T>(value: *mut T) {
    free_handle(value.cast::<WithArena<T>>());
}
