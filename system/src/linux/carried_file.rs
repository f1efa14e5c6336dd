//! A program or library that runs from memory.

use std::fs::File;
use std::io::{self, Write};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::Handle;

/// An executable memory file that nobody can change.
pub struct CarriedFile(Handle);

impl CarriedFile {
    /// What a machine needs for this to work.
    pub const ADVICE: &str =
        "gpuhost needs /proc, vm.memfd_noexec below 2, and a `ulimit -f` of 8 MiB or more.";

    /// A file of these bytes.
    pub fn new(name: &str, bytes: &[u8]) -> io::Result<Self> {
        super::files::check_size(bytes.len() as u64)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        // Kernels before 6.3 know no `EXEC`, and later ones may need it.
        let file =
            memfd_create(name, flags | MemfdFlags::EXEC).or_else(|_| memfd_create(name, flags))?;
        // Above the standard streams, which a child replaces even if the application has closed them.
        let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(file, 3)?);
        file.write_all(bytes)?;
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fcntl_add_seals(&file, seals)?;
        Ok(CarriedFile(Handle(file.into())))
    }

    /// What to open, or to send to a child.
    pub fn handle(&self) -> &Handle {
        &self.0
    }
}
