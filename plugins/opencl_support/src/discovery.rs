//! Lists the machine's drivers, each with what the host needs to verify it. No driver is loaded.
//!
//! - The list has the registered drivers (see `registration.rs`), and those that are installed or
//!   named in some other way.
//! - A *loader* is the OpenCL library, which finds drivers and passes calls to them.
//! - Each driver is verified in a worker that sees no other. The driver's `environment` holds the
//!   variables that bring this about.
//! - A driver has a *defect* if files alone show that it cannot work. It is reported, not loaded.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind, phrase};

use crate::machine::{MASKS, Machine, NO_CARD, Vendor, trusted_variable, variable};
use crate::registration::{
    LOADER, from_library, has_user_chosen_drivers, registered_drivers, stem,
};

/// A variable that is set only to record which display adapters a driver was verified with.
const ADAPTERS: &str = "GPUHOST_ADAPTERS";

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
    /// Looks at the machine now, and names its drivers.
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

/// Completes the list of drivers, given the registered ones. It adds those that are found in other
/// ways, leaves each library in the list once, and gives each driver what the host needs to verify
/// it.
fn all_drivers(registered: Vec<Driver>, machine: &Machine) -> Vec<Driver> {
    let mut distinct: Vec<Driver> = Vec::new();
    let mut files = HashSet::new();
    for mut driver in with_other_drivers(registered, machine) {
        let file = machine.find_library(&driver.library).unwrap_or(driver.library.clone().into());
        // A library is listed once. A broken registration always stays, so that it is reported.
        if driver.defect.is_none() && !files.insert(file.clone()) {
            continue;
        }
        // Different libraries can have the same name. The later one becomes `name+`.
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

/// Adds to the registered `drivers` those that `OCL_ICD_FILENAMES` names, and those that are
/// installed but not registered. The result may name a library twice, and is never empty.
fn with_other_drivers(mut drivers: Vec<Driver>, machine: &Machine) -> Vec<Driver> {
    let filenames = trusted_variable("OCL_ICD_FILENAMES").unwrap_or_default();
    for library in std::env::split_paths(&filenames) {
        if !library.as_os_str().is_empty() {
            drivers.push(from_library(&library.to_string_lossy()));
        }
    }
    if !has_user_chosen_drivers() {
        add_unregistered(&mut drivers, machine);
    }
    // Under `oclgrind PROGRAM`, that simulator takes the place of every driver.
    if let Some(oclgrind) = preloaded_oclgrind() {
        drivers = vec![oclgrind];
    }

    // With no driver, the loader itself is tried, which shows whether it is missing too. Windows's
    // loader can also find drivers that no registry value names. So there it is tried as well if
    // all the registered libraries are gone.
    let is_stale = |driver: &Driver| machine.find_library(&driver.library).is_none();
    if drivers.is_empty()
        || (cfg!(windows) && !has_user_chosen_drivers() && drivers.iter().all(is_stale))
    {
        drivers.push(loader());
    }
    drivers
}

/// Adds drivers that are installed but not registered, as is common in containers. For each vendor
/// that has a card here and no driver in the list, it looks for the driver's usual file names.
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

/// Tells the host which files and variables to watch for this driver. The host remembers a driver's
/// verdict, and verifies it again when one of them changes. `file` is the driver's library.
fn add_watches(driver: &mut Driver, file: PathBuf, machine: &Machine) {
    driver.watched_files.extend_from_slice(machine.device_nodes());
    if cfg!(unix) {
        driver.watched_files.push("/etc/ld.so.cache".into());
    }
    if file.is_absolute() {
        driver.watched_files.push(file);
    }

    // On Windows, no file changes when a card is added. But the host also verifies a driver again
    // when its `environment` changes, so the list of cards is put there. The loader is left out,
    // because it is recognised by setting no variable.
    if let Some(adapters) = machine.adapter_ids()
        && !is_the_loader(driver)
    {
        driver.environment.insert(ADAPTERS.into(), Some(adapters));
    }

    driver.watched_variables = DRIVERS_VARIABLES.split(' ').map(String::from).collect();
    driver.mask_variables = MASK_VARIABLES.iter().map(|&prefix| prefix.into()).collect();
}

/// The variables under which a program finds no driver and no card. The host sets them for a
/// program that it keeps away from the GPUs.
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

/// An entry for the list of drivers that stands for the loader itself. Verifying it tells a missing
/// loader from a missing driver. On some systems the OpenCL library also is the driver.
fn loader() -> Driver {
    let mut loader = Driver::new("opencl", LOADER);
    if !cfg!(windows) {
        return loader;
    }

    // `None` removes a variable from the worker's environment. On Windows, a worker would load
    // what either of these names in the loader's place. The second stays if it can be trusted.
    loader.environment.insert("OCL_ICD_FILENAMES".into(), None);
    if trusted_variable("OPENCL_DYLIB_PATH").is_none() {
        loader.environment.insert("OPENCL_DYLIB_PATH".into(), None);
    }

    // If the user has chosen the drivers, the loader is only asked for when that choice names none.
    // Windows's loader would ignore the choice and load them all, so it must not be tried.
    if has_user_chosen_drivers() {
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

/// The Oclgrind simulator as a driver, if this program was started as `oclgrind PROGRAM`. That
/// command preloads a library which stands in for the loader and all of its drivers. So the worker
/// is told to open that library as its loader.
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
