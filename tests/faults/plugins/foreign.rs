//! A root module that is not the host's, under the name that the host looks for.

#![allow(unsafe_code, non_local_definitions, non_camel_case_types, dead_code)]
#![allow(missing_docs, clippy::undocumented_unsafe_blocks)]

use abi_stable::library::RootModule;
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics, export_root_module};

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    #[sabi(last_prefix_field)]
    pub create: extern "C" fn(u8) -> u8,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "gpuhost_plugin";
    const NAME: &'static str = "gpuhost_plugin";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new(super::ABI_VERSION);
}

extern "C" fn create(_: u8) -> u8 {
    std::process::abort()
}

#[export_root_module]
fn root() -> RootRef {
    Root { create }.leak_into_prefix()
}
