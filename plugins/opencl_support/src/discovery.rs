//! Names the machine's drivers from the files, registry keys and variables that the OpenCL loaders
//! read. No driver is loaded.

use std::collections::{BTreeMap, HashSet};
use std::env::consts::DLL_SUFFIX;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind, phrase};

use crate::machine::{
    MASKS, Machine, NO_CARD, Vendor, entries, file_name, trusted_variable, variable,
};

/// The OpenCL library, which finds drivers and passes calls to them.
pub const LOADER: &str = if cfg!(windows) { "OpenCL.dll" } else { "libOpenCL.so.1" };

/// A variable that is set only to record which display adapters a driver was verified with.
const ADAPTERS: &str = "GPUHOST_ADAPTERS";

/// The folder in which loaders usually find `.icd` files.
const USUAL_VENDORS: &str = "/etc/OpenCL/vendors";

/// No more than this is read of an `.icd` file, which holds one path.
const MAX_ICD_BYTES: u64 = 4096;

/// Prefixes of the variables that decide which cards a driver sees, and change no compiled code.
/// Under Slurm two jobs can both see "GPU 0" and mean different cards.
const MASK_VARIABLES: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
];

/// Prefixes of the variables of loaders and drivers. The host finds most names in their libraries,
/// but some are put together at run time, or read by a library that is loaded only later.
const DRIVERS_VARIABLES: &str = "LD_ OCL OPENCL_ CL_ POCL_ CUDA_ __NV __GL NVIDIA_ AMD_ GPU_ HSA_ \
    ROC HIP_ IGC_ NEO ZE_ MESA_ RUSTICL_ GALLIUM_ LP_";

/// One look at the machine, from which its drivers are named and later its checks are made.
pub struct Survey {
    pub machine: Machine,
    /// Every driver once. The registered ones come first, and then those of known vendors that are
    /// installed but not registered.
    pub drivers: Vec<Driver>,
    /// The libraries that `.icd` files or the registry name.
    pub registered: Vec<String>,
}

impl Survey {
    pub fn take() -> Self {
        let machine = Machine::current();
        let named = registered_drivers(&machine);
        let registered = named.iter().map(|driver| driver.library.clone()).collect();
        Survey { drivers: all_drivers(named, &machine), machine, registered }
    }

    /// Whether this vendor's own driver is installed, whether or not it works.
    pub fn has_driver_of(&self, vendor: Vendor) -> bool {
        vendor.libraries().iter().any(|library| self.has_library(&stem(library)))
    }

    /// Whether Mesa's rusticl is installed without the variable that makes it offer cards.
    pub fn has_idle_rusticl(&self) -> bool {
        self.has_library("RusticlOpenCL") && variable("RUSTICL_ENABLE").is_none()
    }

    /// Whether a driver's library has this name, without `lib` and the ending.
    fn has_library(&self, name: &str) -> bool {
        self.drivers.iter().any(|driver| stem(&driver.library) == name)
    }
}

/// Adds to the registered `drivers` those that are found in other ways, and gives each what the
/// host needs to verify it.
fn all_drivers(mut drivers: Vec<Driver>, machine: &Machine) -> Vec<Driver> {
    let filenames = trusted_variable("OCL_ICD_FILENAMES").unwrap_or_default();
    for library in std::env::split_paths(&filenames) {
        if !library.as_os_str().is_empty() {
            drivers.push(from_library(&library.to_string_lossy()));
        }
    }
    if !is_narrowed() {
        add_unregistered(&mut drivers, machine);
    }
    if let Some(oclgrind) = preloaded_oclgrind() {
        drivers = vec![oclgrind];
    }

    // Windows's loader has ways to drivers that no registry value names. So it is also tried when
    // all the values name files that are gone.
    let is_stale = |driver: &Driver| machine.find_library(&driver.library).is_none();
    if drivers.is_empty() || (cfg!(windows) && !is_narrowed() && drivers.iter().all(is_stale)) {
        drivers.push(loader());
    }

    let mut distinct: Vec<Driver> = Vec::new();
    let mut files = HashSet::new();
    for mut driver in drivers {
        let file = machine.find_library(&driver.library).unwrap_or(driver.library.clone().into());
        // A library is listed once. A broken registration always stays, so that it is reported.
        if driver.defect.is_none() && !files.insert(file.clone()) {
            continue;
        }
        while distinct.iter().any(|earlier| earlier.name == driver.name) {
            driver.name.push('+');
        }

        add_watches(&mut driver, file, machine);
        driver.hiding_environment = hiding_environment();
        driver.describes_programs = true;
        distinct.push(driver);
    }
    distinct
}

/// Adds the installed driver of each vendor that has a card here, and no driver among `drivers`.
fn add_unregistered(drivers: &mut Vec<Driver>, machine: &Machine) {
    for vendor in machine.gpu_vendors() {
        let stems: Vec<_> = vendor.libraries().iter().map(|name| stem(name)).collect();
        if drivers.iter().any(|driver| stems.contains(&stem(&driver.library))) {
            continue;
        }

        let installed = vendor.libraries().iter().find(|name| machine.find_library(name).is_some());
        if let Some(library) = installed {
            let mut driver = from_library(library);
            driver.unregistered = true;
            drivers.push(driver);
        }
    }
}

/// Notes the files and variables that the driver's verdict depends on. `file` is its library.
fn add_watches(driver: &mut Driver, file: PathBuf, machine: &Machine) {
    driver.watched_files.extend_from_slice(machine.device_nodes());
    if cfg!(unix) {
        driver.watched_files.push("/etc/ld.so.cache".into());
    }
    if file.is_absolute() {
        driver.watched_files.push(file);
    }

    // No file changes when Windows gets another card. A verdict also depends on the driver's
    // environment, so the cards are written into that.
    if let Some(adapters) = machine.adapter_ids()
        && !is_the_loader(driver)
    {
        driver.environment.insert(ADAPTERS.into(), Some(adapters));
    }

    driver.watched_variables = DRIVERS_VARIABLES.split(' ').map(String::from).collect();
    driver.mask_variables = MASK_VARIABLES.iter().map(|&prefix| prefix.into()).collect();
}

/// The variables under which a program finds no driver and no card.
fn hiding_environment() -> BTreeMap<String, String> {
    // Neither loader finds a driver in a folder that does not exist.
    let no_drivers = [("OCL_ICD_VENDORS", "/dev/null/"), ("OCL_ICD_FILENAMES", "")];
    let no_cards = MASKS.map(|(name, _)| (name, NO_CARD));
    no_drivers
        .into_iter()
        .chain(no_cards)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// The OpenCL library itself, as a driver. Verifying it tells a missing library from a missing
/// driver. On some systems the library also is the driver.
fn loader() -> Driver {
    let mut loader = Driver::new("opencl", LOADER);
    if !cfg!(windows) {
        return loader;
    }

    // On Windows, a worker would load what this variable names in the loader's place.
    loader.environment.insert("OCL_ICD_FILENAMES".into(), None);
    if trusted_variable("OPENCL_DYLIB_PATH").is_none() {
        loader.environment.insert("OPENCL_DYLIB_PATH".into(), None);
    }

    // Windows's loader would load the very drivers that the user has left out.
    if is_narrowed() {
        let message = phrase!("machine.vendors_empty", "OCL_ICD_VENDORS names no driver");
        loader.defect = Some(Error::phrased(ErrorKind::NoDriver, message));
    }
    loader
}

/// Whether `driver` is the OpenCL library itself. That is the only driver which sets no variable:
/// all others need variables to be shown alone.
pub fn is_the_loader(driver: &Driver) -> bool {
    driver.environment.values().all(Option::is_none)
}

/// Whether the user has replaced the machine's list of drivers.
pub fn is_narrowed() -> bool {
    trusted_variable("OCL_ICD_VENDORS").or(trusted_variable("OPENCL_VENDOR_PATH")).is_some()
}

/// The drivers that `.icd` files or the registry name, or that `OCL_ICD_VENDORS` names instead.
fn registered_drivers(machine: &Machine) -> Vec<Driver> {
    if let Some(value) = trusted_variable("OCL_ICD_VENDORS") {
        return named_by_variable(&value, machine);
    }
    if cfg!(windows) && !is_narrowed() {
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

    // It is a folder that does not exist.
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

    bytes
        .split(|&byte| byte == 0)
        .filter(|text| text.len() > 4 && text.starts_with(b"/"))
        .filter_map(|text| str::from_utf8(text).ok())
        .map(Path::new)
        .find(|&path| path != Path::new(USUAL_VENDORS) && !icd_files(path).is_empty())
        .map(Path::to_owned)
}

/// The library that the user has put in the loader's place.
pub fn chosen_loader(machine: &Machine) -> Option<PathBuf> {
    let paths = trusted_variable("OPENCL_DYLIB_PATH")?;
    paths.split(';').filter(|path| !path.is_empty()).find_map(|path| machine.find_library(path))
}

/// `oclgrind PROGRAM` preloads a library that stands in for the loader and all of its drivers.
fn preloaded_oclgrind() -> Option<Driver> {
    let preloaded = variable("LD_PRELOAD")?;
    let library = preloaded.split([':', ' ']).find(|library| stem(library) == "oclgrind-rt")?;
    let mut driver = Driver::new("oclgrind", library);
    driver.environment = [("OPENCL_DYLIB_PATH".into(), Some(library.into()))].into();
    Some(driver)
}

/// The error for a driver in whose worker the loader finds no platform.
pub fn nothing_found(driver: &Driver) -> Error {
    if is_the_loader(driver) {
        let message =
            phrase!("machine.no_driver", "the OpenCL library is installed, but no driver is");
        Error::phrased(ErrorKind::NoDriver, message)
    } else {
        let message = phrase!("driver.no_platform", "it is installed, but offers no platform");
        Error::phrased(ErrorKind::NoDevice, message)
    }
}

/// The drivers that the `.icd` files in a folder name.
fn from_folder(folder: &Path) -> Vec<Driver> {
    icd_files(folder).iter().map(|path| from_file(path)).collect()
}

/// The driver that an `.icd` file names. A file that is of no use gives a driver with a defect.
fn from_file(path: &Path) -> Driver {
    let mut bytes = Vec::new();
    let read = read_icd_file(path, &mut bytes);
    let text = String::from_utf8_lossy(&bytes);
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

/// A driver whose environment makes any loader show this library alone. No file has to be written.
///
/// ocl-icd takes a library in `OCL_ICD_VENDORS`. The Khronos loader finds no folder there, and
/// loads `OCL_ICD_FILENAMES`. On Windows the worker itself loads what `OCL_ICD_FILENAMES` names.
fn from_library(library: &str) -> Driver {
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

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: &str = r"PCI\VEN_1414&DEV_008E\1";

    #[test]
    fn a_machine_with_a_display_adapter_and_no_driver_is_told_that_it_has_no_driver() {
        let drivers = all_drivers(Vec::new(), &Machine::with_adapters(&[CARD]));
        assert_eq!(drivers[0].library, LOADER);
        assert_eq!(nothing_found(&drivers[0]).kind(), ErrorKind::NoDriver);
    }

    #[test]
    #[cfg(windows)]
    fn a_stale_registry_value_does_not_hide_the_loaders_own_drivers() {
        let stale = vec![from_library(r"C:\gone\acme.dll")];
        let drivers = all_drivers(stale, &Machine::with_adapters(&[CARD]));
        assert_eq!(drivers.iter().map(is_the_loader).collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn a_verdict_depends_on_the_cards_and_not_on_a_remote_desktop() {
        let environment = |ids: &[&str]| {
            all_drivers(vec![from_library("acme")], &Machine::with_adapters(ids))
                .remove(0)
                .environment
        };
        assert_ne!(environment(&[CARD]), environment(&[]));
        assert_eq!(environment(&[CARD]), environment(&[CARD, r"SWD\REMOTEDISPLAYENUM\2"]));
    }
}
