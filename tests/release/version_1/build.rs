//! `abi_stable` records the package's name in each layout, so this copy takes the original's.

fn main() {
    println!("cargo::rustc-env=CARGO_PKG_NAME=gpuhost-plugin-api");
    println!("cargo::rerun-if-changed=build.rs");
}
