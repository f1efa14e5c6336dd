//! Files that have no name: a program that runs from memory, and an output file that gets its name
//! only once it is complete.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::fs::{fcntl_add_seals, memfd_create};

use super::Handle;

/// The lowest descriptor that is not a standard stream.
const FIRST_ORDINARY_DESCRIPTOR: RawFd = 3;

/// A path by which this process can open one of its descriptors again.
pub(super) fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Puts `bytes` in an executable memory file that nobody can change. Returns the file and its path.
pub fn executable_in_memory(name: &str, bytes: &[u8]) -> io::Result<(Handle, PathBuf)> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 reject `EXEC`, and later ones may need it.
    let file =
        memfd_create(name, flags | MemfdFlags::EXEC).or_else(|_| memfd_create(name, flags))?;

    // If the application has closed a standard stream, the file may have got that number. A child
    // replaces its standard streams before its exec, so the file has to move above them.
    let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(file, FIRST_ORDINARY_DESCRIPTOR)?);

    // Find out now whether the file can be run, while the caller can still unpack to disk instead.
    // It cannot without `/proc`, or where `vm.memfd_noexec` is 2.
    let path = path_of(&file);
    rustix::fs::access(&path, Access::EXEC_OK)?;

    file.write_all(bytes)?;
    // Seals forbid any later change to the file, and to the seals themselves.
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fcntl_add_seals(&file, seals)?;
    Ok((Handle(file.into()), path))
}

/// Creates a file in `folder` that has no name yet, if the system can make one.
pub fn create_unnamed(folder: &Path) -> Option<File> {
    // A file from `O_TMPFILE` vanishes when it is closed, unless it has been given a name.
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?);

    // Naming the file later needs `/proc`, which may not be mounted.
    if path_of(&file).exists() { Some(file) } else { None }
}

/// Gives a name to a file from [`create_unnamed`].
pub fn name_unnamed(file: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}
