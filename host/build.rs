//! Builds the worker and the plugins that the library carries inside itself.
//!
//! Cargo neither installs a `cdylib` nor lets a crate depend on a built file, so this runs a
//! second cargo on the same workspace, with a target folder of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    if !workspace.join("plugins/opencl_support").is_dir() {
        return Err("gpuhost builds its worker and plugins from its whole repository: depend on it by git or by path".into());
    }
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    let profile = if env::var("PROFILE")? == "release" { "bundled" } else { "bundled-dev" };
    // Beside the outer build's own folders, so that `check`, `clippy` and `test` share one build.
    let folder = out
        .ancestors()
        .find(|folder| folder.ends_with("build"))
        .unwrap_or(&out)
        .join("gpuhost-bundle");

    let system = env::var("CARGO_CFG_TARGET_OS")?;
    let ([prefix, library], program) =
        if system == "windows" { (["", ".dll"], ".exe") } else { (["lib", ".so"], "") };
    let mut carried = vec![
        ("gpuhost-worker", format!("gpuhost-worker{program}")),
        ("opencl_support", format!("{prefix}opencl_support{library}")),
    ];
    if env::var_os("CARGO_FEATURE_CLI").is_some() {
        carried.push(("mandelbrot", format!("{prefix}mandelbrot{library}")));
    }
    let embed = |package: &str, bytes: &[u8]| {
        println!("cargo::rustc-env=GPUHOST_HASH_{package}={}", blake3::hash(bytes));
        fs::write(out.join(package), bytes)
    };
    if system != "linux" && system != "windows" {
        return Ok(carried.iter().try_for_each(|(package, _)| embed(package, &[]))?);
    }
    let status = Command::new(env::var("CARGO")?)
        .current_dir(&workspace)
        .args(["build", "--profile", profile, "--target", &target])
        .args(carried.iter().flat_map(|(package, _)| ["--package", package]))
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stdout(std::io::stderr())
        .status()?;
    if !status.success() {
        return Err("the worker and plugins did not build; cargo's messages are above".into());
    }

    for (package, file) in carried {
        embed(package, &fs::read(folder.join(&target).join(profile).join(file))?)?;
    }
    for input in ["Cargo.toml", "Cargo.lock", "plugin-api", "plugins", "system", "host/worker"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    Ok(())
}
