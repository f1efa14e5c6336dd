//! Finds plugin files, and decides which of those with one id counts.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, ErrorKind, Manifest};
use gpuhost_system::files::Stamp;

use super::{Inspector, PluginState};
use crate::carried::Carried;
use crate::text::clean;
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
    pub fn path(&self) -> Option<PathBuf> {
        match &self.file {
            PluginFile::Disk(path, _) => Some(path.clone()),
            PluginFile::Carried(_) => None,
        }
    }
}

/// The libraries in `folders`, each once.
pub fn files<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let (paths, mut seen) = (folders.flat_map(|folder| libraries(folder)), HashSet::new());
    paths.filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()))).collect()
}

/// The plugins at `paths`, then the carried ones whose place none of those takes.
pub fn discover(
    paths: &[PathBuf],
    carried: &[&'static Carried],
    inspector: &Inspector<'_>,
) -> Vec<Candidate> {
    let files: Vec<_> =
        paths.iter().map(|path| PluginFile::Disk(path.clone(), Stamp::of(path))).collect();

    let (mut candidates, mut first) = (Vec::new(), HashMap::new());
    for ((manifest, file), path) in inspector.inspect_all(&files).into_iter().zip(files).zip(paths)
    {
        let name = clean(&path.file_stem().unwrap_or_default().to_string_lossy(), 64);
        let mut candidate = candidate(file, name.strip_prefix("lib").unwrap_or(&name), manifest);
        if candidate.defect.is_none() {
            let winner = *first.entry(candidate.manifest.id.clone()).or_insert(path);
            candidate.defect = (winner != path).then(|| {
                PluginState::Shadowed(
                    Error::new(
                        ErrorKind::Plugin,
                        format!("its id is taken by {}, which was found first", winner.display()),
                    )
                    .with_advice(
                        "Unless you mean that file to take its place, remove one of the two.",
                    ),
                )
            });
        }
        candidates.push(candidate);
    }
    let carried = carried.iter().filter(|_| gpuhost_system::IS_SUPPORTED);
    for carried in carried.filter(|carried| !first.contains_key(carried.contents().name)) {
        let file = PluginFile::Carried(carried);
        let manifest = inspector.describe_own(&file);
        candidates.push(candidate(file, carried.contents().name, manifest));
    }
    candidates
}

fn candidate(file: PluginFile, name: &str, manifest: Result<Manifest, Error>) -> Candidate {
    match manifest {
        Ok(manifest) => Candidate { file, manifest, defect: None },
        Err(defect) => Candidate {
            file,
            manifest: Manifest::new(name, ""),
            defect: Some(PluginState::Failed(defect)),
        },
    }
}

/// The libraries in a folder, by name. The path of a library stands for itself.
fn libraries(folder: &Path) -> Vec<PathBuf> {
    let inside =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_library = |path: &PathBuf| {
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case(std::env::consts::DLL_EXTENSION))
            && path.is_file()
    };
    let mut paths: Vec<_> = inside.chain([folder.into()]).filter(is_library).collect();
    paths.sort();
    paths
}
