//! Builds the worker and the plugins that the library carries inside itself.
//!
//! Cargo neither installs a `cdylib` nor lets a crate depend on a built file, so this runs a second
//! cargo on `carried.toml`. docs/installing.md has what it promises, and its variables.

use std::env::{self, var};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const FLAGS: &str = "CARGO_ENCODED_RUSTFLAGS";

struct Carried {
    /// Its file's name, without what the system adds.
    name: &'static str,
    package: &'static str,
    /// In the repository, from this crate's folder.
    folder: &'static str,
}

const CARRIED: [Carried; 3] = [
    Carried { name: "gpuhost-worker", package: "gpuhost-worker", folder: "worker" },
    Carried {
        name: "opencl_support",
        package: "opencl_support",
        folder: "../plugins/opencl_support",
    },
    Carried { name: "mandelbrot", package: "gpuhost-mandelbrot", folder: "../plugins/mandelbrot" },
];

fn main() -> Result {
    let (out, system) = (PathBuf::from(var("OUT_DIR")?), var("CARGO_CFG_TARGET_OS")?);
    let carried = &CARRIED[..if var("CARGO_FEATURE_CLI").is_ok() { 3 } else { 2 }];
    let [docs, prebuilt, kept] = ["DOCS_RS", "GPUHOST_PREBUILT", "GPUHOST_BUILD_DIR"].map(|name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from)
    });
    let scratch = out.join("carried");
    let built = match &prebuilt {
        _ if docs.is_some() || !["linux", "windows"].contains(&&*system) => None,
        Some(folder) => Some(folder.clone()),
        None => Some(build(carried, kept.as_ref().unwrap_or(&scratch), &out)?),
    };
    for Carried { name, .. } in carried {
        let file = match (*name == CARRIED[0].name, system == "windows") {
            (true, false) => name.to_string(),
            (true, true) => format!("{name}.exe"),
            (false, false) => format!("lib{name}.so"),
            (false, true) => format!("{name}.dll"),
        };
        let read = |path: PathBuf| {
            prebuilt.iter().for_each(|_| watch(&path));
            fs::read(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
        };
        let bytes = built.as_ref().map_or(Ok(Vec::new()), |folder| read(folder.join(file)))?;
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        println!("cargo::rustc-env=GPUHOST_HASH_{name}={:016x}", hasher.finish());
        fs::write(out.join(name), bytes)?;
    }
    let _ = fs::remove_dir_all(scratch);
    Ok(())
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// Builds them in `folder`, and returns the folder that has the results.
fn build(carried: &[Carried], folder: &Path, out: &Path) -> Result<PathBuf> {
    let (own, target) = (PathBuf::from(var("CARGO_MANIFEST_DIR")?), var("TARGET")?);
    let is_repository = own.join(CARRIED[1].folder).is_dir();
    let is_vendored = own.join(".cargo-checksum.json").exists();
    if is_repository {
        let inputs = [
            "../Cargo.toml",
            "../Cargo.lock",
            "../plugin-api",
            "../plugins",
            "../system",
            "worker",
        ];
        inputs.iter().for_each(|input| watch(&own.join(input)));
    }
    let mut manifest = include_str!("carried.toml").to_owned();
    for Carried { package, folder, .. } in carried {
        manifest += &match is_repository {
            true => format!("{package}.path = {:?}\n", own.join(folder).to_string_lossy()),
            false => format!("{package} = \"={}\"\n", var("CARGO_PKG_VERSION")?),
        };
    }
    for profile in ["dev", "release"].iter().filter(|_| carried.len() == CARRIED.len()) {
        manifest += &format!(
            "[profile.{profile}.package.gpuhost-mandelbrot]\nopt-level = 2\nstrip = true\n"
        );
    }
    fs::create_dir_all(folder)?;
    // Builds with other features may share the folder.
    let turn = fs::File::create(folder.join("turn"))?;
    turn.lock()?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    // A vendored folder holds only what the application has locked.
    let locked =
        locked_project(out).unwrap_or(if is_repository { own.join("..") } else { own.clone() });
    if let Some(lock) = fs::read(locked.join("Cargo.lock")).ok().filter(|_| !is_vendored) {
        fs::write(folder.join("Cargo.lock"), lock)?;
    }

    let is_release = var("PROFILE")? == "release";
    let cargo = |is_offline: bool| -> Result<Command> {
        let mut cargo = Command::new(var("CARGO")?);
        // There it finds the project's configuration, with its sources.
        cargo.current_dir(&locked).args(["build", "--target", &target, "--manifest-path"]);
        cargo.arg(folder.join("Cargo.toml")).args(is_release.then_some("--release"));
        cargo.args(is_offline.then_some("--offline"));
        cargo.args(carried.iter().flat_map(|it| ["--package", it.package]));
        if is_vendored {
            let vendored =
                format!("source.carried.directory={:?}", own.join("..").to_string_lossy());
            cargo.args([
                "--config",
                &vendored,
                "--config",
                "source.crates-io.replace-with='carried'",
            ]);
        }
        // They run from a folder of their own, where the application's copy of the C runtime is not.
        if target.ends_with("-msvc") {
            let flags = [&*var(FLAGS)?, "-Ctarget-feature=+crt-static"].join("\x1f");
            cargo.env(FLAGS, flags.trim_start_matches('\x1f'));
        }
        let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
        cargo.envs(env::var_os("RUSTC_LINKER").map(|it| (linker, it)));
        cargo.envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, folder)));
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").stdout(std::io::stderr());
        Ok(cargo)
    };
    // Cargo fetches only what it builds itself, so a first build may lack some.
    let may_fetch = !is_vendored && !is_told_offline();
    if !(cargo(true)?.status()?.success() || may_fetch && cargo(false)?.status()?.success()) {
        return Err("the worker and plugins did not build; cargo's messages are above. \
            Before a build without a network, run `cargo fetch`. \
            If a path is too long for the linker, set GPUHOST_BUILD_DIR to a short one"
            .into());
    }
    Ok(folder.join(target).join(if is_release { "release" } else { "debug" }))
}

/// The project that is being built. Cargo does not say, so it is looked for above the build's own
/// folder, and above the one in which cargo was started.
fn locked_project(out: &Path) -> Option<PathBuf> {
    let started_in = env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
    let has_plugin = |folder: &&Path| {
        let lock = fs::read_to_string(folder.join("Cargo.lock"));
        folder.is_absolute() && lock.is_ok_and(|it| it.contains("name = \"opencl_support\""))
    };
    out.ancestors().chain(started_in.ancestors()).find(has_plugin).map(Into::into)
}

/// Cargo passes its variables and configuration on to the second cargo, but not its flags.
fn is_told_offline() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap_or_default();
    let words = fs::read(format!("/proc/{}/cmdline", parent.trim())).unwrap_or_default();
    words.split(|&byte| byte == 0).any(|word| word == b"--offline" || word == b"--frozen")
}
