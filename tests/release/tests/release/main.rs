//! What a release promises: old plugins and settings keep working, the interface keeps its shape,
//! the guide is true, and the packages work.

#![allow(clippy::unwrap_used)]

mod backends;
mod c_interface;
mod capabilities;
mod guide;
mod layers;
mod manual;
mod messages;
mod packages;
mod snapshots;
mod version_1;
mod wire;

use std::path::{Path, PathBuf};

use gpuhost_harness::{Machine, built};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The text of every file under a folder of the repository whose name has this ending.
fn sources(folder: &str, ending: &str) -> Vec<String> {
    let mut texts = Vec::new();
    for entry in std::fs::read_dir(repository(folder)).unwrap() {
        let path = format!("{folder}/{}", entry.unwrap().file_name().to_str().unwrap());
        if repository(&path).is_dir() {
            texts.extend(sources(&path, ending));
        } else if path.ends_with(ending) {
            texts.push(std::fs::read_to_string(repository(&path)).unwrap());
        }
    }
    texts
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
