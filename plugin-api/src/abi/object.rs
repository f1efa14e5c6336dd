//! A reference-counted implementation of an interface, callable from any library and any thread.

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
    /// Wraps an implementation. A proxy is unwrapped, so passing it to and fro adds no layers.
    pub fn new<I: Interface + ?Sized>(value: &Arc<I>) -> Self {
        value.remote().cloned().unwrap_or_else(|| Object {
            this: Arc::into_raw(Arc::new(value.clone())).cast(),
            signature: I::signature().into(),
            call: call::<I>,
            retain: retain::<I>,
            release: release::<I>,
        })
    }

    /// The object as the interface `I`, if both sides declare `I` alike.
    pub fn cast<I: Interface + ?Sized>(self) -> Result<Arc<I>> {
        let (ours, theirs) = (I::signature(), self.signature.as_str());
        if ours == theirs {
            return Ok(I::proxy(self));
        }
        let lines = |text: &'static str| text.lines().chain(["no further method"]);
        let (wanted, found) = lines(ours).zip(lines(theirs)).find(|(a, b)| a != b).unzip();
        let message = format!(
            "interface {} revision {} is declared in two ways: expected {}, found {}",
            I::NAME,
            I::REVISION,
            wanted.unwrap_or_default(),
            found.unwrap_or_default(),
        );
        Err(Error::new(ErrorKind::Plugin, message)
            .with_advice("Rebuild the plugin. An interface that changes needs a new revision."))
    }

    /// Calls the method with this index.
    pub fn call<T: Value>(&self, method: u32, arguments: &mut [Raw<'_>]) -> Result<T> {
        // SAFETY: `call` was made for the type behind `this`, which `self` keeps alive.
        unsafe { (self.call)(self.this, method, arguments.into()) }.into_result()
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

/// Whether this copy of the crate is in a plugin's library, and not in the application.
pub(crate) static IS_IN_PLUGIN: AtomicBool = AtomicBool::new(false);

/// Runs `body`, turning a panic into an error: unwinding into another library ends the process.
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// The error for a panic of this library's code.
pub(crate) fn panicked(panic: &dyn Any) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    if IS_IN_PLUGIN.load(Relaxed) {
        Error::new(ErrorKind::Panicked, format!("the plugin panicked: {text}"))
            .with_advice("This is a bug in the plugin. Report it to the plugin's author.")
    } else {
        Error::new(ErrorKind::Panicked, format!("the application panicked: {text}"))
    }
}

unsafe extern "C" fn call<I: Interface + ?Sized>(
    this: *const (),
    method: u32,
    mut arguments: RSliceMut<'_, Raw<'_>>,
) -> Raw<'static> {
    // SAFETY: `Object::new::<I>` made `this`, and the calling object keeps it alive.
    let this = unsafe { &*this.cast::<Arc<I>>() };
    Raw::from_result(contain(|| this.dispatch(method, &mut arguments)))
}

unsafe extern "C" fn retain<I: Interface + ?Sized>(this: *const ()) {
    // SAFETY: `Object::new::<I>` made `this` with `Arc::into_raw`, and the caller holds a count.
    unsafe { Arc::increment_strong_count(this.cast::<Arc<I>>()) }
}

unsafe extern "C" fn release<I: Interface + ?Sized>(this: *const ()) {
    // SAFETY: `Object::new::<I>` made `this` with `Arc::into_raw`, and the caller gives up a count.
    let last = unsafe { Arc::from_raw(this.cast::<Arc<I>>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(last)));
}
