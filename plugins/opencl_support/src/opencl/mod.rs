//! Every call into OpenCL.
//!
//! Only OpenCL 1.2 calls are used, but for SPIR-V. Most go through `cl3` rather than the wrappers of `opencl3`,
//! which panic on a failed release, an odd reply or a bad argument.

#![allow(unsafe_code)]

mod codes;
mod context;
mod device;
mod events;
mod formats;
mod handle;
mod known_answer;
mod launch;
mod listing;
mod memory;
mod pinned;
mod program;
mod properties;
mod transfers;
mod types;

use gpuhost_plugin_api::backend::Driver;
use gpuhost_plugin_api::{Error, ErrorKind, Result};

pub use self::device::open;
pub use self::known_answer::check_known_answer;
pub use self::listing::list;

/// Opens the OpenCL library and the driver's, because the loader skips a bad one without a word.
pub fn load(driver: &Driver) -> Result<()> {
    if !cl3::is_opencl_runtime_available() {
        let message = format!("the OpenCL library ({}) is not installed", crate::discovery::LOADER);
        return Err(Error::new(ErrorKind::NoLibrary, message));
    }
    if driver.environment.is_empty() {
        return Ok(());
    }
    // SAFETY: this is a worker, which exists to run the library's code; it is never unloaded.
    let library = unsafe { libloading::Library::new(&driver.library) }.map_err(|error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        let bits = if cause.contains("ELFCLASS32") { " (it is a 32-bit library)" } else { "" };
        Error::new(ErrorKind::NoDriver, format!("its library cannot be loaded: {cause}{bits}"))
            .with_advice(
                "Reinstall the driver, or remove the .icd file that a removed driver left behind.",
            )
    })?;
    std::mem::forget(library);
    Ok(())
}

/// A driver's string, up to its first NUL.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// A driver's number, whatever width it chose; zero for a reply of any other size.
fn number(bytes: &[u8]) -> u64 {
    let narrow = || bytes.try_into().map_or(0, u32::from_ne_bytes).into();
    bytes.try_into().map_or_else(|_| narrow(), u64::from_ne_bytes)
}

/// A driver's array of `size_t`.
fn sizes(bytes: &[u8]) -> Vec<usize> {
    bytes.chunks_exact(size_of::<usize>()).map(|each| number(each) as usize).collect()
}
