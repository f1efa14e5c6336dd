//! The worker and plugins that the library carries inside itself.

use std::sync::OnceLock;

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::{CarriedFile, Handle};

/// A file inside this library.
pub struct Carried {
    pub name: &'static str,
    /// Of its contents, made at build time.
    pub hash: &'static str,
    bytes: &'static [u8],
    /// Never closed: the dynamic linker knows a library by its path, which is this handle's.
    file: OnceLock<CarriedFile>,
}

macro_rules! carried {
    ($name:literal) => {
        Carried {
            name: $name,
            hash: env!(concat!("GPUHOST_HASH_", $name)),
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
            file: OnceLock::new(),
        }
    };
}

pub static WORKER: Carried = carried!("gpuhost-worker");
pub static OPENCL_SUPPORT: Carried = carried!("opencl_support");
#[cfg(feature = "cli")]
pub static MANDELBROT: Carried = carried!("mandelbrot");

impl Carried {
    /// A handle of its contents, which nobody can change.
    pub fn handle(&self) -> Result<&Handle> {
        if let Some(file) = self.file.get() {
            return Ok(file.handle());
        }
        let file = CarriedFile::new(self.name, self.bytes).map_err(|cause| {
            Error::io(format_args!("put {} in an executable memory file", self.name), cause)
                .with_advice(CarriedFile::ADVICE)
        })?;
        Ok(self.file.get_or_init(|| file).handle())
    }
}
