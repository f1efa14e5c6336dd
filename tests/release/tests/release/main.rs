//! What a release promises: old plugins and settings keep working, the interface keeps its shape,
//! the guide is true, and the packages work.

#![allow(clippy::unwrap_used)]

mod backends;
mod guide;
mod manual;
mod packages;
mod snapshots;
mod version_1;
mod wire;

use std::path::{Path, PathBuf};

use gpuhost_harness::{Machine, built};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn example(name: &str) -> PathBuf {
    built(&format!("examples/lib{name}.so"))
}

fn with_plugins(mut machine: Machine, examples: &[&str]) -> Machine {
    let paths = std::env::join_paths(examples.iter().map(|name| example(name)));
    machine.set("GPUHOST_PLUGIN_PATH", paths.unwrap());
    machine
}
