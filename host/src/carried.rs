//! The worker and plugins that the library carries, and the sealed memory files that they run from.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use gpuhost_plugin_api::{Error, Result};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// A file inside this library.
pub struct Carried {
    pub name: &'static str,
    /// Of its contents, made at build time.
    pub hash: &'static str,
    /// Whether it is a plugin that need not be loaded until one of its jobs is run.
    pub only_jobs: bool,
    bytes: &'static [u8],
    /// Never closed: the dynamic linker knows a library by its path, which is this descriptor's.
    file: OnceLock<OwnedFd>,
}

macro_rules! carried {
    ($name:literal, only_jobs: $only_jobs:literal) => {
        Carried {
            name: $name,
            hash: env!(concat!("GPUHOST_HASH_", $name)),
            only_jobs: $only_jobs,
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
            file: OnceLock::new(),
        }
    };
}

pub static WORKER: Carried = carried!("gpuhost-worker", only_jobs: false);
pub static OPENCL_SUPPORT: Carried = carried!("opencl_support", only_jobs: false);
#[cfg(feature = "cli")]
pub static MANDELBROT: Carried = carried!("mandelbrot", only_jobs: true);

impl Carried {
    /// A descriptor of its contents, which nobody can change.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        if let Some(file) = self.file.get() {
            return Ok(file.as_fd());
        }
        let file = self.unpack().map_err(|cause| {
            Error::io(format_args!("put {} in an executable memory file", self.name), cause)
                .with_advice("gpuhost needs /proc, and vm.memfd_noexec below 2.")
        })?;
        Ok(self.file.get_or_init(|| file).as_fd())
    }

    /// The path by which this process, or a child before its exec, opens it.
    pub fn path(&self) -> Result<PathBuf> {
        Ok(format!("/proc/self/fd/{}", self.descriptor()?.as_raw_fd()).into())
    }

    fn unpack(&self) -> io::Result<OwnedFd> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        // Kernels before 6.3 know no `EXEC`, and later ones may need it.
        let file = memfd_create(self.name, flags | MemfdFlags::EXEC)
            .or_else(|_| memfd_create(self.name, flags))?;
        // Above the standard streams, which a child replaces even if the application has closed them.
        let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(file, 3)?);
        file.write_all(self.bytes)?;
        fcntl_add_seals(
            &file,
            SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL,
        )?;
        Ok(file.into())
    }
}
