//! An output file that is written whole or not at all.
//!
//! The new contents go to a temporary file in the same folder, the *draft*. Keeping the draft
//! renames it over the real file, the *target*. On Linux a draft can have no name at all until
//! then, so that even a killed process leaves nothing behind.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{files, paths};

/// The most symbolic links that are followed in a row. Linux has the same limit.
const MAX_LINKS: usize = 40;

/// The new contents of a file, which replace the old ones only when [`keep`](Self::keep) is called.
///
/// Where the file system allows it, a draft has no name until then. So even a killed process leaves
/// nothing behind.
pub struct Draft {
    file: File,
    /// How many bytes have been written.
    len: u64,
    /// The draft's temporary name, or `None` if it is an unnamed file.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    /// Creates an empty draft for the file that `path` leads to. If that file exists, the draft
    /// gets its permissions.
    pub fn new(path: &Path) -> io::Result<Self> {
        // Renaming the draft over a symbolic link would replace the link, and not the file behind
        // it.
        let target = follow_links(path)?;
        let old_metadata = target.metadata().ok();
        if old_metadata.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }

        let folder = target.parent().unwrap_or(&target);
        let (file, name) = match files::create_unnamed(folder) {
            Some(file) => (file, None),
            None => {
                let (file, name) = paths::temporary_in(folder)?;
                (file, Some(name))
            }
        };

        if let Some(old) = old_metadata {
            file.set_permissions(old.permissions())?;
        }
        Ok(Draft { file, len: 0, name, target })
    }

    /// The file that the draft replaces, with every link followed.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Replaces the target file with the draft.
    pub fn keep(self) -> io::Result<()> {
        let name = match self.name {
            Some(name) => name,
            None => {
                // The draft has no name yet. The call that names it cannot replace an existing
                // file, so it gets a temporary name first, and is renamed like any other.
                let folder = self.target.parent().unwrap_or(&self.target);
                let link = |name: &Path| files::name_unnamed(&self.file, name);
                tempfile::Builder::new().make_in(folder, link)?.into_temp_path()
            }
        };
        drop(self.file);
        paths::persist(name, &self.target)
    }
}

impl io::Write for Draft {
    /// Appends to the draft. It fails if the draft would exceed `ulimit -f`, since such a write
    /// would kill the process.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        files::check_size(self.len + bytes.len() as u64)?;
        let written = self.file.write(bytes)?;
        self.len += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns `path` with every symbolic link resolved. Unlike `canonicalize`, this also follows a
/// link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        // A path such as `/` does not end in a file's name, so it is no link.
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path) };
        match fs::read_link(&path) {
            Ok(link_target) => path = folder.join(link_target),
            // The file is no link, or does not exist. Its folder may still be reached through
            // links.
            Err(_) => return Ok(paths::canonicalize(folder)?.join(name)),
        }
    }
    Err(io::Error::other("its links go round in a circle"))
}
