//! Writes the workspace in which the second cargo builds.
//!
//! gpuhost's own crates are named by their folders, never looked up in a registry. Other crates are
//! pinned by the application's lock file and patches.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, TableLike, table, value};

use crate::{Result, path_in, watch};

/// Where the first cargo has one of gpuhost's crates. Each tells that through its `links` key.
pub fn folder_of(package: &str) -> Option<PathBuf> {
    let name = package.trim_start_matches("gpuhost-").to_uppercase().replace('-', "_");
    env::var_os(format!("DEP_GPUHOST_{name}_FOLDER")).map(PathBuf::from)
}

/// The folder of the application's lock file. Cargo does not tell it, so it is looked for above the
/// build's own folder, and above the one in which cargo was started.
pub fn find_project(out: &Path) -> Option<PathBuf> {
    let started_in = env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
    let has_gpuhost = |folder: &&Path| {
        let lock = fs::read_to_string(folder.join("Cargo.lock"));
        folder.is_absolute() && lock.is_ok_and(|text| text.contains("name = \"opencl_support\""))
    };
    let found = || out.ancestors().chain(started_in.ancestors()).find(has_gpuhost).map(Into::into);
    path_in("GPUHOST_PROJECT").or_else(found)
}

/// Writes a manifest and a lock file into `folder`, from which `packages` can be built.
pub fn write(folder: &Path, packages: &[&str], project: Option<&Path>) -> Result {
    let mut manifest: DocumentMut = include_str!("carried.toml").parse()?;
    for package in packages {
        manifest["dependencies"][package]["path"] = path_value(&stage(package, folder)?);
    }
    let _ = fs::remove_file(folder.join("Cargo.lock"));
    if let Some(project) = project {
        watch(&project.join("Cargo.lock"));
        fs::write(folder.join("Cargo.lock"), fs::read(project.join("Cargo.lock"))?)?;
        if let Some(mut patches) = read_manifest(project)?.remove("patch") {
            for source in tables_in(&mut patches) {
                for patch in source.iter_mut().filter_map(|(_, it)| it.as_table_like_mut()) {
                    anchor_path(patch, project);
                }
            }
            manifest["patch"] = patches;
        }
    }
    Ok(fs::write(folder.join("Cargo.toml"), manifest.to_string())?)
}

/// Returns a folder whose manifest is that of one of gpuhost's crates, with the others named by path.
fn stage(package: &str, folder: &Path) -> Result<PathBuf> {
    let source = folder_of(package).ok_or(format!("{package} has not told its folder"))?;
    let mut manifest = read_manifest(&source)?;
    // In a checkout of the repository they are named so already.
    if manifest["package"]["edition"].is_table_like() {
        return Ok(source);
    }

    // A published crate names them by version. Its sources stay where they are.
    manifest["package"]["build"] = value(false);
    manifest["package"].as_table_like_mut().ok_or("a manifest has no package")?.remove("links");
    for key in ["test", "dev-dependencies"] {
        manifest.remove(key);
    }
    for key in ["lib", "bin"] {
        let targets = match manifest.get_mut(key) {
            Some(Item::ArrayOfTables(targets)) => targets.iter_mut().collect(),
            Some(Item::Table(target)) => vec![target],
            _ => Vec::new(),
        };
        for target in targets {
            anchor_path(target, &source);
        }
    }
    for sibling in ["gpuhost-plugin-api", "gpuhost-system"] {
        if manifest["dependencies"].get(sibling).is_some() {
            manifest["dependencies"][sibling] = table();
            manifest["dependencies"][sibling]["path"] = path_value(&stage(sibling, folder)?);
        }
    }
    let staged = folder.join(package);
    fs::create_dir_all(&staged)?;
    fs::write(staged.join("Cargo.toml"), manifest.to_string())?;
    Ok(staged)
}

fn read_manifest(folder: &Path) -> Result<DocumentMut> {
    let path = folder.join("Cargo.toml");
    watch(&path);
    Ok(fs::read_to_string(path)?.parse()?)
}

fn tables_in(item: &mut Item) -> impl Iterator<Item = &mut dyn TableLike> {
    let entries = item.as_table_like_mut().into_iter().flat_map(|table| table.iter_mut());
    entries.filter_map(|(_, entry)| entry.as_table_like_mut())
}

/// Makes the table's `path`, which is relative to `base`, absolute.
fn anchor_path(table: &mut dyn TableLike, base: &Path) {
    if let Some(path) = table.get("path").and_then(Item::as_str) {
        table.insert("path", path_value(&base.join(path)));
    }
}

fn path_value(path: &Path) -> Item {
    value(path.to_string_lossy().as_ref())
}
