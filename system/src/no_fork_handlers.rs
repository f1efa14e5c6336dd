//! Fork support for systems other than Linux, which needs no handlers.
//!
//! Windows cannot fork. On other systems, a changed process id shows that there has been a fork.

use std::fs::File;
use std::io;

/// Does nothing, since forks are not counted here.
pub fn start_counting() {}

/// A number that differs between a process and its forked child.
pub fn generation() -> u64 {
    std::process::id().into()
}

/// Runs `work`. Forks are not postponed here.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// An ordinary file. Only Linux keeps such a file from a forked child.
#[derive(Debug)]
pub struct ParentOnlyFile(File);

impl ParentOnlyFile {
    /// Opens the file by calling `open`.
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        open().map(ParentOnlyFile)
    }

    /// The file.
    pub fn get(&self) -> &File {
        &self.0
    }
}
