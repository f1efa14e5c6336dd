//! A program or library that is embedded in another one, made ready to be run or loaded.
//!
//! Where the system allows it, the file runs from memory. Otherwise it is unpacked to disk, and
//! compared with the embedded bytes before it is used.
//!
//! A *memory file* exists only in memory, and is reached through a handle. A file's *stamp* is the
//! part of its metadata that shows whether the file has changed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files::{self, Stamp};
use crate::{Handle, paths, process};

/// An unpacked file of another build is deleted once it is this old. If an application still needs
/// the file, it unpacks it again.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// How many digits of its hash go into a file's name.
const HASH_DIGITS_IN_NAME: usize = 16;

/// The name and the bytes of an embedded file.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    /// The file's name, without an extension.
    pub name: &'a str,
    /// The extension that this system gives such a file, with its dot.
    pub ending: &'a str,
    /// A hash of `bytes`, in hexadecimal.
    pub hash: &'a str,
    /// The file's contents.
    pub bytes: &'a [u8],
}

impl Contents<'_> {
    /// The file's name on disk. It includes part of the hash, so different builds never share it.
    pub fn file_name(&self) -> String {
        format!("{}-{}{}", self.name, &self.hash[..HASH_DIGITS_IN_NAME], self.ending)
    }
}

/// A carried file that is ready to be run or loaded.
pub enum CarriedFile {
    /// A memory file that nobody can change.
    Memory(Handle, PathBuf),
    /// A file on disk, with its stamp from when it was opened. On Windows, nobody can change the
    /// file while it is kept open.
    Disk(File, PathBuf, Option<Stamp>),
}

impl CarriedFile {
    /// Makes `contents` ready to run, in the first of these ways that works:
    ///
    /// 1. As a memory file.
    /// 2. As a copy that ships beside the application. It may be signed, so its bytes may differ.
    /// 3. Unpacked into `folder`.
    /// 4. Unpacked into a private temporary folder, where the system has one.
    pub fn new(contents: Contents<'_>, folder: &Path) -> io::Result<Self> {
        // Writing more than `ulimit -f` allows would kill the process, even into a memory file.
        files::check_size(contents.bytes.len() as u64)?;
        match files::executable_in_memory(contents.name, contents.bytes) {
            Ok((handle, path)) => return Ok(CarriedFile::Memory(handle, path)),
            // The other ways would fail too, since a file on disk also needs a descriptor.
            Err(cause) if files::is_out_of_descriptors(&cause) => return Err(cause),
            Err(_) => {}
        }

        let name = contents.file_name();
        if let Ok(shipped) = open_beside_own_file(&name) {
            return Ok(shipped);
        }

        let cause = match unpack(contents.bytes, folder, &name) {
            Ok(unpacked) => return Ok(unpacked),
            Err(cause) => cause,
        };
        match files::private_temporary_folder() {
            Some(temporary_folder) => unpack(contents.bytes, &temporary_folder, &name),
            None => Err(cause),
        }
    }

    /// The path by which this process, or a child before its exec, opens the file.
    pub fn path(&self) -> &Path {
        match self {
            CarriedFile::Memory(_, path) | CarriedFile::Disk(_, path, _) => path,
        }
    }

    /// The handle of a memory file. A child cannot open such a file by [`path`](Self::path), so it
    /// has to be sent this handle.
    pub fn handle(&self) -> Option<&Handle> {
        match self {
            CarriedFile::Memory(handle, _) => Some(handle),
            CarriedFile::Disk(..) => None,
        }
    }

    /// Whether the file is unchanged since it was opened. The cache may be deleted at any time.
    pub fn is_intact(&self) -> bool {
        match self {
            CarriedFile::Memory(..) => true,
            CarriedFile::Disk(_, path, stamp) => Stamp::of(path) == *stamp,
        }
    }
}

/// Opens the file `name` in the folder of the program or library that this code is part of.
fn open_beside_own_file(name: &str) -> io::Result<CarriedFile> {
    let own_file = process::own_file()?;
    open(own_file.with_file_name(name))
}

/// Opens a file on disk as a carried file, without checking its bytes. Its stamp is noted, so that
/// [`CarriedFile::is_intact`] can tell later whether it has changed.
fn open(path: PathBuf) -> io::Result<CarriedFile> {
    // For an application from a package, such as MSIX, Windows redirects paths under AppData. It
    // does so when a file is opened, but not when a program is started. So the path that is kept
    // must be where the file really is.
    let path = paths::canonicalize(path)?;
    let file = files::open_unchanging(&path)?;
    let stamp = Stamp::of(&path);
    Ok(CarriedFile::Disk(file, path, stamp))
}

/// Opens the file at `path`, and fails unless it holds exactly `expected`.
fn open_verified(path: &Path, expected: &[u8]) -> io::Result<CarriedFile> {
    let carried = open(path.into())?;

    // Reading one byte more shows whether the file is too long.
    let limit = expected.len() + 1;
    let mut found = Vec::with_capacity(limit);
    // `open` always returns a `Disk`.
    if let CarriedFile::Disk(file, ..) = &carried {
        file.take(limit as u64).read_to_end(&mut found)?;
    }

    if found != expected {
        return Err(io::Error::other("it has been altered"));
    }
    Ok(carried)
}

/// Opens the file `name` in `folder`, after writing it unless it holds `bytes` already.
///
/// Several processes may do this at once. So each writes a temporary file of its own, its *draft*,
/// and renames that into place. All of them then use whichever draft is there.
fn unpack(bytes: &[u8], folder: &Path, name: &str) -> io::Result<CarriedFile> {
    let path = folder.join(name);
    if let Ok(carried) = open_verified(&path, bytes) {
        return Ok(carried);
    }

    files::create_private_folder(folder)?;
    // Each build unpacks under another name, so old files would pile up.
    delete_old_files(folder)?;

    let (mut file, draft) = paths::temporary_in(folder)?;
    file.write_all(bytes)?;
    files::make_executable(&file)?;
    drop(file);

    // Windows cannot replace a file that another process has open, so `patiently` retries for a
    // while. If that file is correct, it may stay open, but need not be replaced. If it is wrong,
    // the other process is only verifying it, and will soon close it.
    paths::patiently(|| {
        let is_in_place = open_verified(&path, bytes).is_ok();
        if is_in_place { Ok(()) } else { fs::rename(&draft, &path) }
    })?;
    paths::patiently(|| open_verified(&path, bytes))
}

/// Deletes the files in `folder` that are older than [`KEPT_FOR`], as far as it can.
fn delete_old_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified()) else {
            continue;
        };
        if modified.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A symbolic link stands in for Windows' redirection of AppData.
    #[test]
    #[cfg(unix)]
    fn a_redirected_file_is_started_from_where_it_really_is() {
        let folder = tempfile::tempdir().unwrap();
        let real = paths::canonicalize(folder.path()).unwrap().join("package");
        fs::create_dir(&real).unwrap();
        std::os::unix::fs::symlink(&real, folder.path().join("AppData")).unwrap();
        let unpacked = unpack(b"program", &folder.path().join("AppData/cache"), "worker").unwrap();
        assert_eq!(unpacked.path(), real.join("cache/worker"));
    }

    #[test]
    fn racing_unpackers_all_get_the_file_and_an_altered_one_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let bytes = vec![7; 300_000];
        let unpack_worker = || unpack(&bytes, folder.path(), "worker").unwrap();

        for old_contents in [None, Some("altered")] {
            if let Some(old_contents) = old_contents {
                fs::write(folder.path().join("worker"), old_contents).unwrap();
            }
            std::thread::scope(|scope| {
                let racers: Vec<_> = (0..8).map(|_| scope.spawn(unpack_worker)).collect();
                for racer in racers {
                    let unpacked = racer.join().unwrap();
                    assert!(fs::read(unpacked.path()).unwrap() == bytes);
                }
            });
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }
}
