//! Keeps the manual's examples, which run as they are written, out of the developer's own folders.

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rustc-env=GPUHOST_HOME={}/home", std::env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
