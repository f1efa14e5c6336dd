//! C's calling conventions, turned into slices and results and back.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::{ptr, slice};

use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS, cl_int, cl_uint};

use crate::{Handle, Outcome};

/// An OpenCL status as a result.
pub fn check(status: cl_int) -> Outcome {
    if status == CL_SUCCESS { Ok(()) } else { Err(status) }
}

/// Runs `work` and gives its result as an OpenCL status.
pub fn status(work: impl FnOnce() -> Outcome) -> cl_int {
    work().err().unwrap_or(CL_SUCCESS)
}

/// Calls a function that returns a pointer and reports its status through an argument.
pub fn receive(call: impl FnOnce(*mut cl_int) -> Handle) -> Outcome<Handle> {
    let mut status = CL_SUCCESS;
    let handle = call(&mut status);
    check(status).map(|()| handle)
}

/// Runs `work` on behalf of a function that returns a pointer and reports its status in `error`.
///
/// # Safety
/// `error` is null or writable.
pub unsafe fn deliver(error: *mut cl_int, work: impl FnOnce() -> Outcome<Handle>) -> Handle {
    let outcome = work();
    // SAFETY: the caller's promise.
    unsafe { put(error, outcome.err().unwrap_or(CL_SUCCESS)) };
    outcome.unwrap_or(ptr::null_mut())
}

/// Fills an optional output argument.
///
/// # Safety
/// `target` is null or writable.
pub unsafe fn put<T>(target: *mut T, value: T) {
    if !target.is_null() {
        // SAFETY: the caller's promise.
        unsafe { target.write_unaligned(value) };
    }
}

/// A counted array, which is empty when null.
///
/// # Safety
/// `items` is null or points to `count` items that outlive the slice.
pub unsafe fn list<'a, T>(items: *const T, count: cl_uint) -> &'a [T] {
    // SAFETY: the caller's promise.
    if items.is_null() { &[] } else { unsafe { slice::from_raw_parts(items, count as usize) } }
}

/// A list of keys and values up to and including the zero that ends it, which is empty when null.
///
/// # Safety
/// `items` is null or points to such a list, which outlives the slice.
pub unsafe fn properties<'a, T: Default + PartialEq>(items: *const T) -> &'a [T] {
    let mut end = 0;
    // SAFETY: the caller's promise; reading stops at the zero.
    unsafe {
        while !items.is_null() && *items.add(end) != T::default() {
            end += 2;
        }
        list(items, end as cl_uint + 1)
    }
}

/// Answers a call that lists handles.
///
/// # Safety
/// `target` is null or has `room` handles; `count` is null or writable.
pub unsafe fn send_handles(
    handles: &[Handle],
    room: cl_uint,
    target: *mut Handle,
    count: *mut cl_uint,
) -> Outcome {
    if if target.is_null() { count.is_null() } else { room == 0 } {
        return Err(CL_INVALID_VALUE);
    }
    // SAFETY: the caller's promise; at most `room` handles are written.
    unsafe {
        put(count, handles.len() as cl_uint);
        if !target.is_null() {
            target.copy_from(handles.as_ptr(), handles.len().min(room as usize));
        }
    }
    Ok(())
}

/// The last three arguments of every info query.
pub struct Reply {
    room: usize,
    value: *mut c_void,
    size: *mut usize,
}

impl Reply {
    /// # Safety
    /// While the reply lives, `value` is null or has `room` bytes, and `size` is null or writable.
    pub unsafe fn new(room: usize, value: *mut c_void, size: *mut usize) -> Self {
        Self { room, value, size }
    }

    /// Sends `bytes`, cut or padded to `forced_size` if there is one.
    pub fn send(self, mut bytes: Vec<u8>, forced_size: Option<usize>) -> Outcome {
        let size = forced_size.unwrap_or(bytes.len());
        if !self.value.is_null() {
            if self.room < size {
                return Err(CL_INVALID_VALUE);
            }
            bytes.resize(size, 0);
            // SAFETY: `new` was promised `room` bytes, and `size` is no more.
            unsafe { self.value.cast::<u8>().copy_from(bytes.as_ptr(), size) };
        }
        // SAFETY: promised to `new`.
        unsafe { put(self.size, size) };
        Ok(())
    }
}

/// Makes an info query twice, for its size and then for its bytes.
pub fn fetch(query: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Outcome<Vec<u8>> {
    let mut size = 0;
    check(query(0, ptr::null_mut(), &mut size))?;
    let mut bytes = vec![0_u8; size];
    if size > 0 {
        check(query(size, bytes.as_mut_ptr().cast(), ptr::null_mut()))?;
    }
    Ok(bytes)
}
