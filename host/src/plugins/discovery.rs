//! Finds plugin files. Where several have the same id, the first one is used.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, ErrorKind, Manifest, Result};
use gpuhost_system::files::Stamp;

use super::{Inspector, PluginState};
use crate::carried::Carried;
use crate::text::{NAME_LIMIT, clean};
use crate::workers::PluginFile;

/// A file that may be a plugin.
#[derive(Clone)]
pub struct Candidate {
    pub file: PluginFile,
    pub manifest: Manifest,
    /// Its state, if it will never start.
    pub defect: Option<PluginState>,
}

impl Candidate {
    /// The candidate for a file, given the result of its inspection. If that has failed, the
    /// candidate is marked as failed, and `name` serves as its id so that it can still be listed.
    fn new(file: PluginFile, name: &str, manifest: Result<Manifest>) -> Self {
        match manifest {
            Ok(manifest) => Candidate { file, manifest, defect: None },
            Err(defect) => Candidate {
                file,
                manifest: Manifest::new(name, ""),
                defect: Some(PluginState::Failed(defect)),
            },
        }
    }

    /// Its file, unless it is carried inside the program.
    pub fn path(&self) -> Option<PathBuf> {
        match &self.file {
            PluginFile::Disk(path, _) => Some(path.clone()),
            PluginFile::Carried(_) => None,
        }
    }
}

/// The libraries in `folders`. A file that several paths lead to is listed once.
pub fn files<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut seen = HashSet::new();
    for path in folders.flat_map(|folder| libraries(folder)) {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.clone());
        if seen.insert(real_path) {
            paths.push(path);
        }
    }
    paths
}

/// Inspects the files at `paths`, and returns a candidate for each. A file whose id an earlier one
/// has is marked as shadowed, and never starts.
///
/// The carried plugins follow, except those whose id one of the files has. So a file can replace a
/// carried plugin.
pub fn discover(
    paths: &[PathBuf],
    carried: &[&'static Carried],
    inspector: &Inspector<'_>,
) -> Vec<Candidate> {
    let files: Vec<_> =
        paths.iter().map(|path| PluginFile::Disk(path.clone(), Stamp::of(path))).collect();
    let manifests = inspector.inspect_all(&files);

    let mut candidates = Vec::new();
    let mut first_path_by_id = HashMap::new();
    for ((path, file), manifest) in paths.iter().zip(files).zip(manifests) {
        // A file without a manifest is listed under its name: `libacme.so` as `acme`.
        let stem = clean(&path.file_stem().unwrap_or_default().to_string_lossy(), NAME_LIMIT);
        let name = stem.strip_prefix("lib").unwrap_or(&stem);
        let mut candidate = Candidate::new(file, name, manifest);

        if candidate.defect.is_none() {
            let first_path = *first_path_by_id.entry(candidate.manifest.id.clone()).or_insert(path);
            if first_path != path {
                candidate.defect = Some(shadowed_by(first_path));
            }
        }
        candidates.push(candidate);
    }

    // On a system that gpuhost does not support, the carried files are empty.
    if !gpuhost_system::IS_SUPPORTED {
        return candidates;
    }
    for carried in carried {
        let id = carried.contents().name;
        if !first_path_by_id.contains_key(id) {
            let file = PluginFile::Carried(carried);
            let manifest = inspector.describe_own(&file);
            candidates.push(Candidate::new(file, id, manifest));
        }
    }
    candidates
}

/// The state of a plugin whose id the file at `first_path` has taken.
fn shadowed_by(first_path: &Path) -> PluginState {
    let message = format!("its id is taken by {}, which was found first", first_path.display());
    let advice = "Unless you mean that file to take its place, remove one of the two.";
    PluginState::Shadowed(Error::new(ErrorKind::Plugin, message).with_advice(advice))
}

/// The libraries in a folder, sorted by name. If `folder` is itself a library, just that.
fn libraries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = vec![folder.to_owned()];
    if let Ok(entries) = std::fs::read_dir(folder) {
        paths.extend(entries.flatten().map(|entry| entry.path()));
    }
    paths.retain(|path| is_library(path));
    paths.sort();
    paths
}

fn is_library(path: &Path) -> bool {
    let Some(extension) = path.extension() else { return false };
    extension.eq_ignore_ascii_case(std::env::consts::DLL_EXTENSION) && path.is_file()
}
