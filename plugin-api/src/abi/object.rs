//! A reference-counted implementation of an interface, callable from any library and any thread.
//!
//! The library that receives an [`Object`] calls it through a *proxy*: a value that implements the
//! interface's trait by forwarding each call. An interface's *signature* is a text with a line for
//! each method, by which two libraries check that they declare it alike.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use abi_stable::StableAbi;
use abi_stable::std_types::{RSliceMut, RStr};

use super::Raw;
use crate::interface::{Interface, Value};
use crate::{Error, ErrorKind, Result};

/// An implementation of some interface, whose Rust type is known only to the library that made it.
#[repr(C)]
#[derive(StableAbi)]
pub struct Object {
    /// Points to an `Arc<Arc<I>>`'s contents. The outer `Arc` makes the pointer thin.
    this: *const (),
    /// The interface's name, revision and methods, as [`Interface::signature`] writes them.
    signature: RStr<'static>,
    call: unsafe extern "C" fn(*const (), u32, RSliceMut<'_, Raw<'_>>) -> Raw<'static>,
    retain: unsafe extern "C" fn(*const ()),
    release: unsafe extern "C" fn(*const ()),
}

// SAFETY: `this` is an `Arc` of an `Interface`, which is `Send + Sync`.
unsafe impl Send for Object {}
// SAFETY: as for `Send`.
unsafe impl Sync for Object {}

impl Object {
    /// Wraps an implementation so that it can be passed to another library.
    ///
    /// If `value` is a proxy, this returns the object that it forwards to. So passing an object to
    /// and fro adds no layers.
    pub fn new<I: Interface + ?Sized>(value: &Arc<I>) -> Self {
        if let Some(object_behind_proxy) = value.remote() {
            return object_behind_proxy.clone();
        }
        Object {
            this: Arc::into_raw(Arc::new(value.clone())).cast(),
            signature: I::signature().into(),
            call: call::<I>,
            retain: retain::<I>,
            release: release::<I>,
        }
    }

    /// Returns a proxy through which the object is called as the interface `I`. Fails, and names
    /// the first difference, unless both libraries declare `I` alike.
    pub fn cast<I: Interface + ?Sized>(self) -> Result<Arc<I>> {
        let ours = I::signature();
        let theirs = self.signature.as_str();
        if ours == theirs {
            return Ok(I::proxy(self));
        }

        let (expected, found) = first_difference(ours, theirs).unwrap_or_default();
        let message = format!(
            "interface {} revision {} is declared in two ways: expected {expected}, found {found}",
            I::NAME,
            I::REVISION,
        );
        Err(Error::new(ErrorKind::Plugin, message)
            .with_advice("Rebuild the plugin. An interface that changes needs a new revision."))
    }

    /// Calls the method with this index.
    pub fn call<T: Value>(&self, method: u32, arguments: &mut [Raw<'_>]) -> Result<T> {
        // SAFETY: `call` was made for the type behind `this`, which `self` keeps alive.
        let result = unsafe { (self.call)(self.this, method, arguments.into()) };
        result.into_result()
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        // SAFETY: `retain` was made for the type behind `this`, which `self` keeps alive.
        unsafe { (self.retain)(self.this) };
        Object { ..*self }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: `self` owns one count of `this`, and gives it up here.
        unsafe { (self.release)(self.this) }
    }
}

/// The first pair of lines in which two signatures differ, to show in an error message.
fn first_difference<'a>(ours: &'a str, theirs: &'a str) -> Option<(&'a str, &'a str)> {
    // The extra line shows the difference when one signature is the start of the other.
    const END: &str = "no further method";
    let our_lines = ours.lines().chain([END]);
    let their_lines = theirs.lines().chain([END]);
    our_lines.zip(their_lines).find(|(our_line, their_line)| our_line != their_line)
}

/// Whether this copy of the crate is in a plugin's library, and not in the application.
pub(crate) static IS_IN_PLUGIN: AtomicBool = AtomicBool::new(false);

/// Runs `body`, and turns a panic into an error. A panic that unwound into another library would
/// end the process.
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// Makes the error for a panic of this library's code, from what `catch_unwind` has caught.
fn panicked(panic: &dyn Any) -> Error {
    let text = if let Some(formatted) = panic.downcast_ref::<String>() {
        formatted.as_str()
    } else if let Some(&literal) = panic.downcast_ref::<&str>() {
        literal
    } else {
        "no message"
    };

    // The same code runs in plugins and in the application, and must blame the right one.
    if IS_IN_PLUGIN.load(Relaxed) {
        Error::new(ErrorKind::Panicked, format!("the plugin panicked: {text}"))
            .with_advice("This is a bug in the plugin. Report it to the plugin's author.")
    } else {
        Error::new(ErrorKind::Panicked, format!("the application panicked: {text}"))
    }
}

/// Runs one method of an [`Object`], in the library that made the object. An error or a panic is
/// encoded in the result, since neither can cross a C function otherwise.
unsafe extern "C" fn call<I: Interface + ?Sized>(
    this: *const (),
    method: u32,
    mut arguments: RSliceMut<'_, Raw<'_>>,
) -> Raw<'static> {
    // SAFETY: `Object::new::<I>` made `this`, and the calling object keeps it alive.
    let this = unsafe { &*this.cast::<Arc<I>>() };
    Raw::from_result(contain(|| this.dispatch(method, &mut arguments)))
}

/// Adds a reference to an [`Object`].
unsafe extern "C" fn retain<I: Interface + ?Sized>(this: *const ()) {
    // SAFETY: `Object::new::<I>` made `this` with `Arc::into_raw`, and the caller holds a count.
    unsafe { Arc::increment_strong_count(this.cast::<Arc<I>>()) }
}

/// Gives up a reference to an [`Object`].
unsafe extern "C" fn release<I: Interface + ?Sized>(this: *const ()) {
    // SAFETY: `Object::new::<I>` made `this` with `Arc::into_raw`, and the caller gives up a count.
    let reference = unsafe { Arc::from_raw(this.cast::<Arc<I>>()) };
    // The last reference runs the implementation's `Drop`, whose panic must not reach the caller.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(reference)));
}
