//! Builds the worker and the plugins that the library carries inside itself.
//!
//! Cargo neither installs a `cdylib` nor lets a crate depend on a built file, so this runs a second
//! cargo. That one chooses nothing and fetches nothing: it builds the sources that the first has
//! chosen and fetched. docs/installing.md lists this script's promises and its variables.
//!
//! The *first* cargo is the one that runs this script. The *project* is the application that it
//! builds.

mod workspace;

use std::env::{self, var};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORKER: &str = "gpuhost-worker";

/// A file that the library carries.
struct Carried {
    /// The file's name, without the prefix and the extension that the system adds.
    name: &'static str,
    /// The package that builds it.
    package: &'static str,
}

/// Builds the carried files, or takes prebuilt ones, and puts them where the library includes them
/// from.
fn main() -> Result {
    let out = PathBuf::from(var("OUT_DIR")?);
    let mut carried = vec![
        Carried { name: WORKER, package: WORKER },
        Carried { name: "opencl_support", package: "opencl_support" },
    ];
    if var("CARGO_FEATURE_CLI").is_ok() {
        carried.push(Carried { name: "mandelbrot", package: "gpuhost-mandelbrot" });
    }
    // The plugins are dependencies only on the systems that have workers.
    let has_workers = workspace::folder_of("opencl_support").is_some();

    // The folder with the built files. Nothing is built for docs.rs, or for a system without
    // workers.
    let built = if path_in("DOCS_RS").is_some() || !has_workers {
        None
    } else if let Some(prebuilt) = path_in("GPUHOST_PREBUILT") {
        watch(&prebuilt);
        Some(prebuilt)
    } else {
        let folder = path_in("GPUHOST_BUILD_DIR").unwrap_or(out.join("carried"));
        Some(build(&carried, &folder, &out)?)
    };

    for file in &carried {
        let bytes = match &built {
            Some(folder) => {
                let path = folder.join(file_name(file.name));
                fs::read(&path)
                    .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?
            }
            // The library must still compile, so it carries an empty file.
            None => Vec::new(),
        };
        embed(file.name, &bytes, &out)?;
    }
    Ok(())
}

/// Puts a file's bytes and their hash where `src/carried.rs` includes them from.
fn embed(name: &str, bytes: &[u8], out: &Path) -> Result {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    println!("cargo::rustc-env=GPUHOST_HASH_{name}={:016x}", hasher.finish());
    fs::write(out.join(name), bytes)?;
    Ok(())
}

/// Builds the carried files in `folder`, and returns the folder that has the results.
fn build(carried: &[Carried], folder: &Path, out: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // Builds with other features may share the folder, so they take turns.
    let lock_file = fs::File::create(folder.join("turn"))?;
    lock_file.lock()?;

    let packages: Vec<_> = carried.iter().map(|file| file.package).collect();
    let project = workspace::find_project(out);
    workspace::write(folder, &packages, project.as_deref())?;
    let mut cargo = second_cargo(folder, &packages)?;
    // In the project's folder, cargo finds the project's configuration of sources and patches.
    cargo.current_dir(project.as_deref().unwrap_or(out));
    let mut is_built = cargo.status()?.success();

    // `cargo install` ignores the project's Cargo.lock, so the first cargo may have fetched other
    // versions than that names. Try again without our copy of it, with whatever has been fetched.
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
    for file in carried {
        watch_sources_of(&built.join(file_name(file.name)), folder)?;
    }
    Ok(built)
}

/// The command that builds `packages` in `folder`, for the first cargo's target and profile.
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
    // If this crate is vendored, which its checksum file shows, the other crates lie beside it. The
    // first cargo may know that folder from a flag that is not passed on, so name it again.
    let crate_folder = PathBuf::from(var("CARGO_MANIFEST_DIR")?);
    if crate_folder.join(".cargo-checksum.json").exists() {
        let vendored = toml_edit::value(crate_folder.join("..").to_string_lossy().as_ref());
        cargo.args(["--config", &format!("source.carried.directory={vendored}")]);
        cargo.args(["--config", "source.crates-io.replace-with='carried'"]);
    }

    cargo.env("CARGO_ENCODED_RUSTFLAGS", encoded_rust_flags(&target)?);
    // Use the first cargo's linker, if it was given one.
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let target_in_variable = target.to_uppercase().replace('-', "_");
        cargo.env(format!("CARGO_TARGET_{target_in_variable}_LINKER"), linker);
    }
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    // Under `cargo clippy`, this would have the second build linted too.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    // The first cargo reads this script's standard output as instructions.
    cargo.stdout(std::io::stderr());
    Ok(cargo)
}

/// The application's compiler flags, followed by those that the carried files need, in the form of
/// `CARGO_ENCODED_RUSTFLAGS`.
fn encoded_rust_flags(target: &str) -> Result<String> {
    const SEPARATOR: &str = "\x1f";

    let inherited = var("CARGO_ENCODED_RUSTFLAGS")?;
    let mut flags: Vec<_> = inherited.split(SEPARATOR).filter(|flag| !flag.is_empty()).collect();
    // A plugin's panic must be caught, and not abort its host. This flag comes last, so it
    // overrides the application's flags and any `panic = "abort"` in a profile.
    flags.push("-Cpanic=unwind");
    // Link the C runtime in. The files run from a folder of their own, where the application's copy
    // of that DLL is not found.
    if target.ends_with("-msvc") {
        flags.push("-Ctarget-feature=+crt-static");
    }
    Ok(flags.join(SEPARATOR))
}

/// The name that cargo gives a carried file on the target system.
fn file_name(name: &str) -> String {
    let is_windows = var("CARGO_CFG_WINDOWS").is_ok();
    if name == WORKER {
        return if is_windows { format!("{name}.exe") } else { name.into() };
    }
    if is_windows { format!("{name}.dll") } else { format!("lib{name}.so") }
}

/// Has this script run again when a source of a built file changes. Sources under `scratch` are
/// left out, because the build itself writes those.
fn watch_sources_of(file: &Path, scratch: &Path) -> Result {
    // Cargo writes a Makefile rule beside the file: `FILE: SOURCE SOURCE…`.
    let rule = fs::read_to_string(file.with_extension("d"))?;
    // A space within a path is escaped. A NUL stands in for it while the rule is split.
    let rule = rule.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1) {
        let source = PathBuf::from(source.replace('\0', " "));
        if source.is_absolute() && !source.starts_with(scratch) {
            watch(&source);
        }
    }
    Ok(())
}

/// Has this script run again when `path` changes.
fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// The path in a variable, unless that is unset or empty. The script runs again when it changes.
fn path_in(variable: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
