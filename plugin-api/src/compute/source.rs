//! What a program is built from.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::readable_size;
use crate::{Error, Result};

/// The first word of a SPIR-V module. It also shows the byte order of the module's words.
const SPIRV_MAGIC: u32 = 0x0723_0203;
/// How many words a SPIR-V module has before its first instruction.
const SPIRV_HEADER_WORDS: usize = 5;

/// The text of a program, with its headers, defines and options. A `&str` converts into one.
///
/// ```
/// # use gpuhost_plugin_api::{Context, Result, Source};
/// # fn example(gpu: &Context) -> Result<()> {
/// let main = r#"
///     #include "gain.h"
///     kernel void boost(global float *x) { *x = gain(*x); }
/// "#;
/// let source = Source::new()
///     .header("gain.h", "float gain(float x) { return x * GAIN; }")
///     .text("main.cl", main)
///     .define("GAIN", "2.0f");
/// let program = gpu.build(source)?;
/// # Ok(())
/// # }
/// ```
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

        // One byte past the limit is enough to tell that the file is too large.
        let most_to_read = Source::MAX_BYTES as u64 + 1;
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(most_to_read).read_to_end(&mut bytes))
            .map_err(|cause| Error::io(format_args!("read {name}"), cause))?;
        if bytes.len() > Source::MAX_BYTES {
            let limit = readable_size(Source::MAX_BYTES);
            let message = format!("{name} is over the limit of {limit} for a source");
            return Err(Error::invalid(message));
        }

        // `text` must be UTF-8, so it has other bytes replaced. The compiler must still get the
        // file as it is, so in that case the original bytes are kept too.
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let is_utf8 = text.as_bytes() == bytes;
        let original = if is_utf8 { None } else { Some(bytes) };
        Ok(SourceFile { name, text, folder: path.parent().map(Path::to_owned), original })
    }

    /// The bytes that the compiler gets, which are usually those of `text`.
    ///
    /// If the file is not UTF-8, `text` is only an approximation of it. The compiler then gets the
    /// file's own bytes, unless the caller has changed `text` since the file was read.
    pub fn bytes(&self) -> &[u8] {
        match &self.original {
            Some(original) if String::from_utf8_lossy(original) == self.text => original,
            _ => self.text.as_bytes(),
        }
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
        if module.len() > Self::MAX_BYTES {
            let limit = readable_size(Self::MAX_BYTES);
            return Err(Error::invalid(format!("the module is over the limit of {limit}")));
        }
        match spirv_words(module) {
            Some(words) => Ok(Source { spirv: words, ..Self::new() }),
            None => Err(Error::invalid("it is no SPIR-V module")),
        }
    }

    /// Adds text, which the compiler's log will call `name`.
    ///
    /// The text is always compiled. For text that counts only where an `#include` names it, use
    /// [`Source::header`]. To read the text from disk, use [`Source::file`].
    pub fn text(mut self, name: &str, text: &str) -> Self {
        self.files.push(SourceFile {
            name: name.into(),
            text: text.into(),
            ..SourceFile::default()
        });
        self
    }

    /// Adds a file, which is read now. What it includes is read at each build.
    ///
    /// For text that is in memory already, use [`Source::text`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result, Source};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let source = Source::new().file("kernels/blur.cl")?.include_folder("kernels/include");
    /// let program = gpu.build(source)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.files.push(SourceFile::read(path.as_ref())?);
        Ok(self)
    }

    /// Adds a header that exists only in memory.
    ///
    /// It is compiled only where an `#include` names it. For text that is always compiled, use
    /// [`Source::text`].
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
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, Result, Source};
    /// # fn example(gpu: &Context) -> Result<()> {
    /// let text = "kernel void fill(global int *x) { x[get_global_id(0)] = VALUE; }";
    /// let program = gpu.build(Source::from(text).define("VALUE", 42))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds options for the compiler, such as `-cl-fast-relaxed-math`.
    pub fn options(mut self, options: &str) -> Self {
        self.options = format!("{} {options}", self.options).trim().into();
        self
    }

    /// Fails if the source mixes SPIR-V and text, or cannot be passed to the host.
    pub(super) fn validate(&self) -> Result<()> {
        if !self.spirv.is_empty() && !self.files.is_empty() {
            return Err(Error::invalid("a program is either SPIR-V or text, not both"));
        }

        // Paths cross between libraries as text, so they must be UTF-8.
        let file_folders = self.files.iter().filter_map(|file| file.folder.as_ref());
        for folder in file_folders.chain(&self.include_folders) {
            if folder.to_str().is_none() {
                let message =
                    format!("cannot build from {}: its name is not UTF-8", folder.display());
                return Err(
                    Error::invalid(message).with_advice("Rename the folder, or link to it.")
                );
            }
        }
        Ok(())
    }
}

/// Splits a SPIR-V module of either byte order into its words. `None` if it is no such module.
fn spirv_words(module: &[u8]) -> Option<Vec<u32>> {
    let (words, rest) = module.as_chunks::<4>();
    // A module is whole words, and has at least one instruction after its header.
    if !rest.is_empty() || words.len() <= SPIRV_HEADER_WORDS {
        return None;
    }

    // The first word is a fixed number, so it shows the byte order of all the words.
    if u32::from_le_bytes(words[0]) == SPIRV_MAGIC {
        Some(words.iter().copied().map(u32::from_le_bytes).collect())
    } else if u32::from_be_bytes(words[0]) == SPIRV_MAGIC {
        Some(words.iter().copied().map(u32::from_be_bytes).collect())
    } else {
        None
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
