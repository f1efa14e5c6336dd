//! What a release promises: old plugins and settings keep working, the interface keeps its shape,
//! the guide is true, and the packages work.

#![allow(clippy::unwrap_used)]

mod backends;
mod c_interface;
mod guide;
mod layers;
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

/// A page's examples in one language. Their number is fixed, so that a new one needs a test.
fn examples<const N: usize>(page: &str, language: &str) -> [String; N] {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let fence = format!("```{language}\n");
    let blocks = text.split(&fence).skip(1).map(|it| it.split("```").next().unwrap().to_owned());
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

fn example(name: &str) -> PathBuf {
    built(&format!("examples/lib{name}.so"))
}

fn with_plugins(mut machine: Machine, examples: &[&str]) -> Machine {
    let paths = std::env::join_paths(examples.iter().map(|name| example(name)));
    machine.set("GPUHOST_PLUGIN_PATH", paths.unwrap());
    machine
}
