//! Names the machine's drivers from the files, registry keys and variables that the OpenCL loaders read.

use std::collections::HashSet;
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

/// Names the display adapters that a driver was verified with.
const ADAPTERS: &str = "GPUHOST_ADAPTERS";

const USUAL_VENDORS: &str = "/etc/OpenCL/vendors";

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
    /// Every driver once: those registered, then those of known vendors that are installed and not.
    pub drivers: Vec<Driver>,
    /// The libraries that `.icd` files or the registry name.
    pub registered: Vec<String>,
}

impl Survey {
    pub fn take() -> Self {
        let machine = Machine::current();
        let in_files = named_in_files(&machine);
        let registered = in_files.iter().map(|driver| driver.library.clone()).collect();
        Survey { drivers: completed(in_files, &machine), machine, registered }
    }

    /// Whether this vendor's own driver is installed, whether or not it works.
    pub fn has_driver_of(&self, vendor: Vendor) -> bool {
        vendor.libraries().iter().any(|library| self.has_library(&stem(library)))
    }

    /// Whether a driver's library has this name, without `lib` and the ending.
    pub fn has_library(&self, name: &str) -> bool {
        self.drivers.iter().any(|driver| stem(&driver.library) == name)
    }
}

/// The `drivers` of files and those that are found in other ways, with what their verdicts watch.
fn completed(mut drivers: Vec<Driver>, machine: &Machine) -> Vec<Driver> {
    let filenames = trusted_variable("OCL_ICD_FILENAMES").unwrap_or_default();
    let filenames = std::env::split_paths(&filenames).filter(|it| !it.as_os_str().is_empty());
    drivers.extend(filenames.map(|name| from_library(&name.to_string_lossy())));
    if !is_narrowed() {
        for vendor in machine.gpu_vendors() {
            let stems: Vec<_> = vendor.libraries().iter().map(|name| stem(name)).collect();
            let installed =
                vendor.libraries().iter().find(|name| machine.find_library(name).is_some());
            if !drivers.iter().any(|driver| stems.contains(&stem(&driver.library))) {
                drivers.extend(installed.map(|library| {
                    let mut driver = from_library(library);
                    driver.unregistered = true;
                    driver
                }));
            }
        }
    }
    if let Some(oclgrind) = preloaded_oclgrind() {
        drivers = vec![oclgrind];
    }
    // Windows's loader has ways to drivers that no registry value names.
    let is_stale = |driver: &Driver| machine.find_library(&driver.library).is_none();
    if drivers.is_empty() || (cfg!(windows) && !is_narrowed() && drivers.iter().all(is_stale)) {
        drivers.push(loader());
    }

    let mut shared = machine.device_nodes().to_vec();
    shared.extend(cfg!(unix).then(|| "/etc/ld.so.cache".into()));
    let (mut libraries, mut names) = (HashSet::new(), HashSet::new());
    drivers.retain_mut(|driver| {
        let file = machine.find_library(&driver.library).unwrap_or(driver.library.clone().into());
        if driver.defect.is_none() && !libraries.insert(file.clone()) {
            return false;
        }
        while !names.insert(driver.name.clone()) {
            driver.name.push('+');
        }
        driver
            .watched_files
            .extend(shared.iter().cloned().chain(file.is_absolute().then_some(file)));
        // No file changes when Windows gets another card, and a verdict depends on the variables.
        let adapters = machine.adapter_ids().filter(|_| !is_the_loader(driver));
        driver.environment.extend(adapters.map(|it| (ADAPTERS.into(), Some(it))));
        // Neither loader finds a driver in a folder that does not exist.
        let no_drivers = [("OCL_ICD_VENDORS", "/dev/null/"), ("OCL_ICD_FILENAMES", "")];
        let hiding = no_drivers.into_iter().chain(MASKS.map(|(name, _)| (name, NO_CARD)));
        driver.hiding_environment =
            hiding.map(|(name, value)| (name.into(), value.into())).collect();
        driver.describes_programs = true;
        driver.watched_variables = DRIVERS_VARIABLES.split(' ').map(String::from).collect();
        driver.mask_variables = MASK_VARIABLES.iter().map(|&prefix| prefix.into()).collect();
        true
    });
    drivers
}

/// The OpenCL library itself, as a driver. It tells a missing library from a missing driver, and
/// some systems' library is the driver.
fn loader() -> Driver {
    let mut loader = Driver::new("opencl", LOADER);
    if !cfg!(windows) {
        return loader;
    }
    // A worker would load what this names in the loader's place.
    loader.environment.insert("OCL_ICD_FILENAMES".into(), None);
    if trusted_variable("OPENCL_DYLIB_PATH").is_none() {
        loader.environment.insert("OPENCL_DYLIB_PATH".into(), None);
    }
    // It would load the very drivers that the user has left out.
    if is_narrowed() {
        let message = phrase!("machine.vendors_empty", "OCL_ICD_VENDORS names no driver");
        loader.defect = Some(Error::phrased(ErrorKind::NoDriver, message));
    }
    loader
}

/// Every other driver sets variables, by which it is shown alone.
pub fn is_the_loader(driver: &Driver) -> bool {
    driver.environment.values().all(Option::is_none)
}

/// Whether the user has replaced the machine's list of drivers.
pub fn is_narrowed() -> bool {
    trusted_variable("OCL_ICD_VENDORS").or(trusted_variable("OPENCL_VENDOR_PATH")).is_some()
}

/// The drivers that `.icd` files name, or that `OCL_ICD_VENDORS` does in their place.
fn named_in_files(machine: &Machine) -> Vec<Driver> {
    let usual = || {
        let chosen = trusted_variable("OPENCL_VENDOR_PATH").map(PathBuf::from);
        chosen.or_else(|| loaders_own_folder(machine)).unwrap_or(machine.path(USUAL_VENDORS))
    };
    let folder = match trusted_variable("OCL_ICD_VENDORS") {
        None if cfg!(windows) && !is_narrowed() => {
            return machine.registered_drivers().iter().map(|it| from_library(it)).collect();
        }
        None => usual(),
        Some(folder) if Path::new(&folder).is_dir() => folder.into(),
        Some(file) if file.ends_with(".icd") => {
            let inside = Some(usual().join(&file))
                .filter(|path| !file.contains(std::path::is_separator) && path.exists());
            return vec![from_file(&inside.unwrap_or(file.into()))];
        }
        Some(library) if file_name(library.as_ref()).to_lowercase().contains(DLL_SUFFIX) => {
            return vec![from_library(&library)];
        }
        Some(_missing_folder) => return Vec::new(),
    };
    entries(&folder, |name| name.ends_with(".icd")).iter().map(|path| from_file(path)).collect()
}

/// The folder of `.icd` files that is compiled into the loader, where that is not the usual one, as
/// in NixOS and conda. No call tells it, and asking the loader for its drivers would load them all.
fn loaders_own_folder(machine: &Machine) -> Option<PathBuf> {
    let loader = chosen_loader(machine).or_else(|| machine.find_library(LOADER))?;
    let bytes = std::fs::read(loader).ok()?;
    let texts = bytes.split(|&byte| byte == 0).filter(|it| it.len() > 4 && it.starts_with(b"/"));
    let paths = texts.filter_map(|text| str::from_utf8(text).ok()).map(Path::new);
    let has_drivers = |it: &&Path| !entries(it, |name| name.ends_with(".icd")).is_empty();
    paths.filter(|&path| path != Path::new(USUAL_VENDORS)).find(has_drivers).map(Path::to_owned)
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
        Error::phrased(
            ErrorKind::NoDriver,
            phrase!("machine.no_driver", "the OpenCL library is installed, but no driver is"),
        )
    } else {
        Error::phrased(
            ErrorKind::NoDevice,
            phrase!("driver.no_platform", "it is installed, but offers no platform"),
        )
    }
}

fn from_file(path: &Path) -> Driver {
    let mut bytes = Vec::new();
    // Opening a pipe would block.
    let file =
        if path.is_file() { File::open(path) } else { Err(std::io::ErrorKind::NotFound.into()) };
    let read = file.and_then(|file| file.take(4096).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    let library = text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\0'])
        .map(str::trim)
        .find(|line| !line.is_empty());
    let mut driver = from_library(library.unwrap_or_default());
    driver.name = file_name(&path.with_extension(""));
    driver.watched_files.push(path.into());
    let cause = match (read, library) {
        (Err(cause), _) => format!("cannot be read: {cause}"),
        (_, None) => "is empty".into(),
        (_, Some(library)) if stem(library) == stem(LOADER) => {
            "names the OpenCL loader, not a driver".into()
        }
        _ => return driver,
    };
    let defect = Error::phrased(
        ErrorKind::NoDriver,
        phrase!(
            "driver.bad_registration",
            "{path} {detail}",
            path = path.display(),
            detail = cause
        ),
    );
    driver.defect = Some(defect.advised([phrase!(
        "fix.reinstall_package",
        "Reinstall the package that the file belongs to, or remove the file."
    )]));
    driver
}

/// A driver whose environment shows this library alone, with no file to write: ocl-icd takes a
/// library in `OCL_ICD_VENDORS`, and the Khronos loader finds no folder there and loads
/// `OCL_ICD_FILENAMES`. On Windows the worker itself takes it from there.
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
        let drivers = completed(Vec::new(), &Machine::with_adapters(&[CARD]));
        assert_eq!(drivers[0].library, LOADER);
        assert_eq!(nothing_found(&drivers[0]).kind(), ErrorKind::NoDriver);
    }

    #[test]
    #[cfg(windows)]
    fn a_stale_registry_value_does_not_hide_the_loaders_own_drivers() {
        let stale = vec![from_library(r"C:\gone\acme.dll")];
        let drivers = completed(stale, &Machine::with_adapters(&[CARD]));
        assert_eq!(drivers.iter().map(is_the_loader).collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn a_verdict_depends_on_the_cards_and_not_on_a_remote_desktop() {
        let environment = |ids: &[&str]| {
            completed(vec![from_library("acme")], &Machine::with_adapters(ids))
                .remove(0)
                .environment
        };
        assert_ne!(environment(&[CARD]), environment(&[]));
        assert_eq!(environment(&[CARD]), environment(&[CARD, r"SWD\REMOTEDISPLAYENUM\2"]));
    }
}
