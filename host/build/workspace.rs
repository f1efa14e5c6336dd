//! Writes the workspace in which the second cargo builds.
//!
//! gpuhost's own crates are named by their folders, and never looked up in a registry. Other crates
//! are pinned by the application's lock file and patches.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, TableLike, table, value};

use crate::{Result, path_in, watch};

/// The folder in which the first cargo has one of gpuhost's crates. Each crate's build script
/// reports that through the crate's `links` key.
pub fn folder_of(package: &str) -> Option<PathBuf> {
    let name = package.trim_start_matches("gpuhost-").to_uppercase().replace('-', "_");
    env::var_os(format!("DEP_GPUHOST_{name}_FOLDER")).map(PathBuf::from)
}

/// The folder of the application's lock file. Cargo does not tell a build script where that is. So
/// it is looked for above the build's own folder, and above the one in which cargo was started.
pub fn find_project(out: &Path) -> Option<PathBuf> {
    if let Some(project) = path_in("GPUHOST_PROJECT") {
        return Some(project);
    }
    let started_in = env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
    let mut folders = out.ancestors().chain(started_in.ancestors());
    folders
        .find(|folder| folder.is_absolute() && has_lock_file_with_gpuhost(folder))
        .map(Into::into)
}

fn has_lock_file_with_gpuhost(folder: &Path) -> bool {
    let lock_file = fs::read_to_string(folder.join("Cargo.lock"));
    lock_file.is_ok_and(|text| text.contains("name = \"opencl_support\""))
}

/// Writes a manifest and a lock file into `folder`, from which `packages` can be built.
pub fn write(folder: &Path, packages: &[&str], project: Option<&Path>) -> Result {
    let mut manifest: DocumentMut = include_str!("carried.toml").parse()?;
    for package in packages {
        let staged = stage(package, folder)?;
        manifest["dependencies"][package]["path"] = path_value(&staged);
    }

    let lock_file = folder.join("Cargo.lock");
    let _ = fs::remove_file(&lock_file);
    if let Some(project) = project {
        let project_lock_file = project.join("Cargo.lock");
        watch(&project_lock_file);
        fs::write(&lock_file, fs::read(&project_lock_file)?)?;
        if let Some(patches) = patches_of(project)? {
            manifest["patch"] = patches;
        }
    }

    fs::write(folder.join("Cargo.toml"), manifest.to_string())?;
    Ok(())
}

/// The project's `[patch]` table, with absolute paths, if it has one.
fn patches_of(project: &Path) -> Result<Option<Item>> {
    let Some(mut patches) = read_manifest(project)?.remove("patch") else { return Ok(None) };
    let Some(registries) = patches.as_table_like_mut() else { return Ok(Some(patches)) };
    for registry in tables_in(registries) {
        for patch in tables_in(registry) {
            make_path_absolute(patch, project);
        }
    }
    Ok(Some(patches))
}

/// Returns a folder with a manifest for one of gpuhost's crates, in which gpuhost's other crates
/// are named by path. If the crate's own manifest will not do, a copy is written under `folder`.
fn stage(package: &str, folder: &Path) -> Result<PathBuf> {
    let source = folder_of(package).ok_or(format!("{package} has not told its folder"))?;
    let mut manifest = read_manifest(&source)?;
    // Only in a checkout of the repository does a crate inherit its edition from the workspace.
    // There the other crates are named by path already.
    let is_in_checkout = manifest["package"]["edition"].is_table_like();
    if is_in_checkout {
        return Ok(source);
    }

    // A published crate names them by version, so its manifest is copied and changed.
    remove_build_script_and_tests(&mut manifest)?;
    point_targets_at(&source, &mut manifest);
    for sibling in ["gpuhost-plugin-api", "gpuhost-system"] {
        if manifest["dependencies"].get(sibling).is_some() {
            let staged_sibling = stage(sibling, folder)?;
            manifest["dependencies"][sibling] = table();
            manifest["dependencies"][sibling]["path"] = path_value(&staged_sibling);
        }
    }

    let staged = folder.join(package);
    fs::create_dir_all(&staged)?;
    fs::write(staged.join("Cargo.toml"), manifest.to_string())?;
    Ok(staged)
}

/// The second build needs neither: a crate's build script only reports the crate's folder.
fn remove_build_script_and_tests(manifest: &mut DocumentMut) -> Result {
    manifest["package"]["build"] = value(false);
    let package = manifest["package"].as_table_like_mut().ok_or("a manifest has no package")?;
    package.remove("links");
    manifest.remove("test");
    manifest.remove("dev-dependencies");
    Ok(())
}

/// Has a copied manifest find its sources in `source`, where they stay.
fn point_targets_at(source: &Path, manifest: &mut DocumentMut) {
    for key in ["lib", "bin"] {
        let targets = match manifest.get_mut(key) {
            Some(Item::ArrayOfTables(targets)) => targets.iter_mut().collect(),
            Some(Item::Table(target)) => vec![target],
            _ => Vec::new(),
        };
        for target in targets {
            make_path_absolute(target, source);
        }
    }
}

fn read_manifest(folder: &Path) -> Result<DocumentMut> {
    let path = folder.join("Cargo.toml");
    watch(&path);
    Ok(fs::read_to_string(path)?.parse()?)
}

/// Those values of a table that are tables themselves.
fn tables_in(table: &mut dyn TableLike) -> impl Iterator<Item = &mut dyn TableLike> {
    table.iter_mut().filter_map(|(_, entry)| entry.as_table_like_mut())
}

/// Makes the table's `path`, which is relative to `base`, absolute.
fn make_path_absolute(table: &mut dyn TableLike, base: &Path) {
    if let Some(path) = table.get("path").and_then(Item::as_str) {
        table.insert("path", path_value(&base.join(path)));
    }
}

fn path_value(path: &Path) -> Item {
    value(path.to_string_lossy().as_ref())
}
