//! The worker and plugins that the library carries inside itself.

use std::env::consts::{DLL_SUFFIX, EXE_SUFFIX};
use std::path::Path;

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::sync::Mutex;
use gpuhost_system::{CARRIED_ADVICE, CarriedFile, Contents, fork};

/// A file inside this library.
pub struct Carried {
    contents: fn() -> Contents<'static>,
    /// Never closed: the dynamic linker knows a library by its path, which may be this file's handle.
    file: Mutex<Option<&'static CarriedFile>>,
}

macro_rules! carried {
    ($name:literal, $ending:expr) => {{
        // The bytes of a constant would also be copied into the crate's metadata.
        #[inline(never)]
        fn contents() -> Contents<'static> {
            Contents {
                name: $name,
                ending: $ending,
                hash: env!(concat!("GPUHOST_HASH_", $name)),
                bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
            }
        }
        Carried { contents, file: Mutex::new(None) }
    }};
}

pub static WORKER: Carried = carried!("gpuhost-worker", EXE_SUFFIX);
pub static OPENCL_SUPPORT: Carried = carried!("opencl_support", DLL_SUFFIX);
#[cfg(feature = "cli")]
pub static MANDELBROT: Carried = carried!("mandelbrot", DLL_SUFFIX);

impl Carried {
    pub fn contents(&self) -> Contents<'static> {
        (self.contents)()
    }

    /// Its contents in a form that can be run, for which they may be unpacked into `folder`.
    pub fn file(&self, folder: &Path) -> Result<&'static CarriedFile> {
        // Every host of the process shares the lock, and so would one in a forked child.
        fork::postponed(|| self.known_or_new_file(folder))
    }

    fn known_or_new_file(&self, folder: &Path) -> Result<&'static CarriedFile> {
        let mut known = self.file.lock();
        if let Some(file) = known.filter(|file| file.is_intact()) {
            return Ok(file);
        }
        let file = CarriedFile::new(self.contents(), folder).map_err(|cause| {
            Error::io(format_args!("make {} ready to run", self.contents().name), cause)
                .with_advice(CARRIED_ADVICE)
        })?;
        Ok(known.insert(Box::leak(Box::new(file))))
    }
}
