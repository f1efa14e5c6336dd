//! The *unit*: the text and options that the compiler is given, and the files that they refer to.
//!
//! The text is the source's *parts*, the texts and files that the application gave, one after the
//! other. The compiler reads most headers where they are on disk. But it gets a *private copy*, in
//! a temporary folder, of a header that the application gave in memory. It also gets one of a
//! header with an *ambiguous* `#include`: several files have that name, and drivers search in
//! different orders. In the parts and the copies, each `#include` is rewritten with a full path.
//!
//! Lists such as `paths` and `is_copied` have one entry for each input file, in the same order.

use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::files::plain_name;
use gpuhost_system::paths::canonicalize;
use tempfile::TempDir;

use super::grid_words::may_see_the_grid;
use super::inputs::{Input, Inputs, Origin};
use super::log::Names;
use super::options::Options;

/// What the compiler is given for one build. The private files last as long as this value.
#[derive(Default)]
pub struct Unit {
    pub text: Vec<u8>,
    pub options: String,
    pub names: Names,
    /// Whether a kernel may be able to tell how a launch is divided, judging by the text alone.
    pub may_see_the_grid: bool,
    /// Holds the private files. It is made when the first of them is.
    folder: Option<TempDir>,
}

impl Unit {
    /// Makes the unit for a source's files and options, and writes the private copies.
    pub(super) fn new(inputs: &Inputs<'_>, options: &Options) -> Result<Self> {
        let mut unit = Unit { options: options.rest.clone(), ..Unit::default() };
        // A launch may be split only if no kernel can tell how its work-items are grouped. Without
        // a digest some files are unknown, so they might hold such a kernel.
        unit.may_see_the_grid = inputs.digest().is_none()
            || inputs.files.iter().any(|file| may_see_the_grid(&file.bytes));

        unit.lay_out(inputs).map_err(|cause| {
            Error::new(ErrorKind::BuildFailed, format!("cannot write a header's copy: {cause}"))
                .with_advice("Set TMPDIR, or on Windows TMP, to a folder that can be written.")
        })?;
        Ok(unit)
    }

    /// Joins the source's parts into the text, and writes the private copies of headers.
    fn lay_out(&mut self, inputs: &Inputs<'_>) -> io::Result<()> {
        let is_copied = files_to_copy(&inputs.files);
        let paths = self.choose_paths(inputs, &is_copied)?;

        if inputs.has_lookups || inputs.digest().is_none() {
            // The compiler may read other files. Some drivers' own caches go by this text alone,
            // and would miss a change in those. A random line makes the text new to them.
            let nonce = RandomState::new().hash_one(std::process::id());
            self.text.extend(format!("#define GPUHOST_BUILD_{nonce}\n").bytes());
            self.add_include_folders(inputs, &paths)?;
        }

        for (index, file) in inputs.files.iter().enumerate() {
            if !is_copied[index] {
                continue;
            }
            let text = with_full_paths(file, &paths);
            match file.origin {
                Origin::Part => self.names.append(&mut self.text, &file.name, &text),
                _ => fs::write(&paths[index], text)?,
            }
        }
        Ok(())
    }

    /// The path at which the compiler will read each file: its own, or that of its private copy. A
    /// part has an empty path, since it goes into the text. Each path is noted with the user's name
    /// for the file, so that the compiler's log can show that name.
    fn choose_paths(
        &mut self,
        inputs: &Inputs<'_>,
        is_copied: &[bool],
    ) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (index, file) in inputs.files.iter().enumerate() {
            let path = match &file.origin {
                Origin::Part => PathBuf::new(),
                Origin::Disk(path) if !is_copied[index] => path.clone(),
                _ => self.private_path(&format!("{index}.h"))?,
            };
            self.names.add(&path, &file.name);
            paths.push(path);
        }
        Ok(paths)
    }

    /// Adds an `-I` option for each folder that the compiler must search. Not every `#include` can
    /// be rewritten with a full path: the compiler itself finds a name that macros compute, for
    /// example.
    fn add_include_folders(&mut self, inputs: &Inputs<'_>, paths: &[PathBuf]) -> io::Result<()> {
        let mut folders = Vec::new();
        folders.extend(self.write_header_stubs(inputs, paths)?);

        let given_folders = inputs.folders.iter().chain(folders_of_copied_files(inputs, paths));
        for (number, given) in given_folders.enumerate() {
            // A folder that does not exist is left out.
            let Ok(mut folder) = canonicalize(inputs.base.join(given).join(".")) else { continue };
            // Drivers disagree about quotes in options. So a folder that would need them is given
            // by another path: a link in the temporary folder, or on Windows its short name.
            if !is_plain(&folder) {
                folder = plain_name(&folder, self.private_path(&format!("{number}.d"))?)?;
            }
            // The log is to show the folder as the user spelled it. Joining "" ends each path in a
            // separator, so that `/a/b` is not replaced within `/a/bc`.
            self.names.add(&folder.join(""), &given.join("").to_string_lossy());
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }

        for folder in folders {
            // If even the other path needs quotes, they are the last resort.
            let quote = if is_plain(&folder) { "" } else { "\"" };
            self.options += &format!(" -I {quote}{}{quote}", folder.display());
        }
        Ok(())
    }

    /// Lets the compiler find each in-memory header by its own name, as it must for an `#include`
    /// that was not rewritten. It writes a *stub* of that name: a file that only includes the
    /// header's private copy. Returns the stubs' folder, if there are any.
    fn write_header_stubs(
        &mut self,
        inputs: &Inputs<'_>,
        paths: &[PathBuf],
    ) -> io::Result<Option<PathBuf>> {
        let mut stub_folder = None;
        for (file, path) in inputs.files.iter().zip(paths) {
            let name = Path::new(&file.name);
            // A name that is absolute or has `..` would put the stub outside the folder.
            let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
            if file.origin != Origin::Header || !stays_inside {
                continue;
            }

            let folder = self.private_path("headers")?;
            let stub = folder.join(name);
            // The name may be one that no file can have. That is no error, since the includes that
            // spell it out are rewritten and do not need the stub.
            if fs::create_dir_all(stub.parent().unwrap_or(&folder)).is_ok() {
                let _ = fs::write(&stub, include_line(path));
            }
            stub_folder = Some(folder);
        }
        Ok(stub_folder)
    }

    /// A path in the unit's own temporary folder, which is deleted when the unit is dropped.
    fn private_path(&mut self, name: &str) -> io::Result<PathBuf> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            None => self.folder.insert(TempDir::with_prefix("gpuhost-")?),
        };
        Ok(folder.path().join(name))
    }
}

/// The original folders of the files on disk that were copied. The compiler must search those too,
/// because the headers that such a file includes from beside itself are not beside its copy.
fn folders_of_copied_files<'a>(inputs: &'a Inputs<'_>, paths: &[PathBuf]) -> Vec<&'a PathBuf> {
    let mut folders = Vec::new();
    for (file, path) in inputs.files.iter().zip(paths) {
        if let Origin::Disk(original) = &file.origin
            && original != path
        {
            folders.extend(&file.folder);
        }
    }
    folders
}

/// For each file, whether the compiler must get a rewritten copy of it. Some files need one for
/// their own sake. A file that includes a copy must name the copy's path, so it is copied too, and
/// so on upwards.
fn files_to_copy(files: &[Input<'_>]) -> Vec<bool> {
    // For each file, the files that include it.
    let mut includers = vec![Vec::new(); files.len()];
    for (index, file) in files.iter().enumerate() {
        for include in &file.includes {
            includers[include.target].push(index);
        }
    }

    let mut is_copied = vec![false; files.len()];
    let mut waiting: Vec<_> =
        (0..files.len()).filter(|&index| needs_a_copy(&files[index])).collect();
    while let Some(index) = waiting.pop() {
        is_copied[index] = true;
        // `append` empties the list, so a cycle of includes comes to an end.
        waiting.append(&mut includers[index]);
    }
    is_copied
}

/// Whether a file needs a copy for its own sake. It does if it is not on disk, if it has an
/// ambiguous `#include` to rewrite, or if its path cannot be written in an `#include`.
fn needs_a_copy(file: &Input<'_>) -> bool {
    let Origin::Disk(path) = &file.origin else { return true };
    let has_ambiguous_include = file.includes.iter().any(|include| include.is_ambiguous);
    let cannot_be_quoted = path.to_string_lossy().contains(['"', '\n', '\r']);
    has_ambiguous_include || cannot_be_quoted
}

/// The file's text, in which each `#include` names its file by its entry in `paths`.
fn with_full_paths(file: &Input<'_>, paths: &[PathBuf]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut copied_up_to = 0;
    for include in &file.includes {
        text.extend(&file.bytes[copied_up_to..include.line.start]);
        text.extend(include_line(&paths[include.target]));

        // A directive can span lines. Its line ends are kept, so later lines keep their numbers.
        let directive = &file.bytes[include.line.clone()];
        text.extend(directive.iter().filter(|&&byte| byte == b'\n'));
        copied_up_to = include.line.end;
    }
    text.extend(&file.bytes[copied_up_to..]);
    text
}

fn include_line(path: &Path) -> Vec<u8> {
    [b"#include \"", path.as_os_str().as_encoded_bytes(), b"\""].concat()
}

/// Whether a path can stand among the compiler's options without quotes.
fn is_plain(path: &Path) -> bool {
    let signs: &[u8] = if cfg!(windows) { br"\/._-+:~" } else { b"/._-+" };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || signs.contains(byte);
    path.as_os_str().as_encoded_bytes().iter().all(is_plain)
}
