//! Owns the strings and lists that a C struct points to.
//!
//! Everything in an arena has a heap allocation of its own. A pointer into an arena therefore stays
//! valid when the arena grows or is moved, until the arena is dropped.

use std::any::Any;
use std::ffi::{CString, c_char};
use std::ptr::null;

/// A struct that C reads, together with everything that it points to.
///
/// `value` comes first, so a pointer to this is also a pointer to the value.
#[repr(C)]
pub(crate) struct WithArena<T> {
    pub value: T,
    _arena: Arena,
}

impl<T> WithArena<T> {
    /// Calls `make` with a new arena, and keeps that arena with the struct that `make` returns.
    pub fn new(make: impl FnOnce(&mut Arena) -> T) -> Self {
        let mut arena = Arena::default();
        let value = make(&mut arena);
        WithArena { value, _arena: arena }
    }

    /// Like [`Self::new`], for a `make` that can fail.
    pub fn try_new<E>(make: impl FnOnce(&mut Arena) -> Result<T, E>) -> Result<Self, E> {
        let mut arena = Arena::default();
        let value = make(&mut arena)?;
        Ok(WithArena { value, _arena: arena })
    }
}

/// Keeps values of any type alive, and hands out raw pointers to them.
#[derive(Default)]
pub(crate) struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    /// Stores `values`, and returns a pointer to the first.
    pub fn keep<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        // Moving a `Vec` does not move its items, so this pointer stays valid.
        let start = values.as_ptr();
        self.0.push(Box::new(values));
        start
    }

    /// Stores `text` as a C string. A NUL would end that string early, so it becomes a space.
    pub fn text(&mut self, text: impl AsRef<str>) -> *const c_char {
        let text = CString::new(text.as_ref().replace('\0', " ")).unwrap_or_default();
        self.keep(text.into_bytes_with_nul()).cast()
    }

    /// Like [`Self::text`], but returns null for `None`.
    pub fn optional_text(&mut self, text: Option<impl AsRef<str>>) -> *const c_char {
        match text {
            Some(text) => self.text(text),
            None => null(),
        }
    }

    /// Converts and stores `items`, and returns a null-terminated list of pointers to them.
    ///
    /// C gets pointers, and not an array of the items, because it would need an item's size to
    /// index an array. This way a later release can add fields to the items.
    pub fn list<I, T: 'static>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut convert: impl FnMut(&mut Self, I) -> T,
    ) -> *const *const T {
        let values: Vec<_> = items.into_iter().map(|item| convert(self, item)).collect();
        let pointers = values.iter().map(std::ptr::from_ref).chain([null()]).collect();
        // Moving a `Vec` does not move its items, so the pointers stay valid.
        self.keep(values);
        self.keep(pointers)
    }

    /// Stores `texts` as a null-terminated list of C strings.
    pub fn text_list(
        &mut self,
        texts: impl IntoIterator<Item: AsRef<str>>,
    ) -> *const *const c_char {
        let pointers = texts.into_iter().map(|text| self.text(text)).chain([null()]).collect();
        self.keep(pointers)
    }
}
