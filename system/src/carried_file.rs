//! A program or library that another one carries inside itself, in a form that can be run.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files::{self, Stamp};
use crate::{Handle, paths, process};

/// An unpacked file of another build goes once it is this old. Its application would unpack it again.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// What is carried.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    /// Its name, without an ending.
    pub name: &'a str,
    /// The ending that this system gives such a file, with its dot.
    pub ending: &'a str,
    /// A hash of `bytes`, in hexadecimal.
    pub hash: &'a str,
    /// The file.
    pub bytes: &'a [u8],
}

impl Contents<'_> {
    /// Its name on disk, which no other build's has.
    pub fn file_name(&self) -> String {
        format!("{}-{}{}", self.name, &self.hash[..16], self.ending)
    }
}

/// A carried file that is ready to be run or loaded.
pub enum CarriedFile {
    /// A memory file that nobody can change.
    Memory(Handle, PathBuf),
    /// A file on disk. Where the system can, keeping it open keeps anyone from changing it.
    Disk(File, PathBuf, Option<Stamp>),
}

impl CarriedFile {
    /// In memory where the system can run it from there. Else the copy that ships beside the
    /// application, which may be signed and so differ, or else one that is unpacked into `folder`.
    pub fn new(contents: Contents<'_>, folder: &Path) -> io::Result<Self> {
        files::check_size(contents.bytes.len() as u64)?;
        match files::executable_in_memory(contents.name, contents.bytes) {
            Ok((handle, path)) => return Ok(CarriedFile::Memory(handle, path)),
            Err(cause) if files::is_out_of_descriptors(&cause) => return Err(cause),
            Err(_) => {}
        }
        let name = contents.file_name();
        let beside = process::own_file().and_then(|own| open(own.with_file_name(&name)));
        beside.or_else(|_| unpack(contents.bytes, folder, &name)).or_else(|cause| {
            let spare = files::private_temporary_folder().ok_or(cause)?;
            unpack(contents.bytes, &spare, &name)
        })
    }

    /// The path by which this process, or a child before its exec, opens it.
    pub fn path(&self) -> &Path {
        let (CarriedFile::Memory(_, path) | CarriedFile::Disk(_, path, _)) = self;
        path
    }

    /// What to send to a child, which cannot open a memory file by that path.
    pub fn handle(&self) -> Option<&Handle> {
        if let CarriedFile::Memory(handle, _) = self { Some(handle) } else { None }
    }

    /// Whether it is still what it was. The cache may be deleted at any time.
    pub fn is_intact(&self) -> bool {
        !matches!(self, CarriedFile::Disk(_, path, stamp) if Stamp::of(path) != *stamp)
    }
}

fn open(path: PathBuf) -> io::Result<CarriedFile> {
    // Windows redirects a packaged application's files under AppData when it opens them, but not
    // when it starts them. So this finds where the file really is.
    let path = paths::canonicalize(path)?;
    let file = files::open_unchanging(&path)?;
    let stamp = Stamp::of(&path);
    Ok(CarriedFile::Disk(file, path, stamp))
}

/// Of processes that race, each writes a draft, and all use whichever was put in place.
fn unpack(bytes: &[u8], folder: &Path, name: &str) -> io::Result<CarriedFile> {
    let path = folder.join(name);
    let checked = || {
        let (carried, mut found) = (open(path.clone())?, Vec::with_capacity(bytes.len() + 1));
        if let CarriedFile::Disk(file, ..) = &carried {
            file.take(bytes.len() as u64 + 1).read_to_end(&mut found)?;
        }
        (found == bytes).then_some(carried).ok_or_else(|| io::Error::other("it has been altered"))
    };
    if let Ok(carried) = checked() {
        return Ok(carried);
    }
    files::create_private_folder(folder)?;
    for old in fs::read_dir(folder)?.flatten() {
        let age = old.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let _ = (age > Some(KEPT_FOR)).then(|| fs::remove_file(old.path()));
    }
    let (mut file, draft) = paths::temporary_in(folder)?;
    file.write_all(bytes).and_then(|()| files::make_executable(&file))?;
    drop(file);
    // One that is in use cannot be replaced: it is right, or another is checking it too.
    paths::patiently(|| checked().map(drop).or_else(|_| fs::rename(&draft, &path)))?;
    paths::patiently(checked)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A link stands in for the redirection.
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
        let (folder, bytes) = (tempfile::tempdir().unwrap(), vec![7; 300_000]);
        let unpacked = || unpack(&bytes, folder.path(), "worker").unwrap();
        for before in [None, Some("altered")] {
            before.iter().for_each(|it| fs::write(folder.path().join("worker"), it).unwrap());
            std::thread::scope(|scope| {
                for racer in [(); 8].map(|()| scope.spawn(unpacked)) {
                    assert!(fs::read(racer.join().unwrap().path()).unwrap() == bytes);
                }
            });
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }
}
