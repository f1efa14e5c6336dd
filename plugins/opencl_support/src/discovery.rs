//! Names the machine's drivers from the files and variables that the OpenCL loaders read.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind};

use crate::machine::{Machine, entries, file_name, variable};

/// The OpenCL library, which finds drivers and passes calls to them.
pub const LOADER: &str = "libOpenCL.so.1";

/// Prefixes of the variables that change what a driver loads, lists or computes. Under Slurm two
/// jobs can both see "GPU 0" and mean different cards.
const VARIABLES: &[&str] = &[
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "OPENCL_",
    "CUDA_",
    "NVIDIA_",
    "AMD_",
    "GPU_",
    "HIP_",
    "HSA_",
    "ROCR_",
    "ZE_",
    "NEO",
    "POCL_",
    "RUSTICL_",
    "CLOVER_",
    "MESA_",
    "LP_",
    "DRI_PRIME",
    "OCLGRIND_",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
];

/// One look at the machine, from which its drivers are named and later its checks are made.
pub struct Survey {
    pub machine: Machine,
    /// Every driver once: those registered, then those of known vendors that are installed and not.
    pub drivers: Vec<Driver>,
    /// The libraries that `.icd` files name.
    pub registered: Vec<String>,
}

impl Survey {
    pub fn take() -> Self {
        let machine = Machine::current();
        let in_files = named_in_files(&machine);
        let registered = in_files.iter().map(|driver| driver.library.clone()).collect();
        Survey { drivers: completed(in_files, &machine), machine, registered }
    }
}

/// The `drivers` of files and those that are found in other ways, with what their verdicts watch.
fn completed(mut drivers: Vec<Driver>, machine: &Machine) -> Vec<Driver> {
    let filenames = variable("OCL_ICD_FILENAMES").unwrap_or_default();
    drivers.extend(filenames.split(':').filter(|name| !name.is_empty()).map(from_library));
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
    if drivers.is_empty() {
        // It tells a missing library from a missing driver, and some systems' library is the driver.
        drivers.push(Driver::new("opencl", LOADER));
    }

    let mut shared = machine.device_nodes().to_vec();
    shared.push("/etc/ld.so.cache".into());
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
        driver.watched_variables = VARIABLES.iter().map(|&prefix| prefix.into()).collect();
        true
    });
    drivers
}

/// Whether the user has replaced the machine's list of drivers.
pub fn is_narrowed() -> bool {
    variable("OCL_ICD_VENDORS").or(variable("OPENCL_VENDOR_PATH")).is_some()
}

/// The drivers that `.icd` files name, or that `OCL_ICD_VENDORS` does in their place.
fn named_in_files(machine: &Machine) -> Vec<Driver> {
    let usual =
        variable("OPENCL_VENDOR_PATH").map_or(machine.path("/etc/OpenCL/vendors"), PathBuf::from);
    let folder = match variable("OCL_ICD_VENDORS") {
        None => usual,
        Some(folder) if Path::new(&folder).is_dir() => folder.into(),
        Some(file) if file.ends_with(".icd") => {
            let inside =
                Some(usual.join(&file)).filter(|path| !file.contains('/') && path.exists());
            return vec![from_file(&inside.unwrap_or(file.into()))];
        }
        Some(library) if file_name(library.as_ref()).contains(".so") => {
            return vec![from_library(&library)];
        }
        Some(_missing_folder) => return Vec::new(),
    };
    entries(&folder, |name| name.ends_with(".icd")).iter().map(|path| from_file(path)).collect()
}

/// The error for a driver in whose worker the loader finds no platform.
pub fn nothing_found(driver: &Driver) -> Error {
    if driver.environment.is_empty() {
        Error::new(ErrorKind::NoDriver, "the OpenCL library is installed, but no driver is")
    } else {
        Error::new(ErrorKind::NoDevice, "it is installed, but offers no platform")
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
    let defect = Error::new(ErrorKind::NoDriver, format!("{} {cause}", path.display()));
    driver.defect = Some(
        defect.with_advice("Reinstall the package that the file belongs to, or remove the file."),
    );
    driver
}

/// A driver whose environment shows this library alone, with no file to write: ocl-icd takes a
/// library in `OCL_ICD_VENDORS`, and the Khronos loader finds no folder there and loads
/// `OCL_ICD_FILENAMES`.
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

/// `pocl` for `/usr/lib/libpocl.so.2`.
fn stem(library: &str) -> String {
    let name = file_name(library.as_ref());
    name.trim_start_matches("lib").split(".so").next().unwrap_or_default().into()
}
