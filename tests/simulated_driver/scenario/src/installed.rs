//! Installing a copy of the driver in a folder, changing it, and reading what it was asked.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use crate::{Files, Record, Scenario, matches};

impl Scenario {
    /// Copies `library` to `<folder>/lib<name>.so` or `.dll`, writes this scenario beside it and registers
    /// it in `<folder>/<name>.icd`. The folder is made if it is missing.
    pub fn install(&self, library: &Path, folder: &Path, name: &str) -> io::Result<Installed> {
        let folder = path::absolute(folder)?;
        fs::create_dir_all(&folder)?;
        let files =
            Files::beside(folder.join(format!("lib{name}{}", std::env::consts::DLL_SUFFIX)));
        files.write_scenario(self)?;
        files.clear_journal()?;
        // Not a link: the dynamic linker loads one file once, under however many names.
        files.replace(files.library(), &fs::read(library)?)?;

        let icd = folder.join(format!("{name}.icd"));
        files.replace(&icd, &[files.library().as_os_str().as_encoded_bytes(), b"\n"].concat())?;
        Ok(Installed { files, icd, folder })
    }
}

/// An installed copy of the driver. Its files stay when this is dropped.
#[derive(Clone, Debug)]
pub struct Installed {
    files: Files,
    icd: PathBuf,
    folder: PathBuf,
}

impl Installed {
    /// The absolute path of this copy of the library.
    pub fn library(&self) -> &Path {
        self.files.library()
    }

    /// The `.icd` file that names the library.
    pub fn icd(&self) -> &Path {
        &self.icd
    }

    /// The value of `OCL_ICD_VENDORS` that shows a process every driver in the folder. It ends in
    /// a slash, which the Khronos loader needs.
    pub fn vendors(&self) -> OsString {
        self.folder.join("").into_os_string()
    }

    /// Replaces the scenario as a driver update would: the library changes in size, contents,
    /// inode and time of modification.
    pub fn update(&self, scenario: &Scenario) -> io::Result<()> {
        self.replace_silently(scenario)?;
        let mut library = fs::read(self.library())?;
        library.push(0);
        self.files.replace(self.library(), &library)
    }

    /// Replaces the scenario and leaves the library and the `.icd` file untouched, as when a card
    /// is swapped or begins to fail.
    pub fn replace_silently(&self, scenario: &Scenario) -> io::Result<()> {
        self.files.write_scenario(scenario)
    }

    /// Every record so far, from all processes, oldest first.
    pub fn journal(&self) -> io::Result<Vec<Record>> {
        self.files.read_journal()
    }

    /// How many records match `call`, which is named as in [`Fault::calls`](crate::Fault::calls).
    pub fn count(&self, call: &str) -> io::Result<usize> {
        Ok(self.journal()?.iter().filter(|record| matches(call, &record.call)).count())
    }

    /// Forgets the records so far.
    pub fn clear_journal(&self) -> io::Result<()> {
        self.files.clear_journal()
    }
}
