//! Checks the pointers, strings and structs that C passes in, and turns them into Rust values.
//!
//! A mistake that can be detected, such as a null pointer, becomes an `Invalid` error. Each helper
//! takes the `name` of the parameter or field for that error's message. A pointer that is not null
//! is trusted, as the header's contract allows.

use std::ffi::{CStr, c_char, c_void};

use gpuhost::{Error, Result};

/// A struct whose `size` field is larger than this was not initialised.
const LARGEST_STRUCT: usize = 4096;

pub fn null_error(name: &str) -> Error {
    Error::invalid(format!("`{name}` is null"))
}

/// Borrows what `pointer` points to, or fails if it is null.
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| null_error(name))
}

/// Borrows what `pointer` points to mutably, or fails if it is null.
pub unsafe fn borrow_mut<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    pointer.as_mut().ok_or_else(|| null_error(name))
}

/// Writes `value` to an output parameter, or fails if that is null.
pub unsafe fn write_out<T>(pointer: *mut T, name: &str, value: T) -> Result<()> {
    if pointer.is_null() {
        return Err(null_error(name));
    }
    pointer.write(value);
    Ok(())
}

/// Borrows a UTF-8 string that may be null.
pub unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    if text.is_null() {
        return Ok(None);
    }
    match CStr::from_ptr(text).to_str() {
        Ok(text) => Ok(Some(text)),
        Err(cause) => Err(Error::invalid(format!("`{name}` is not UTF-8: {cause}"))),
    }
}

/// Borrows a UTF-8 string, or fails if it is null.
pub unsafe fn required_text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    optional_text(text, name)?.ok_or_else(|| null_error(name))
}

/// Copies a kernel's source text, which may have any encoding, into a `String`. Fails if it is
/// null.
///
/// A `String` must be UTF-8, so each byte that is not becomes an octal escape, such as `\351`. In a
/// string literal the compiler turns the escape back into that byte, and in a comment the escape
/// does no harm.
pub unsafe fn source_text(text: *const c_char, name: &str) -> Result<String> {
    if text.is_null() {
        return Err(null_error(name));
    }

    let mut escaped = String::new();
    for chunk in CStr::from_ptr(text).to_bytes().utf8_chunks() {
        escaped += chunk.valid();
        for byte in chunk.invalid() {
            escaped += &format!("\\{byte:o}");
        }
    }
    Ok(escaped)
}

/// Borrows the strings of a null-terminated list. A null list is empty.
pub unsafe fn text_list<'a>(list: *const *const c_char, name: &str) -> Result<Vec<&'a str>> {
    let mut texts = Vec::new();
    if list.is_null() {
        return Ok(texts);
    }

    let mut entry = list;
    while let Some(text) = optional_text(*entry, name)? {
        texts.push(text);
        entry = entry.add(1);
    }
    Ok(texts)
}

/// Borrows a null-terminated list in which each key is followed by its value.
pub unsafe fn text_pairs<'a>(
    list: *const *const c_char,
    name: &str,
) -> Result<Vec<(&'a str, &'a str)>> {
    let mut texts = text_list(list, name)?.into_iter();
    let mut pairs = Vec::new();
    while let Some(key) = texts.next() {
        let Some(value) = texts.next() else {
            return Err(Error::invalid(format!("in `{name}`, {key} has no value")));
        };
        pairs.push((key, value));
    }
    Ok(pairs)
}

/// Borrows `len` values. `start` may be null if `len` is 0.
pub unsafe fn borrow_slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    let start = valid_slice_start(start.cast_mut(), len, name)?;
    Ok(std::slice::from_raw_parts(start, len))
}

/// Borrows `len` bytes to write to. `start` may be null if `len` is 0.
pub unsafe fn borrow_bytes_mut<'a>(
    start: *mut c_void,
    len: usize,
    name: &str,
) -> Result<&'a mut [u8]> {
    let start = valid_slice_start(start.cast::<u8>(), len, name)?;
    Ok(std::slice::from_raw_parts_mut(start, len))
}

/// Checks that `len` values at `start` can be a Rust slice, and returns the pointer to make it
/// from.
///
/// C may pass null for no values, but even an empty slice cannot start at null. So an empty one
/// gets a dangling pointer instead. A slice also cannot have more than `isize::MAX` bytes.
fn valid_slice_start<T>(start: *mut T, len: usize, name: &str) -> Result<*mut T> {
    if len == 0 {
        return Ok(std::ptr::dangling_mut());
    }
    if start.is_null() {
        return Err(null_error(name));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format!("`{name}` cannot have the size {len}")));
    }
    Ok(start)
}

/// Copies downloaded `bytes` to `data`, which must have exactly their size.
pub unsafe fn copy_out(bytes: &[u8], data: *mut c_void, size: usize) -> Result<()> {
    if bytes.len() != size {
        let message = format!("the download has {} bytes, and not {size}", bytes.len());
        return Err(Error::invalid(message));
    }
    borrow_bytes_mut(data, size, "data")?.copy_from_slice(bytes);
    Ok(())
}

/// Copies one of C's structs that start with their size, if it has gained no fields since its first
/// release.
///
/// [`copy_extended_struct`] has the rules.
pub unsafe fn copy_struct<T>(given: *const T, name: &str) -> Result<T> {
    copy_extended_struct(given, size_of::<T>(), name)
}

/// Copies one of C's structs that start with their size, whichever release it was compiled for.
/// The struct had `first_release_size` bytes in its first release, and may have grown since.
///
/// `T` must start with its size as a `usize`, and must be valid when it is all zeroes. The caller
/// may have been compiled with another release's header:
///
/// - An older struct is shorter. The fields that it lacks are zero in the copy.
/// - A newer struct is longer. It is accepted if the fields that this release lacks are zero.
///
/// A null pointer gives a struct of zeroes.
pub unsafe fn copy_extended_struct<T>(
    given: *const T,
    first_release_size: usize,
    name: &str,
) -> Result<T> {
    let mut copy: T = std::mem::zeroed();
    if given.is_null() {
        return Ok(copy);
    }

    // A size that no release could have means that the caller has not set the field.
    let size = *given.cast::<usize>();
    let is_in_range = (first_release_size..=LARGEST_STRUCT).contains(&size);
    if !is_in_range || !size.is_multiple_of(align_of::<T>()) {
        let message = format!("`{name}` has the size {size}, and not {}", size_of::<T>());
        return Err(Error::invalid(message)
            .with_advice("Set its first field to `sizeof` the struct, and the rest to zero."));
    }

    // Bytes past `known_size` are a newer release's fields. A caller that has set one wants
    // something that this release cannot do.
    let known_size = size.min(size_of::<T>());
    let bytes = borrow_slice(given.cast::<u8>(), size, name)?;
    require_zeroed(&bytes[known_size..], name)?;

    given.cast::<u8>().copy_to_nonoverlapping((&raw mut copy).cast(), known_size);
    Ok(copy)
}

/// Fails unless `bytes` are all zero. They are the part of a struct that only a later release can
/// give a meaning, and ignoring them would silently drop an option that the caller has set.
pub fn require_zeroed(bytes: &[u8], name: &str) -> Result<()> {
    if bytes.iter().any(|&byte| byte != 0) {
        let message = format!("`{name}` uses a field that needs a newer libgpuhost");
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// Returns what a C constant stands for. The constants count from zero, in the order of `values`.
pub fn look_up_constant<T: Copy>(values: &[T], constant: u32, name: &str) -> Result<T> {
    match values.get(constant as usize) {
        Some(&value) => Ok(value),
        None => Err(Error::invalid(format!("{constant} is no value of `{name}`"))),
    }
}

/// The `user` pointer that a caller wants passed to its callbacks.
#[derive(Clone, Copy)]
pub struct UserData(*mut c_void);

// SAFETY: the library never dereferences the pointer, and the header tells the caller on which
// threads each callback runs.
unsafe impl Send for UserData {}
unsafe impl Sync for UserData {}

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        UserData(pointer)
    }

    pub fn pointer(self) -> *mut c_void {
        self.0
    }
}
