//! What only Linux has, as every other system does without it. These are part of `files`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::Handle;

/// No program runs from memory here.
pub fn executable_in_memory(_name: &str, _bytes: &[u8]) -> io::Result<(Handle, PathBuf)> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Every file has a name here.
pub fn create_unnamed(_folder: &Path) -> Option<File> {
    None
}

/// See [`create_unnamed`].
pub fn name_unnamed(_file: &File, _name: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// No file needs a permission to be run here.
pub fn make_executable(_file: &File) -> io::Result<()> {
    Ok(())
}

/// A renaming is left to the file system's own journal.
pub fn sync_folder(_folder: &Path) -> io::Result<()> {
    Ok(())
}

/// No limit on a file's size is known.
pub fn check_size(_len: u64) -> io::Result<()> {
    Ok(())
}

/// No limit on open files is known.
pub fn is_out_of_descriptors(_error: &io::Error) -> bool {
    false
}

/// Whether the error is the system's refusal to run a file. Policies and virus scanners have many
/// codes for that, so any counts but a lack of memory.
pub fn is_refusal_to_run(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::OutOfMemory
}

/// There are no device nodes to be refused.
pub fn may_open(_node: &Path) -> bool {
    true
}

/// See [`may_open`].
pub fn group_with_access(_node: &Path) -> Option<u32> {
    None
}
