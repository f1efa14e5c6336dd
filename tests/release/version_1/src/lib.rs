//! Version 1 of the plugin ABI, written out with no help from `gpuhost-plugin-api`: the C layouts
//! here, the signatures in `interfaces.txt`, and the device commands in [`commands`].
//!
//! Whatever differs from version 1 is a panic, which ends the process and so fails the test.

#![allow(non_local_definitions, non_camel_case_types)]

pub mod commands;

use std::sync::Arc;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RSlice, RSliceMut, RStr, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};
use serde_json::Value;

/// The signature of every interface, with an empty line between them.
pub const INTERFACES: &str = include_str!("../interfaces.txt");

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    #[sabi(last_prefix_field)]
    pub create: extern "C" fn(log: Object) -> Raw<'static>,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "gpuhost_plugin";
    const NAME: &'static str = "gpuhost_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Object {
    this: *const (),
    signature: RStr<'static>,
    call: unsafe extern "C" fn(*const (), u32, RSliceMut<'_, Raw<'_>>) -> Raw<'static>,
    retain: unsafe extern "C" fn(*const ()),
    release: unsafe extern "C" fn(*const ()),
}

#[repr(u8)]
#[derive(StableAbi)]
pub enum Raw<'a> {
    Nothing,
    Number(u64),
    Bytes(RVec<u8>),
    Lent(RSlice<'a, u8>),
    LentMut(RSliceMut<'a, u8>),
    Object(Object),
    List(RVec<Raw<'a>>),
    Failure(RVec<u8>),
}

// SAFETY: the ABI demands it of every implementation.
unsafe impl Send for Object {}
// SAFETY: as for `Send`.
unsafe impl Sync for Object {}

type Methods = dyn Fn(&str, &[Raw<'_>]) -> Raw<'static> + Send + Sync;

struct Implementation(&'static str, Box<Methods>);

fn method_names(signature: &str) -> impl Iterator<Item = &str> {
    signature.lines().skip(1).map(|line| line.split('(').next().unwrap())
}

/// An object whose `methods` are called by name. `interface` is a name and a revision from
/// `interfaces.txt`, or else a whole signature.
pub fn object(
    interface: &'static str,
    methods: impl Fn(&str, &[Raw<'_>]) -> Raw<'static> + Send + Sync + 'static,
) -> Raw<'static> {
    unsafe extern "C" fn call(
        this: *const (),
        method: u32,
        arguments: RSliceMut<'_, Raw<'_>>,
    ) -> Raw<'static> {
        // SAFETY: here and below, `this` is the `Arc` that `object` made, and the caller holds a count.
        let Implementation(signature, methods) = unsafe { &*this.cast() };
        methods(method_names(signature).nth(method as usize).unwrap(), &arguments)
    }
    unsafe extern "C" fn retain(this: *const ()) {
        unsafe { Arc::<Implementation>::increment_strong_count(this.cast()) }
    }
    unsafe extern "C" fn release(this: *const ()) {
        unsafe { Arc::<Implementation>::decrement_strong_count(this.cast()) }
    }
    let mut known = INTERFACES.trim().split("\n\n");
    let signature = known.find(|it| it.lines().next() == Some(interface)).unwrap_or(interface);
    let this = Arc::into_raw(Arc::new(Implementation(signature, Box::new(methods)))).cast();
    Raw::Object(Object { this, signature: signature.into(), call, retain, release })
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: `self` owns one count of `this`.
        unsafe { (self.release)(self.this) }
    }
}

impl<'a> Raw<'a> {
    /// Calls a method of the other side's object, whose signature must be that of version 1.
    pub fn call<const N: usize>(&self, method: &str, mut arguments: [Raw<'_>; N]) -> Raw<'static> {
        let Raw::Object(object) = self else { panic!("not an object") };
        let signature = object.signature.as_str();
        assert!(INTERFACES.trim().split("\n\n").any(|it| it == signature), "{signature}");
        let index = method_names(signature).position(|name| name == method).unwrap();
        // SAFETY: `call` was made for `this`, which `self` keeps alive.
        match unsafe { (object.call)(object.this, index as u32, (&mut arguments[..]).into()) } {
            Raw::Failure(error) => panic!("{method}: {}", String::from_utf8_lossy(&error)),
            result => result,
        }
    }

    /// An owned copy, to keep or to pass on.
    pub fn copy(&self) -> Raw<'static> {
        match self {
            Raw::Number(number) => Raw::Number(*number),
            Raw::List(items) => list(items.iter().map(Raw::copy)),
            Raw::Object(object) => {
                // SAFETY: `retain` was made for `this`, which `self` keeps alive.
                unsafe { (object.retain)(object.this) };
                Raw::Object(Object { ..*object })
            }
            other => Raw::Bytes(other.bytes().into()),
        }
    }

    pub fn items(&self) -> &[Raw<'a>] {
        if let Raw::List(items) = self { items } else { panic!("not a list") }
    }

    pub fn number(&self) -> u64 {
        if let Raw::Number(number) = self { *number } else { panic!("not a number") }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Raw::Bytes(bytes) => bytes,
            Raw::Lent(bytes) => bytes,
            _ => panic!("not bytes"),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }
}

pub fn list<'a>(items: impl IntoIterator<Item = Raw<'a>>) -> Raw<'a> {
    Raw::List(items.into_iter().collect())
}

pub fn text(text: &str) -> Raw<'_> {
    Raw::Lent(text.as_bytes().into())
}

pub fn record(value: Value) -> Raw<'static> {
    Raw::Bytes(value.to_string().into_bytes().into())
}

/// The answer to `extension(name, revision)` of a plugin that has just one.
pub fn extension(
    asked: &[Raw<'_>],
    name: &str,
    make: impl FnOnce() -> Raw<'static>,
) -> Raw<'static> {
    list((asked[0].bytes() == name.as_bytes() && asked[1].number() == 1).then(make))
}

/// Exports `create`, which makes a `gpuhost.plugin 1`, as the library's root.
#[macro_export]
macro_rules! export {
    ($create:ident) => {
        #[abi_stable::export_root_module]
        fn root() -> $crate::RootRef {
            abi_stable::prefix_type::PrefixTypeTrait::leak_into_prefix($crate::Root {
                create: $create,
            })
        }
    };
}
