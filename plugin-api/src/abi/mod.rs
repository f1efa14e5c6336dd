//! The frozen C layouts. Changing any type here, even by appending, rejects every existing plugin.

#![allow(unsafe_code, non_local_definitions, non_camel_case_types)]
// What `abi_stable` derives has no documentation or safety comments of its own.
#![allow(missing_docs, clippy::undocumented_unsafe_blocks)]

mod object;
mod raw;
mod root;

pub use object::Object;
pub(crate) use object::{IS_IN_PLUGIN, contain};
pub use raw::Raw;
pub use root::{ROOT_SYMBOL, RootHeader, instantiate};
pub(crate) use root::{Root, RootRef};
