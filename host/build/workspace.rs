//! Writes the workspace in which the second cargo builds.
//!
//! gpuhost's own crates are named by their folders, and never looked up in a registry. Other crates
//! are pinned by the application's lock file and patches.
//!
//! The *first* cargo builds the application, or *project*, and runs this build script. The script
//! runs a *second* cargo, which builds the carried worker and plugins.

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

/// Whether `folder` has a Cargo.lock that lists gpuhost's OpenCL plugin, which the second cargo
/// must build.
fn has_lock_file_with_gpuhost(folder: &Path) -> bool {
    let lock_file = fs::read_to_string(folder.join("Cargo.lock"));
    lock_file.is_ok_and(|text| text.contains("name = \"opencl_support\""))
}

/// Writes a manifest into `folder`, from which `packages` can be built. If the `project` is known,
/// its lock file and its patches are copied too, so that both cargos use the same versions.
pub fn write(folder: &Path, packages: &[&str], project: Option<&Path>) -> Result {
    let mut manifest: DocumentMut = include_str!("carried.toml").parse()?;
    for package in packages {
        let prepared = prepare_crate(package, folder)?;
        manifest["dependencies"][package]["path"] = path_value(&prepared);
    }

    let lock_file = folder.join("Cargo.lock");
    // An earlier build's lock file must not stay, even if there is none to replace it.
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

/// The project's `[patch]` table, if it has one. Its paths are made absolute, because it goes into
/// a manifest in another folder.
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

/// Returns a folder from which the second cargo can build one of gpuhost's crates.
///
/// The manifest there must name gpuhost's other crates by path, so that no registry is asked for
/// them. If the crate's own manifest does not, a changed copy of it is written under `folder`.
fn prepare_crate(package: &str, folder: &Path) -> Result<PathBuf> {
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
            let prepared_sibling = prepare_crate(sibling, folder)?;
            manifest["dependencies"][sibling] = table();
            manifest["dependencies"][sibling]["path"] = path_value(&prepared_sibling);
        }
    }

    let prepared = folder.join(package);
    fs::create_dir_all(&prepared)?;
    fs::write(prepared.join("Cargo.toml"), manifest.to_string())?;
    Ok(prepared)
}

/// Removes the build script and the tests from a copied manifest. The second cargo runs no test,
/// and the script only tells the first cargo where the crate is.
fn remove_build_script_and_tests(manifest: &mut DocumentMut) -> Result {
    manifest["package"]["build"] = value(false);
    let package = manifest["package"].as_table_like_mut().ok_or("a manifest has no package")?;
    // Cargo allows `links` only with a build script.
    package.remove("links");
    manifest.remove("test");
    manifest.remove("dev-dependencies");
    Ok(())
}

/// Makes the paths of a copied manifest's library and programs absolute. Only the manifest is
/// copied, and the source files stay in the folder `source`.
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

/// Reads the Cargo.toml in `folder`, and has this script run again when that changes.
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
