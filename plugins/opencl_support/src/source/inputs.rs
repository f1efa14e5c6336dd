//! Finds every file that the compiler may read or look for. Their *digest* goes into the key of the
//! kernel cache.
//!
//! Each name is looked for in every place where any driver might, so a file that appears or goes
//! changes the digest. Too many files cost a needless compile; too few would give a stale program.
//! If the files cannot all be known, the list is not *complete*, and the program is never cached.
//!
//! - The source's *parts* are the texts and files that the application gave to be compiled.
//! - A *lookup* is any directive that makes the compiler search for a file.
//! - Its *operand* names the file. A *computed* operand does so through macros, as in
//!   `#include HEADER`.
//! - `base` is the application's working folder.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, Result, Source};
use gpuhost_system::paths::canonicalize;

use super::directives::{Directive, directives};
use super::macros::{HeaderName, Macros, arguments, split_word};
use super::options::{Options, may_name_a_file};

/// Texts with which a file's digest no longer says what it compiles to. The first two bring in the
/// clock. The others are the trigraphs for `#` and `\`, which can hide a directive.
const UNPREDICTABLE: [&str; 4] = ["__DATE__", "__TIME", "??=", "??/"];

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// One file that the compiler may read.
pub struct Input<'a> {
    /// What the user calls it.
    pub name: String,
    pub bytes: Cow<'a, [u8]>,
    pub origin: Origin,
    /// Where its quoted includes are looked for first, as the user spells it.
    pub folder: Option<PathBuf>,
    /// Those of its `#include`s that name a file which exists.
    pub includes: Vec<Include>,
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    /// One of the source's parts, or the directives that stand for its options.
    Part,
    /// One of the source's in-memory headers.
    Header,
    Disk(PathBuf),
}

/// An `#include` line, and the file that it names.
pub struct Include {
    /// The bytes of the line in its file.
    pub line: Range<usize>,
    /// The index of the file that comes first in the documented order of searching.
    pub target: usize,
    /// Whether another file has that name too. Drivers search in different orders, and may take it.
    pub is_ambiguous: bool,
}

/// All the files of one build.
pub struct Inputs<'a> {
    /// The parts in their order, then the in-memory headers, then the files on disk.
    pub files: Vec<Input<'a>>,
    /// The folders to search, as the user spells them, relative to `base`.
    pub folders: Vec<PathBuf>,
    pub base: &'a Path,
    /// Whether any file has an `#include` or a `__has_include`.
    pub has_lookups: bool,
    /// Whether `files` is sure to hold everything that the compiler's result depends on.
    is_complete: bool,
    macros: Macros,
    /// The index of each in-memory header, by its name.
    headers: HashMap<&'a str, usize>,
    /// The index of each file on disk, by its path with the links among its folders resolved.
    on_disk: HashMap<PathBuf, usize>,
    /// The operands that name a header through macros, each with the index of its file.
    computed: Vec<(usize, String)>,
    total_bytes: usize,
}

/// The folders to search for every header: the include folders, those of the source's parts, and
/// last the working folder.
fn search_folders(source: &Source, options: &Options) -> Vec<PathBuf> {
    let mut folders = options.include_folders.clone();
    folders.extend(source.files.iter().filter_map(|file| file.folder.clone()));
    folders.push(PathBuf::new());
    folders.dedup();
    folders
}

/// Where each test for whether a file exists, `__has_include` or `__has_embed`, starts in `text`.
fn existence_tests(text: &str) -> impl Iterator<Item = usize> {
    let tests = ["__has_include", "__has_embed"].into_iter();
    tests.flat_map(|test| text.match_indices(test)).map(|(start, _)| start)
}

/// An absolute `path`, with the links among its folders resolved. If the file itself is a link it
/// stays one, since a compiler looks for the file's includes beside the link.
fn with_resolved_folder(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let folder = canonicalize(path.parent()?).ok()?;
    Some(folder.join(path.file_name()?))
}

impl<'a> Inputs<'a> {
    /// Reads the source, and every file that it may include. Relative paths start at `base`.
    pub fn find(source: &'a Source, options: &'a Options, base: &'a Path) -> Result<Self> {
        let mut inputs = Inputs {
            files: Vec::new(),
            folders: search_folders(source, options),
            base,
            has_lookups: false,
            is_complete: !options.names_files,
            macros: Macros::default(),
            headers: HashMap::new(),
            on_disk: HashMap::new(),
            computed: Vec::new(),
            total_bytes: 0,
        };
        inputs.add_source(source, options)?;
        inputs.follow_includes(options)?;

        // An environment variable may send the compiler to headers that were not looked for here.
        if inputs.has_lookups && inputs.may_be_redirected() {
            inputs.is_complete = false;
        }
        Ok(inputs)
    }

    /// Adds what the source itself holds: its defines, its parts and its in-memory headers.
    fn add_source(&mut self, source: &'a Source, options: &'a Options) -> Result<()> {
        // The options `-D`, `-U` and `-include` come first, written as directives.
        self.add("<defines>", options.directives.as_bytes().into(), Origin::Part, None)?;

        for file in &source.files {
            if file.text.contains('\0') {
                let message = format!("{} holds NUL bytes, so it is not source text", file.name);
                let advice = "If it was saved as UTF-16, save it as UTF-8.";
                return Err(Error::invalid(message).with_advice(advice));
            }
            self.add(&file.name, file.bytes().into(), Origin::Part, file.folder.clone())?;
        }

        for (name, text) in &source.headers {
            let index = self.add(name, text.as_bytes().into(), Origin::Header, None)?;
            self.headers.insert(name, index);
        }
        Ok(())
    }

    /// Scans every file, adding those that it names, until no new file turns up.
    fn follow_includes(&mut self, options: &Options) -> Result<()> {
        let mut scanned = 0;
        while scanned < self.files.len() {
            while scanned < self.files.len() {
                self.scan(scanned, options)?;
                scanned += 1;
            }
            // A new file may give a macro another definition, so every operand is expanded again.
            self.look_for_computed_names()?;
        }
        Ok(())
    }

    /// Looks for every header that the computed operands may stand for. If an operand's names
    /// cannot be worked out, the list of files is not complete.
    fn look_for_computed_names(&mut self) -> Result<()> {
        for (file, operand) in self.computed.clone() {
            let Some(names) = self.macros.header_names(&operand) else {
                self.is_complete = false;
                continue;
            };
            for name in &names {
                self.look_for(name, file)?;
            }
        }
        Ok(())
    }

    /// The digest of the files on disk, and of which file each `#include` leads to. It is `None` if
    /// the list of files is not complete.
    ///
    /// Parts and in-memory headers are not hashed, since the cache's key holds their whole text.
    pub fn digest(&self) -> Option<u64> {
        if !self.is_complete {
            return None;
        }

        let mut hasher = DefaultHasher::new();
        for file in &self.files {
            for include in &file.includes {
                include.target.hash(&mut hasher);
            }
            if let Origin::Disk(_) = file.origin {
                (&file.name, &file.bytes).hash(&mut hasher);
            }
        }
        Some(hasher.finish())
    }

    /// Whether the build depends on the working folder: a file was found by a relative path, or an
    /// unknown one may be.
    pub fn uses_base(&self) -> bool {
        let is_relative = |file: &Input<'_>| {
            matches!(file.origin, Origin::Disk(_)) && Path::new(&file.name).is_relative()
        };
        !self.is_complete || self.files.iter().any(is_relative)
    }

    /// Whether an environment variable may change which headers the compiler reads.
    ///
    /// Drivers add build options from variables such as `POCL_EXTRA_BUILD_FLAGS` and
    /// `AMD_OCL_BUILD_OPTIONS`. Each has its own names, so any variable with `CL` or `OPTION` in
    /// its name is searched for an option such as `-I`.
    fn may_be_redirected(&self) -> bool {
        // A `-D` matters only if some header is named through a macro.
        let redirects = |word: &str| {
            may_name_a_file(word) || (word.starts_with("-D") && !self.computed.is_empty())
        };
        std::env::vars_os().any(|(name, value)| {
            let name = name.to_string_lossy().to_uppercase();
            let may_hold_options = name.contains("CL") || name.contains("OPTION");
            may_hold_options && value.to_string_lossy().split_whitespace().any(redirects)
        })
    }

    /// Goes through the directives of the file at index `file`, noting its macros and looking for
    /// the files that it names.
    fn scan(&mut self, file: usize, options: &Options) -> Result<()> {
        let text = String::from_utf8_lossy(&self.files[file].bytes);
        // With `__TIME__`, for example, the same files no longer give the same program.
        if UNPREDICTABLE.iter().any(|word| text.contains(word)) {
            self.is_complete = false;
        }

        for Directive { line, text } in directives(&self.files[file].bytes) {
            let (keyword, rest) = split_word(text.trim_start());
            match keyword {
                "include" => self.note_include(file, line, rest.trim(), options)?,
                "include_next" | "import" | "embed" => self.note_lookup(file, rest)?,
                "define" => self.note_define(rest),
                "if" | "elif" => self.note_condition(file, rest)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Handles the `#include` at the bytes `line` of the file at index `file`. If the header is
    /// known for certain and exists, the line is recorded, so that it can later be rewritten with a
    /// full path. Any other `#include` is noted as a lookup that is left to the compiler.
    fn note_include(
        &mut self,
        file: usize,
        line: Range<usize>,
        operand: &str,
        options: &Options,
    ) -> Result<()> {
        // With `-D HEADER="a.h"` and no other definition, `#include HEADER` is as certain as a name
        // that is written out.
        let spelling = match self.macros.only_value(operand) {
            Some(value) if options.directives.contains(&format!("#define {operand} ")) => value,
            _ => operand,
        };

        if let Some(name) = HeaderName::parse(spelling) {
            let candidates = self.look_for(&name, file)?;
            if let Some((&target, others)) = candidates.split_first() {
                let is_ambiguous = others.iter().any(|&other| other != target);
                self.files[file].includes.push(Include { line, target, is_ambiguous });
                return Ok(());
            }
        }
        self.note_lookup(file, operand)
    }

    /// Records a macro, given the text after `#define`.
    fn note_define(&mut self, text: &str) {
        self.macros.define(text);

        // If the macro's body has a `__has_include`, the file that it tests for depends on where
        // and how the macro is used, and cannot be known. `#define __has_include(x) 0` is harmless:
        // there it is the macro's name, and tests nothing.
        for start in existence_tests(text) {
            let is_the_macros_name = text[..start].trim().is_empty();
            if !is_the_macros_name {
                self.is_complete = false;
            }
        }
    }

    /// Looks for each file that the condition of an `#if` or an `#elif` tests with `__has_include`.
    /// Whether that file exists changes the program, even if it is never included.
    fn note_condition(&mut self, file: usize, condition: &str) -> Result<()> {
        for start in existence_tests(condition) {
            let (_, after_name) = split_word(&condition[start..]);
            if let Some((operands, _)) = arguments(after_name.trim_start()) {
                self.note_lookup(file, operands[0])?;
            }
        }
        Ok(())
    }

    /// Notes that the file at index `file` makes the compiler look for `operand`. A plain name is
    /// looked for now. A computed one is put aside until the macros' definitions are known.
    fn note_lookup(&mut self, file: usize, operand: &str) -> Result<()> {
        self.has_lookups = true;
        if let Some(name) = HeaderName::parse(operand) {
            self.look_for(&name, file)?;
        } else {
            self.computed.push((file, operand.into()));
        }
        Ok(())
    }

    /// Adds every file that `header` can mean in the file at index `includer`. Returns their
    /// indices in the order that gpuhost documents, so the first is the one to use: in-memory
    /// headers come before files on disk.
    fn look_for(&mut self, header: &HeaderName, includer: usize) -> Result<Vec<usize>> {
        self.has_lookups = true;
        let mut found = self.matching_headers(header, includer);
        for path in self.paths_to_try(header, includer) {
            found.extend(self.read(&path, &self.base.join(&path))?);
        }

        // Compilers also search their own working folder. That may differ from `base`, since the
        // application may have changed its folder after the worker started.
        let name = Path::new(&header.name);
        found.extend(self.read(name, name)?);
        Ok(found)
    }

    /// The indices of the in-memory headers that `header` can mean. For a quoted name, one beside
    /// the including file comes first.
    fn matching_headers(&self, header: &HeaderName, includer: usize) -> Vec<usize> {
        let mut found = Vec::new();
        if header.is_quoted
            && let Some((folder, _)) = self.files[includer].name.rsplit_once('/')
        {
            let sibling = format!("{folder}/{}", header.name);
            found.extend(self.headers.get(sibling.as_str()));
        }
        found.extend(self.headers.get(header.name.as_str()));
        found
    }

    /// The paths on disk that `header` can mean, relative to `base`. For a quoted name, the one
    /// beside the including file comes first.
    fn paths_to_try(&self, header: &HeaderName, includer: usize) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if header.is_quoted
            && let Some(folder) = &self.files[includer].folder
        {
            paths.push(folder.join(&header.name));
        }
        paths.extend(self.folders.iter().map(|folder| folder.join(&header.name)));
        paths.dedup();
        paths
    }

    /// Adds the file at `path`, unless it is known already, and returns its index. Returns `None`
    /// if there is no such file. `name` is how the user spells the path.
    fn read(&mut self, name: &Path, path: &Path) -> Result<Option<usize>> {
        if !path.is_file() {
            return Ok(None);
        }
        let Some(path) = with_resolved_folder(path) else { return Ok(None) };
        if let Some(&known) = self.on_disk.get(&path) {
            return Ok(Some(known));
        }

        // One byte over the limit is enough for `add` to refuse the file.
        let limit = Source::MAX_BYTES as u64 + 1;
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        if read.is_err() {
            self.is_complete = false;
        }

        let origin = Origin::Disk(path.clone());
        let folder = name.parent().map(Path::to_owned);
        let index = self.add(&name.to_string_lossy(), bytes.into(), origin, folder)?;
        self.on_disk.insert(path, index);
        Ok(Some(index))
    }

    /// Appends a file to the list, and returns its index. It fails if the files together are too
    /// large.
    fn add(
        &mut self,
        name: &str,
        mut bytes: Cow<'a, [u8]>,
        origin: Origin,
        folder: Option<PathBuf>,
    ) -> Result<usize> {
        self.total_bytes += bytes.len();
        if self.total_bytes > Source::MAX_BYTES {
            return Err(Error::invalid(
                "the source, with all that it includes, is over the limit of 16 MiB",
            ));
        }
        // Parts are joined into one text, and a byte order mark is valid only at the start of that.
        if let Some(rest) = bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()) {
            bytes = rest.to_vec().into();
        }
        self.files.push(Input { name: name.into(), bytes, origin, folder, includes: Vec::new() });
        Ok(self.files.len() - 1)
    }
}
