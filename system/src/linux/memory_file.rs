//! Files that have no name: a program that runs from memory, and a draft.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::fs::{fcntl_add_seals, memfd_create};

use super::Handle;

pub(super) fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// An executable memory file that nobody can change, and its path.
pub fn executable_in_memory(name: &str, bytes: &[u8]) -> io::Result<(Handle, PathBuf)> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 know no `EXEC`, and later ones may need it.
    let file =
        memfd_create(name, flags | MemfdFlags::EXEC).or_else(|_| memfd_create(name, flags))?;
    // Above the standard streams, which a child replaces even if the application has closed them.
    let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(file, 3)?);
    // This fails without `/proc`, and where `vm.memfd_noexec` is 2.
    let path = path_of(&file);
    rustix::fs::access(&path, Access::EXEC_OK)?;
    file.write_all(bytes)?;
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fcntl_add_seals(&file, seals)?;
    Ok((Handle(file.into()), path))
}

/// A file in `folder` that has no name yet, if the system can make one.
pub fn create_unnamed(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from(0o666)).ok();
    file.map(File::from).filter(|file| path_of(file).exists())
}

/// Gives such a file a name.
pub fn name_unnamed(file: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}
