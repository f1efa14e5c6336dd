//! What a program is built from.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::size;
use crate::{Error, Result};

/// The text of a program, with its headers, defines and options. A `&str` converts into one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct Source {
    /// The parts, compiled as one unit in this order.
    pub files: Vec<SourceFile>,
    /// Headers by the name that includes them. They are found before any file.
    pub headers: BTreeMap<String, String>,
    /// Where else headers are looked for, after the folder of the file that includes them.
    pub include_folders: Vec<PathBuf>,
    /// Macros and their values.
    pub defines: Vec<(String, String)>,
    /// The compiler's options.
    pub options: String,
    /// The words of a SPIR-V module, in the place of any text.
    pub spirv: Vec<u32>,
}

/// One part of a [`Source`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SourceFile {
    /// What the compiler's log calls it.
    pub name: String,
    /// Its text.
    pub text: String,
    /// The folder that it was read from, if it was.
    pub folder: Option<PathBuf>,
    /// The file's bytes, if they are not UTF-8.
    original: Option<Vec<u8>>,
}

crate::__record!("record"; Source);

impl SourceFile {
    /// Reads a file, and refuses one over [`Source::MAX_BYTES`].
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(Source::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io(format_args!("read {name}"), cause))?;
        if bytes.len() > Source::MAX_BYTES {
            let limit = size(Source::MAX_BYTES);
            return Err(Error::invalid(format!(
                "{name} is over the limit of {limit} for a source"
            )));
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let original = (text.as_bytes() != bytes).then_some(bytes);
        Ok(SourceFile { name, text, folder: path.parent().map(Path::to_owned), original })
    }

    /// What the compiler gets: the bytes of the file in whatever encoding, or `text` if that has
    /// been changed since.
    pub fn bytes(&self) -> &[u8] {
        let original = self.original.as_deref();
        let unchanged = original.filter(|bytes| String::from_utf8_lossy(bytes) == self.text);
        unchanged.unwrap_or(self.text.as_bytes())
    }
}

impl Source {
    /// The most text that a program may have, with everything that it includes: 16 MiB.
    pub const MAX_BYTES: usize = 16 << 20;

    /// A source with no text yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A SPIR-V module, for a device whose [languages](crate::DeviceInfo::languages) have `spir-v`.
    pub fn spirv(module: &[u8]) -> Result<Self> {
        const MAGIC: u32 = 0x0723_0203;
        let (words, rest) = module.as_chunks();
        let mut orders = [u32::from_le_bytes, u32::from_be_bytes].into_iter();
        let order =
            orders.find(|read| rest.is_empty() && words.len() > 5 && read(words[0]) == MAGIC);
        match order {
            _ if module.len() > Self::MAX_BYTES => Err(Error::invalid(format!(
                "the module is over the limit of {}",
                size(Self::MAX_BYTES)
            ))),
            Some(read) => {
                Ok(Source { spirv: words.iter().copied().map(read).collect(), ..Self::new() })
            }
            None => Err(Error::invalid("it is no SPIR-V module")),
        }
    }

    /// Adds text, which the compiler's log will call `name`.
    pub fn text(mut self, name: &str, text: &str) -> Self {
        self.files.push(SourceFile {
            name: name.into(),
            text: text.into(),
            ..SourceFile::default()
        });
        self
    }

    /// Adds a file, which is read now. What it includes is read at each build.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.files.push(SourceFile::read(path.as_ref())?);
        Ok(self)
    }

    /// Adds a header that exists only in memory.
    pub fn header(mut self, name: &str, text: &str) -> Self {
        self.headers.insert(name.into(), text.into());
        self
    }

    /// Adds a folder in which headers are looked for.
    pub fn include_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_folders.push(folder.into());
        self
    }

    /// Defines a macro.
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds options for the compiler, such as `-cl-fast-relaxed-math`.
    pub fn options(mut self, options: &str) -> Self {
        self.options = format!("{} {options}", self.options).trim().into();
        self
    }

    /// Paths cross between libraries as text.
    pub(super) fn checked(self) -> Result<Self> {
        if !self.spirv.is_empty() && !self.files.is_empty() {
            return Err(Error::invalid("a program is either SPIR-V or text, not both"));
        }
        let mut folders =
            self.files.iter().flat_map(|file| &file.folder).chain(&self.include_folders);
        if let Some(folder) = folders.find(|folder| folder.to_str().is_none()) {
            let message = format!("cannot build from {}: its name is not UTF-8", folder.display());
            return Err(Error::invalid(message).with_advice("Rename the folder, or link to it."));
        }
        Ok(self)
    }
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Source::new().text("source", text)
    }
}

impl From<&String> for Source {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Source> for Source {
    fn from(source: &Source) -> Self {
        source.clone()
    }
}
