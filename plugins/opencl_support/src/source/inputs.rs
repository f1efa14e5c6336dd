//! Every file that the compiler may read or look for.
//!
//! Each name is looked for in every place where any driver might, so a file that appears or goes
//! changes the digest. Too many files cost a needless compile; too few would give a stale program.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuhost_plugin_api::{Error, Result, Source};
use gpuhost_system::paths::canonicalize;

use super::directives::{Directive, directives};
use super::macros::{HeaderName, Macros, arguments, split_word};
use super::options::{Options, may_name_a_file};

/// With these, the meaning of a file depends on the clock, or its lines are not what they seem.
const UNPREDICTABLE: [&str; 4] = ["__DATE__", "__TIME", "??=", "??/"];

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

pub struct Include {
    pub line: Range<usize>,
    /// The index of the file that comes first in the documented order.
    pub target: usize,
    /// Whether another has the name too. Drivers search in different orders.
    pub is_ambiguous: bool,
}

pub struct Inputs<'a> {
    /// The parts in their order, then the headers.
    pub files: Vec<Input<'a>>,
    /// The folders to search, as the user spells them, relative to `base`.
    pub folders: Vec<PathBuf>,
    pub base: &'a Path,
    /// Whether any file has an `#include` or a `__has_include`.
    pub has_lookups: bool,
    is_complete: bool,
    macros: Macros,
    headers: HashMap<&'a str, usize>,
    /// By their names in folders whose links are resolved.
    on_disk: HashMap<PathBuf, usize>,
    /// The operands that need expanding, each with its file.
    computed: Vec<(usize, String)>,
    total_bytes: usize,
}

impl<'a> Inputs<'a> {
    pub fn find(source: &'a Source, options: &'a Options, base: &'a Path) -> Result<Self> {
        let beside_parts = source.files.iter().filter_map(|file| file.folder.clone());
        let mut folders: Vec<_> = options
            .include_folders
            .iter()
            .cloned()
            .chain(beside_parts)
            .chain(["".into()])
            .collect();
        folders.dedup();
        let mut inputs = Inputs {
            files: Vec::new(),
            folders,
            base,
            has_lookups: false,
            is_complete: !options.names_files,
            macros: Macros::default(),
            headers: HashMap::new(),
            on_disk: HashMap::new(),
            computed: Vec::new(),
            total_bytes: 0,
        };
        inputs.add("<defines>", options.directives.as_bytes().into(), Origin::Part, None)?;
        for file in &source.files {
            if file.text.contains('\0') {
                let message = format!("{} holds NUL bytes, so it is not source text", file.name);
                return Err(Error::invalid(message)
                    .with_advice("If it was saved as UTF-16, save it as UTF-8."));
            }
            inputs.add(&file.name, file.bytes().into(), Origin::Part, file.folder.clone())?;
        }
        for (name, text) in &source.headers {
            let index = inputs.add(name, text.as_bytes().into(), Origin::Header, None)?;
            inputs.headers.insert(name, index);
        }
        // A new file may define a macro anew, so all that is computed is expanded again.
        let mut scanned = 0;
        while scanned < inputs.files.len() {
            while scanned < inputs.files.len() {
                inputs.scan(scanned, options)?;
                scanned += 1;
            }
            for (file, operand) in inputs.computed.clone() {
                let names = inputs.macros.header_names(&operand);
                inputs.is_complete &= names.is_some();
                for name in names.iter().flatten() {
                    inputs.look_for(name, file)?;
                }
            }
        }
        inputs.is_complete &= !inputs.has_lookups || !inputs.may_be_redirected();
        Ok(inputs)
    }

    /// Of the files on disk, unless the compiler may depend on something else too.
    pub fn digest(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        for file in &self.files {
            file.includes.iter().for_each(|include| include.target.hash(&mut hasher));
            if let Origin::Disk(_) = file.origin {
                (&file.name, &file.bytes).hash(&mut hasher);
            }
        }
        self.is_complete.then(|| hasher.finish())
    }

    /// Whether a file was, or may be, found by a relative path.
    pub fn uses_base(&self) -> bool {
        let is_relative = |file: &Input<'_>| {
            matches!(file.origin, Origin::Disk(_)) && Path::new(&file.name).is_relative()
        };
        !self.is_complete || self.files.iter().any(is_relative)
    }

    /// Drivers add options from variables such as `POCL_EXTRA_BUILD_FLAGS` and
    /// `AMD_OCL_BUILD_OPTIONS`, which can change where a header comes from.
    fn may_be_redirected(&self) -> bool {
        let redirects = |word: &str| {
            may_name_a_file(word) || (word.starts_with("-D") && !self.computed.is_empty())
        };
        std::env::vars_os().any(|(name, value)| {
            let name = name.to_string_lossy().to_uppercase();
            (name.contains("CL") || name.contains("OPTION"))
                && value.to_string_lossy().split_whitespace().any(redirects)
        })
    }

    fn scan(&mut self, file: usize, options: &Options) -> Result<()> {
        let text = String::from_utf8_lossy(&self.files[file].bytes);
        self.is_complete &= !UNPREDICTABLE.iter().any(|word| text.contains(word));
        for Directive { line, text } in directives(&self.files[file].bytes) {
            match split_word(text.trim_start()) {
                ("include", operand) => self.include(file, line, operand.trim(), options)?,
                ("include_next" | "import" | "embed", operand) => self.mention(file, operand)?,
                (directive @ ("define" | "if" | "elif"), rest) => {
                    if directive == "define" {
                        self.macros.define(rest);
                    }
                    self.existence_tests(file, rest, directive == "define")?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn include(
        &mut self,
        file: usize,
        line: Range<usize>,
        operand: &str,
        options: &Options,
    ) -> Result<()> {
        // A name that the options give is as good as one that is written out.
        let is_option = || options.directives.contains(&format!("#define {operand} "));
        let given = self.macros.only_value(operand).filter(|_| is_option());
        if let Some(name) = HeaderName::parse(given.unwrap_or(operand))
            && let [target, ref others @ ..] = self.look_for(&name, file)?[..]
        {
            let is_ambiguous = others.iter().any(|&other| other != target);
            self.files[file].includes.push(Include { line, target, is_ambiguous });
            return Ok(());
        }
        self.mention(file, operand)
    }

    /// Takes each `__has_include` in `text`.
    fn existence_tests(&mut self, file: usize, text: &str, in_macro: bool) -> Result<()> {
        let tests = ["__has_include", "__has_embed"].into_iter();
        for (at, _) in tests.flat_map(|test| text.match_indices(test)) {
            let operand =
                arguments(split_word(&text[at..]).1.trim_start()).map(|(list, _)| list[0]);
            let is_its_fallback = text[..at].trim().is_empty() && in_macro;
            match operand {
                _ if is_its_fallback => {}
                // A macro is expanded in other files, and with other arguments.
                _ if in_macro => self.is_complete = false,
                Some(operand) => self.mention(file, operand)?,
                None => {}
            }
        }
        Ok(())
    }

    fn mention(&mut self, file: usize, operand: &str) -> Result<()> {
        self.has_lookups = true;
        match HeaderName::parse(operand) {
            Some(name) => drop(self.look_for(&name, file)?),
            None => self.computed.push((file, operand.into())),
        }
        Ok(())
    }

    /// Every file that `header` can mean in the file `from`, in the documented order.
    fn look_for(&mut self, header: &HeaderName, from: usize) -> Result<Vec<usize>> {
        self.has_lookups = true;
        let (name, from) = (&header.name, Some(&self.files[from]).filter(|_| header.is_quoted));
        let sibling = from.and_then(|it| Some(format!("{}/{name}", it.name.rsplit_once('/')?.0)));
        let in_memory = sibling.iter().chain([name]).filter_map(|it| self.headers.get(it.as_str()));
        let mut found: Vec<_> = in_memory.copied().collect();
        let folders = from.and_then(|file| file.folder.as_ref()).into_iter().chain(&self.folders);
        let mut paths: Vec<_> = folders.map(|folder| folder.join(name)).collect();
        paths.dedup();
        for path in paths {
            found.extend(self.read(&path, &self.base.join(&path))?);
        }
        // Compilers search their own working folder, and the application may have left that since.
        found.extend(self.read(name.as_ref(), name.as_ref())?);
        Ok(found)
    }

    /// The index of the file at `path`, which the user spells `name`, if there is one.
    fn read(&mut self, name: &Path, path: &Path) -> Result<Option<usize>> {
        // Its own link stays, since a compiler looks for its includes beside that.
        let resolved = || {
            let path = std::path::absolute(path).ok()?;
            Some(canonicalize(path.parent()?).ok()?.join(path.file_name()?))
        };
        let Some(path) = path.is_file().then(resolved).flatten() else { return Ok(None) };
        if let Some(&known) = self.on_disk.get(&path) {
            return Ok(Some(known));
        }
        let (mut bytes, limit) = (Vec::new(), Source::MAX_BYTES as u64 + 1);
        let read = std::fs::File::open(&path).and_then(|it| it.take(limit).read_to_end(&mut bytes));
        self.is_complete &= read.is_ok();
        let (origin, folder) = (Origin::Disk(path.clone()), name.parent().map(Path::to_owned));
        let index = self.add(&name.to_string_lossy(), bytes.into(), origin, folder)?;
        self.on_disk.insert(path, index);
        Ok(Some(index))
    }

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
        if let Some(rest) = bytes.strip_prefix("\u{feff}".as_bytes()) {
            bytes = rest.to_vec().into();
        }
        self.files.push(Input { name: name.into(), bytes, origin, folder, includes: Vec::new() });
        Ok(self.files.len() - 1)
    }
}
