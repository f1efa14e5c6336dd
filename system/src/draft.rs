//! An output file that is written whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{files, paths};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The next contents of a file. Until it is kept it has no name, where the file system allows
/// that, so that even a killed process leaves nothing behind.
pub struct Draft {
    file: File,
    len: u64,
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    /// A draft for the file that `path` leads to, with that file's permissions.
    pub fn new(path: &Path) -> io::Result<Self> {
        let target = follow_links(path)?;
        let (old, folder) = (target.metadata().ok(), target.parent().unwrap_or(&target));
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        let (file, name) = match files::create_unnamed(folder) {
            Some(unnamed) => (unnamed, None),
            None => paths::temporary_in(folder).map(|(file, name)| (file, Some(name)))?,
        };
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        Ok(Draft { file, len: 0, name, target })
    }

    /// The file that it replaces, with every link followed.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Puts it in the file's place.
    pub fn keep(self) -> io::Result<()> {
        let link = |name: &Path| files::name_unnamed(&self.file, name);
        let folder = self.target.parent().unwrap_or(&self.target);
        let name = match self.name {
            Some(name) => name,
            None => tempfile::Builder::new().make_in(folder, link)?.into_temp_path(),
        };
        drop(self.file);
        paths::persist(name, &self.target)
    }
}

impl io::Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        files::check_size(self.len + bytes.len() as u64)?;
        self.file.write(bytes).inspect(|&written| self.len += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Unlike `canonicalize`, it also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
        match fs::read_link(&path) {
            Ok(next) => path = folder.join(next),
            Err(_) => return Ok(paths::canonicalize(folder)?.join(name)),
        }
    }
    Err(io::Error::other("its links go round in a circle"))
}
