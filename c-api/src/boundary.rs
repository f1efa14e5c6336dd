//! Taking C's pointers and texts in, and keeping what C is shown alive.

use std::any::Any;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

use gpuhost::{Error, Result};

use crate::error::{gpuhost_status, guard};

/// A struct that says that it is larger than this was not initialised.
const LARGEST_STRUCT: usize = 4096;

fn is_null(name: &str) -> Error {
    Error::invalid(format!("`{name}` is null"))
}

pub unsafe fn get<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| is_null(name))
}

fn non_null<T>(pointer: *const T, name: &str) -> Result<*const T> {
    if pointer.is_null() { Err(is_null(name)) } else { Ok(pointer) }
}

pub unsafe fn get_mut<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    pointer.as_mut().ok_or_else(|| is_null(name))
}

pub unsafe fn set<T>(pointer: *mut T, name: &str, value: T) -> Result<()> {
    (!pointer.is_null()).then(|| pointer.write(value)).ok_or_else(|| is_null(name))
}

pub unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    let text = (!text.is_null()).then(|| CStr::from_ptr(text).to_str());
    text.transpose().map_err(|cause| Error::invalid(format!("`{name}` is not UTF-8: {cause}")))
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    optional_text(text, name)?.ok_or_else(|| is_null(name))
}

/// A list that ends with null, or is null.
pub unsafe fn texts<'a>(mut list: *const *const c_char, name: &str) -> Result<Vec<&'a str>> {
    let mut texts = Vec::new();
    while let Some(text) = list.as_ref().map_or(Ok(None), |it| optional_text(*it, name))? {
        texts.push(text);
        list = list.add(1);
    }
    Ok(texts)
}

/// Such a list of names and values in turn.
pub unsafe fn pairs<'a>(list: *const *const c_char, name: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let lone = |first| Error::invalid(format!("in `{name}`, {first} has no value"));
    texts(list, name)?
        .chunks(2)
        .map(|it| Ok((it[0], *it.get(1).ok_or_else(|| lone(it[0]))?)))
        .collect()
}

/// It may be null if it is empty.
pub unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    Ok(std::slice::from_raw_parts(checked(start.cast_mut(), len, name)?, len))
}

pub unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize, name: &str) -> Result<&'a mut [u8]> {
    Ok(std::slice::from_raw_parts_mut(checked(start.cast(), len, name)?, len))
}

/// Copies `bytes` to `data`, which must have exactly their size.
pub unsafe fn copy_out(bytes: &[u8], data: *mut c_void, size: usize) -> Result<()> {
    if bytes.len() != size {
        let message = format!("the download has {} bytes, and not {size}", bytes.len());
        return Err(Error::invalid(message));
    }
    bytes_mut(data, size, "data")?.copy_from_slice(bytes);
    Ok(())
}

fn checked<T>(start: *mut T, len: usize, name: &str) -> Result<*mut T> {
    match len {
        0 => Ok(std::ptr::dangling_mut()),
        _ if start.is_null() => Err(is_null(name)),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(Error::invalid(format!("`{name}` cannot have the size {len}")))
        }
        _ => Ok(start),
    }
}

/// A copy of a struct that starts with its size, and is valid when all zeroes, as null makes it.
/// One from a later header will do while it uses none of its new fields.
pub unsafe fn sized<T>(given: *const T, name: &str) -> Result<T> {
    grown(given, size_of::<T>(), name)
}

/// The same for a struct that had `first_size` bytes when it was first released.
pub unsafe fn grown<T>(given: *const T, first_size: usize, name: &str) -> Result<T> {
    let mut copy: T = std::mem::zeroed();
    let Some(&size) = given.cast::<usize>().as_ref() else { return Ok(copy) };
    if !(first_size..=LARGEST_STRUCT).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
        let message = format!("`{name}` has the size {size}, and not {}", size_of::<T>());
        return Err(Error::invalid(message)
            .with_advice("Set its first field to `sizeof` the struct, and the rest to zero."));
    }
    let known = size.min(size_of::<T>());
    unused(&slice(given.cast::<u8>(), size, name)?[known..], name)?;
    given.cast::<u8>().copy_to_nonoverlapping((&raw mut copy).cast(), known);
    Ok(copy)
}

/// Source text in any encoding. A byte that is not UTF-8 becomes an octal escape, which means the
/// same in a literal, and nothing in a comment.
pub unsafe fn source_text(text: *const c_char, name: &str) -> Result<String> {
    let mut escaped = String::new();
    for chunk in CStr::from_ptr(non_null(text, name)?).to_bytes().utf8_chunks() {
        escaped += chunk.valid();
        escaped.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:o}")));
    }
    Ok(escaped)
}

/// What a caller gives to its callbacks. It says itself on which threads they may run.
#[derive(Clone, Copy)]
pub struct User(*mut c_void);

unsafe impl Send for User {}
unsafe impl Sync for User {}

impl User {
    pub fn new(pointer: *mut c_void) -> Self {
        User(pointer)
    }

    pub fn pointer(self) -> *mut c_void {
        self.0
    }
}

/// Checks bytes of a struct that only a later release may give a meaning.
pub fn unused(bytes: &[u8], name: &str) -> Result<()> {
    let newer = || Error::invalid(format!("`{name}` uses a field that needs a newer libgpuhost"));
    bytes.iter().all(|&it| it == 0).then_some(()).ok_or_else(newer)
}

/// One of a list of constants, which count from zero.
pub fn listed<T: Copy>(list: &[T], constant: u32, name: &str) -> Result<T> {
    let unknown = || Error::invalid(format!("{constant} is no value of `{name}`"));
    list.get(constant as usize).copied().ok_or_else(unknown)
}

/// Gives the caller what `make` returns, or null.
pub unsafe fn give<T>(made: *mut *mut T, make: impl FnOnce() -> Result<T>) -> gpuhost_status {
    guard(|| {
        set(made, "the last parameter", null_mut())?;
        made.write(Box::into_raw(Box::new(make()?)));
        Ok(())
    })
}

/// The same for a struct that C reads.
pub unsafe fn show<T>(
    made: *mut *mut T,
    make: impl FnOnce(&mut Arena) -> Result<T>,
) -> gpuhost_status {
    give(made.cast::<*mut Shown<T>>(), || {
        let mut arena = Arena::default();
        Ok(Shown { value: make(&mut arena)?, _arena: arena })
    })
}

/// The same, unless the caller wants none.
pub unsafe fn show_if_wanted<V, T>(
    made: *mut *mut T,
    make: impl FnOnce() -> Result<V>,
    convert: impl FnOnce(&mut Arena, V) -> T,
) -> gpuhost_status {
    match made.is_null() {
        true => guard(|| make().map(drop)),
        false => show(made, |arena| Ok(convert(arena, make()?))),
    }
}

/// Sets `place` to what `find` returns.
pub unsafe fn tell<T>(place: *mut T, find: impl FnOnce() -> Result<T>) -> gpuhost_status {
    guard(|| set(place, "the last parameter", find()?))
}

pub unsafe fn free<T>(given: *mut T) {
    let drop_it = || (!given.is_null()).then(|| drop(Box::from_raw(given)));
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(drop_it));
}

/// A struct that C reads, and all that it points to. C's pointer to the one is a pointer to this.
#[repr(C)]
pub(crate) struct Shown<T> {
    pub value: T,
    _arena: Arena,
}

impl<T> Shown<T> {
    pub fn new(make: impl FnOnce(&mut Arena) -> T) -> Self {
        let mut arena = Arena::default();
        Shown { value: make(&mut arena), _arena: arena }
    }
}

#[derive(Default)]
pub(crate) struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    pub fn keep<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        let start = values.as_ptr();
        self.0.push(Box::new(values));
        start
    }

    pub fn text(&mut self, text: impl AsRef<str>) -> *const c_char {
        let text = CString::new(text.as_ref().replace('\0', " ")).unwrap_or_default();
        self.keep(text.into_bytes_with_nul()).cast()
    }

    pub fn optional(&mut self, text: Option<impl AsRef<str>>) -> *const c_char {
        text.map_or(null(), |text| self.text(text))
    }

    /// Pointers to the items, so that those can grow, and then null.
    pub fn list<I, T: 'static>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut convert: impl FnMut(&mut Self, I) -> T,
    ) -> *const *const T {
        let values: Vec<_> = items.into_iter().map(|item| convert(self, item)).collect();
        let pointers = values.iter().map(std::ptr::from_ref).chain([null()]).collect();
        self.keep(values);
        self.keep(pointers)
    }

    /// The texts, and then null.
    pub fn texts(&mut self, texts: impl IntoIterator<Item: AsRef<str>>) -> *const *const c_char {
        let pointers = texts.into_iter().map(|text| self.text(text)).chain([null()]).collect();
        self.keep(pointers)
    }
}
