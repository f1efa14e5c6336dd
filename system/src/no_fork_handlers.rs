//! Forks on systems other than Linux. Windows has none, and elsewhere the process id tells of one.

use std::fs::File;
use std::io;

pub fn start_counting() {}

pub fn generation() -> u64 {
    std::process::id().into()
}

/// Runs `work`.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// A file like any other.
#[derive(Debug)]
pub struct ParentOnlyFile(File);

impl ParentOnlyFile {
    /// Opens one with `open`.
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        open().map(ParentOnlyFile)
    }

    /// The file.
    pub fn get(&self) -> &File {
        &self.0
    }
}
