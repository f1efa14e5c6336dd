//! The worker and plugins that the library carries inside itself.

use std::env::consts::{DLL_SUFFIX, EXE_SUFFIX};
use std::path::Path;

use gpuhost_plugin_api::{Error, Result};
use gpuhost_system::sync::Mutex;
use gpuhost_system::{CARRIED_ADVICE, CarriedFile, Contents, fork};

/// A file inside this library.
pub struct Carried {
    contents: fn() -> Contents<'static>,
    /// The runnable copy, once it has been made. It is never closed, because the dynamic linker
    /// knows a library by its path, and that path may name this file's descriptor.
    file: Mutex<Option<&'static CarriedFile>>,
}

/// The file that the build script has put into `OUT_DIR` under this name.
macro_rules! carried {
    ($name:literal, $ending:expr) => {{
        // This is a function, because a constant's bytes would be copied into the crate's metadata.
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

    /// The file in a form that can be run or loaded. It may be unpacked into `folder` for that.
    pub fn file(&self, folder: &Path) -> Result<&'static CarriedFile> {
        // Forks wait meanwhile. All hosts of the process share the lock on `file`, and a child that
        // was forked while it is held could never take it.
        fork::postponed(|| self.known_or_new_file(folder))
    }

    /// The runnable copy that was made earlier, or else a new one. A copy on disk lies in the
    /// cache, so it may have been deleted or changed since.
    fn known_or_new_file(&self, folder: &Path) -> Result<&'static CarriedFile> {
        let mut known = self.file.lock();
        if let Some(file) = *known
            && file.is_intact()
        {
            return Ok(file);
        }

        let file = CarriedFile::new(self.contents(), folder).map_err(|cause| {
            Error::io(format_args!("make {} ready to run", self.contents().name), cause)
                .with_advice(CARRIED_ADVICE)
        })?;
        // It is leaked so that it is never closed. The linker knows a loaded library by its path,
        // which may name this file's descriptor, so no other file may get that descriptor.
        let file: &'static CarriedFile = Box::leak(Box::new(file));
        *known = Some(file);
        Ok(file)
    }
}
