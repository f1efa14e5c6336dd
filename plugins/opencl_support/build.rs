//! Tells the build script of `gpuhost` where this crate is, so that it builds the very same source.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=folder={}", std::env::var("CARGO_MANIFEST_DIR")?);
    Ok(())
}
