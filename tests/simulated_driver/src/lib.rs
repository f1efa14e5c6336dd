//! An OpenCL driver for tests: it shows any platforms and devices, fails at any call, and passes
//! the real work to PoCL.
//!
//! Describe a [`Scenario`], install it, and run the program under test with `OCL_ICD_VENDORS` set to
//! [`Installed::vendors`]. `docs/simulated-driver.md` has an example.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/simulated-driver.md")]
struct Manual;

use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;
use std::{env, fs, io};

pub use gpuhost_simulated_scenario::{
    Action, CALLS, Device, EXIT, Fault, Installed, LOAD, PciAddress, Platform, Record, Scenario,
    Text, cpu_driver,
};

const LIBRARY_STEM: &str = "gpuhost_simulated_icd";

/// Finds the driver library that cargo built along with the running test, example or binary.
pub fn built_library() -> io::Result<PathBuf> {
    let program = env::current_exe()?;
    // The copy in `deps` is always fresh; the one beside the binaries may be stale.
    let folders = program.ancestors().skip(1).take(2).map(|folder| folder.join("deps"));
    // Documentation tests run from a temporary folder, with `deps` on the library path.
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = env::split_paths(&search_path).filter(|folder| folder.ends_with("deps"));

    folders.chain(searched).find_map(newest_library).ok_or_else(|| {
        let message = format!(
            "no library {LIBRARY_STEM} was built with {}; run `cargo build -p gpuhost-simulated-driver`",
            program.display()
        );
        io::Error::new(io::ErrorKind::NotFound, message)
    })
}

/// The file name carries a hash when the crate is a git dependency, so there may be several.
fn newest_library(folder: PathBuf) -> Option<PathBuf> {
    fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter(|entry| {
            let name = entry.file_name();
            name.to_str()
                .is_some_and(|name| name.contains(LIBRARY_STEM) && name.ends_with(DLL_SUFFIX))
        })
        .max_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok())
        .map(|entry| entry.path())
}
