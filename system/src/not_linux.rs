//! Stand-ins for the file functions that only Linux supports. The `files` module of each other
//! system re-exports them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::Handle;

/// Always fails, since a program cannot run from memory here.
pub fn executable_in_memory(_name: &str, _bytes: &[u8]) -> io::Result<(Handle, PathBuf)> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns `None`, since every file has a name here.
pub fn create_unnamed(_folder: &Path) -> Option<File> {
    None
}

/// Always fails, since [`create_unnamed`] makes no files here.
pub fn name_unnamed(_file: &File, _name: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Does nothing, since a file needs no permission to be run here.
pub fn make_executable(_file: &File) -> io::Result<()> {
    Ok(())
}

/// Does nothing. Making a rename durable is left to the file system's journal.
pub fn sync_folder(_folder: &Path) -> io::Result<()> {
    Ok(())
}

/// Always succeeds, since no limit on a file's size is known here.
pub fn check_size(_len: u64) -> io::Result<()> {
    Ok(())
}

/// Returns false, since no limit on open files is known here.
pub fn is_out_of_descriptors(_error: &io::Error) -> bool {
    false
}

/// Whether an error from starting a program is the system's refusal to run it. Policies and virus
/// scanners use many codes for that, so every error counts except a lack of memory.
pub fn is_refusal_to_run(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::OutOfMemory
}

/// Returns true, since there are no device nodes here to be denied access to.
pub fn may_open(_node: &Path) -> bool {
    true
}

/// Returns `None`, since there are no device nodes here.
pub fn group_with_access(_node: &Path) -> Option<u32> {
    None
}
