//! Reads which drivers are registered, in the ways that the OpenCL loaders do. No driver is loaded.
//!
//! A *loader* is the OpenCL library, which finds drivers and passes calls to them. There are two in
//! common use, ocl-icd and Khronos's, and they read the variables differently. A driver is
//! *registered* if an `.icd` file names its library or, on Windows, a registry value.
//!
//! A registration that is of no use still gives a driver. That driver has a *defect*, so it is
//! reported and not loaded.

use std::env::consts::DLL_SUFFIX;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind, phrase};

use crate::machine::{Machine, entries, file_name, trusted_variable};

/// The OpenCL library, which finds drivers and passes calls to them.
pub const LOADER: &str = if cfg!(windows) { "OpenCL.dll" } else { "libOpenCL.so.1" };

/// The folder in which loaders usually find `.icd` files.
const USUAL_VENDORS: &str = "/etc/OpenCL/vendors";

/// No more than this is read of an `.icd` file, which holds one path.
const MAX_ICD_BYTES: u64 = 4096;

/// Whether the user has set a variable that replaces the machine's list of drivers.
pub fn has_user_chosen_drivers() -> bool {
    trusted_variable("OCL_ICD_VENDORS").or(trusted_variable("OPENCL_VENDOR_PATH")).is_some()
}

/// The drivers that `.icd` files or the registry name, or that `OCL_ICD_VENDORS` names instead.
pub fn registered_drivers(machine: &Machine) -> Vec<Driver> {
    if let Some(value) = trusted_variable("OCL_ICD_VENDORS") {
        return named_by_variable(&value, machine);
    }
    // On Windows too, `OPENCL_VENDOR_PATH` names a folder that replaces the registry.
    if cfg!(windows) && !has_user_chosen_drivers() {
        return machine.registered_drivers().iter().map(|library| from_library(library)).collect();
    }
    from_folder(&vendors_folder(machine))
}

/// The drivers that `OCL_ICD_VENDORS` names. Its `value` is a folder, an `.icd` file or a library.
fn named_by_variable(value: &str, machine: &Machine) -> Vec<Driver> {
    let path = Path::new(value);
    if path.is_dir() {
        return from_folder(path);
    }

    if value.ends_with(".icd") {
        // A bare name is looked for among the machine's own `.icd` files first.
        let among_vendors = vendors_folder(machine).join(value);
        let is_bare_name = !value.contains(std::path::is_separator);
        let file = if is_bare_name && among_vendors.exists() { &among_vendors } else { path };
        return vec![from_file(file)];
    }

    if file_name(path).to_lowercase().contains(DLL_SUFFIX) {
        return vec![from_library(value)];
    }

    // Anything else is taken for a folder that does not exist, which names no driver.
    Vec::new()
}

/// The folder in which the loader looks for `.icd` files, unless `OCL_ICD_VENDORS` is set.
fn vendors_folder(machine: &Machine) -> PathBuf {
    match trusted_variable("OPENCL_VENDOR_PATH") {
        Some(chosen) => chosen.into(),
        None => loaders_own_folder(machine).unwrap_or_else(|| machine.path(USUAL_VENDORS)),
    }
}

fn icd_files(folder: &Path) -> Vec<PathBuf> {
    entries(folder, |name| name.ends_with(".icd"))
}

/// The folder of `.icd` files that is compiled into the loader, if that is not the usual one, as in
/// NixOS and conda.
///
/// No call returns that folder, and asking the loader for its drivers would load them all. So the
/// loader's file is searched for a path at which there are `.icd` files.
fn loaders_own_folder(machine: &Machine) -> Option<PathBuf> {
    let loader = chosen_loader(machine).or_else(|| machine.find_library(LOADER))?;
    let bytes = std::fs::read(loader).ok()?;

    // Go through the C strings in the file that look like absolute paths.
    bytes
        .split(|&byte| byte == 0)
        .filter(|text| text.len() > 4 && text.starts_with(b"/"))
        .filter_map(|text| str::from_utf8(text).ok())
        .map(Path::new)
        .find(|&path| path != Path::new(USUAL_VENDORS) && !icd_files(path).is_empty())
        .map(Path::to_owned)
}

/// The library that the user has put in the loader's place: the first in `OPENCL_DYLIB_PATH` that
/// exists.
pub fn chosen_loader(machine: &Machine) -> Option<PathBuf> {
    let paths = trusted_variable("OPENCL_DYLIB_PATH")?;
    paths.split(';').filter(|path| !path.is_empty()).find_map(|path| machine.find_library(path))
}

/// The drivers that the `.icd` files in a folder name.
fn from_folder(folder: &Path) -> Vec<Driver> {
    icd_files(folder).iter().map(|path| from_file(path)).collect()
}

/// The driver that an `.icd` file names in its first line that is not blank. A file that is of no
/// use still gives a driver, one with a defect, so that the user is told about the file.
fn from_file(path: &Path) -> Driver {
    let mut bytes = Vec::new();
    let read = read_icd_file(path, &mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    // The file may start with a byte order mark.
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\0']);
    let library = lines.map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();

    let mut driver = from_library(library);
    driver.name = file_name(&path.with_extension(""));
    driver.watched_files.push(path.into());

    if let Err(cause) = read {
        driver.defect = Some(bad_registration(path, &format!("cannot be read: {cause}")));
    } else if library.is_empty() {
        driver.defect = Some(bad_registration(path, "is empty"));
    } else if stem(library) == stem(LOADER) {
        driver.defect = Some(bad_registration(path, "names the OpenCL loader, not a driver"));
    }
    driver
}

/// Reads an `.icd` file into `bytes`. It holds one path, so only the start of a long file is read.
fn read_icd_file(path: &Path, bytes: &mut Vec<u8>) -> std::io::Result<()> {
    // Opening a pipe would block, so anything but a plain file counts as missing.
    if !path.is_file() {
        return Err(std::io::ErrorKind::NotFound.into());
    }
    File::open(path)?.take(MAX_ICD_BYTES).read_to_end(bytes)?;
    Ok(())
}

/// The error for an `.icd` file that is of no use. `detail` says what is wrong with it.
fn bad_registration(path: &Path, detail: &str) -> Error {
    let message =
        phrase!("driver.bad_registration", "{path} {detail}", path = path.display(), detail);
    let advice = phrase!(
        "fix.reinstall_package",
        "Reinstall the package that the file belongs to, or remove the file."
    );
    Error::phrased(ErrorKind::NoDriver, message).advised([advice])
}

/// The driver in this library, with the variables that make a worker see no other driver.
///
/// The library is named twice, because the loaders differ. ocl-icd loads the library in
/// `OCL_ICD_VENDORS`. Khronos's loader expects a folder there, so it finds nothing, and loads only
/// `OCL_ICD_FILENAMES`. On Windows the worker itself loads what `OCL_ICD_FILENAMES` names.
pub fn from_library(library: &str) -> Driver {
    let mut driver = Driver::new(&stem(library), library);
    driver.environment = [
        ("OCL_ICD_VENDORS".into(), Some(library.into())),
        ("OCL_ICD_FILENAMES".into(), Some(library.into())),
        ("OPENCL_VENDOR_PATH".into(), None),
    ]
    .into();
    driver
}

/// A library's name, without its folder, `lib` and the ending: `pocl` for `/usr/lib/libpocl.so.2`.
pub fn stem(library: &str) -> String {
    let name = file_name(library.as_ref());
    let name = if cfg!(windows) { name.to_lowercase() } else { name };
    name.trim_start_matches("lib").split(DLL_SUFFIX).next().unwrap_or_default().into()
}
