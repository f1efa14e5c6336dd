//! Builds the worker and the plugins that the library carries inside itself.
//!
//! Cargo neither installs a `cdylib` nor lets a crate depend on a built file, so this runs a second
//! cargo. That one chooses nothing and fetches nothing: it builds the sources that the first has
//! chosen and fetched. docs/installing.md has what it promises, and its variables.

mod workspace;

use std::env::{self, var};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORKER: &str = "gpuhost-worker";

/// Each carried file's name, without what the system adds, and its package.
const CARRIED: [(&str, &str); 3] =
    [(WORKER, WORKER), ("opencl_support", "opencl_support"), ("mandelbrot", "gpuhost-mandelbrot")];

fn main() -> Result {
    let out = PathBuf::from(var("OUT_DIR")?);
    let has_command = var("CARGO_FEATURE_CLI").is_ok();
    let carried = if has_command { &CARRIED[..] } else { &CARRIED[..2] };
    // The plugins are dependencies only on the systems that have workers.
    let has_workers = workspace::folder_of("opencl_support").is_some();

    let built = if path_in("DOCS_RS").is_some() || !has_workers {
        None
    } else if let Some(prebuilt) = path_in("GPUHOST_PREBUILT") {
        watch(&prebuilt);
        Some(prebuilt)
    } else {
        let folder = path_in("GPUHOST_BUILD_DIR").unwrap_or(out.join("carried"));
        Some(build(carried, &folder, &out)?)
    };
    for (name, _) in carried {
        let mut bytes = Vec::new();
        if let Some(folder) = &built {
            let path = folder.join(file_name(name));
            bytes =
                fs::read(&path).map_err(|it| format!("cannot read {}: {it}", path.display()))?;
        }
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        println!("cargo::rustc-env=GPUHOST_HASH_{name}={:016x}", hasher.finish());
        fs::write(out.join(name), bytes)?;
    }
    Ok(())
}

/// Builds them in `folder`, and returns the folder that has the results.
fn build(carried: &[(&str, &str)], folder: &Path, out: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // Builds with other features may share the folder.
    let turn = fs::File::create(folder.join("turn"))?;
    turn.lock()?;

    let packages: Vec<_> = carried.iter().map(|&(_, package)| package).collect();
    let project = workspace::find_project(out);
    workspace::write(folder, &packages, project.as_deref())?;
    let mut cargo = second_cargo(folder, &packages)?;
    // There it finds the project's configuration, with its sources and patches.
    cargo.current_dir(project.as_deref().unwrap_or(out));
    let mut is_built = cargo.status()?.success();
    // `cargo install` ignores a lock file, so what that names may not have been fetched.
    if !is_built && fs::remove_file(folder.join("Cargo.lock")).is_ok() {
        is_built = cargo.status()?.success();
    }
    if !is_built {
        return Err("the worker and plugins did not build; cargo's messages are above. \
            If a crate is missing, set GPUHOST_PROJECT to the folder of your Cargo.lock. \
            If a path is too long for the linker, set GPUHOST_BUILD_DIR to a short one"
            .into());
    }

    // A build script is told `release` or `debug`, which are also the folders' names.
    let built = folder.join(var("TARGET")?).join(var("PROFILE")?);
    for (name, _) in carried {
        watch_sources_of(&built.join(file_name(name)), folder)?;
    }
    Ok(built)
}

fn second_cargo(folder: &Path, packages: &[&str]) -> Result<Command> {
    let target = var("TARGET")?;
    let mut cargo = Command::new(var("CARGO")?);
    cargo.args(["build", "--offline", "--target", &target, "--manifest-path"]);
    cargo.arg(folder.join("Cargo.toml"));
    for package in packages {
        cargo.args(["--package", package]);
    }
    if var("PROFILE")? == "release" {
        cargo.arg("--release");
    }
    // The first cargo may have been told of a vendored folder by a flag, which is not passed on.
    let own = PathBuf::from(var("CARGO_MANIFEST_DIR")?);
    if own.join(".cargo-checksum.json").exists() {
        let vendored = toml_edit::value(own.join("..").to_string_lossy().as_ref());
        cargo.args(["--config", &format!("source.carried.directory={vendored}")]);
        cargo.args(["--config", "source.crates-io.replace-with='carried'"]);
    }

    let inherited = var("CARGO_ENCODED_RUSTFLAGS")?;
    let mut flags: Vec<_> = inherited.split('\x1f').filter(|flag| !flag.is_empty()).collect();
    // A plugin's panic must not end its host. The last flag wins, over any profile too.
    flags.push("-Cpanic=unwind");
    // They run from a folder of their own, where the application's copy of the C runtime is not.
    if target.ends_with("-msvc") {
        flags.push("-Ctarget-feature=+crt-static");
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        cargo.env(
            format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")),
            linker,
        );
    }
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").stdout(std::io::stderr());
    Ok(cargo)
}

fn file_name(name: &str) -> String {
    match (name == WORKER, var("CARGO_CFG_WINDOWS").is_ok()) {
        (true, false) => name.into(),
        (true, true) => format!("{name}.exe"),
        (false, false) => format!("lib{name}.so"),
        (false, true) => format!("{name}.dll"),
    }
}

/// Has this script run again when a source of a built file changes. Cargo lists them beside the file.
fn watch_sources_of(file: &Path, scratch: &Path) -> Result {
    let rule = fs::read_to_string(file.with_extension("d"))?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1) {
        let source = PathBuf::from(source.replace('\0', " "));
        if source.is_absolute() && !source.starts_with(scratch) {
            watch(&source);
        }
    }
    Ok(())
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// The path in a variable, unless that is unset or empty.
fn path_in(variable: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
